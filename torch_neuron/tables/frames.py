"""Makes a `Table` of data whose columns have types: frames, arrays, and dicts or lists of them.

The objects of pandas and pyarrow are known by their attributes, so that neither need be imported.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from torch_neuron.tables import cells
from torch_neuron.tables.options import Expected, Reading
from torch_neuron.tables.table import Table, check_width, column_names, match, some

UNNAMED_INDEX = "__index_level_"  # how pandas starts the name of a stored index that had none


@dataclass(frozen=True)
class Frame:
    """Typed columns as a library gave them, with what it declared about them."""

    names: list[str]
    columns: list[pl.Series]
    named: bool = True
    declared: dict[str, str] = field(default_factory=dict)  # "category" or "number", by name
    index: set[str] = field(default_factory=set)  # the names of the columns of a pandas index
    unread: list[str] = field(default_factory=list)  # the names of those that held lists
    lines: NDArray[Any] | None = None  # of each row, if it comes from a text file
    notes: list[str] = field(default_factory=list)


def as_table(source: str, frame: Frame, reading: Reading, expected: Expected) -> Table:
    check_width(source, len(frame.names))
    frame = _without_index(frame, expected)
    lengths = {len(column) for column in frame.columns} or {0}
    if len(lengths) > 1:
        raise ValueError(f"{source}'s columns differ in length: {sorted(lengths)}")
    count = lengths.pop()

    columns, declared, unread = [], {}, list(frame.unread)
    for j, (name, column) in enumerate(zip(frame.names, frame.columns, strict=True)):
        if column.dtype in (pl.Categorical, pl.Enum):
            declared[j] = "category"
        elif name in frame.declared:
            declared[j] = frame.declared[name]
        if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
            unread.append(name)
            column = pl.repeat(None, count, dtype=pl.String, eager=True)
        # A declared category is real even if it is called NA. A model knows its own ones.
        is_literal = j in declared and not expected.names
        missing = ["", *reading.missing] if is_literal else cells.missing_words(reading)
        column = _in_common_type(column, missing)
        columns.append(cells.without_missing_numbers(column, reading, reading.decimal))

    notes = [f"Column {name!r} holds lists or binary data, which are not read." for name in unread]
    return Table(
        source,
        column_names(frame.names),
        columns,
        lines=np.arange(1, count + 1) if frame.lines is None else frame.lines,
        named=frame.named,
        decimal=reading.decimal,
        counted_in="row" if frame.lines is None else "line",
        notes=frame.notes + notes,
        declared=declared,
    )


def _without_index(frame: Frame, expected: Expected) -> Frame:
    """An index labels the rows, so it is a column only if the user or the model names it."""
    if not frame.index:
        return frame
    wanted = match([*expected.names, *expected.mentioned], frame.names)
    dropped = frame.index - {frame.names[j] for j in wanted if j is not None}
    named = [name for name in frame.names if name in dropped and not name.startswith(UNNAMED_INDEX)]
    notes = list(frame.notes)
    if named and not expected.names:
        notes.append(f"Left out the index, {some(named)}; to use it, name it in an option.")
    kept = [j for j, name in enumerate(frame.names) if name not in dropped]
    kept.sort(key=lambda j: frame.names[j] not in frame.index)  # the last column stays the last
    names = [frame.names[j] for j in kept]
    return replace(frame, names=names, columns=[frame.columns[j] for j in kept], notes=notes)


def _in_common_type(column: pl.Series, missing: list[str]) -> pl.Series:
    """The column in one of the few types that a `Table` has."""
    column = column.rename("cells")  # polars would read a name such as ^a.*$ as a pattern
    dtype = column.dtype
    if dtype in (pl.Date, pl.Datetime):
        return column.dt.epoch("us").cast(pl.Datetime("us"))  # in UTC, whatever its time zone
    if dtype in (pl.Boolean, pl.Duration) or (dtype.is_integer() and "128" not in str(dtype)):
        return column
    if dtype.is_numeric():
        return column.cast(pl.Float64).fill_nan(None)
    return column.cast(pl.String).str.strip_chars().replace(missing, None)


def frame_of(data: Any) -> Frame:
    """The columns of a data frame, a dict of columns, or rows as dicts, lists or an array."""
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
    if isinstance(data, pl.DataFrame):
        return Frame(data.columns, data.get_columns())
    if hasattr(data, "column_names") and hasattr(data, "schema"):
        return _arrow_frame(data)
    if hasattr(data, "columns") and hasattr(data, "index"):
        return _pandas_frame(data)
    if hasattr(data, "items"):
        return _named_columns(data.items())
    if isinstance(data, Sequence) and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        return _named_columns((name, [row.get(name) for row in data]) for name in names)

    rows = _as_array(data)
    if rows.dtype.names:
        return _named_columns((name, rows[name]) for name in rows.dtype.names)
    if rows.ndim != 2:
        raise ValueError(
            "data must be a path, an open file, a data frame, a dict of columns, or rows: dicts, "
            "lists of equal length, or an array of shape (rows, columns); this "
            f"{type(data).__name__} is not"
        )
    check_width("the array", rows.shape[1])
    frame = _named_columns((f"column {j}", column) for j, column in enumerate(rows.T, 1))
    return replace(frame, named=False)


def _arrow_frame(data: Any) -> Frame:
    frame = Frame([], [])
    for name, column in zip(data.column_names, data.columns, strict=True):
        if _is_categorical(column.type):
            frame.declared[name] = "category"
        frame.names.append(name)
        frame.columns.append(_arrow_series(column))

    # pandas notes its index and its categories on the way into Arrow or Parquet.
    noted = data.schema.pandas_metadata or {}
    frame.index.update(name for name in noted.get("index_columns", []) if isinstance(name, str))
    for column in noted.get("columns", []):
        if column["pandas_type"] == "categorical":
            frame.declared[column.get("field_name", column["name"])] = "category"
    return frame


def _pandas_frame(data: Any) -> Frame:
    levels = [
        (name, data.index.get_level_values(level).to_series())
        for level, name in enumerate(data.index.names)
        if name is not None and name not in list(data.columns)
    ]
    frame = _named_columns([*data.items(), *levels])
    return replace(frame, index={str(name) for name, _ in levels})


def _named_columns(pairs: Iterable[tuple[Any, Any]]) -> Frame:
    frame = Frame([], [])
    for name, values in pairs:
        if _is_categorical(getattr(values, "dtype", None)):
            frame.declared[str(name)] = "category"
        frame.names.append(str(name))
        frame.columns.append(as_series(name, values))
    return frame


def _is_categorical(dtype: Any) -> bool:
    """Whether this is pandas' categorical type, or Arrow's, which is called a dictionary."""
    dtype = getattr(dtype, "pyarrow_dtype", dtype)
    return hasattr(dtype, "categories") or hasattr(dtype, "index_type")


def _arrow_series(column: Any) -> pl.Series:
    """An Arrow column, first made one of the types that polars takes."""
    import pyarrow

    column = column.combine_chunks() if hasattr(column, "chunks") else column
    if pyarrow.types.is_dictionary(column.type):
        return _arrow_series(column.dictionary).gather(pl.Series(column.indices))
    if isinstance(column.type, pyarrow.BaseExtensionType):
        column = column.storage
    if pyarrow.types.is_timestamp(column.type):
        column = column.cast(pyarrow.timestamp(column.type.unit))  # in UTC
    elif pyarrow.types.is_decimal(column.type):
        column = column.cast(pyarrow.string()).cast(pyarrow.float64())  # to the nearest float
    return pl.Series(column)


def as_series(name: Any, values: Any) -> pl.Series:
    """One column's values, from whichever library, in their own type."""
    if isinstance(values, pl.Series):
        return values
    if hasattr(values, "isna") and values.ndim == 1 and not isinstance(values.dtype, np.dtype):
        return _pandas_series(name, getattr(values, "array", values))

    array = np.atleast_1d(_as_array(values))
    if array.shape[1:] not in ((), (1,)):
        raise ValueError(f"column {name!r} has shape {array.shape}; give one value a row")
    array = array.ravel()
    kind = array.dtype.kind
    if kind == "O":
        return _object_series(array.tolist())
    if kind == "S":
        return pl.Series(np.char.decode(array, "utf-8", "replace"))
    if kind == "U":  # NumPy does not check that these are characters, and nor does polars
        array.astype(array.dtype.newbyteorder("<")).tobytes().decode("utf-32-le")
    if kind in "UT":
        return pl.Series(array.tolist(), dtype=pl.String)
    if kind not in "biufMm":
        raise ValueError(f"column {name!r} holds {array.dtype}, which is not a real number or text")
    # These are the types, and the order of bytes, that polars takes.
    dtype = array.dtype.newbyteorder("=")
    if kind == "f":
        dtype = np.dtype(np.float64)
    if kind == "M" or (kind == "m" and np.datetime_data(dtype)[0] not in ("ms", "ns")):
        dtype = np.dtype(f"{kind}8[us]")
    return pl.Series(array.astype(dtype, copy=False))


def _pandas_series(name: Any, array: Any) -> pl.Series:
    """A column in one of pandas' own types, which mark missing cells in their own ways."""
    dtype = array.dtype
    is_missing = pl.Series(np.asarray(array.isna()))
    if hasattr(dtype, "categories"):
        codes = cells.null_where(pl.Series(array.codes), is_missing)
        return as_series(name, dtype.categories).gather(codes)
    if hasattr(dtype, "pyarrow_dtype") or getattr(dtype, "storage", "") == "pyarrow":
        return _arrow_series(array.__arrow_array__())
    if hasattr(dtype, "tz"):
        return as_series(name, np.asarray(array.tz_convert(None)))
    if hasattr(dtype, "numpy_dtype") and dtype.kind in "biuf":
        values = array.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
    else:
        values = np.asarray(array)
    return cells.null_where(as_series(name, values), is_missing)


def _as_array(values: Any) -> NDArray[Any]:
    if hasattr(values, "toarray"):
        raise ValueError(
            "a sparse matrix is no table; give it to `fit` or an estimator, or save it as LIBSVM"
        )
    if hasattr(values, "detach"):  # a tensor, perhaps in a type that NumPy lacks
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values
    if isinstance(values, np.ma.MaskedArray):
        return np.array(values.tolist(), dtype=object)
    # Lists stay objects, or one word among them would make text of None too.
    return np.asarray(values, None if hasattr(values, "dtype") else object)


def _object_series(values: list[Any]) -> pl.Series:
    """Python objects as booleans or numbers if they are all such, and otherwise as text."""
    types = set(map(type, values)) - {type(None)}
    if types <= {str}:
        return pl.Series(values, dtype=pl.String)
    if types == {float}:
        return pl.Series(values, dtype=pl.Float64)
    if types not in ({int}, {bool}):
        values = [None if _is_missing(value) else value for value in values]
        types = set(map(type, values)) - {type(None)}

    convert: Any = str
    if types and types <= {bool, np.bool_}:
        convert = bool
    elif types and bool not in types and all(issubclass(kind, Real) for kind in types):
        largest = max(map(abs, filter(None, values)), default=0)
        if largest < 2**63:
            convert = int if all(issubclass(kind, Integral) for kind in types) else float
    if types != {convert}:
        values = [None if value is None else convert(value) for value in values]
    return pl.Series(values, dtype=convert)


def _is_missing(value: Any) -> bool:
    if isinstance(value, float):
        return value != value  # only NaN differs from itself
    return type(value).__name__ in ("NoneType", "NAType", "NaTType")
