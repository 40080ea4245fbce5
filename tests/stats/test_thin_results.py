"""Results with little in them: nothing is called best that is not, and the reader learns what to do."""

import re

import numpy as np
import pandas as pd
import pytest
from frames import crossed, frame
from matplotlib.figure import Figure
from typer.testing import CliRunner

import sweep
from sweep.cli import app, display
from sweep.sklearn import SweepRegressor

ADVICE = "Lower learning_rate"
WILD = {"optimizer": "sgd", "learning_rate": 1e25, "init_scale": 1e25, "epochs": 2, "hidden": 2, "seeds": 2}
AXES = {"weight_decay": [0.1, 0.2], "bias_scale": [0, 1]}
TABLE = pd.DataFrame({"x": np.arange(40.0), "y": ["a", "b"] * 20})
GRIDS = {
    "data sets": {"task": "polynomial", "n_train": 8, "n_test": 8, "axes": AXES | {"noise": [0, 1]}},
    "folds": {"data": TABLE, "target": "y", "folds": 2, "keep": "best", "axes": AXES},
}


def calls_something_best(text):
    return re.search(r"(?<!no )(?<!tied_with_)\bbest\b", text, re.I)


@pytest.fixture(scope="module", params=GRIDS)
def diverged(request, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    runs = sweep.run(WILD | GRIDS[request.param], out=out, progress=False)
    assert set(runs["status"]) == {"diverged"}
    return out


def test_every_command_when_every_run_diverged(diverged, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")  # the command sets it
    TABLE.to_csv(tmp_path / "new.csv", index=False)
    tables = [["show"], ["show", "--by", "bias_scale"], ["show", "--variance"]]
    tables.append(["compare", "bias_scale", "--tune", "weight_decay"])
    commands = [
        [*table, "--format", form] for table in tables for form in ("text", "csv", "markdown", "latex")
    ]
    commands += [["report"], ["export", "--out", tmp_path / "m.onnx"]]
    commands.append(["predict", tmp_path / "new.csv", "--out", tmp_path / "p.csv"])
    for name, *options in commands:
        done = CliRunner().invoke(app, [name, *map(str, [diverged, *options])], catch_exceptions=False)
        assert done.exit_code == 2 * (name in ("predict", "export"))
        assert ADVICE in done.output.replace("\\_", "_") and not calls_something_best(done.output)
    page = (diverged / "report.html").read_text("utf-8")
    assert not calls_something_best(page[page.index("<main>") : page.rindex("Run it again")])


def test_python_when_every_run_diverged(diverged):
    runs = sweep.load(diverged)
    summary, comparison = sweep.summarize(runs), sweep.compare(runs, "bias_scale")
    assert not summary["tied_with_best"].any() and summary["ci_low"].isna().all()
    assert comparison[["difference", "ci_low", "p_value"]].isna().all(axis=None)
    assert ADVICE in summary.attrs["notes"][0] and ADVICE in comparison.attrs["notes"][0]
    with pytest.raises(sweep.InputError, match=ADVICE):
        sweep.model(diverged)
    effect, curves = Figure().subplots(2)
    sweep.plot.effect(runs, "bias_scale", ax=effect)
    sweep.plot.curves(sweep.load(diverged, "curves"), ax=curves)
    assert [ax.texts[0].get_text() for ax in (effect, curves)] == ["Every run diverged."] * 2


def test_an_estimator_when_every_run_diverged():
    with pytest.raises(sweep.InputError, match=r"(?i)every run diverged.*Lower"):
        SweepRegressor(WILD | {"folds": 2}).fit(TABLE[["x"]], TABLE["x"])


def test_diverged_runs_refute_no_paper(tmp_path):
    overrides = {"learning_rate": 1e25, "weight_decay": 1, "epochs": 2, "seeds": 2, "n_train": 4, "n_test": 4}
    assert {*sweep.run("hara", overrides, out=tmp_path, progress=False)["status"]} == {"diverged"}
    assert set(sweep.verdicts(tmp_path)["check_verdict"]) == {"cannot be told"}


def test_equal_results_have_no_best(capsys):
    runs = crossed(lambda **_: 0.5, a=[1, 2])
    display.print_summary(runs, ["a"])
    display.print_variance(runs, ["a"], None, "text")
    shown = capsys.readouterr().out
    assert "same result" in shown and "does not vary" in shown and not re.search("best *$", shown, re.M)


def test_pairs_that_all_diverged_are_not_too_few_seeds():
    table = sweep.compare(frame({"a": [None] * 3, "b": [None] * 3, "c": [1, 2, 3]}, "test_rmse"), "name")
    assert table.attrs["interval_notes"] == ["Intervals are over 3 seeds, each with its own generated data."]
