import pytest
from frames import crossed
from matplotlib.figure import Figure

import sweep
from sweep.cli import display
from sweep.reporting import answers, evidence
from sweep.stats.function_names import with_short_names
from sweep.stats.selection import select

SHOWN = {
    "relu": "relu",
    "__main__:telu": "telu",
    "2*relu+pkg.mine:f/tanh": "2*relu+f/tanh",
    "pkg.mine:f (earlier 1)": "f (earlier 1)",
    "mine:tanh": "mine:tanh",
    "mine:g": "mine:g",
    "yours:g": "yours:g",
}


@pytest.fixture
def runs():
    return crossed(
        lambda seed, **_: seed / 10,
        model=["bert:base"],
        task=["table"],
        data=["c:rows.csv"],
        size=["very:big"],
        activation=SHOWN,
    )


def test_only_unambiguous_functions_are_shortened(runs):
    shown = with_short_names(runs)
    assert shown["activation"].unique().tolist() == list(SHOWN.values())
    assert shown.drop(columns="activation").equals(runs.drop(columns="activation"))
    assert set(with_short_names(select(runs, "activation == 'mine:g'")[0])["activation"]) == {"mine:g"}
    ax = sweep.plot.effect(runs, "activation", ax=Figure().subplots())
    assert [tick.get_text() for tick in ax.get_yticklabels()] == list(SHOWN.values())
    assert set(sweep.summarize(runs)["activation"]) == set(SHOWN) and not runs.attrs


@pytest.mark.parametrize("full", list(SHOWN)[:5])
def test_what_is_shown_can_be_typed(runs, full):
    for typed in (full, SHOWN[full]):
        assert set(select(runs, f"activation == '{typed}'")[0]["activation"]) == {full}
        assert set(sweep.compare(runs, "activation", typed)["baseline"]) == {full}
        assert set(sweep.compare(with_short_names(runs), "activation", typed)["baseline"]) == {SHOWN[full]}


def test_an_ambiguous_name_picks_nothing(runs):
    with pytest.raises(sweep.InputError, match="no run has activation"):
        sweep.compare(runs, "activation", "g")
    for condition in ("activation == 'g'", "model == 'base'"):
        with pytest.raises(sweep.InputError, match="no run matches"):
            select(runs, condition)


def test_a_known_cause_is_given_and_the_rate_is_not_blamed(capsys):
    axes = {"learning_rate": [0.1, 1, 10], "activation": ["relu", "mine:telu"]}
    runs = crossed(
        lambda activation, learning_rate, **_: 0.5 if activation == "relu" and learning_rate < 10 else None,
        **axes,
    ).assign(diverged_epoch=1)
    is_examined = (runs["activation"] == "mine:telu") & (runs["seed"] == 1)
    causes = "mine:telu has a NaN gradient at 9" + runs["cell_id"] + ".3 (mine.py, line 4)"
    runs = with_short_names(runs.assign(diverged_cause=causes.where(is_examined)))
    sentence = "Runs of 3 cells diverged because telu has a NaN gradient at 91.3 (mine.py, line 4)."

    def printed(condition):
        display.print_summary(runs.query(condition), list(axes))
        return capsys.readouterr().out

    assert printed("activation == 'telu'").rstrip().endswith(f"nothing to rank. {sentence}")
    assert f"{sentence} For 1 other cell, lower learning_rate" in printed("status == 'diverged'")
    assert sentence in printed("seed >= 0") and sentence in sweep.compare(runs, "activation").attrs["notes"]
    assert "diverged_cause" not in sweep.summarize(runs)
    [lead] = answers.divergence_summary(runs, list(axes))
    others = "In other cells, runs diverged always with learning_rate = 10 (4 of 4)."
    assert lead.text == f"16 of 24 runs diverged. {sentence} {others}"
    *_, table = evidence.diverged_runs(runs, list(axes))
    assert [text[:8] for text in table.columns[-1].texts] == ["telu has", "telu has", "-", "telu has"]
