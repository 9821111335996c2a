"""The columns of a worked table: a name for each value of a step, and a course's own symbols."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch_neuron import checks
from torch_neuron.layers import Layer

# A field is a kind of value. These have one for each unit of a layer and each row of a batch.
UNIT_FIELDS = ("net", "z", "output", "error", "squared_error", "loss", "slope", "delta")
# These have one for each parameter. Each is listed with its name for a weight and for a bias.
PARAM_FIELDS = {
    "before": ("old_w", "old_b"),
    "gradient": ("gradient", "gradient_b"),
    "dw": ("dw", "db"),
    "change": ("change", "change_b"),
    "after": ("w", "b"),
}
POSITIONS = ("step", "epoch", "row")
GIVEN = ("x", "target")
# The update needs none of these, so a table has them only if they are asked for.
EXTRA = ("error", "squared_error", "loss", "total_loss", "slope", "before", "gradient")

# A word in `columns` or `[names]` may also be one of these.
SYNONYMS = {"y": "output", "t": "target", "δ": "delta", "inputs": "x", "weights": "after"}
SYNONYMS |= {"targets": "target", "outputs": "output", "w": "after", "old_weights": "before"}
CONSTANTS = ("lr", "momentum", "threshold", "gain", "margin")
IN_FORMULAS = {"output": "y", "target": "t", "delta": "δ", "loss": "E", "total_loss": "E"}
LONGEST_SYMBOL = 60


class Column(NamedTuple):
    name: str
    field: str
    layer: int = 0  # From 0, like the unit and the input.
    unit: int = 0
    input: int = -1  # Of a parameter. The bias follows the last input.
    stage: str = ""  # The array of a step's values that holds it,
    index_: int = 0  # and its place along that array's last axis.

    @property
    def is_param(self) -> bool:
        return self.field in PARAM_FIELDS

    @property
    def is_worked(self) -> bool:
        """Whether it is worked out in its step, not given by the problem or copied."""
        return self.field not in (*POSITIONS, *GIVEN, "before")


def prefix_of(layers: Sequence[Layer], number: int) -> str:
    """What the names of layer `number`, counted from 0, begin with."""
    return f"h{number + 1}_" if number < len(layers) - 1 else ""


def all_columns(
    layers: Sequence[Layer], has_targets: bool, learns: bool, has_momentum: bool
) -> list[Column]:
    """Every column that the problem can have, in the order of working."""
    last = len(layers) - 1

    def of_units(field: str, number: int) -> list[Column]:
        stage, count = prefix_of(layers, number) + field, layers[number].outputs
        names = [f"{stage}_{unit + 1}" for unit in range(count)] if count > 1 else [stage]
        return [Column(name, field, number, i, -1, stage, i) for i, name in enumerate(names)]

    columns = [Column(name, name) for name in POSITIONS]
    columns += [Column(f"x{i + 1}", "x", 0, i, -1, "x", i) for i in range(layers[0].inputs)]
    if has_targets:
        columns += of_units("target", last)
    columns += _of_params(layers, "before")
    for number, layer in enumerate(layers):
        for field in ("net", "z", "output") if layer.threshold else ("net", "output"):
            columns += of_units(field, number)
    if has_targets:
        for field in ("error", "squared_error", "loss"):
            columns += of_units(field, last)
        if layers[last].outputs > 1:
            columns.append(Column("loss", "total_loss", last, 0, -1, "total_loss", 0))
    if not learns:
        return columns

    for number in reversed(range(len(layers))):
        activation = layers[number].activation
        if not activation.hard and not activation.joint:
            columns += of_units("slope", number)
        columns += of_units("delta", number)
    for field in ("gradient", "dw", "change", "after"):
        if field != "change" or has_momentum:
            columns += _of_params(layers, field)
    return columns


def _of_params(layers: Sequence[Layer], field: str) -> list[Column]:
    for_weight, for_bias = PARAM_FIELDS[field]
    columns, index = [], 0
    for number, layer in enumerate(layers):
        prefix = prefix_of(layers, number)
        stems = [f"{for_weight}{i + 1}" for i in range(layer.inputs)]
        if layer.has_bias:
            stems.append(for_bias)
        for unit in range(layer.outputs):
            suffix = f"_{unit + 1}" if layer.outputs > 1 else ""
            for i, stem in enumerate(stems):
                name = prefix + stem + suffix
                columns.append(Column(name, field, number, unit, i, field, index + i))
            index += layer.inputs + 1
    return columns


class Columns:
    """A problem's columns, with the symbols that `names` gives them, as in {"w5": "w1_1"}."""

    def __init__(self, columns: list[Column], names: Mapping[str, str] | None) -> None:
        self.all = columns
        self.standard = [column for column in columns if column.field not in EXTRA]
        self.by_name = {column.name: column for column in columns}
        self._by_place = {column[1:5]: column for column in columns}
        # A forward pass has no new weights, but there too a weight is known by its plain name.
        self.weights = {self.weight_name(c): c for c in columns if c.field == "before"}
        self.names = self._checked(names)
        self._symbols: dict[str, str] = {}
        for symbol, name in self.names.items():
            self._symbols.setdefault(name, symbol)

    def find(self, field: str, layer: int, unit: int = 0, input: int = -1) -> Column | None:
        return self._by_place.get((field, layer, unit, input))

    def like(self, column: Column, field: str) -> Column | None:
        """The column of another field for the same unit or parameter."""
        return self.find(field, column.layer, column.unit, column.input)

    def select(self, words: Any) -> list[Column]:
        """The columns that `words` list by name or by kind, such as "w1", "dw" or "weights"."""
        if isinstance(words, str):
            words = words.split(",")
        if not isinstance(words, list | tuple) or not all(isinstance(w, str) for w in words):
            raise ValueError(f'columns must be a list such as ["net", "weights"], not {words!r}')
        chosen: list[Column] = []
        for word in words:
            word = self.names.get(word.strip(), word.strip())
            word = SYNONYMS.get(word, word)
            found = [column for column in self.all if word in (column.name, column.stage)]
            if not found:
                hint = checks.suggestion(word, [*self._first_names(), "weights"])
                raise ValueError(f"columns has {word!r}, which this problem lacks; {hint}")
            chosen += found
        if not any(column.is_worked for column in chosen):
            raise ValueError("columns must list at least one value to work out")
        return list(dict.fromkeys(chosen))

    def heading(self, column: Column) -> str:
        """The name of a column in a table."""
        return self._own_symbol(column) or column.name

    def symbol(self, column: Column) -> str:
        """The name of a column in a formula."""
        own = self._own_symbol(column)
        return own or column.name.replace(column.field, IN_FORMULAS.get(column.field, column.field))

    def constant(self, name: str) -> str:
        return self._symbols.get(name, name)

    def weight_symbol(self, column: Column) -> str:
        """The symbol of the parameter that a column belongs to, such as w1 for dw1."""
        name = self.weight_name(column)
        return self._symbols.get(name, name)

    def weight_name(self, column: Column) -> str:
        before = self.like(column, "before")
        assert before is not None
        return before.name.replace("old_", "")

    def _own_symbol(self, column: Column) -> str | None:
        if column.name in self._symbols:
            return self._symbols[column.name]
        if not column.is_param or self.weight_symbol(column) == self.weight_name(column):
            return None
        starts = {"before": "old ", "gradient": "∂E/∂", "dw": "Δ", "change": "change ", "after": ""}
        return starts[column.field] + self.weight_symbol(column)

    def _first_names(self) -> list[str]:
        return list(self.by_name)[:200]

    def _checked(self, names: Mapping[str, str] | None) -> dict[str, str]:
        if names is None:
            return {}
        if not isinstance(names, Mapping):
            raise ValueError('names must be a table [names] of lines such as w5 = "w1_1"')
        checked = {}
        for symbol, name in names.items():
            fits = isinstance(symbol, str) and 0 < len(symbol.strip()) <= LONGEST_SYMBOL
            if not fits or not symbol.isprintable():
                raise ValueError(f"names has {symbol!r}, which cannot be a symbol")
            if not isinstance(name, str):
                raise ValueError(f'names: write the column in quotes, as in {symbol} = "net"')
            sign, plain = ("-", name[1:]) if name.startswith("-") else ("", name)
            plain = SYNONYMS.get(plain, plain) if plain in ("y", "t", "δ") else plain
            if plain not in self.by_name and plain not in (*self.weights, *CONSTANTS, "ignore"):
                hint = checks.suggestion(plain, [*self._first_names(), "ignore"])
                raise ValueError(f"names: this problem has no column {name!r}; {hint}")
            checked[symbol.strip()] = sign + plain
        # Where the course uses a name of ours for something else, our column needs another.
        for ours in sorted({symbol.lower() for symbol in checked} - set(checked.values())):
            is_taken = checked.get(ours) not in ("ignore", f"-{ours}")
            if is_taken and (ours in self.by_name or ours in self.weights):
                checked[f"out_{ours}"] = ours
        return checked
