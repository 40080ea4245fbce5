import numpy as np
import pytest
from frames import crossed, frame, of_cells
from hypothesis import given
from hypothesis import strategies as st

import sweep


def shares(runs, *arguments):
    return sweep.variance_shares(runs, *arguments).set_index("source")["share"].to_dict()


@given(st.integers(0, 10_000), st.integers(2, 4), st.integers(2, 4), st.integers(2, 4))
def test_crossed_axes_match_the_analysis_of_variance(seed, n_a, n_b, n_seeds):
    values = np.random.default_rng(seed).random((n_a, n_b, n_seeds))
    runs = crossed(lambda a, b, seed: values[a, b, seed], seeds=n_seeds, a=range(n_a), b=range(n_b))
    a, b, cells = values.mean((1, 2)).var(), values.mean((0, 2)).var(), values.mean(2).var()
    expected = {"a": a, "b": b, "interactions": cells - a - b, "seeds": values.var(2).mean()}
    assert shares(runs) == pytest.approx({name: part / values.var() for name, part in expected.items()})


@pytest.mark.parametrize(
    "axes",
    [None, ["momentum", "learning_rate", "optimizer"][::-1], ["momentum", "optimizer", "learning_rate"]],
)
def test_a_nested_axis_does_not_take_its_parents_share(axes):
    cells = [{"optimizer": "adam", "learning_rate": 0.001, "momentum": None}]
    cells += [{"optimizer": "sgd", "learning_rate": rate, "momentum": m} for rate in (1, 2) for m in (0, 1)]

    def score(optimizer, learning_rate, momentum, seed):
        return (
            0.1
            if optimizer == "adam"
            else 0.6 + 0.2 * (momentum - 0.5) + 0.1 * ((learning_rate == 1) == momentum) - 0.05
        )

    parts = {"optimizer": 0.16 * 0.5**2, "momentum": 0.8 * 0.1**2, "interactions": 0.8 * 0.05**2}
    expected = {name: part / sum(parts.values()) for name, part in parts.items()}
    runs = of_cells(score, cells)
    assert shares(runs, axes) == pytest.approx(expected | {"learning_rate": 0, "seeds": 0})
    assert sweep.variance_shares(runs, axes).set_index("source")["within"]["momentum"] == ("optimizer",)


def test_width_and_depth_are_two_axes():
    cells = [
        {"hidden": "x".join([str(width)] * depth), "width": width, "depth": depth}
        for width in (4, 8)
        for depth in (1, 2)
    ]
    runs = of_cells(lambda depth, **_: depth / 4, cells)
    for axes in (None, ["hidden", "depth"]):
        assert shares(runs, axes) == pytest.approx({"depth": 1, "width": 0, "interactions": 0, "seeds": 0})


@pytest.mark.parametrize("failure", [None, 1e15])
def test_diverged_and_blown_up_runs_rank_worst(failure):
    table = sweep.variance_shares(frame({"calm": [1, 2], "wild": [3, failure]}, "test_rmse"))
    assert table["share"].tolist() == pytest.approx([0.8, 0.2])
    assert table.attrs["of"] == "the ranks of test_rmse"


def test_diverged_runs_rank_worst_in_a_column_of_the_users():
    runs = frame({"calm": [1, 2], "wild": [3, None]}, "test_rmse")
    table = sweep.variance_shares(runs.assign(gain=-runs["test_rmse"]), metric="gain", best="max")
    assert table["share"].tolist() == pytest.approx([0.8, 0.2])


def test_what_cannot_be_known_is_nan():
    assert np.isnan(shares(frame({"a": [0.1], "b": [0.2]}))["seeds"])
    assert np.isnan([*shares(frame({"a": [0.1] * 3, "b": [0.1] * 3})).values()]).all()
