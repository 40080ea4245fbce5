import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sweep
from sweep.studies.claims import POINTS, Check, Claim, overall_verdict, run_checks
from sweep.studies.hara.claims import half_life
from sweep.studies.hara.published import TABLE_1, TABLE_2, TABLE_3, TABLE_4, UNITS

DOCS = Path(__file__).parents[2] / "docs"
NETWORKS = list(UNITS)
# Test accuracy in percent, the mean of the two classes' rates: Tables 1 and 3, and Tables 2 (B) and 4.
PUBLISHED = {
    condition: [table[name][-1] if name in table else np.mean(single[name][2:]) for name in NETWORKS]
    for condition, table, single in [("clean", TABLE_3, TABLE_1), ("noisy", TABLE_4, TABLE_2)]
}


@pytest.fixture(scope="module")
def hara(tmp_path_factory):
    out = tmp_path_factory.mktemp("hara")
    return sweep.run("hara", out=out, progress=False), out


@pytest.fixture(scope="module")
def pomerat(tmp_path_factory):
    out = tmp_path_factory.mktemp("pomerat")
    return sweep.run("pomerat", out=out, progress=False), out


def test_hara_is_within_3_points_of_the_paper(hara):
    runs, _ = hara
    assert len(runs) == 16 * 3 * 32 and (runs["status"] == "ok").all()
    medians = 100 * runs.pivot_table("test_accuracy", "combination", "condition", "median").loc[NETWORKS]
    for condition, published in PUBLISHED.items():
        assert abs(medians[condition] - published).mean() < 3
    assert medians["noisy_test"].between(45, 72).all()
    clean, tested_noisy = (
        runs.loc[runs["condition"] == name, "train_loss"] for name in ("clean", "noisy_test")
    )
    assert np.median(abs(clean.to_numpy() / tested_noisy.to_numpy() - 1)) < 1e-3  # they train alike


def test_pomerat_has_its_full_grid(pomerat):
    assert (pomerat[0]["cell_id"].nunique(), len(pomerat[0])) == (3 * 3 * 8 * 4 * 3, 6912)


def test_pomerat_as_written_learns_only_the_mean_with_tanh_and_relu(pomerat):
    runs = pomerat[0].query("degree == 1 and hidden == '8x8' and optimizer == 'adam'")
    fit = runs.pivot_table("test_r2", "activation", "reading")
    assert fit.loc[["tanh", "relu"], "written"].tolist() == pytest.approx([0, 0], abs=0.01)
    assert fit.loc["sigmoid", "written"] > 0.1
    assert runs.query("reading == 'standard'")["test_rmse"].mean() == pytest.approx(1, abs=0.03)  # the noise


def test_the_published_tables_disagree_only_where_the_paper_does():
    off = [
        (number, name)
        for number, table in [(3, TABLE_3), (4, TABLE_4)]
        for name, rates in table.items()
        if abs(np.mean(rates[2:4]) - rates[4]) > 0.11
    ]
    assert off == [(3, "K"), (4, "D")]
    assert [name for name in "ABC" if TABLE_1[name] != TABLE_3[name][:4]] == ["B"]
    assert [name for name in "ABC" if TABLE_2[name][2:] != TABLE_4[name][2:4]] == ["A"]


@pytest.mark.parametrize(
    ("means", "rule", "expected"),
    [
        ([5], {"low": 0}, "holds"),
        ([-5], {"low": 0}, "does not hold"),
        ([0.5], {"low": 0}, "cannot be told"),
        ([5, -5], {"low": 0}, "does not hold"),
        ([0, 1], {"low": -5, "high": 5}, "holds"),
        ([0, 1], {"low": -5, "high": 5, "is_negated": True}, "does not hold"),
        ([0, -9], {"low": -5, "high": 5, "is_negated": True}, "holds"),
        ([np.inf], {"low": 0}, "cannot be told"),
    ],
)
def test_the_rule(means, rule, expected):
    effects = {str(mean): pd.Series([-1, 0, 0, 1]).add(mean) / 100 for mean in means}  # about ±1.3 points
    claim = Claim("", lambda _: [Check(effects, POINTS, **rule)])
    assert overall_verdict(run_checks(claim, None)) == expected


def test_a_diverged_run_loses_in_a_verdict_too():
    def judged(effects):
        [outcome] = run_checks(Claim("", lambda _: [Check({"": pd.Series(effects)}, POINTS, high=0)]), None)
        return outcome

    assert judged([np.inf] * 8).check_verdict == "does not hold"
    assert judged([np.nan] * 8).check_verdict == "cannot be told" and np.isnan(judged([np.nan] * 8).effect)
    effects = np.array([*np.linspace(-1, -0.1, 19), np.inf])
    outcome = judged(effects)
    interval = stats.quantile_test(100 * effects).confidence_interval()
    expected = (100 * np.median(effects), *interval)
    assert (outcome.effect, outcome.ci_low, outcome.ci_high) == pytest.approx(expected)


def test_half_life():
    assert half_life(np.array([1, 10, 20, 30]), np.array([1, 0.8, 0.4, 0.2])) == pytest.approx(15)
    assert half_life(np.array([1, 2]), np.array([1, np.inf])) == np.inf


def effect_of(verdicts, claim, **where):
    rows = verdicts[verdicts["claim"] == claim]
    rows = rows[rows["reading"] == where["reading"]] if where else rows
    return rows.iloc[0][["effect", "ci_low", "ci_high"]].tolist()


def test_haras_verdicts_are_computed_from_the_runs(hara):
    runs, out = hara
    verdicts = sweep.verdicts(out)
    accuracy = 100 * runs.pivot(index="seed", columns=["condition", "combination"], values="test_accuracy")
    for claim, ours, theirs in [
        (1, accuracy["clean", "sinpi1"], accuracy["clean", "sigmoid1"]),
        (4, accuracy["noisy", "A"], accuracy["noisy", "C"]),
        (
            5,
            accuracy["noisy"][list(TABLE_2)].mean(axis=1),
            accuracy["noisy_test"][list(TABLE_2)].mean(axis=1),
        ),
    ]:
        expected = (ours - theirs).mean(), *stats.ttest_rel(ours, theirs).confidence_interval()
        assert effect_of(verdicts, claim) == pytest.approx(expected)
    assert verdicts.groupby("claim")["verdict"].first().tolist() == documented("hara", "verdict")


def test_pomerats_verdicts_are_computed_from_the_runs(pomerat):
    _, out = pomerat
    verdicts = sweep.verdicts(out)
    curves = sweep.load(out, "curves").query("epoch == 3 and reading == 'keras' and degree < 4")
    mse = np.log(curves.query("activation == 'relu'").pivot_table("test_loss", "seed", "optimizer"))
    logs = (mse["sgd"] - mse["adam"]).mean(), *stats.ttest_rel(mse["sgd"], mse["adam"]).confidence_interval()
    assert effect_of(verdicts, 4, reading="keras") == pytest.approx(100 * np.expm1(logs))
    for reading, rows in verdicts.groupby("reading"):
        assert rows.groupby("claim")["verdict"].first().tolist() == documented("pomerat", reading)


def documented(study, column):
    """A column of the first table of verdicts on a study's page."""
    page = (DOCS / f"{study}.md").read_text("utf-8")
    lines = re.search(r"^\| Claim .*?\n\n", page, re.M | re.S)[0].splitlines()
    heading, _, *rows = ([text.strip(" `*").lower() for text in line.split("|")] for line in lines if line)
    return [row[heading.index(column)] for row in rows]


def test_haras_report(hara):
    runs, out = hara
    page = sweep.report(out)
    names = {figure.stem for figure in page.figures}
    assert {
        "figure-1-noisy",
        "figure-2a",
        "figure-2b",
        "figure-2c",
        *(f"figure-{n}" for n in range(3, 9)),
    } <= names
    ours = 100 * runs.query("condition == 'noisy' and combination == 'J'")["test_accuracy_2"]
    low, median, high = ours.quantile([0, 0.5, 1]).round(1)
    assert re.search(rf">\*?78.5</td><td[^>]*>{median} \({low}.{high}\)<", page.html.split("Table 4")[1])
    assert "not reproduced in full" in page.answer[1] and "Not shown" not in page.html
    assert "Changed settings" not in page.html and "sweep run hara --out" in page.html


def test_pomerats_report(pomerat):
    _, out = pomerat
    page = sweep.report(out)
    readings = ("written", "keras", "standard")
    expected = {f"{kind}-{reading}" for kind in ("data", "activations", "optimizers") for reading in readings}
    assert expected <= {figure.stem for figure in page.figures}
    curves = sweep.load(out, "curves").query("epoch == 2 and optimizer == 'sgd' and activation == 'relu'")
    row = re.search(r">0.0099<.*</tr>", page.html)[0]
    assert all(f">{mean:#.4g}<" in row for mean in curves.groupby("reading")["test_loss"].mean())


SHORT = {"epochs": 2, "seeds": 2, "n_train": 20, "n_test": 20}


@pytest.mark.parametrize(
    ("study", "overrides", "expected"),
    [
        (
            "hara",
            {"condition": "clean"},
            "Not tested: it needs cells with condition = noisy, which this grid lacks",
        ),
        ("hara", {"combination": ["A", "C"], "save_weights": False}, "it needs stored weights"),
        ("hara", {"n_test": 0, "combination": "A"}, "it needs test_accuracy"),
        ("hara", {"seeds": 1, "learning_rate": [0.01, 0.1]}, "one seed gives no interval"),
        ("pomerat", {"degree": 5, "hidden": 8}, "it needs several values of degree"),
        ("pomerat", {"degree": [1, 2, 3], "hidden": 8, "reading": "keras"}, "it needs epoch 3"),
        ("pomerat", {"degree": 1, "hidden": 0}, "it needs cells with activation = sigmoid"),
    ],
)
def test_overrides_are_named_and_what_they_removed_cannot_be_told(study, overrides, expected, tmp_path):
    sweep.run(study, SHORT | overrides, out=tmp_path, progress=False)
    text = html.unescape(sweep.report(tmp_path).html)
    assert expected in text and re.search("Changed settings.*epochs = 2", text)
    verdicts = sweep.verdicts(tmp_path)
    assert set(verdicts.loc[verdicts["reason"] != "", "check_verdict"]) == {"cannot be told"}


def test_a_grid_is_no_study_by_its_name(tmp_path):
    (tmp_path / "hara.toml").write_text('task = "multifrequency"\nepochs = 0\n')
    sweep.run(tmp_path / "hara.toml", out=tmp_path, progress=False)
    assert "Nakayama" not in sweep.report(tmp_path).html
    with pytest.raises(sweep.InputError, match="Only hara and pomerat"):
        sweep.verdicts(tmp_path)
