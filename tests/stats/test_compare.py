import numpy as np
import pandas as pd
import pytest
from frames import crossed, frame, of_cells
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import sweep


@given(st.integers(0, 10_000), st.integers(2, 5), st.integers(2, 12))
def test_paired_tests_match_scipy(seed, n_values, n_seeds):
    random = np.random.default_rng(seed)
    values = random.random((n_values, n_seeds)) + 5 * random.random(n_seeds)
    runs = frame(dict(enumerate(values)), "test_rmse").sample(frac=1, random_state=seed)
    table = sweep.compare(runs, "name")
    assert len(table) == n_values * (n_values - 1) // 2
    for row in table.itertuples():
        ours, theirs = values[row.name], values[row.baseline]
        test = stats.ttest_rel(ours, theirs)
        assert (row.difference, row.ci_low, row.ci_high, row.p_value) == pytest.approx(
            ((ours - theirs).mean(), *test.confidence_interval(), test.pvalue)
        )
        assert (row.mean, row.median_difference) == pytest.approx((ours.mean(), np.median(ours - theirs)))
        assert (row.wins, row.losses) == ((ours < theirs).sum(), (ours > theirs).sum())
    highest = 0
    for index, row in enumerate(table.sort_values("p_value").itertuples()):
        highest = max(highest, min(1, (len(table) - index) * row.p_value))
        assert row.p_holm == pytest.approx(highest)


def test_equal_values_and_single_seeds():
    same = sweep.compare(frame({"a": [0.5, 0.7], "b": [0.5, 0.7]}), "name").iloc[0]
    assert same[["difference", "p_holm", "wins", "losses"]].tolist() == [0, 1, 0, 0]
    one = sweep.compare(frame({"a": [0.5], "b": [0.75]}), "name").iloc[0]
    assert one["difference"] == 0.25 and one[["ci_low", "p_value", "p_holm"]].isna().all()


def tunable(**more):
    """ReLU is best at 0.01 and tanh at 0.1 on validation rows. Test rows prefer the opposite."""

    def score(activation, learning_rate, seed, **_):
        return 0.5 + 0.2 * ((activation == "tanh") == (learning_rate == 0.1)) + 0.01 * seed

    runs = crossed(
        score, metric="val_accuracy", activation=["relu", "tanh"], learning_rate=[0.01, 0.1], **more
    )
    return runs.assign(test_accuracy=1 - runs["val_accuracy"] + 0.05 * (runs["activation"] == "tanh"))


def test_each_value_is_tuned_on_validation_rows_and_compared_on_test_rows():
    table = sweep.compare(tunable(hidden=["4", "8"]), "activation", baseline="ReLU", tune=["learning_rate"])
    [row] = table.itertuples()
    assert (row.tuned, row.baseline_tuned, row.n) == ("learning_rate = 0.1", "learning_rate = 0.01", 8)
    assert (row.mean, row.baseline_mean, row.difference) == pytest.approx((0.335, 0.285, 0.05))
    assert table.attrs["notes"] == [
        "Each activation has its own best learning_rate, chosen on validation rows.",
        "The best learning_rate is sometimes the smallest tried, 0.01. A smaller one may be better.",
        "The best learning_rate is sometimes the largest tried, 0.1. A larger one may be better.",
        "Averaged over hidden.",
    ]


def test_test_rows_never_tune():
    runs = tunable()
    table = sweep.compare(
        runs.rename(columns={"val_accuracy": "train_accuracy"}), "activation", tune="learning_rate"
    )
    assert table["tuned"].tolist() == ["learning_rate = 0.1"] and "training rows" in table.attrs["notes"][0]
    with pytest.raises(sweep.InputError, match="test rows may choose nothing"):
        sweep.compare(runs.drop(columns="val_accuracy"), "activation", tune="learning_rate")


@pytest.mark.parametrize("axis", ["noise", "split_seed"])
def test_each_data_set_and_split_tunes_for_itself(axis):
    runs = tunable(**{axis: [0, 1]})
    runs.loc[runs[axis] == 1, "val_accuracy"] = 1 - runs["val_accuracy"]
    table = sweep.compare(runs, "activation", tune="learning_rate")
    means = [0.285, 0.485, np.nan] if axis == "noise" else [(0.285 + 0.485) / 2]
    assert table["baseline_mean"].tolist() == pytest.approx(means, nan_ok=True)
    assert table["ci_over"].iloc[-1] == ("2 data sets" if axis == "noise" else "2 splits")


def test_a_rate_nested_in_an_optimizer_is_tuned_for_each():
    cells = [
        {"activation": activation, "optimizer": optimizer, "learning_rate": rate}
        for activation in ("relu", "tanh")
        for optimizer, rates in [("adam", (0.001, 0.01)), ("sgd", (0.1, 0.5))]
        for rate in rates
    ]
    runs = of_cells(lambda learning_rate, **_: learning_rate, cells, metric="val_accuracy")
    table = sweep.compare(runs.assign(test_accuracy=runs["val_accuracy"]), "activation", tune="learning_rate")
    assert table["mean"].tolist() == pytest.approx([(0.01 + 0.5) / 2])
    assert table.attrs["averaged_over"] == ["optimizer"]


def test_tuning_a_setting_that_a_label_names_chooses_among_its_cases():
    runs = tunable()
    runs.insert(0, "pace", runs["learning_rate"].map({0.01: "slow", 0.1: "fast"}))
    for tune in ("pace", "learning_rate"):
        assert sweep.compare(runs, "activation", tune=tune)["difference"].tolist() == pytest.approx([0.05])


def test_tuning_passes_over_a_setting_that_diverges():
    runs = tunable()
    lost = (runs["activation"] == "tanh") & (runs["learning_rate"] == 0.1) & (runs["seed"] < 2)
    runs.loc[lost, ["status", "val_accuracy", "test_accuracy"]] = "diverged", np.nan, np.nan
    assert sweep.compare(runs, "activation", tune="learning_rate")["tuned"][0] == "learning_rate = 0.01"


def test_nested_and_conditional_axes():
    cells = [
        {"optimizer": "adam", "learning_rate": 0.001, "momentum": None, "nesterov": False},
        {"optimizer": "adam", "learning_rate": 0.01, "momentum": None, "nesterov": False},
        *(
            {"optimizer": "sgd", "learning_rate": rate, "momentum": momentum, "nesterov": nesterov}
            for rate in (0.01, 0.1)
            for momentum, nesterov in [(0, None), (0.5, False)]
        ),
    ]
    runs = of_cells(
        lambda optimizer, learning_rate, momentum, **_: (
            learning_rate + (momentum or 0) + 0.2 * (optimizer == "sgd")
        ),
        cells,
    )
    assert sweep.compare(runs, "optimizer")["difference"].tolist() == pytest.approx([0.505 - 0.0055])
    assert sweep.compare(runs, "momentum")["difference"].tolist() == pytest.approx([0.5])
    rates = sweep.compare(runs, "learning_rate", baseline=0.01)  # each within the optimizer that has both
    assert rates["difference"].tolist() == pytest.approx([-0.009, 0.09])
    assert "no counterpart" in rates.attrs["notes"][-1]


def test_unfinished_runs_bias_nothing():
    runs = crossed(
        lambda activation, hidden, seed: int(hidden) / 10 + seed / 20 + 0.01 * (activation == "tanh"),
        activation=["relu", "tanh"],
        hidden=["1", "5"],
    )
    some = runs.query("activation == 'relu' or (hidden == '5' and seed > 0) or seed == 3")
    [row] = sweep.compare(some, "activation").itertuples()
    assert (row.difference, row.ci_over) == (pytest.approx(0.01), "3 seeds")


def test_a_diverged_run_loses_its_pair():
    errors = frame({"base": [5] * 8, "lucky": [1] * 7 + [None], "dead": [None] * 8}, "test_rmse")
    lucky, dead = sweep.compare(errors, "name", baseline="base").itertuples()
    assert (lucky.difference, lucky.median_difference, lucky.wins, lucky.losses) == (np.inf, -4, 7, 1)
    assert (lucky.n_diverged, lucky.p_value) == (1, 1)
    assert (dead.difference, dead.p_value) == (np.inf, pytest.approx(stats.binomtest(0, 8).pvalue))
    rates = frame({"base": [0.6, 0.6], "lucky": [0.9, None]})
    assert sweep.compare(rates, "name")["difference"].tolist() == pytest.approx([-0.15])


def test_two_diverged_runs_cancel():
    def score(activation, learning_rate, seed):
        return None if learning_rate == 9 else 1 + seed + 0.5 * (activation == "tanh")

    runs = crossed(score, metric="test_rmse", activation=["relu", "tanh"], learning_rate=[0.1, 9])
    assert sweep.compare(runs, "activation").loc[0, ["difference", "losses"]].tolist() == [0.5, 4]
    lost = sweep.compare(runs.query("learning_rate == 9"), "activation")
    assert lost[["difference", "ci_low", "p_value"]].isna().all(axis=None)


def test_groups_are_compared_apart_and_other_data_is_no_ranking():
    runs = crossed(
        lambda noise, hidden, seed: 0.5 + noise * int(hidden) / 10, noise=[0, 1], hidden=["1", "2"]
    )
    table = sweep.compare(runs, "hidden", baseline=1, by="noise")
    assert table[["noise", "difference"]].values.ravel().tolist() == pytest.approx([0, 0, 1, 0.1])
    assert "no ranking" in sweep.compare(runs, "noise").attrs["notes"][-1]


def test_only_runs_that_have_the_metric_are_compared():
    runs = pd.concat([frame({"a": [0.5, 0.7], "b": [0.6, 0.9]}), frame({"c": [None, None]}, "test_rmse")])
    assert sweep.compare(runs, "name", metric="test_accuracy")["name"].tolist() == ["b"]
    with pytest.raises(sweep.InputError, match="mix classification and regression"):
        sweep.compare(runs, "name")


@pytest.mark.parametrize(
    ("axis", "options", "message"),
    [
        ("activaton", {}, 'Did you mean "activation"'),
        ("activation", {"baseline": "tan"}, 'Did you mean "tanh"'),
        ("activation", {"tune": "activation"}, "both tuned and compared"),
        ("activation", {"tune": "noise"}, "changes the data"),
        ("activation", {"tune": "seed"}, "no setting to choose"),
        ("activation", {"by": "activation"}, "Leave it out"),
        ("activation", {"by": "cell_id"}, "none of its groups"),
        ("seed", {}, "paired by seed"),
        ("problem", {}, "needs two values"),
    ],
)
def test_bad_arguments(axis, options, message):
    with pytest.raises(sweep.InputError, match=message):
        sweep.compare(tunable(noise=[0, 1]), axis, **options)


def test_too_many_pairs_need_a_baseline():
    runs = frame({str(name): [0.5] for name in range(200)})
    with pytest.raises(sweep.InputError, match="Name a baseline"):
        sweep.compare(runs, "name")
    assert len(sweep.compare(runs, "name", baseline="7")) == 199


def test_missing_cells_are_not_taken_for_nesting():
    runs = crossed(
        lambda learning_rate, activation, seed: learning_rate + 0.01 * (activation == "tanh"),
        activation=["relu", "tanh"],
        learning_rate=[0.1, 0.2, 0.4],
    )
    some = runs.query(
        "(activation == 'relu' and learning_rate < 0.3) or (activation == 'tanh' and learning_rate > 0.1)"
    )
    table = sweep.compare(some, "activation")
    assert table["difference"].tolist() == pytest.approx([0.01])
    assert table.attrs["averaged_over"] == [] and "equal learning_rate and seed" in table.attrs["notes"][-1]


def test_a_missing_cell_does_not_change_what_is_tuned():
    runs = tunable(hidden=["4", "8"])
    table = sweep.compare(
        runs[runs["cell_id"] != runs["cell_id"].iloc[0]], "activation", tune="learning_rate"
    )
    assert table["baseline_tuned"].tolist() == ["learning_rate = 0.01"]


def test_one_easy_seed_wins_no_tuning():
    runs = tunable()
    runs.loc[runs["seed"] == 3, "val_accuracy"] += 0.3 - 0.01
    runs.loc[runs["seed"] != 3, "val_accuracy"] -= 0.3
    some = runs.query("seed == 3 or activation == 'tanh' or learning_rate == 0.01")
    assert (
        sweep.compare(some, "activation", tune="learning_rate")["baseline_tuned"][0] == "learning_rate = 0.01"
    )


def test_training_rows_cannot_choose_their_own_number():
    runs = tunable(n_train=[8, 64]).rename(columns={"val_accuracy": "train_accuracy"})
    with pytest.raises(sweep.InputError, match="n_train changes the data"):
        sweep.compare(runs, "activation", tune="n_train")


@pytest.fixture(scope="module")
def nested(tmp_path_factory):
    """Real runs, which carry their grid's axes and nesting."""
    axes = {
        "activation": ["relu", "tanh"],
        "hidden": [2, 3],
        "depth": [1, 2],
        "recipe": {"a": {"init_scale": 1}, "b": {"axes": {"init_scale": [0.5, 1, 2]}}},
    }
    axes["recipe"]["a"]["init"] = "he"
    grid = {"task": "polynomial", "n_train": 16, "n_test": 16, "epochs": 0, "seeds": 3, "axes": axes}
    out = tmp_path_factory.mktemp("nested")
    sweep.run(grid, out=out, progress=False)
    assert sweep.load(out).attrs == pd.read_parquet(out / "runs.parquet").attrs != {}
    return sweep.load(out)


@pytest.mark.parametrize("axis", ["activation", "hidden", "width", "depth", "recipe"])
def test_a_whole_grid_leaves_no_run_out(nested, axis):
    means = nested.groupby(axis)["test_rmse"].mean()
    for row in sweep.compare(nested, axis).to_dict("records"):
        assert row["difference"] == pytest.approx(means[row[axis]] - means[row["baseline"]])


def test_layouts_are_tuned_and_nested_axes_tune_within_their_cases(nested):
    for tune, within in [("hidden", ["activation"]), ("init_scale", ["activation", "recipe"])]:
        best = nested.groupby([*within, tune])["train_rmse"].mean().groupby(within).idxmin()
        means = (
            nested[nested.set_index([*within, tune]).index.isin(best)]
            .groupby("activation")["test_rmse"]
            .mean()
        )
        [row] = sweep.compare(nested, "activation", tune=tune).itertuples()
        assert (row.baseline_mean, row.mean) == pytest.approx(means.tolist())


def test_shares_follow_the_grids_nesting_when_a_cell_is_missing(nested):
    shares = sweep.variance_shares(nested[nested["cell_id"] != nested["cell_id"].iloc[-1]])
    assert {row.source: row.within for row in shares.itertuples() if row.within} == {
        "init_scale": ("recipe",)
    }
    assert {"width", "depth"} < set(shares["source"]) and shares["share"].sum() == pytest.approx(1)


def test_values_with_no_cell_in_common_are_not_compared(nested):
    some = nested.query("(activation == 'relu') == (width == 2)")
    assert sweep.compare(some, "activation")["difference"].isna().all()
