"""Grids past a limit are refused before their cells are made."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest

from sweep import InputError
from sweep.grid import expansion, read_grid, size
from sweep.settings import limits

TASK = {"task": "polynomial"}
TABLE = {"task": "table", "data": "unread.csv"}
TEN = "linspace(0.1, 0.9, 10)"


def nested(depth, copies=1):
    def around(inner, level):
        return {"axes": {f"level{level}": dict.fromkeys("abcdefghij"[:copies], inner)}}

    return functools.reduce(around, range(depth), {})


def endless():
    grid = {"noise": []}
    grid["noise"].append(grid)
    return grid


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        (
            {"axes": {"epochs": "range(10**12)"}},
            'axes.epochs: expected a number, got "10**12". Write a power',
        ),
        ({"axes": {"epochs": "range(1000000000000)"}}, "axes.epochs: this makes 1,000,000,000,000 values"),
        ({"axes": {"epochs": range(10**30)}}, "1e+30 values"),
        ({"axes": {"noise": ["linspace(0, 1, 6e4)", "range(6e4)"]}}, "a grid may list 100,000 in all"),
        ({"axes": {"noise": np.broadcast_to(0.0, 10**12)}}, "a grid may list 100,000 in all"),
        ({"axes": {f"label{index}": {"a": {}} for index in range(101)}}, "101 axes"),
        (
            {"axes": dict.fromkeys(["noise", "x_std", "b1", "b2", "eps", "dropout", "rho"], TEN)},
            "10,000,000 cells",
        ),
        (nested(9), "at most 8 deep"),
        (nested(1000), "at most 8 deep"),
        (nested(8, copies=10), "keys, and a grid may list 100,000"),
        (endless(), "nested too deeply"),
        ({"seeds": 10**12}, "seeds: expected a whole number from 1 to 1,000,000"),
        ({"seeds": range(10**30)}, "1 to 1,000,000 seeds"),
        ({"seeds": "range(1e12)"}, "1 to 1,000,000 seeds"),
        ({"epochs": 10**10**4}, "epochs: a number here has hundreds of digits"),
        ({"activation": "9" * 10**6}, "activation: unknown value"),
        ({"sample": {"n": 10**12, "noise": [1]}}, "sample.n: expected a whole number from 1 to 1,000,000"),
        ({"seeds": 11, "sample": {"n": 10**6, "noise": [1]}}, "11,000,000 runs"),
        (TABLE | {"folds": 10**9}, "folds: expected a whole number from 2 to 1,000"),
        (TABLE | {"seeds": 1000, "axes": {"folds": [10, 1000], "noise": TEN}}, "10,100,000 runs"),
        (TABLE | {"folds": 1000, "axes": {"split_seed": "range(101)", "eps": TEN}}, "101,000 splits"),
        ({"seeds": 10**6, "epochs": 1001, "record": "all"}, "1,001,000,000 recorded epochs over all runs"),
        ({"epochs": 10**6 + 1, "record": "all"}, "record: a run would have 1,000,001 recorded epochs"),
        ({"epochs": 10**7}, "epochs: a run would have 2,500,000,000 steps"),
        ({"hidden": 1_000_000}, "at most 8,192"),
        ({"depth": 10**9}, "depth: expected a whole number from 0 to 64"),
        (
            {"depth": 64, "axes": {"hidden": [8, 8192], "noise": "range(9999)"}},
            "hidden: a run would have 4,228",
        ),
        ({"activation": "999999999*relu+tanh"}, "at most 8,192 units"),
        ({"activation": "relu/" * 64 + "relu"}, "at most 64 hidden layers"),
        ({"n_train": 10**9}, "n_train: expected a whole number from 1 to 100,000,000"),
        ({"task": "multifrequency", "frequencies": [[1]] * 1001}, "at most 1,000 classes"),
        ({"task": "multifrequency", "frequencies": "[" * 10**5}, "frequencies: cannot read"),
    ],
)
def test_past_a_limit(grid, message, monkeypatch):
    monkeypatch.setattr(expansion, "cell_id", lambda _: pytest.fail("a cell was made"))
    with pytest.raises(InputError, match=re.escape(message)):
        read_grid(TASK | grid)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"epochs": "1,range(1e12)"}, "override epochs: this makes 1,000,000,000,000 values"),
        ({"noise": "range(2000)", "epochs": "range(2000)"}, "4,000,000 cells"),
        ({"hidden": "[" * 10**5}, "override hidden: cannot read"),
        ({"epochs": "9" * 10**6}, "override epochs: expected a whole number"),
        (endless(), "nested too deeply"),
    ],
)
def test_overrides_past_a_limit(overrides, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_grid(TASK, overrides)


@pytest.mark.parametrize(
    ("start", "piece", "count", "message"),
    [
        ("", "#", 10**6 + 1, "a grid file may have 1,000,000"),
        ("a", '.b . "c"', 1000, "the key in line 1 is nested too deeply"),
        ("hidden = ", "[", 1000, "nested too deeply"),
        ("axes = ", "{a = ", 1000, "nested too deeply"),
        ("epochs = ", "9", 900_000, "thousands of digits"),
        ("epochs = 0x", "9", 900_000, "hundreds of digits"),
    ],
)
def test_files_past_a_limit(start, piece, count, message, tmp_path):
    (tmp_path / "big.toml").write_text(start + piece * count)
    with pytest.raises(InputError, match=rf"big\.toml: .*{message}"):
        read_grid(tmp_path / "big.toml")


def test_at_a_limit(tmp_path):
    assert read_grid(TASK | {"seeds": 10**6, "axes": {"noise": TEN}}).n_runs == limits.MAX_RUNS
    keys = "".join(f"axes.level{level}.a." for level in range(limits.MAX_NESTING))
    (tmp_path / "deep.toml").write_text(f'task = "multifrequency"\n{keys}axes.frequencies = [[[1], [2]]]')
    assert len(read_grid(tmp_path / "deep.toml").labels) == limits.MAX_NESTING


def test_runs_are_counted_exactly_where_cases_set_seeds(monkeypatch):
    cases = {"a": {"hidden": 1}, "b": {"seeds": [4, 9], "axes": {"hidden": [2, 3, 4]}}}
    grid = TASK | {"seeds": 5, "axes": {"degree": [1, 2], "size": cases}}
    monkeypatch.setattr(size, "MAX_RUNS", 22)
    assert read_grid(grid).n_runs == 22
    monkeypatch.setattr(size, "MAX_RUNS", 21)
    with pytest.raises(InputError, match="22 runs"):
        read_grid(grid)


def test_the_page_lists_every_limit():
    page = (Path(__file__).parents[2] / "docs/grids.md").read_text(encoding="utf-8")
    listed = re.findall(r"^\|.*\| ([\d,]+) \|$", page.partition("## Limits")[2], re.MULTILINE)
    assert listed == [f"{value:,}" for name, value in vars(limits).items() if name.startswith("MAX_")]
