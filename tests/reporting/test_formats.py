"""`sweep show` and `sweep compare` as tables for a spreadsheet or a paper."""

import io
import re
import sys

import pandas as pd
import pytest
from frames import frame
from markdown_it import MarkdownIt

import sweep
from sweep.cli import display
from sweep.reporting import formats
from sweep.reporting.table import Column, Table

NAMES = ["=1+1", "-0.5", "a|b *c* _d_ <i>", r"[50%] & $x^2$ \ ~"]
GRID = {
    "n_train": 16,
    "n_test": 16,
    "epochs": 2,
    "seeds": 3,
    "hidden": 2,
    "axes": {
        "task": ["polynomial", "multifrequency"],
        "@size": {name: {"init_scale": index + 1} for index, name in enumerate(NAMES)},
        "learning_rate": "geomspace(0.001, 1, 7)",
    },
}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    sweep.run(GRID, out=out, progress=False)
    return out


def test_csv_has_every_row_in_full_and_no_formulas(command, out):
    done = command("show", out, "--format", "csv")
    table = pd.read_csv(io.StringIO(done.stdout))
    assert set(table["'@size"]) == {"'=1+1", *NAMES[1:]} and "Ranked on test rows" in done.stderr
    for metric in ("test_rmse", "test_accuracy"):
        expected = sweep.summarize(sweep.load(out), metric=metric)
        rows = table[table["metric"] == metric]
        assert (
            rows[["cell_id", "tied_with_best"]].values.tolist()
            == expected[["cell_id", "tied_with_best"]].values.tolist()
        )
        for name in ("mean", "ci_low"):
            assert rows[name].tolist() == pytest.approx(expected[name].tolist(), rel=1e-14)


def test_markdown_renders_to_the_same_text(command, out):
    text = command("show", out, "--format", "markdown").stdout
    tokens = MarkdownIt().enable("table").parse(text)
    inlines = [token.children for token in tokens if token.type == "inline"]
    assert [token.type for token in tokens].count("tr_open") == 2 * (1 + 28)
    assert set(NAMES) <= {parts[0].content for parts in inlines if len(parts) == 1}


def test_latex():
    columns = [Column("a_b", NAMES[2:]), Column("mean", ["-1.5e-07 to 2.0e+12", "inf"], "number")]
    assert formats.latex(Table("test_rmse", columns, ["95% it is."])).splitlines()[2:-3] == [
        r"\caption{test\_rmse. 95\% it is.}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\begin{tabular}{lr}",
        r"\toprule",
        r"a\_b & mean \\",
        r"\midrule",
        r"a\textbar{}b {*}c{*} \_d\_ \textless{}i\textgreater{} & "
        r"$-1.5\times 10^{-7}$ to $2.0\times 10^{12}$ \\",
        r"{[}50\%{]} \& \$x\textasciicircum{}2\$ \textbackslash{} \textasciitilde{} & $\infty$ \\",
    ]


def test_latex_breaks_long_tables_over_pages():
    text = formats.latex(Table("t", [Column("a", ["x--y"] * 99)]))
    assert text.startswith(r"\begin{longtable}") and text.count(r"\resizebox") == 3
    assert text.count("x-{}-y") == 99


@pytest.mark.parametrize("encoding", ["ascii", "latin-1", "cp1252"])
@pytest.mark.parametrize("form", ["text", "csv", "markdown", "latex"])
def test_any_encoding_of_standard_output(encoding, form, monkeypatch):
    runs = frame({"é\N{SNAKE}": [0.9, 0.8], "a\nb\x1b": [0.5, 0.4]}).rename(columns={"name": "名"})
    for name in ("stdout", "stderr"):
        stream = io.TextIOWrapper(io.BytesIO(), encoding, "backslashreplace", write_through=True)
        monkeypatch.setattr(sys, name, stream)  # as the command sets it up
    display.print_summary(runs, ["名"], form=form)
    display.print_variance(runs, ["名"], None, form)
    display.print_comparison(runs, "名", None, [], [], None, form)
    text = sys.stdout.buffer.getvalue().decode(encoding if form == "text" else "utf-8")
    assert ("\\U0001f40d" if form == "text" else "é\N{SNAKE}") in text
    assert form == "csv" or "\x1b" not in text
    if form == "text":
        assert len(set(map(len, text.splitlines()[1:5]))) == 1  # the columns still line up


def test_the_compare_command_is_the_function(command, out):
    options = ["compare", out, "@size", "--baseline", "-0.5", "--tune", "learning_rate"]
    table = pd.read_csv(io.StringIO(command(*options, "--format", "csv").stdout))
    expected = sweep.compare(sweep.load(out), "@size", "-0.5", "learning_rate", metric="test_rmse")
    assert table["metric"].tolist() == ["test_rmse"] * 3 + ["test_accuracy"] * 3
    assert table["p_holm"][:3].tolist() == pytest.approx(expected["p_holm"].tolist())
    shown = command(*options).stdout
    assert "own best learning_rate, chosen on training rows" in shown and "over 3 seeds" in shown
    assert "Did you mean" in command("compare", out, "size", status=2).stderr


def test_show_gives_the_shares_of_variance(command, out):
    shown = command("show", out, "--variance", "--metric", "test_accuracy").stdout
    expected = sweep.variance_shares(sweep.load(out), metric="test_accuracy")
    assert re.findall(r"^(\S+) +(\d+%)", shown, re.M) == [
        (row.source, f"{row.share:.0%}") for row in expected.itertuples()
    ]


def test_a_leaderboard_ranks_on_validation_rows_and_shows_the_test_score(capsys):
    runs = frame({"a": [0.9, 0.8], "b": [0.5, 0.4]}, val_accuracy=[0.6, 0.61, 0.7, 0.71], split_seed=0)
    display.print_summary(runs, ["name"])
    shown = capsys.readouterr().out
    assert re.findall(r"^(\w) +2 +0 +([\d.]+) .* ([\d.]+)", shown, re.M) == [
        ("b", "0.7050", "0.4500"),
        ("a", "0.6050", "0.8500"),
    ]
    assert "Ranked on validation rows." in shown and "seeds alone say nothing of new rows" in shown
