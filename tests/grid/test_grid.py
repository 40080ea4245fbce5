import re

import numpy as np
import pandas as pd
import pytest

import sweep
from sweep import InputError
from sweep.grid import read_grid
from sweep.grid.overrides import split_arguments
from sweep.store import StoredGrid

TASK = {"task": "polynomial"}
NESTED = {
    **TASK,
    "epochs": 10,
    "seeds": 4,
    "axes": {
        "degree": "range(1, 3)",
        "size": {"small": {"hidden": 8}, "deep": {"hidden": "8x8x8", "init": "he"}},
        "optimizer": {
            "adam": {"learning_rate": 0.001},
            "sgd": {"learning_rate": 0.1, "axes": {"momentum": [0, 0.9]}},
        },
    },
}


def column(grid, name, **overrides):
    return [{**cell.settings, **cell.labels}.get(name) for cell in read_grid(grid, overrides).cells]


def ids(grid):
    return [cell.id for cell in read_grid({**TASK, **grid}).cells]


def test_named_and_nested_cases():
    assert column(NESTED, "degree") == [1] * 6 + [2] * 6
    assert column(NESTED, "size") == (["small"] * 3 + ["deep"] * 3) * 2
    assert column(NESTED, "init") == (["glorot"] * 3 + ["he"] * 3) * 2
    assert column(NESTED, "momentum") == [None, 0, 0.9] * 4
    assert read_grid(NESTED).n_runs == 48


def test_cells_that_become_equal_are_one():
    grid = {**TASK, "axes": {"optimizer": ["adam", "sgd"], "push": {"no": {}, "yes": {"momentum": 0.9}}}}
    assert column(grid, "push") == [None, "no", "yes"]
    assert column({**TASK, "axes": {"hidden": [0, 4], "activation": ["relu", "sin"]}}, "activation") == [
        None,
        "relu",
        "sin",
    ]


def test_depth_repeats_a_single_width():
    grid = {**TASK, "axes": {"hidden": [4, "2x3"], "depth": [0, 1, 3]}}
    assert column(grid, "hidden") == ["0", "4", "4x4x4", "2x3"]
    assert column(grid, "depth") == [0, 1, 3, 2]


def test_a_case_may_have_its_own_seeds():
    grid = {
        **TASK,
        "seeds": 2,
        "axes": {"size": {"a": {"hidden": 1}, "b": {"hidden": 2, "seeds": [7, 5, 7]}}},
    }
    assert [cell.seeds for cell in read_grid(grid).cells] == [(0, 1), (5, 7)]


@pytest.mark.parametrize(
    ("name", "written", "values"),
    [
        ("learning_rate", "geomspace(1e-4, 1e-1, 4)", [0.0001, 0.001, 0.01, 0.1]),
        ("learning_rate", np.geomspace(1e-4, 1e-1, 4), [0.0001, 0.001, 0.01, 0.1]),
        ("dropout", "linspace(0, 0.3, 4)", [0, 0.1, 0.2, 0.3]),
        ("dropout", "range(0.1, 0.4, 0.1)", [0.1, 0.2, 0.3]),
        ("weight_decay", [0, "geomspace(0.01, 1, 3)", 1], [0, 0.01, 0.1, 1]),
        ("epochs", "geomspace(1, 10, 6)", [1, 2, 3, 4, 6, 10]),
        ("noise", "range(0.3, -0.05, -0.1)", [0.3, 0.2, 0.1, 0]),
        ("activation", pd.Series(["sin", "elu"], index=[5, 6]), ["sin", "elu"]),
        ("epochs", "range(3)", [0, 1, 2]),
        ("epochs", range(9, 0, -4), [9, 5, 1]),
        ("hidden", "geomspace(2, 16, 4)", ["2", "4", "8", "16"]),
        ("hidden", [8, [8, 8], "8 X 8"], ["8", "8x8"]),
    ],
)
def test_ranges(name, written, values):
    assert column({**TASK, "axes": {name: written}}, name) == values


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"learning_rate": "1e-3"}, {}),
        ({"hidden": 8.0, "epochs": np.int64(5)}, {"epochs": 5.0, "hidden": "8"}),
        ({"hidden": [8, 8]}, {"hidden": 8, "depth": 2}),
        ({"activation": " ReLU"}, {"activation": "3*relu"}),
        ({"activation": "sin+sin+tanh+2*sin+tanh"}, {"activation": "2 * sin + tanh"}),
        ({"hidden": "4x4", "activation": "tanh/tanh"}, {"hidden": "4x4", "activation": "tanh"}),
        ({"batch_size": "Full"}, {"batch_size": 8000}),
        ({"dropout": -0.0, "seeds": 9}, {}),
        ({"axes": {"label": {"a": {"noise": 1}}}}, {"noise": 1.0}),
        ({"task": "multifrequency", "frequencies": [[3, 2, 1], [1.5, 2.5, 3.5]]}, {"task": "multifrequency"}),
    ],
)
def test_ids_ignore_spelling(one, other):
    assert ids(one) == ids(other)


def test_run_ids_are_pinned():
    """Folders in use hold these ids. A change retrains them all."""
    firsts = [StoredGrid.of(read_grid(grid)).runs()[1][1].as_py() for grid in ("hara", "pomerat", NESTED)]
    assert firsts == ["0227f6010b741589-1", "5786d7a55cb3bb6a-1", "615e72ec17b7676a-1"]


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"learning_rte": 1}, 'learning_rte: unknown setting. Did you mean "learning_rate"?'),
        (
            {"axes": {"size": {"a": {"hiden": 1}}}},
            'axes.size.a.hiden: unknown setting. Did you mean "hidden"?',
        ),
        ({"activation": "rellu"}, 'Did you mean "relu"?'),
        ({"activation": ["relu", "tanh"]}, "belongs under [axes]"),
        ({"degree": "range(1, 4)"}, "belongs under [axes]"),
        ({"epochs": 1.5}, "epochs: expected a whole number"),
        ({"epochs": True}, "epochs: expected a whole number"),
        ({"learning_rate": float("nan")}, "expected a number"),
        ({"dropout": 1}, "less than 1"),
        ({"momentum": 0.9}, "momentum: it applies to no cell, only to sgd, rmsprop"),
        ({"optimizer": "sgd", "nesterov": True}, "nesterov: it applies to no cell"),
        ({"samples": 4}, "samples: it applies to no cell"),
        ({"hidden": "4x4", "depth": 3}, "depth: it applies to no cell"),
        ({"loss": "cross_entropy"}, "needs classes"),
        ({"keep": "best"}, "needs validation rows"),
        ({"activation": "3*sin", "axes": {"hidden": [4, 2]}}, "In the cell hidden=2"),
        ({"activation": "relu/tanh"}, "names 2 layers"),
        ({"hidden": "8x0"}, "hidden: expected widths"),
        ({"axes": {"hidden": []}}, "axes.hidden: the axis is empty"),
        ({"axes": {"epochs": "range(5, 1)"}}, "the axis is empty"),
        ({"axes": {"seeds": [1, 2]}}, "Move seeds to the top level"),
        ({"axes": {"hidden": [1], "size": {"a": {"hidden": 2}}}}, '"hidden" and "size" both set hidden'),
        ({"axes": {"size": {"a": {}, "b": {"hidden": 32}}}}, '"a" and "b" say the same thing'),
        ({"axes": {"optimizer": {"adam": {}, "Adam": {}}}}, "another case is also"),
        ({"axes": {"optimizer": {"adam": {"optimizer": "sgd"}}}}, "already gives optimizer"),
        ({"axes": {"status": {"a": {}}}}, "Rename the axis"),
        ({"axes": {"mean": {"a": {}}}}, "Rename the axis"),
        ({"axes": {"optimiser": {"adam": {}, "sgd": {"learning_rate": 1}}}}, 'Did you mean "optimizer"?'),
        ({"axes": {"Act": {"relu": {}, "tanh": {"init": "he"}}}}, 'Did you mean "activation"?'),
        ({"hidden": "4x4", "axes": {"depth": [1, 2, 3]}}, "depth: it applies to no cell"),
        ({"axes": {"size": {"a": 8}}}, "a named case is a table"),
        ({"axes": {"noise": "geomspace(0, 1, 3)"}}, "cannot be 0"),
    ],
)
def test_errors_say_where_what_and_the_fix(grid, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_grid({**TASK, **grid})


def test_overrides():
    assert set(column(NESTED, "epochs", epochs="20")) == {20}
    assert column(NESTED, "degree", degree=5) == [5] * 6
    assert column(NESTED, "size", size="deep") == ["deep"] * 6
    assert column(NESTED, "momentum", momentum="0.5") == [None, 0.5] * 4
    assert column(NESTED, "optimizer", optimizer="lion,adam") == ["adam", "lion"] * 4
    assert column(NESTED, "init", init="lecun", size="small") == ["lecun"] * 6
    assert column(TASK, "activation", activation="relu,tanh") == column(
        TASK, "activation", activation=["relu", "tanh"]
    )
    assert column(TASK, "hidden", hidden="4,[4,4],8x8") == ["4", "4x4", "8x8"]
    assert column(TASK, "noise", noise="0,geomspace(1,4,3)") == [0, 1, 2, 4]
    assert column({}, "frequencies", task="multifrequency", frequencies="[[1],[2,3]]") == [
        "[[1.0], [2.0, 3.0]]"
    ]
    for written, seeds in [
        ("3", (0, 1, 2)),
        ("3,5", (3, 5)),
        ("[3]", (3,)),
        ([3], (3,)),
        ("range(4,6)", (4, 5)),
    ]:
        assert read_grid(TASK, {"seeds": written}).cells[0].seeds == seeds


def test_overrides_take_arrays():
    assert column(NESTED, "size", size=np.array(["deep"]), degree=pd.array([4], "Int64")) == ["deep"] * 3


def cases(**models):
    return {**TASK, "axes": {"model": models}}


def test_an_override_reaches_every_cell_or_is_refused():
    tuned = {"hidden": 16, "axes": {"optimizer": {"sgd": {"learning_rate": 0.1}, "adam": {}}}}
    listed = cases(base={"axes": {"optimizer": ["adam", "lion"]}}, tuned=tuned)
    assert column(listed, "learning_rate", optimizer="sgd") == [0.01, 0.1]
    shared = {**cases(base={}, tuned=tuned), "optimizer": "lion"}
    assert column(shared, "learning_rate", optimizer="sgd,adam") == [0.01, 0.1, 0.001, 0.001]
    assert column(cases(base={}, tuned=tuned), "optimizer", model="tuned", optimizer="sgd") == ["sgd"]
    for grid, overrides, message in [
        (cases(base={}, tuned=tuned), {"optimizer": "sgd"}, "an axis of some cases only"),
        (cases(base={"optimizer": "lion"}, tuned=tuned), {"optimizer": "sgd"}, "set optimizer"),
        (
            cases(a={"axes": {"hidden": [4]}}, b={"axes": {"hidden": [8]}}),
            {"hidden": 2},
            "say the same thing",
        ),
        (
            cases(a={"axes": {"v": {"x": {}}}}, b={"axes": {"v": {"y": {"epochs": 1}}}}),
            {"model": "b", "v": "x"},
            "no cell",
        ),
    ]:
        with pytest.raises(InputError, match=message):
            read_grid(grid, overrides)


def test_an_override_may_leave_a_setting_of_the_file_unused():
    assert column({**TASK, "optimizer": "sgd", "momentum": 0.9}, "momentum", optimizer="adam") == [None]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["hidden=4"], 'the cases of "size" set hidden'),
        (["size=smal"], 'Did you mean "small"?'),
        (["sise=small"], 'Did you mean "size"?'),
        (["optimizer=adam", "momentum=0.5"], "applies to no cell"),
        (["epochs"], "Write key=value"),
        (["epochs=1", "epochs=2"], "write epochs=1,2"),
        (["epochs=1,000"], "a comma separates values"),
        (["noise=0,01"], "a comma separates values"),
        (["noise=[1,"], "cannot read"),
    ],
)
def test_bad_overrides(arguments, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_grid(NESTED, split_arguments(arguments))


def test_options_named_like_statistics_can_be_axes(tmp_path):
    def task(rng, n=8):
        x = rng.normal(size=(n + 4, 1))
        return x[:n], x[:n, 0], x[n:], x[n:, 0]

    axes = {"n": [8, 16], "mean": [0.0, 0.5]}
    grid = {"task": task, "activation": lambda x, mean=0.0: x - mean, "hidden": 1, "epochs": 0, "axes": axes}
    runs = sweep.run(grid, out=tmp_path, progress=False)
    summary = sweep.summarize(runs).sort_values(["option_n", "option_mean"])
    assert summary[["option_n", "option_mean", "n"]].to_numpy().tolist() == [
        [n, mean, 1] for n in axes["n"] for mean in axes["mean"]
    ]
    settings = sweep.model(tmp_path, runs["run_id"].iloc[-1]).settings
    assert (settings["n"], settings["mean"]) == (16, 0.5)


def test_cases_may_be_named_after_the_depths_that_their_layouts_have():
    grid = {**TASK, "axes": {"layers": {"1": {"hidden": 8}, "2": {"hidden": "8x8"}}}}
    assert column(grid, "depth") == [1, 2]
