"""Tables on which a careless split scores well on noise, and tables that only resemble them."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tables import cell_of

import sweep
from sweep.cli.template import write_template
from sweep.data.tables.leaks import leaking_inputs
from sweep.data.tables.repeats import first_copies
from sweep.data.tables.splits import Splitter
from sweep.grid import read_grid
from sweep.runtime.data_summary import data_warnings


def noise(n=300, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n, 6)).round(3), columns=[*"abcdef"])
    return frame.assign(y=rng.choice(["p", "q"], n))


def visits(n_subjects=60, n_visits=5):
    """A subject's rows are nearly the same, and are scattered over the table."""
    frame = noise(n_subjects).assign(who=range(n_subjects)).loc[np.repeat(range(n_subjects), n_visits)]
    frame[[*"abcdef"]] += 0.1 * noise(len(frame), 1)[[*"abcdef"]].to_numpy()
    return frame.sample(frac=1, random_state=0).reset_index(drop=True)


def walks(n=300):
    return noise(n).drop(columns="y").cumsum().rename(columns={"f": "y"})


@pytest.fixture
def init(tmp_path):
    def init(frame, **overrides):
        file = tmp_path / "t.csv"
        frame.to_csv(file, index=False)
        (tmp_path / "grid.toml").unlink(missing_ok=True)
        grid, said = write_template(str(tmp_path / "grid"), str(file), "y", overrides)
        read_grid(grid)
        return tomllib.loads(grid.read_text()), said

    return init


def test_an_ordinary_table_needs_no_decision(init):
    rng = np.random.default_rng(1)
    frame = noise(1000).assign(
        age=rng.integers(18, 80, 1000),
        city=[
            f"{'town' if index % 2 else 'village'} {chr(65 + index)}" for index in rng.integers(0, 25, 1000)
        ],
        store_id=rng.integers(0, 12, 1000),
        household=rng.integers(1, 11, 1000),
        device=rng.choice([*"abcdefghij"], 1000),
        model=[f"A{index}00" for index in rng.integers(0, 30, 1000)],
        deck=np.sort(rng.choice(["1st", "2nd", "3rd"], 1000)),
        user_age=rng.integers(0, 40, 1000),
        price=np.sort(rng.choice(10**6, 1000, replace=False)),
        year=rng.integers(1990, 2020, 1000),
        y=np.where(rng.random(1000) < 0.05, "rare", "usual"),
    )
    grid, said = init(frame)
    assert not grid.keys() & {"drop", "group", "split", "class_weight"} and grid["folds"] == 5
    assert (
        said.count("Set") == 1 and "Set rank_by" in said and "Warning" not in said and "Repeats" not in said
    )


def test_a_rare_class_gets_its_true_probability(init, tmp_path):
    frame = noise(1000).assign(y=lambda rows: rows["a"] + 2 * noise(1000, 1)["a"] > 4.3)
    init(frame, seeds="1", hidden="0", weight_decay="0")
    out = tmp_path / "out"
    sweep.run(tmp_path / "grid.toml", out=out, progress=False)
    assert sweep.model(out).predict_proba(frame)[:, 1].mean() == pytest.approx(frame["y"].mean(), rel=0.2)


@given(st.lists(st.tuples(*[st.sampled_from([0.0, -0.0, 1.0, np.nan])] * 3), min_size=1, max_size=30))
def test_first_copies_are_those_of_a_loop(rows):
    keys = [tuple(np.nan_to_num(row, nan=7)) for row in rows]
    assert first_copies(np.array(rows).T, len(rows)).tolist() == [*map(keys.index, keys)]


@pytest.mark.parametrize("settings", [{"folds": 4}, {"split": "ordered"}])
@pytest.mark.parametrize("n_copied", [20, 600])
def test_copies_stay_in_one_split(init, settings, n_copied):
    frame = pd.concat([noise(), noise().sample(n_copied, replace=True, random_state=0)], ignore_index=True)
    assert f"{n_copied} rows repeat earlier ones" in init(frame)[1]
    data = cell_of(frame, target="y", **settings).data
    for fold in range(len(data.shapes)):
        splits = Splitter(data.table, data.settings).rows(fold).values()
        assert sum(len(frame.loc[rows].drop_duplicates()) for rows in splits) == 300
    assert cell_of(frame, target="y", drop="a", **settings).data.id == data.id
    assert cell_of(frame, target="y", group_repeats=False, **settings).data.table.copies is None


@pytest.mark.parametrize(("n_columns", "n_levels"), [(1, 1000), (2, 2), (3, 5), (4, 8), (10, 2)])
def test_rows_that_repeat_by_chance_are_split_as_usual(n_columns, n_levels):
    for rng in map(np.random.default_rng, range(10)):
        X = rng.integers(0, n_levels, (1000, n_columns))
        assert cell_of((X, X.sum(1) % 4), problem="classification").data.table.copies is None


def test_a_table_of_flags_that_was_copied_whole():
    X = np.random.default_rng(0).integers(0, 2, (200, 10)).repeat(3, axis=0)
    assert cell_of((X[:, 1:], X[:, 0])).data.table.copies is not None


def test_repeated_noise_scores_as_noise(tmp_path):
    grid = {"target": "y", "hidden": 64, "epochs": 60, "learning_rate": 0.02, "folds": 3}
    frame = pd.concat([noise(200)] * 4)
    kept, scattered = (
        sweep.run(grid | own, data=frame, out=tmp_path, progress=False)["val_accuracy"].mean()
        for own in ({}, {"group_repeats": False})
    )
    assert kept < 0.62 and scattered > 0.8


def test_test_data_that_repeats_the_table_is_named():
    for test, count in [(pd.concat([noise(100, 1), noise()[:30]]), 1), (noise(100, 1), 0)]:
        found = [*data_warnings(read_grid({"data": noise(), "test_data": test, "target": "y"}))]
        assert len(found) == count and all("30 rows of <table 2> are in this table" in text for text in found)


@pytest.mark.parametrize(
    ("name", "form", "resemble"),
    [
        ("patient_id", "{}", False),
        ("CustomerID", "{}77", False),
        ("subject", "s{}x", False),
        ("id", "{}", False),
        ("id_patient", "{}", False),
        ("Probe", "K-{:03}", True),
        ("record", "{}371", True),
        ("Tier", "{}", True),
        ("Tier", "cow {}!", True),
    ],
)
def test_init_keeps_a_subjects_rows_together(init, name, form, resemble):
    frame = visits() if resemble else noise().assign(who=visits()["who"])
    frame[name] = frame.pop("who").map(form.format)
    grid, said = init(frame)
    assert grid["group"] == name and "60 subjects" in said and "drop" not in grid
    assert "group" not in init(frame, categorical=name)[0]


def test_subjects_with_one_or_two_rows_are_groups_and_not_dropped(init):
    grid, said = init(
        noise().assign(note=[f"n{row}" for row in range(300)], user=[f"u{row % 200}" for row in range(300)])
    )
    assert (grid["group"], grid["drop"]) == ("user", ["note"]) and "user has" not in said


def test_of_several_ids_init_takes_the_outer_of_those_whose_rows_are_alike(init):
    frame = visits(n_visits=10).rename(columns={"who": "patient_id"})
    number = frame.groupby("patient_id").cumcount()
    frame = frame.assign(session_id=number, visit_id=frame["patient_id"] * 5 + number // 2)
    assert init(frame)[0]["group"] == "patient_id"


def test_a_row_without_a_subject_is_a_group_by_itself(init):
    frame = visits().rename(columns={"who": "patient"})
    frame.loc[[5, 9], "patient"] = np.nan
    assert init(frame)[0]["group"] == "patient"
    assert cell_of(frame, target="y", group="patient").data.table.sampling_units.max() + 1 == 62


def test_init_warns_where_it_cannot_split_in_order(init):
    frame = noise().sort_values("y").assign(day=DAYS)
    for overrides in ({}, {"folds": "3"}):
        grid, said = init(frame, **overrides)
        assert "split" not in grid and "Scores may be too good: the rows are in the order of day" in said


DAYS = pd.date_range("2021-01-01", periods=300)


@pytest.mark.parametrize(
    "column",
    [
        *(
            {"when": DAYS.strftime(form)}
            for form in ("%F", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%b %d, %Y")
        ),
        {"when": DAYS[::-1]},
        {"when": DAYS[:60].repeat(5)},
        {"month": DAYS.strftime("%Y-%m")},
        {"timestamp": 1_700_000_000 + np.random.default_rng(0).integers(1, 9999, 300).cumsum()},
        {"when": DAYS.strftime("%Y%m%d")},
        *(
            {"when": pd.date_range("1990", periods=300, freq="MS").strftime(form)}
            for form in ("%b-%y", "%m/%Y")
        ),
        {"when": pd.period_range("1950", periods=300, freq="Q").strftime("%Y Q%q")},
        {"when": pd.date_range("2020", periods=300, freq="min").strftime("%T")},
        {"Year": range(1700, 2000)},
    ],
    ids=range(15),
)
def test_init_splits_rows_in_time_order_in_order(init, column):
    grid, said = init(walks().assign(**column))
    assert grid["split"] == "ordered" and "folds" not in grid and f"order of {next(iter(column))}" in said
    assert init(walks().assign(**column), split="random")[0]["folds"] == 5
    assert "split" not in init(walks().assign(**column).sample(frac=1, random_state=0))[0]


def test_init_warns_of_series_without_dates(init):
    assert 'set split = "ordered"' in init(walks())[1]
    assert "Warning" not in init(walks().sort_values("y"))[1]


@pytest.mark.parametrize(
    "counter",
    [
        np.arange(300),
        np.arange(5000, 4700, -1),
        np.arange(300) * 10,
        np.sort(np.random.default_rng(0).choice(600, 300, replace=False)),
        np.random.default_rng(0).permutation(300),
    ],
    ids=["up", "down", "in tens", "filtered", "shuffled"],
)
def test_a_row_counter_under_any_name_is_no_input(init, counter):
    frame = noise().sort_values("y").assign(Ticket=counter)
    assert init(frame)[0]["drop"] == ["Ticket"]
    with pytest.raises(sweep.InputError, match=r'"Ticket" numbers the rows.*`numeric`.*drop = \["Ticket"\]'):
        cell_of(frame, target="y")
    assert "Ticket" in cell_of(frame, target="y", numeric="Ticket").data.table.used
    alone = cell_of(frame[["Ticket", "y"]].assign(same=1), target="y").data
    assert alone.shapes[0].n_inputs == 1
    assert leaking_inputs(alone.table) == (["Ticket"] if abs(np.diff(counter)).max() < 50 else [])


@pytest.mark.parametrize(
    ("target", "copy"),
    [
        ("y", lambda y: y.map({"p": "alive", "q": "dead"})),
        ("y", lambda y: (y == "p") * 100 + noise(seed=2)["a"]),
        ("y", lambda y: noise(seed=2)["a"].where(y == "p")),
        ("f", lambda f: np.exp(f).round(3)),
        ("f", lambda f: -2 * f + noise(seed=2)["a"] / 100),
    ],
    ids=["recoded", "a threshold", "gaps", "transformed", "nearly"],
)
def test_an_input_that_gives_the_target_is_named(target, copy):
    frame = noise().assign(later=copy(noise()[target])).sort_values(target)
    [found] = data_warnings(read_grid({"data": frame, "target": target}))
    assert found.startswith("<table 1>: later can give the target alone")


def test_a_strong_input_is_no_copy():
    frame = noise(2000).assign(y=lambda rows: rows["a"] + 0.3 * rows["b"], flag=lambda rows: rows["c"] > 0)
    for target in (frame["y"], frame["y"] > 0):
        assert not [
            *data_warnings(read_grid({"data": frame.assign(y=target).sort_values("y"), "target": "y"}))
        ]
