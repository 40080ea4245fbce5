"""Grids as people save and mistype them, and the small parsers under fuzzing."""

import datetime
import json
import math
import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep import InputError
from sweep.grid import read_grid
from sweep.grid.overrides import split_arguments
from sweep.settings.architecture import activation_mix, fit_activation, hidden_layout, unit_activations
from sweep.settings.declared import GRID_KEYS
from sweep.settings.ranges import count_in_ranges, expand_range, seed_list
from sweep.settings.values import columns_in, number
from sweep.store import StoredGrid

TASK = {"task": "polynomial"}
GRID = """\
task = "polynomial"
seeds = [1, 2]
[axes]
degree = "range(1, 3)"
hidden = [8, "8x8"]
[axes.optimizer]
adam = { learning_rate = 1e-3 }
sgd = { axes = { momentum = [0, 0.9] } }
[sample]
n = 2
dropout = "uniform(0, 0.5)"
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("inputs") / "mine.toml"


def refusal(source, overrides=None):
    """The message, or None if the grid is fine. Either must be fit to store."""
    try:
        assert StoredGrid.of(read_grid(source, overrides)).cells.num_rows
    except InputError as error:
        assert str(error).encode()
        return str(error)


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8-sig", "\r\n"), ("utf-8", "\r")])
def test_files_as_editors_save_them(file, encoding, line_end):
    file.write_text(GRID, encoding="utf-8")
    clean = [cell.id for cell in read_grid(file).cells]
    file.write_text(GRID, encoding=encoding, newline=line_end)
    assert [cell.id for cell in read_grid(file).cells] == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GRID.encode("utf-16"), "Save it as UTF-8"),
        (GRID.encode("utf-16-le"), "Save it as UTF-8"),
        ("# größe".encode("cp1252"), "Save it as UTF-8"),
        (b"PAR1\x15\x00\x15", "not UTF-8 text"),
        ("", "task: it is missing"),
        ("task = polynomial", "line 1.*straight quotes"),
        ("task = \u201cpolynomial\u201d", "curly quotes"),
        ("epochs =\u00a05", "unusual space"),
        ('{\n  "task": "polynomial"\n}', "not JSON or YAML"),
        ("# mine\ntask: polynomial", "not JSON or YAML"),
        ('data = "C:\\Users\\me.csv"', "forward slashes"),
        ('data = "data\\train.csv"', "data: .*forward slashes"),
        ("header = False", "lower case"),
        ("seeds = 10**3", "1e3"),
        ("epochs = 1\nepochs = 2", "line 2.*once"),
        ("[axes.size]\na = {}\nseeds = 3", "above the first"),
        ("epochs = 2024-01-01", "epochs: expected a whole number"),
        ("data = 2024-01-01", "data: expected a name in quotes"),
        ("noise = inf", "noise: expected a number"),
        ('[axes.size]\n"a\\u0000" = {}', "axes.size: .* no text"),
    ],
)
def test_a_mistaken_file_gets_its_fix(file, content, message):
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    assert re.match(f"{re.escape(str(file))}: .*{message}", refusal(file))


def test_what_is_no_grid(tmp_path):
    assert "this is a folder" in refusal(tmp_path)
    for name in ("", "~nobody-of-that-name/grid.toml", "a\0b", GRID * 40):
        assert "no such grid file" in refusal(name)
    assert "path or a dict" in refusal([TASK])
    assert "expected a dict" in refusal(TASK, ["epochs=1"])


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"hidden": "8_8"}, "hidden: expected widths"),
        ({"epochs": "\u0665"}, "epochs: expected a whole number"),
        ({"epochs": np.True_}, "epochs: expected a whole number"),
        ({"epochs": np.timedelta64(3, "s")}, "epochs: expected a whole number"),
        ({"noise": "1e999"}, "noise: expected a number"),
        ({"noise": "nan"}, "noise: expected a number"),
        ({"seeds": "range(0, 3, 0.5)"}, "seeds: expected whole numbers"),
        ({"axes": {"noise": "np.logspace(-3, 0, 4)"}}, "geomspace(a, b, n)"),
        ({"axes": {"size": {"\ud800": {}}}}, "axes.size: \"\\ud800\" holds '\\ud800'"),
        ({"activation": "C:\\code\\mine.py:f"}, "as a module, with dots"),
        ({"sample": {"n": 2, "noise": "loguniform(1e-300, 1e29)"}}, "too far apart"),
    ],
)
def test_nothing_is_misread(grid, message):
    assert message in refusal(TASK | grid)


def test_numbers_are_read_as_they_print():
    assert [*map(number, ["1_000", np.float32(0.1), np.array(3), Fraction(1, 4)])] == [1000, 0.1, 3, 0.25]
    assert expand_range("linspace(-0.1, 0.2, 4)", whole=False) == [-0.1, 0, 0.1, 0.2]
    assert expand_range("range(100000.1, 100000.3, 0.1)", whole=False) == [100000.1, 100000.2]


def test_overrides_name_any_column_and_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["a,b", "5'", "range(km)", "x", "y"]
    frame = pd.DataFrame(np.random.default_rng(0).random((20, 5)), columns=names)
    frame.to_csv("1,0 (b).csv", index=False)
    grid = {"data": "none.csv", "target": "y", "drop": "x"}
    for written, dropped in [("", []), ("[]", []), ('"a,b", 5\',range(km)', names[:3])]:
        [cell] = read_grid(grid, split_arguments(["data=1,0 (b).csv", f"drop={written}"])).cells
        assert [*columns_in(cell.settings["drop"])] == dropped
        assert cell.data.shapes[0].n_inputs == 4 - len(dropped)
    assert "C:\\new\\t.csv" in refusal(grid, split_arguments(["data=C:\\new\\t.csv"]))


PIECES = [
    *("range(", "geomspace(", "linspace(", "uniform(", "loguniform(", "integers(", "relu", "sin", "full"),
    *")[],x*+/-._: \"'{}=\n\0\ud800\u0663\u00b2\u0131",
    *("0", "1", "2", "0.5", "1e999", "1e-320", "1e308", "nan", "true", "9" * 30),
]
NUMERALS = st.sampled_from([*PIECES[-10:], "-1", "-1e308", "3", "7", ""])
CALLS = st.builds("{}{})".format, st.sampled_from(PIECES[:6]), st.lists(NUMERALS, max_size=4).map(",".join))
TEXTS = st.lists(st.sampled_from(PIECES), max_size=7).map("".join) | CALLS
ODD = [10**5000, 2**64, b"8", 1j, {1}, Path("a"), datetime.date(2024, 1, 1), np.zeros((2, 0)), range(10**30)]
ODD += [np.array(2), np.array("a"), np.True_, pd.NA, pd.Series([None]), range(0), ([1], [2])]
KEYS = st.sampled_from([*GRID_KEYS, "axes", "sample", "label", "n", 1, None, ""])
JUNK = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 9)
    | st.floats()
    | TEXTS
    | st.integers(0, len(ODD) - 1).map(lambda index: ODD[index]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS | TEXTS, inner, max_size=3),
    max_leaves=6,
)
PLACES = {
    "top": lambda entry: (entry, None),
    "axis": lambda entry: ({"axes": entry}, None),
    "case": lambda entry: ({"axes": {"label": {"a": entry}}}, None),
    "sample": lambda entry: ({"sample": {"n": 2} | entry}, None),
    "override": lambda entry: ({"axes": {"label": {"a": {}}, "degree": [1, 2]}}, entry),
}


@pytest.mark.parametrize("place", PLACES)
@given(st.sampled_from(["polynomial", "multifrequency"]), KEYS, JUNK)
def test_junk_gives_a_grid_or_a_message_with_its_place(place, task, key, value):
    grid, overrides = PLACES[place]({key: value})
    message = refusal({"task": task} | grid, overrides)
    if message:
        assert re.fullmatch(r"grid: .*: .*[.?)]", message, re.DOTALL)


@given(st.integers(0, len(GRID)), st.integers(0, 8), TEXTS)
def test_a_damaged_file_gives_a_grid_or_a_message(file, start, length, text):
    file.write_bytes((GRID[:start] + text + GRID[start + length :]).encode(errors="surrogatepass"))
    assert (refusal(file) or str(file)).startswith(str(file))


@given(st.sampled_from(list(GRID_KEYS)), TEXTS)
def test_a_stored_value_reads_back_as_itself(key, text):
    try:
        stored = GRID_KEYS[key].parse(text)
    except ValueError as error:
        assert type(error) is ValueError and str(error).endswith((".", "?", "..."))
    else:
        names = key in ("target", "drop", "categorical", "numeric", "missing", "ignore_case")
        assert GRID_KEYS[key].parse(columns_in(stored) if names else stored) == stored


@given(st.integers(-50, 50), st.integers(-50, 50), st.integers(-9, 9).filter(bool), st.integers(0, 4))
def test_range_is_pythons_at_any_scale(start, stop, step, digits):
    text = f"range({start}e-{digits}, {stop}e-{digits}, {step}e-{digits})"
    expected = [value / 10**digits for value in range(start, stop, step)]
    assert expand_range(text, whole=False) == expected and count_in_ranges(text) == len(expected)
    if expected and min(expected) >= 0 and not digits:
        assert [*seed_list(text)] == sorted(expected)


@given(st.floats(1e-9, 1e9), st.floats(1e-9, 1e9), st.integers(2, 9))
def test_spaces_are_even(first, last, count):
    for function, scale in [("linspace", float), ("geomspace", math.log)]:
        values = expand_range(f"{function}({first}, {last}, {count})", whole=False)
        shares = [index / (count - 1) for index in range(count)]
        expected = [(1 - share) * scale(first) + share * scale(last) for share in shares]
        assert [*map(scale, values)] == pytest.approx(expected, rel=1e-10, abs=1e-10)


TERMS = st.lists(
    st.tuples(st.integers(1, 3), st.sampled_from(["relu", "sin", "elu"])), min_size=1, max_size=4
)


@given(st.lists(st.tuples(TERMS, st.integers(12, 30)), min_size=1, max_size=3))
def test_a_mix_gives_each_unit_its_activation(layers):
    mixes, widths = zip(*layers, strict=True)
    text = " / ".join("+".join(f"{count} * {name.upper()}" for count, name in mix) for mix in mixes)
    patterns = [[name for count, name in mix for _ in range(count)] for mix in mixes]
    expected = [(*(pattern * width)[:width],) for pattern, width in zip(patterns, widths, strict=True)]
    assert [
        *unit_activations(fit_activation(activation_mix(text), hidden_layout(widths)), widths)
    ] == expected


@given(st.lists(st.lists(st.integers(0, 40).map(lambda n: n / 4), min_size=1), min_size=2, max_size=4))
def test_frequencies_read_alike_from_a_grid_and_a_command_line(lists):
    task = {"task": "multifrequency"}
    for grid, overrides in [
        (task | {"frequencies": lists}, None),
        (task, {"frequencies": json.dumps(lists)}),
    ]:
        [cell] = read_grid(grid, overrides).cells
        assert json.loads(cell.settings["frequencies"]) == [*map(sorted, lists)]
