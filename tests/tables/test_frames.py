"""Where a frame declares a type, it is believed, whichever library the frame comes from."""

import io
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from tests.tables.common import plain, read_like, write
from torch_neuron import load, load_dataset, save, train_table
from torch_neuron.tables.columns import Column
from torch_neuron.tables.encoding import Encoding
from torch_neuron.tables.schema import Schema
from torch_neuron.tables.target import Target

Y = ["p", "q", "p", "q"]
NUMBERS = [[1, 0], [3, 1], [5, 0], [3, 0]]  # the second cell is missing, so it gets the mean
CHOICES = [[1, 0, 0], [0, 0, 1], [0, 1, 0], [1, 0, 0]]  # first, missing, second, first
SPANS = [timedelta(seconds=1), None, timedelta(seconds=5), timedelta(seconds=3)]
DAYS = [date(1970, 1, 2), None, date(1970, 1, 6), date(1970, 1, 4)]
MOMENTS = [day and datetime.combine(day, time(), UTC) for day in DAYS]
DECIMALS = [Decimal("1.000"), None, Decimal("5.000"), Decimal("3.000")]


def as_parquet(frame):
    stream = io.BytesIO()
    frame.to_parquet(stream)
    return write(stream.getvalue(), "t.parquet")


@pytest.fixture(params=[lambda frame: frame, pa.Table.from_pandas, as_parquet])
def stored(request):
    """Hands a pandas frame over as it is, as an Arrow table, or as a Parquet file."""
    return request.param


PANDAS = {
    "Int64": ([1, None, 5, 3], NUMBERS),
    "UInt8": ([1, None, 5, 3], NUMBERS),
    "Float32": ([1, None, 5, 3], NUMBERS),
    "int64[pyarrow]": ([1, None, 5, 3], NUMBERS),
    "object": (DECIMALS, NUMBERS),
    "timedelta64[s]": (SPANS, NUMBERS),
    "timedelta64[ms]": (SPANS, NUMBERS),
    "timedelta64[ns]": (SPANS, NUMBERS),
    "duration[s][pyarrow]": (SPANS, NUMBERS),
    "datetime64[s]": (DAYS, NUMBERS),
    "date32[pyarrow]": (DAYS, NUMBERS),
    "datetime64[ns, Asia/Tokyo]": (MOMENTS, NUMBERS),
    "boolean": ([False, None, True, False], CHOICES),
    "bool[pyarrow]": ([False, None, True, False], CHOICES),
    "string[python]": (["a", None, "b", "a"], CHOICES),
    "string[pyarrow]": (["a", None, "b", "a"], CHOICES),
    "category": ([10, None, 20, 10], CHOICES),
}


@pytest.mark.parametrize("dtype", PANDAS)
def test_each_type_of_pandas(dtype, stored):
    values, inputs = PANDAS[dtype]
    frame = pd.DataFrame({"x": pd.Series(values, dtype=dtype), "y": Y})
    assert plain(stored(frame)).inputs.tolist() == inputs


@pytest.mark.parametrize(
    ("values", "dtype", "inputs"),
    [
        ([1, None, 5, 3], pl.UInt64, NUMBERS),
        ([1, float("nan"), 5, 3], pl.Float32, NUMBERS),
        (DECIMALS, pl.Decimal(9, 3), NUMBERS),
        (SPANS, pl.Duration("ms"), NUMBERS),
        (SPANS, pl.Duration("ns"), NUMBERS),
        (DAYS, pl.Date, NUMBERS),
        (MOMENTS, pl.Datetime("ms", "Asia/Tokyo"), NUMBERS),
        ([time(0, 0, 1), None, time(0, 0, 5), time(0, 0, 3)], pl.Time, NUMBERS),
        ([False, None, True, False], pl.Boolean, CHOICES),
        (["10", None, "20", "10"], pl.Categorical, CHOICES),
        (["EU", None, "NA", "EU"], pl.Enum(["NA", "EU", "unused"]), CHOICES),
    ],
    ids=str,
)
def test_each_type_of_polars(values, dtype, inputs):
    frame = pl.DataFrame({"x": pl.Series(values, dtype=dtype), "y": Y})
    frame.write_parquet("t.parquet")
    for data in (frame, frame.lazy(), frame.to_arrow(), frame.to_dict(), "t.parquet"):
        assert plain(data).inputs.tolist() == inputs


@pytest.mark.parametrize(
    "values",
    [
        [1, np.nan, 5.0, np.int8(3)],
        [1, pd.NA, 5, 3],
        SPANS,
        MOMENTS,
        np.array([1, "NaT", 5, 3], "m8[s]"),
        np.array([1, "NaT", 5, 3], "M8[D]"),
        np.array([1, np.nan, 5, 3], ">f2"),
        np.array([b"1", b"", b"5", b"3"]),
        np.ma.masked_equal([1, -9, 5, 3], -9),
        torch.tensor([1, np.nan, 5, 3], dtype=torch.bfloat16),
        pd.arrays.SparseArray([1, np.nan, 5, 3]),
        pa.array([1, None, 5, 3]),
    ],
    ids=lambda values: type(values).__name__,
)
def test_each_kind_of_column_in_a_dict(values):
    assert plain({"x": values, "y": Y}).inputs.tolist() == NUMBERS


def test_a_duration_means_the_same_in_any_unit_and_as_text():
    spans = pd.to_timedelta([90, 86_400 * 2 + 1, -30, 0.5], "s")
    frame = pd.DataFrame({"x": spans.as_unit("ms"), "y": Y})
    frame.to_csv("t.csv", index=False)
    for training in (frame, "t.csv"):
        for data in ({"x": spans.as_unit("ns")}, {"x": list(spans.to_pytimedelta())}, "t.csv"):
            assert read_like(training, data) == [[90], [172_801], [-30], [0.5]]
    assert load_dataset(frame, "x").truth.tolist() == [90, 172_801, -30, 0.5]


def test_a_duration_is_refused_where_training_had_numbers_of_an_unknown_unit():
    with pytest.raises(ValueError, match="has durations in column 'x', where training had plain"):
        read_like({"x": [1, 2, 3, 4], "y": Y}, {"x": np.array([2], "m8[s]")})


def test_a_model_of_format_version_1_still_counts_a_durations_ticks():
    encoding = Encoding((Column("x", "number"), Column("y", "target")), True, "")
    table, places, notes = Schema(encoding, Target("y"), ()).read({"x": np.array([2], "m8[ms]")})
    assert encoding.values(table, places, notes) == [[2]]


@pytest.mark.parametrize("index", [None, "case", ["case", "visit"]])
def test_an_index_is_neither_target_nor_input(stored, index):
    frame = pd.DataFrame({"case": [7, 3, 9, 4], "visit": [1, 2, 2, 1], "x": [1, 2, 3, 4], "y": Y})
    frame = frame.set_index(index or pd.Index([3, 0, 1, 9]))[["x", "y"]]
    dataset = load_dataset(stored(frame))
    assert (dataset.encode().encoding.names, dataset.target.name) == (["x"], "y")
    assert ["'case'" in note for note in dataset.table.notes] == ([True] if index else [])


def test_an_index_is_used_when_it_is_named(stored):
    data = stored(pd.DataFrame({"year": [7, 3, 9, 4], "x": [1, 2, 3, 4], "y": Y}).set_index("year"))
    assert read_like(data, data, numbers="year") == [[7, 1], [3, 2], [9, 3], [4, 4]]
    assert plain(data, numbers="year").target.name == "y"
    assert load_dataset(data, "year").truth.tolist() == [7, 3, 9, 4]


def test_names_on_several_levels_and_names_of_a_structured_array():
    frame = pd.DataFrame({("out", "y"): Y, ("in", "x"): [1, 2, 3, 4]})
    assert plain(frame, target=("out", "y")).encoding.names == ["('in', 'x')"]
    array = np.array([(1.5, "p"), (2.5, "q")], [("x", "f8"), ("y", "U1")])
    assert plain(array).encoding.names == ["x"]


def test_a_categorical_target_is_classes_however_many_numbers_it_has(stored):
    frame = pd.DataFrame({"x": range(90), "y": pd.Categorical(np.arange(90) % 30 * 1.5)})
    target = load_dataset(stored(frame)).target
    assert (target.classes.tolist(), target.guess) == ([1.5 * i for i in range(30)], "")


@pytest.mark.parametrize(
    "labels",
    [[0, 1], [False, True], [0.0, 1.0], [-1.5, 2.0], ["0", "1"], pd.Categorical([10, 20])],
    ids=str,
)
def test_predictions_have_the_type_of_the_labels(labels):
    frame = pd.DataFrame({"x": [0, 9], "y": labels})
    save(train_table(frame, epochs=20), "m")
    result = load("m").predict(frame)
    assert [(type(value), value) for value in result.values.tolist()] == [
        (type(label), label) for label in frame.y.tolist()
    ]
    assert list(result.labels) == frame.y.tolist()
    assert len("".join(result.csv()).splitlines()) == 3


@pytest.mark.parametrize(
    ("values", "inputs"),
    [
        (pa.array(DECIMALS, pa.decimal256(50, 3)), NUMBERS),
        (pa.array(MOMENTS, pa.timestamp("s", "+05:30")), NUMBERS),
        (pa.array([1, None, 5, 3], pa.time32("s")), NUMBERS),
        (pa.array(["1", None, "5", "3"], pa.large_string()), NUMBERS),
        (pa.array(["10", None, "20", "10"]).dictionary_encode(), CHOICES),
    ],
    ids=lambda values: str(getattr(values, "type", "")),
)
def test_each_type_of_arrow(values, inputs):
    table = pa.table({"x": values, "y": Y})
    pq.write_table(table, "t.parquet", row_group_size=2)
    for data in (table, table.to_pandas(types_mapper=pd.ArrowDtype), "t.parquet"):
        assert plain(data).inputs.tolist() == inputs
