"""Says what is wrong with a line of a problem file, for someone who has never met TOML."""

import re
import tomllib

from torch_neuron.tables.text import printable

LONGEST_SHOWN = 60
# What a faulty line looks like, and what to do about it. The first that fits is used.
ADVICE = {
    r"^[\w ]+:": "Put = between a key and its value.",
    r"^\w+( \w+)+ *=": "A key is one word, such as lr or goal_on.",
    r"(?<!\d)\.\d|\d\.(?!\d)": "Write a digit on each side of the point, as in 0.4 or 1.0.",
    r"\d */ *\d": "Write a fraction as a decimal, as in 0.5.",
    r"= *-?\d+,\d+$": "Write decimals with a point, and put a list in square brackets.",
    r"\(|= *-?[\d.]+[, ]+-?\d": "Put a list in square brackets, as in [[0, 1], [1, 0]].",
    r"[\d\]][ ;]+[-\d\[]": "Put a comma between the entries of a list.",
    r"= *(True|False|TRUE|FALSE|yes|no)$": "Write true or false, in lower case.",
    r"= *\[?[^\W\d]": 'Put a word in quotes, as in "step".',
}
GENERAL = 'Write lines such as lr = 0.5, activation = "step" and inputs = [[0, 1], [1, 0]].'


def advice(error: tomllib.TOMLDecodeError, text: str) -> str:
    """The line at which the error was found, and how to mend it."""
    if str(error).startswith("Unclosed array") and text.count("[") > text.count("]"):
        return "A square bracket is opened there or above, and never closed."
    place = re.search(r"at line (\d+)", str(error))
    lines = text.split("\n")
    line = lines[int(place[1]) - 1] if place else lines[-1]
    line = line.partition("#")[0].strip()[:1000]
    fitting = [words for pattern, words in ADVICE.items() if re.search(pattern, line)]
    if str(error).startswith("Cannot overwrite"):
        fitting = ["That key is given twice; delete one of its lines."]
    remedy = fitting[0] if fitting else GENERAL
    return f"The line is {printable(line[:LONGEST_SHOWN])!r}. {remedy}" if line else remedy
