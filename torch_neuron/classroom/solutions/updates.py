"""The lines that take a worked step from δ to the new weights, with the chain rule's factors."""

from collections.abc import Iterator

from torch_neuron.classroom.digits import show
from torch_neuron.classroom.solutions.formats import Line
from torch_neuron.classroom.solutions.wording import slope_formula
from torch_neuron.classroom.solutions.working import Term, Working, joined, line, listed
from torch_neuron.classroom.steps import Step


def update_lines(working: Working, step: Step) -> Iterator[Line]:
    """The update of each unit, from the last layer to the first."""
    if "after" not in step.values:
        return
    for number, layer in reversed(list(enumerate(working.layers))):
        inputs = listed(layer.inputs)
        if layer.has_bias:
            inputs.append(layer.inputs)
        for unit in listed(layer.outputs):
            if working.chain_rule:
                yield from _chain_rule(working, step, number, unit, inputs)
            each_weight = [_update(working, step, number, unit, i) for i in inputs]
            for stage in zip(*each_weight, strict=True):  # Every dw comes first, then every change.
                yield from stage


def _delta_x(
    working: Working, step: Step, number: int, unit: int, i: int
) -> tuple[str, dict[str, Term]]:
    """The formula and terms of δ·x, or of its mean over a batch."""
    terms: dict[str, Term] = {}
    count, products = len(step.rows), []
    for row in listed(count):
        factors = {f"delta{row}": working.term(step, row, "delta", number, unit)}
        if "sample_weight" in step.values:
            factors = {f"s{row}": Term("s", float(step["sample_weight"][row, 0]))} | factors
        if i < working.layers[number].inputs:
            factors[f"x{row}"] = working.input_of(step, row, number, i)
        products.append("·".join(f"{{{key}}}" for key in factors))
        which = f"[{step.rows[row]}]" if count > 1 else ""
        terms |= {key: Term(symbol + which, value) for key, (symbol, value) in factors.items()}
    formula = products[0] if count == 1 else f"({joined(products, count)}) / {count}"
    return formula, terms


def _update(working: Working, step: Step, number: int, unit: int, i: int) -> list[Line]:
    """The dw, the change if there is momentum, and the new value of one weight."""
    layer, settings = working.layers[number], working.settings
    is_bias = i == layer.inputs
    delta_x, terms = _delta_x(working, step, number, unit, i)
    terms |= working.constants(step, number)
    w = working.term(step, 0, "before", number, unit, i)
    dw = working.term(step, 0, "dw", number, unit, i)
    terms |= {"w": w, "dw": dw, "change": dw}  # Without momentum, the change is dw itself.

    formula = "{lr}·" + delta_x
    if settings.weight_decay and not is_bias:
        formula += " - {lr}·{decay}·{w}"
    learns = layer.learns_bias if is_bias else layer.learns_weight
    lines = [line(dw.symbol, formula, terms, dw.value)]
    if not learns:
        lines = [Line(dw.symbol, ["0"], "frozen")]
    if settings.momentum:
        column = working.columns.find("change", number, unit, i)
        assert column is not None
        terms["previous"] = Term("previous", float(step["previous"][column.index_]))
        change = terms["change"] = working.term(step, 0, "change", number, unit, i)
        lines.append(line(change.symbol, "{dw} + {momentum}·{previous}", terms, change.value))
    after = working.term(step, 0, "after", number, unit, i)
    return [*lines, line(f"new {w.symbol}", "{w} + {change}", terms, after.value)]


def _chain_rule(
    working: Working, step: Step, number: int, unit: int, inputs: list[int]
) -> Iterator[Line]:
    """The factors of ∂E/∂w, from the loss back to each weight of one unit."""
    weights = {i: working.term(step, 0, "before", number, unit, i).symbol for i in inputs}
    if len(step.rows) > 1:
        for i, weight in weights.items():
            formula, terms = _delta_x(working, step, number, unit, i)
            gradient = working.term(step, 0, "gradient", number, unit, i).value
            yield line(f"∂E/∂{weight}", "-" + formula, terms, gradient)
        return

    terms = working.unit_terms(step, 0, number, unit)
    net, y = terms["net"].symbol, terms["y"].symbol
    by_net = Term(f"(∂E/∂{net})", -terms["delta"].value)
    if working.rule.uses_slope and number == working.last:
        by_y = Term(f"(∂E/∂{y})", -working.term(step, 0, "error", number, unit).value)
        slope = Term(f"(∂{y}/∂{net})", working.term(step, 0, "slope", number, unit).value)
        yield line(by_y.symbol[1:-1], "-({t} - {y})", terms, by_y.value)
        yield line(slope.symbol[1:-1], slope_formula(working.layers[number]), terms, slope.value)
        factors = {"a": by_y, "b": slope}
        yield line(by_net.symbol[1:-1], "{a}·{b}", factors, by_net.value, "minus δ")
    else:
        yield line(by_net.symbol[1:-1], "-{delta}", terms, by_net.value)

    for i, weight in weights.items():
        inner = f"∂{net}/∂{weight}"
        if i == working.layers[number].inputs:
            x = 1.0
            yield Line(inner, ["1"])
        else:
            symbol, x = working.input_of(step, 0, number, i)
            yield Line(inner, [symbol, show(x)])
        factors = {"a": by_net, "b": Term(f"({inner})", x)}
        yield line(f"∂E/∂{weight}", "{a}·{b}", factors, working.rounded(by_net.value * x))
