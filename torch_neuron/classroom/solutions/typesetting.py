"""Sets the plain maths of a solution in LaTeX or HTML. A course's own symbols stay text."""

import html
import re
import unicodedata

# A name such as h1_w2_1 is its hidden layer, its word, and what goes below the line.
TOKEN = re.compile(
    r"(?P<mantissa>\d[\d.]*)e(?P<power>[-+]\d+)"
    r"|(?P<number>\d[\d.]*)"
    r"|(?P<spaced> if |else |\b(?:new|old|mean|largest|change|every) (?!=))"
    r"|(?:h(?P<layer>\d+)_)?(?P<word>[A-Za-z]+|[α-ωΑ-Ω])(?P<below>\d*(?:_[A-Za-z\d]+)*)"
    r"|.",
    re.DOTALL,
)
SIGNS = {
    "∂": r"\partial ",
    "·": r"\cdot ",
    "×": r"\times ",
    "≤": r"\le ",
    "≥": r"\ge ",
    "…": r"\dots ",
    "−": "-",
    "²": "{}^2",
    # In Markdown a bar would end a cell, and these others could open a tag, a link or a span.
    "|": r"\vert ",
    "<": r"\lt ",
    ">": r"\gt ",
    "[": r"\lbrack ",
    "]": r"\rbrack ",
    "*": r"\ast ",
    "`": "{}'",
    "\\": r"\backslash ",
    "^": r"\wedge ",
    "~": r"\sim ",
    "{": r"\lbrace ",
    "}": r"\rbrace ",
    **{sign: "\\" + sign for sign in "$%&#_"},
}
GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"  # The letters that LaTeX has a command for.


def _below(match: re.Match[str]) -> str:
    return ",".join(part for part in match["below"].split("_") if part)


def _is_variable(word: str) -> bool:
    return len(word) == 1 or word in ("dw", "db")


def _latex_character(character: str) -> str:
    if character in GREEK:
        name = unicodedata.name(character).split()[-1].lower().replace("lamda", "lambda")
        return f"\\{name.capitalize() if character.isupper() else name} "
    if character.isascii() or character in SIGNS:
        return SIGNS.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    if parts[0].isascii() and parts[1:] == "\N{COMBINING CIRCUMFLEX ACCENT}":
        return rf"\hat{{{parts[0]}}}"
    return rf"\text{{{character}}}"


def _latex_token(match: re.Match[str]) -> str:
    if match["power"]:
        return rf"{match['mantissa']}\times 10^{{{int(match['power'])}}}"
    if match["number"]:
        return match[0]
    if match["spaced"]:
        return rf"\text{{{match[0]}}}"
    word = match["word"]
    if not word:
        return _latex_character(match[0])
    result = "".join(map(_latex_character, word)) if _is_variable(word) else rf"\mathrm{{{word}}}"
    if match["layer"]:
        result += f"^{{({match['layer']})}}"
    if match["below"]:
        result += f"_{{{_below(match)}}}"
    return result


def latex_maths(text: str) -> str:
    return f"${TOKEN.sub(_latex_token, text).strip()}$"


def latex_prose(text: str) -> str:
    """Words, in which each sign that is not plain text is set as maths."""
    signs = re.escape("".join(SIGNS.keys() - set("%&#_")) + GREEK)
    text = re.sub(rf"[{signs}]|(?<![\w.])-(?=\d)|[_%&#]", _latex_sign, text)
    return re.sub(r"(?<![\w}])'", "`", text)


def _latex_sign(match: re.Match[str]) -> str:
    return "\\" + match[0] if match[0] in "_%&#" else rf"\({_latex_character(match[0]).strip()}\)"


def _html_token(match: re.Match[str]) -> str:
    if match["power"]:
        return f"{match['mantissa']}×10<sup>{int(match['power'])}</sup>"
    word = match["word"]
    if not word:
        return html.escape(match[0])
    result = f"<i>{word}</i>" if _is_variable(word) else word
    if match["below"]:
        result += f"<sub>{_below(match)}</sub>"
    if match["layer"]:
        result += f"<sup>({match['layer']})</sup>"
    return result


def html_maths(text: str) -> str:
    """The text with subscripts and italics. Its numbers keep the hyphen, so they can be copied."""
    return TOKEN.sub(_html_token, text)
