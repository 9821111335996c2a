"""Works out from its words alone what the heading of a column can mean."""

import re
from functools import lru_cache
from typing import NamedTuple

from torch_neuron.classroom.marking.cells import LONGEST
from torch_neuron.classroom.marking.words import AFTER, BEFORE, CHANGE, WORDS

PARAMETERS = ("weight", "bias", "theta")
OUTPUT_LAYER, HIDDEN_LAYER = -1, 0  # Where the heading does not number the layer.
LATEX = {"delta": "δ", "theta": "θ", "partial": "∂", "eta": "η", "sigma": "σ", "sum": "∑"}
FUNCTION = r"(?:f|g|h|σ|φ|ϕ|sigmoid|sig|tanh|relu|step|sign|sgn|hardlims?|softmax)"


class Heading(NamedTuple):
    fields: tuple[str, ...]  # See `words`. For a parameter, one of `PARAMETERS`.
    indices: tuple[str, ...] = ()
    of_param: tuple[str, ...] = ()  # For a parameter, its possible fields other than its value.
    timing: str = ""  # "before" or "after" the update, if the heading says so.
    layer: int | None = None  # From 1.
    is_plain: bool = True  # Every word of it was understood.


def lowered(text: str) -> str:
    """A heading in lower case, without LaTeX's commands and with spaces for underscores."""
    text = re.sub(r"\\(?:text|mathrm|mathbf|operatorname)\b", "", text.casefold())
    text = re.sub(r"\\hat\W*y", "ŷ", text)
    text = re.sub(r"\\([a-z]+)", lambda match: LATEX.get(match[1], match[1]), text)
    text = re.sub(r"[_\s]+", " ", re.sub(r"[{}$*·×]", "", text))
    return text.replace("′", "'").replace("’", "'").strip(" :.?")


def squeezed(text: str) -> str:
    """Without spaces, except between two numbers, where they become a comma."""
    return re.sub(r"(?<=\d)[ ,.]+(?=\d)", ",", text).replace(" ", "").replace(".", "")


def split_timing(text: str) -> tuple[str, str]:
    """A lowered heading without the words that say old or new, and which they say."""
    text = re.sub(r"(?<=before|.after) (the )?(update|updating|step)", "", text)
    timing = ""
    for name, pattern in (("before", BEFORE), ("after", AFTER)):
        text, count = re.subn(pattern, " ", text)
        if count:
            timing = name
    text = re.sub(r"\([ ,]*\)|(?<=\S)\([ntkp]\)$(?<![fgσφ]\(n\))", "", text)
    return text.strip(" ,^" if "(" in text else " ,^-)"), timing


@lru_cache(maxsize=4096)
def parse(text: str) -> Heading | None:
    """What a heading says, or None if it is not known.

    >>> parse("New W₁".replace("₁", "1")).timing, parse("Error (t - y)").fields
    ('after', ('error',))
    """
    if len(text) > LONGEST:
        return None
    words, timing = split_timing(lowered(text))
    words, layer = _split_layer(words)
    heading = _whole(squeezed(words)) or _from_parts(words)
    if heading is None:
        return None
    if (
        text.startswith("E")
        and heading.fields == WORDS["e"]
        and len(words.strip("0123456789 ")) == 1
    ):
        heading = heading._replace(fields=("loss", *heading.fields))
    layer = heading.layer if layer is None else layer
    return heading._replace(timing=timing or heading.timing, layer=layer)


def _split_layer(words: str) -> tuple[str, int | None]:
    """The heading without its mention of a layer, as in h1 net 2, w^(1) or "hidden net"."""
    for pattern in (r"^h(\d{1,3}) (?=\D)", r"\^[(\[](\d{1,3})[)\]]", r"\(?layer (\d{1,3})\)?"):
        if match := re.search(pattern, words):
            return words.replace(match[0], " ").replace("hidden", "").strip(), int(match[1])
    for pattern, layer in (
        (r"\(?hidden( layer| unit)?\)?", HIDDEN_LAYER),
        (r"\(?output (layer|unit)\)?|^out (?=(old )?(d?[wb]|change))", OUTPUT_LAYER),
    ):
        if match := re.search(pattern, words):
            rest = words.replace(match[0], " ").strip()
            return (f"output {rest}" if rest.isdigit() or not rest else rest), layer
    return words, None


def _whole(word: str) -> Heading | None:
    """The meaning of a squeezed heading that is one word with its indices, or a formula."""
    if word in WORDS:
        return Heading(WORDS[word], layer=HIDDEN_LAYER if word == "h" else None)
    if formula := _formula(word):
        return formula
    stem, numbers = re.fullmatch(r"(.*?)(\d{0,6}(?:,\d{1,6})?)", word, re.S).groups()  # type: ignore[union-attr]
    indices = tuple(numbers.split(",")) if numbers else ()
    if stem in WORDS and WORDS[stem][0] not in ("step", "epoch", "row"):
        return Heading(WORDS[stem], indices, layer=HIDDEN_LAYER if stem == "h" else None)
    if stem in ("change", "changeb"):
        return Heading(("bias" if stem == "changeb" else "weight",), indices, ("change", "dw?"))
    if stem.removesuffix("b") in ("gradient", "grad"):
        return Heading(("bias",), indices, ("gradient",))

    # The letter h or o after a word names the layer, as in net_h1 and δ_o.
    for ending, layer in (("h", HIDDEN_LAYER), ("o", OUTPUT_LAYER), ("out", OUTPUT_LAYER)):
        if stem.endswith(ending) and stem.removesuffix(ending) in WORDS:
            return Heading(WORDS[stem.removesuffix(ending)], indices, layer=layer)
    if word[-1:] in ("'", "+") and (weight := _parameter(word[:-1])):
        return weight._replace(timing="after")
    if (match := re.fullmatch(r"(?:grad(?:ient)?|∇)(.+)", word)) and (
        weight := _parameter(match[1])
    ):
        return weight._replace(of_param=("gradient", "-gradient?"))
    if match := re.fullmatch(CHANGE, word):
        weight = _parameter(match[1] or match[2] + match[3])
        # Most books' Δw holds the momentum too. Our own dw does not.
        is_ours = re.match("d[wb]", word) is not None
        return weight and weight._replace(of_param=("dw", "change?" if is_ours else "change"))
    return None


def _parameter(word: str) -> Heading | None:
    heading = _whole(word)
    is_value = heading is not None and heading.fields[0] in PARAMETERS and not heading.of_param
    return heading if is_value else None


def _means(word: str, field: str) -> Heading | None:
    heading = _whole(word) if "-" not in word else None
    return heading if heading is not None and field in heading.fields else None


def _formula(word: str) -> Heading | None:
    """The meaning of a heading such as t − y, f(net), y(1 − y) or ∂E/∂w1."""
    if match := re.fullmatch(FUNCTION + r"('?)\([a-z ]*?(\d*)(?:-θ)?\)", word):
        return Heading(("slope",) if match[1] else ("output",), (match[2],) if match[2] else ())
    if re.fullmatch(r"(\w+)\(1-\1\)|1-\w+\^?2", word):
        return Heading(("slope",))
    if match := re.fullmatch(r"(1/2|0?5)?\((\w+-\w+)\)\^?2(/2)?", word):
        is_halved = match[1] or match[3]
        return _whole(match[2]) and Heading(("loss",) if is_halved else ("squared_error",))
    if match := re.fullmatch(r"\(?([\w^]+)-([\w^]+)\)?", word):
        for target, output, sign in ((match[1], match[2], ""), (match[2], match[1], "-")):
            is_target = _means(target, "target") or (target == "y" and output != "t")
            if is_target and (found := _means(output, "output")):
                return Heading((sign + "error",), found.indices)
            if is_target and (found := _means(output, "net")):
                return Heading((sign + "delta", sign + "error"), found.indices)
    if match := re.fullmatch(r"[∂dδ](\w+)/[∂dδ]([\w,]+)", word):
        top, bottom = _whole(match[1]), _whole(match[2])
        if top is None or bottom is None:
            return None
        if "net" in top.fields[:2]:
            return Heading(("ignore",))  # ∂net/∂w is the input again.
        if top.fields[0] == "output":
            return top._replace(fields=("slope",))
        if bottom.fields[0] in PARAMETERS:
            return bottom._replace(of_param=("gradient", "-gradient?"))
        return bottom._replace(fields=("-error",) if bottom.fields[0] == "output" else ("-delta",))
    return None


def _from_parts(words: str) -> Heading | None:
    """The meaning of a heading that says it twice, as in "Output (y)" or "δ = y(1 − y)(t − y)"."""
    for pattern in (
        r"(.+?)[=:](.+)",
        r"(.+?) ?[(\[](.+)[)\]]",
        r"(.+?),? (\S+ ?[\d ]*)",
        r"(\S+) (.+)",
    ):
        match = re.fullmatch(pattern, words)
        if match is None:
            continue
        left, right = squeezed(match[1]), squeezed(match[2])
        if joined := _whole(left + right) or _whole(right + left):
            return joined
        first, second = _whole(left), _whole(right)
        if first and second:
            return _both(first, second)
        # An explanation that is not understood may change the meaning, unless it is a formula.
        if first and pattern.startswith(("(.+?)[=", "(.+?) ?[")):
            return first._replace(is_plain="=" in words)
    return None


def _both(first: Heading, second: Heading) -> Heading | None:
    indices, layer = second.indices or first.indices, second.layer or first.layer
    if first.fields[0] in PARAMETERS and second.fields[0] in PARAMETERS:
        return second._replace(indices=indices, of_param=first.of_param or second.of_param)
    known = {field.strip("?!") for field in first.fields}
    shared = tuple(field.strip("!") for field in second.fields if field.strip("?!") in known)
    if shared:
        return Heading(shared, indices, layer=layer)
    if first.fields[0] in ("step", "epoch", "row", "target", "x") and not second.indices:
        return first  # A book's own letter follows the word, as in "Iteration p".
    return Heading(first.fields + second.fields, indices, layer=layer, is_plain=False)
