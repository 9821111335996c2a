"""Each format gives the values of a clean CSV file, or a message with the cause."""

import bz2
import gzip
import io
import json
import lzma
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

from tests.common import output_of
from tests.tables.common import CLEAN, INPUTS, SAMPLES, plain, read_like, saved_by, write, zipped
from torch_neuron import load_dataset
from torch_neuron.tables.columns import Column
from torch_neuron.tables.encoding import Encoding
from torch_neuron.tables.read import read_grid
from torch_neuron.tables.schema import Schema
from torch_neuron.tables.target import Target

PACKINGS = {
    "as it is": lambda content: content,
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
}


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("form", [form for form in SAMPLES if form != "libsvm"])
def test_each_format_gives_the_same_values_whatever_the_files_name(form, packing):
    content = PACKINGS[packing](SAMPLES[form])
    for data in (write(content, "data"), io.BytesIO(content)):
        rows = plain(data)
        assert rows.inputs.tolist() == INPUTS
        assert rows.encoding.names == ["size", "[colour = blue]", "[colour = red]"]
        assert (rows.target.name, rows.targets.tolist()) == ("label", [0, 1, 1, 0])


def test_a_zip_archive_of_one_table_is_that_table():
    content = zipped({"folder/t.csv": CLEAN, "__MACOSX/._t.csv": "\0"})
    assert plain(write(content)).inputs.tolist() == INPUTS


def test_an_open_file_is_read_from_its_position_and_left_there():
    stream = io.StringIO("not, part, of, it\n" + CLEAN.replace("red", "röd"))
    stream.readline()
    assert plain(stream, encoding="cp1252").encoding.names[-1] == "[colour = röd]"
    assert plain(stream).inputs.tolist() == INPUTS
    stream.read()
    with pytest.raises(ValueError, match=r"call seek\(0\)"):
        plain(stream)
    with Path(write(CLEAN)).open("rb") as opened:
        assert load_dataset(opened).files == [Path("t.csv").absolute()]


def test_a_library_is_imported_only_for_its_format():
    code = f"""
import sys
from torch_neuron import load_dataset
load_dataset({write(CLEAN)!r}).encode()
print(sorted({{"arff", "openpyxl", "pandas", "pyarrow", "scipy", "torch"}} & set(sys.modules)))
"""
    assert output_of(code) == "[]"


def npz(**arrays):
    np.savez("t.npz", **arrays)
    return Path("t.npz").read_bytes()


X, Y = np.arange(8.0).reshape(4, 2), np.array([3, 7, 7, 3])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: pickle.dumps(X), "a pickle, which is never opened"),
        (lambda: npz(x=X, y=Y.astype(object)), "a pickle, which is never opened"),
        (lambda: npz(x=X, y=np.eye(4)), "'y' has 4 columns.*argmax"),
        (lambda: npz(x=X, y=Y[:3]), "different numbers of rows"),
        (lambda: npz(x=X * 1j, y=Y), "complex128"),
        (lambda: npz(x=np.zeros((0, 3))), "no rows"),
        (lambda: saved_by(scipy.sparse.save_npz, scipy.sparse.csr_array(X)), "sparse"),
        (lambda: b"\xd0\xcf\x11\xe0" + bytes(99), "save it as xlsx or CSV"),
        (lambda: zipped({"a.csv": CLEAN, "b.csv": CLEAN}), "several files"),
        (lambda: bz2.compress(CLEAN.encode())[:-9], "damaged bz2"),
        (lambda: lzma.compress(CLEAN.encode())[:-9], "damaged xz"),
        (lambda: "1,2 1:1\n1 1:2\n2 2:1\n", "line 1 has several labels, '1,2'"),
        (lambda: "1,2 1:1\n1,3 1:2\n2,3 2:1\n", "line 1 has several labels"),
        (lambda: '{"a": 1}\n\n{"a": 2,\n', "line 3 is not a whole row of JSON"),
        (lambda: '{"a": 1}\n[2]\n', "line 2 is not an object"),
        (lambda: '{"a": 1.5, "y": 0}\n\n{"a": "x", "y": 1}\n', "line 3: 'x' in column 'a'"),
        (lambda: '{"a": {"0": 1}, "y": {"0": 2}}', 'orient="records"'),
        (lambda: '{"a":' * 100_000, "nested too deeply"),
        (
            lambda: SAMPLES["arff"].replace(b"-2.25,blue", b"-2.25,pink"),
            "line 8 .*not declare.*pink",
        ),
        (lambda: SAMPLES["arff"].replace(b"-2.25,", b""), "line 8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_used_is_refused_with_its_cause(content, message):
    with pytest.raises(ValueError, match=message):
        plain(write(content()))


def test_an_npy_file_is_a_table_with_no_header():
    np.save("t.npy", np.asfortranarray(np.c_[X, Y]))
    rows = plain("t.npy")
    assert (rows.inputs.tolist(), rows.target.labels) == (X.tolist(), ("3", "7"))
    assert not rows.encoding.named


@pytest.mark.parametrize(
    "arrays",
    [
        {"X": X, "y": Y},
        {"labels": Y, "images": X.reshape(4, 1, 2)},
        {"arr_0": X, "arr_1": Y},
        {"y": Y[:, None], "t": X[:, 0], "u": X[:, 1]},
        {"data": X, "target": Y, "feature_names": np.array(["a", "b"]), "version": 1},
        {"x_test": X[:2], "y_test": Y[:2], "x_train": X, "y_train": Y},
        {"table": np.c_[X, Y]},
    ],
    ids=" ".join,
)
def test_the_arrays_of_an_npz_file_stand_side_by_side(arrays):
    npz(**arrays)
    rows = plain("t.npz")
    assert (rows.inputs.tolist(), rows.target.classes.tolist()) == (X.tolist(), [3, 7])


def test_another_part_of_an_npz_file_has_the_same_columns():
    npz(x_train=X, y_train=Y, x_test=X[:2] + 1, y_test=Y[:2])
    assert "--sheet test" in load_dataset("t.npz").table.notes[0]
    rows = plain("t.npz", sheet="test")
    assert (rows.encoding.names, rows.inputs.tolist()) == (["x_1", "x_2"], [[1, 2], [3, 4]])


def test_json_lines_may_leave_out_values_and_mix_their_types():
    rows = [
        {"y": 1, "tags": []},
        {"x": "5", "tags": ["a"], "on": True, "y": 0},
        {"y": 1, "x": 1, "on": False},
        {"x": float("nan"), "on": None, "y": 0},
    ]
    dataset = load_dataset(write("# made up\n" + "\r\n".join(map(json.dumps, rows))), scale=False)
    inputs = dataset.encode().inputs.tolist()
    assert inputs == [[3, 1, 0, 0, 1], [5, 0, 0, 1, 0], [1, 0, 1, 0, 0], [3, 1, 0, 0, 1]]
    assert dataset.target.classes.tolist() == [0, 1]
    assert "'tags' holds lists" in dataset.table.notes[0]
    assert plain(write('[1.5, 2, "p"]\n[3, 4, "q"]\n')).inputs.tolist() == [[1.5, 2], [3, 4]]


def test_lists_and_binary_data_in_parquet_are_passed_over():
    frame = pl.read_csv(CLEAN.encode()).with_columns(pl.concat_list("size").alias("list"))
    frame.insert_column(0, pl.Series("bytes", [b"\xff"] * 4)).write_parquet("t.parquet")
    dataset = load_dataset("t.parquet", "label", scale=False)
    assert (dataset.encode().inputs.tolist(), len(dataset.table.notes)) == (INPUTS, 2)


ARFF = """% A comment, and an empty line

@RELATION 'it\\'s made up: -C 1'
@ATTRIBUTE 'body mass'\tINTEGER [0, 9]
@attribute "seen on" date "MM/dd/yyyy HH:mm"
@attribute stamp DATE
@attribute grade{1, 2,'n/a, or é'}
@attribute note string
@attribute class numeric
@DATA
1.5, '01/02/1970 12:00', 1970-01-02T00:00:00, 2, 'a b', 1
% a comment among the rows
?,"01/04/1970 12:00",?,'n/a, or é',"it's",2
2.5,'01/03/1970 00:00',1970-01-04T00:00:00,?,'a b',3
%
"""


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_arff_declares_its_names_and_types(line_end):
    dataset = load_dataset(write(ARFF.replace("\n", line_end)), scale=False)
    rows = dataset.encode()
    assert dict(zip(rows.encoding.names, rows.inputs.T.tolist(), strict=True)) == {
        "body mass": [1.5, 2, 2.5],
        "[body mass missing]": [0, 1, 0],
        "seen on": [1.5, 3.5, 2],
        "stamp": [1, 2, 3],
        "[stamp missing]": [0, 1, 0],
        "[grade = 2]": [1, 0, 0],
        "[grade = n/a, or é]": [0, 1, 0],
        "[grade missing]": [0, 0, 1],
        "[note = a b]": [1, 0, 1],
        "[note = it's]": [0, 1, 0],
    }
    assert (dataset.target.task, dataset.target.guess) == ("regression", "")
    with pytest.raises(ValueError, match="row 3: '13/03/1970 00:00' in column 'seen on' is not"):
        plain(write(ARFF.replace("01/03", "13/03")))


def test_a_sparse_arff_row_has_zeros_and_first_categories():
    head = "@relation r\n@attribute a real\n@attribute b real\n@attribute y {q,p}\n@data\n"
    rows = plain(write(head + "{0 2, 2 p}\n{1 3}\n{}\n"))
    assert (rows.inputs.tolist(), rows.targets.tolist()) == ([[2, 0], [0, 3], [0, 0]], [0, 1, 1])


def version_1_values(columns, marks, text):
    encoding = Encoding((*columns, Column(f"column {len(columns) + 1}", "target")), False, marks)
    schema = Schema(encoding, Target(encoding.columns[-1].name, ("p", "q")), ())
    table, places, notes = schema.read(write(text))
    return [values.tolist() for values in encoding.values(table, places, notes)]


def test_a_model_of_format_version_1_reads_arff_as_it_did():
    quoted = [Column("column 1", "category", levels=("'a b'", "c"))]
    text = "@relation r\n@attribute x {'a b',c}\n@attribute y {p,q}\n@data\nc,p\n'a b',q\n"
    assert version_1_values(quoted, ",", text) == [[1, 0]]


@pytest.mark.parametrize("separator", [" ", "\t", ",", ";"])
@pytest.mark.parametrize("row_names", [["1", "2", "3", "4"], ["9", "2", "40", "4"], list("wxyz")])
def test_r_gives_its_rows_names_that_the_header_lacks(separator, row_names):
    frame = pd.read_csv(io.StringIO(CLEAN)).set_axis(row_names)
    write(frame.to_csv(sep=separator, index_label=False, quoting=2))
    assert plain("t.csv").inputs.tolist() == INPUTS
    assert read_like("t.csv", write('"size" "colour"\n"7" NA "red"\n', "new")) == [
        [308.46875, 0, 1]
    ]


def test_r_without_quotes_or_without_numbers():
    frame = pd.read_csv(io.StringIO(CLEAN)).set_axis(range(1, 5))
    assert plain(write(frame.to_csv(sep=" ", index_label=False))).inputs.tolist() == INPUTS
    text = '"colour" "y"\n"Ann Lee" "red" "p"\n"Bo" "blue" "q"\n'
    assert plain(write(text)).inputs.tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    "closing", ["# end\n", "\n# end, of, it\n#\n\n", "% end", "# end,,\n,,\n", "#end\n", "%\n%\n"]
)
@pytest.mark.parametrize("separator", [",", " "])
def test_comments_below_and_among_the_rows_are_skipped_with_a_note(closing, separator):
    text = CLEAN.replace(",", separator).replace("0.125", "# the next day, at last\n0.125")
    if separator == "," or "," not in closing:
        text += closing
    dataset = load_dataset(write(text), scale=False)
    assert dataset.encode().inputs.tolist() == INPUTS
    assert dataset.encode().lines.tolist() == [2, 3, 4, 6]
    assert any("comment" in note for note in dataset.table.notes)


def test_a_row_that_starts_like_a_comment_or_like_zlib_is_a_row():
    assert len(plain(write("c,y\n#f00,p\n#0f0,q\n#f00,p\n")).lines) == 3
    assert len(plain(write("c,y\n# 1,p\nb,q\n# 1,p\n")).lines) == 3
    assert len(plain(write("Title\nc,y\n# 1,p\n# 2,q\n# 1,p\n")).lines) == 3
    assert len(plain(write("c,y\nx^2,p\nx^3,q\nx^2,p\n")).lines) == 3
    assert len(plain(write('y,c\np,a\nq,"a\n# b"\np,a\nq,"a\n# b"\n'), target="y").lines) == 4


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize(
    "days",
    [("31.12.2024", "01.02.2025"), ("31.12.2024", "1.2.2025"), ("31.12.24", "01.02.25")],
    ids=" ".join,
)
def test_dates_with_points_are_day_first(days, separator):
    text = "when,x,y\n" + "".join(f"{day},{i}.5,{i}\n" for i, day in enumerate(days))
    training = write(text.replace(",", separator))
    assert plain(training).inputs[:, 0].tolist() == [20088, 20120]
    assert read_like(training, {"when": ["02.01.2025 12:00"], "x": [1]}) == [[20090.5, 1]]


@pytest.mark.parametrize("separator", [",", ";", "\t", "|"])
def test_the_grid_has_each_cell_as_it_was_written(separator):
    text = '\ufeffA title\r\n\r\nstep, net ,y\r\n1,0.570,"a\nb"\r\n,,\r\n2,NA,007\r\n3,1\r\n'
    grid = read_grid(write(text.replace(",", separator)))
    assert (grid.source, grid.separator) == ("t.csv", separator)
    assert grid.rows == [
        (1, ["A title"]),
        (3, ["step", "net", "y"]),
        (4, ["1", "0.570", "a\nb"]),
        (7, ["2", "NA", "007"]),
        (8, ["3", "1"]),
    ]
