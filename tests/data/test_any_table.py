"""Random tables in random forms, and damaged files."""

import contextlib
import csv
import io
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tables import cell_of, customers

from sweep import InputError
from sweep.cli.template import write_template
from sweep.grid import read_grid

NAMES = ["age", "size, in cm", "a;b", 'the "best"', "größe", "x 1", "owner's", "two\nlines", "[%]", "重さ"]
WORDS = ["red", "light blue", "a, b", "x;y", 'say "hi"', "café", "o'clock", "NA", "東京", "#1", "up\ndown"]
KINDS = ["whole", "fraction", "large", "tiny", "gaps", "words", "booleans"]


def column(kind, rng, n):
    if kind == "words":
        return rng.permutation(np.resize(rng.choice(WORDS, 3, replace=False), n)).tolist()
    if kind == "booleans":
        return rng.permutation(np.arange(n) % 2 == 0).tolist()
    if kind == "whole":
        return rng.integers(-5000, 5000, n).tolist()
    values = rng.normal(0, 50, n).round(2)
    values = {"large": 1.7e9 + values, "tiny": values * 1e-9}.get(kind, values).tolist()
    return [None if kind == "gaps" and rng.random() < 0.2 else value for value in values]


@st.composite
def tables(draw):
    rng, n = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.integers(30, 60))
    kinds = draw(st.lists(st.sampled_from(KINDS), min_size=1, max_size=5))
    columns = [
        (str(name), column(kind, rng, n)) for name, kind in zip(rng.permutation(NAMES), kinds, strict=False)
    ]
    target = column(draw(st.sampled_from(["fraction", "words", "booleans"])), rng, n)
    columns.insert(draw(st.integers(0, len(columns))), ("y", target))
    return dict(columns)


@st.composite
def saved(draw, table):
    """The table as the content of a file."""

    def one_of(*choices):
        return draw(st.sampled_from(choices))

    separator, line_end = one_of(",", ";", "\t"), one_of("\n", "\r\n", "\r")
    decimal = "." if separator == "," else one_of(".", ",")
    gap, digits = one_of("", "NA", "NaN", "?", "null", "#N/A"), one_of("", ".17g", ".17E", "+")
    pad, case, form = one_of("{}", " {}", "{}  "), one_of(str, str.upper), one_of("NFC", "NFD")

    def spelt(value):
        if isinstance(value, float):
            return pad.format(format(value, digits).replace(".", decimal))
        return pad.format(gap if value is None else unicodedata.normalize(form, case(str(value))))

    rows = [[*map(spelt, row)] for row in [table, *zip(*table.values(), strict=True)]]
    if draw(st.booleans()):  # a saved index
        rows = [[index - 1 if index else "", *row] for index, row in enumerate(rows)]
    if draw(st.booleans()):  # a trailing separator
        rows = [[*row, ""] for row in rows]
    for place in draw(st.lists(st.integers(0, len(rows)), max_size=3)):
        rows.insert(place, one_of([], ["  "], [""] * (len(table) + 1)))
    text, quoting = io.StringIO(), one_of(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    csv.writer(text, delimiter=separator, quoting=quoting).writerows(rows)
    content = text.getvalue().removesuffix(one_of("", "\r\n")).replace("\r\n", line_end)
    with contextlib.suppress(UnicodeEncodeError):
        return content.encode(one_of("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252", "cp1252"))
    return content.encode()


def ids(cell):
    return cell.id, cell.data.id


@settings(max_examples=100)
@given(table=tables(), data=st.data())
def test_a_table_in_any_ordinary_form_has_the_ids_of_the_clean_one(tmp_path_factory, table, data):
    file = tmp_path_factory.getbasetemp() / "form.csv"
    file.write_bytes(data.draw(saved(table)))
    assert ids(cell_of(file, target="y")) == ids(cell_of(pd.DataFrame(table), target="y"))


FILES = {
    "t.csv": customers().to_csv(index=False).encode(),
    "t.tsv": customers().to_csv(sep="\t", decimal=",").encode(),
    "t.parquet": customers().astype({"plan": "category"}).to_parquet(compression=None),
}
INSERTS = st.sampled_from([text.encode() for text in [*'",;\t\n\r\0 .-e', ""]]) | st.binary(max_size=6)
EDITS = st.lists(st.tuples(st.integers(0, 2**32), st.integers(0, 3), INSERTS), min_size=1, max_size=4)


@pytest.mark.parametrize("name", FILES)
@given(edits=EDITS)
def test_a_damaged_file_gives_a_message_or_a_grid_that_can_train(tmp_path_factory, name, edits):
    content, folder = bytearray(FILES[name]), tmp_path_factory.mktemp("damaged")
    for seed, n_removed, inserted in edits:
        start = np.random.default_rng(seed).integers(len(content))
        content[start : start + (len(inserted) if name == "t.parquet" else n_removed)] = inserted
    file = folder / name
    file.write_bytes(content)
    with contextlib.suppress(InputError):
        assert len(cell_of(file, target="churn").data.table) <= 120
    try:
        grid, _ = write_template(str(folder / "grid"), str(file), "churn")
    except InputError:
        return
    read_grid(grid).data[0].source(0)


def test_init_settles_every_column_whatever_its_name(tmp_path):
    ids = [f"c{row}" for row in range(120)]
    frame = customers().assign(
        **dict.fromkeys(['a"b', "c\\d", "e\x7f\nf", "g, h"], ids), doors=["2", "3+"] * 60
    )
    file = tmp_path / "t.csv"
    frame.to_csv(file, index=False)
    grid, _ = write_template(str(tmp_path / "grid"), str(file), "churn")
    assert [*read_grid(grid).data[0].table.inputs] == ["age", "income", "plan", "member", "doors"]


def test_init_takes_no_slip_for_a_category(tmp_path):
    file = tmp_path / "t.csv"
    customers().assign(stars=["fuor", *[1, 2, 3, 4, 5, 6, 7] * 17]).to_csv(file)
    grid, said = write_template(str(tmp_path / "grid"), str(file), "churn")
    assert 'stars has "fuor" in row 2' in said and "stars" not in read_grid(grid).data[0].table.inputs
