import errno
import html
import os
import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import sweep

TINY = {
    "task": "polynomial",
    "n_train": 16,
    "n_test": 16,
    "epochs": 6,
    "hidden": 2,
    "optimizer": "sgd",
    "seeds": 3,
}
ODD = ["<script>alert(1)</script>", r"$\frac{$ _a & 50%", "../../up", "_hidden"]
FIVE_AXES = TINY | {
    "axes": {
        "learning_rate": [0.01, 0.1, 1e9],
        "activation": ["relu", "tanh"],
        "hidden": [2, 10],
        "<b>$x^$/..": {name: {"init_scale": index + 1} for index, name in enumerate(ODD)},
        "optimizer": {"adam": {}, "sgd": {"axes": {"momentum": [0, 0.9]}}},
    }
}


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page.html)).split())


@pytest.fixture(scope="module")
def five(tmp_path_factory):
    out = tmp_path_factory.mktemp("five")
    return sweep.run(FIVE_AXES, out=out, progress=False), sweep.report(out)


def test_the_answer_comes_first_and_is_the_runs(five):
    runs, page = five
    means = runs["test_rmse"].fillna(np.inf).groupby(runs["cell_id"]).mean()
    best = runs[runs["cell_id"] == means.idxmin()].iloc[0]
    assert f"learning_rate = {best.learning_rate:g}, activation = {best.activation}" in page.answer[1]
    assert f"{means.min():#.4g}" in page.answer[1] and "Ranked on test rows" in words(page)
    n_diverged = (runs["status"] == "diverged").sum()
    assert (
        f"{n_diverged} of {len(runs)} runs diverged, most often with learning_rate = 1e+09" in page.answer[-1]
    )
    assert re.findall("<h2>(.*)</h2>", page.html) == [
        *("The answer", "Leaderboard", "What matters", "Each axis"),
        *("Learning curves", "Diverged runs", "Run it again"),
    ]


def test_the_page_is_whole_the_same_each_time_and_keeps_text_as_text(five):
    _, page = five
    assert (
        re.findall(r'(?:src|href)="(?!data:|#)', page.html) == [] and str(page.path.parent) not in page.html
    )
    assert "<script>alert" not in page.html and all(name in words(page) for name in ODD)
    assert len(page.figures) == page.html.count("<img") == 11
    assert sorted(page.path.parent.rglob("*.png")) == sorted(page.figures)
    assert sweep.report(page.path.parent).html == page.path.read_text(encoding="utf-8") == page.html
    assert html.unescape(page._repr_html_().split('"')[1]) == page.html


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize("width", [375, 1280])
def test_in_a_browser(five, width):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        faults = []
        for event in ("pageerror", "dialog", "requestfailed"):
            tab.on(event, lambda fault: faults.append(fault))
        tab.goto(five[1].path.as_uri())
        tab.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert tab.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        board = tab.locator("#section-2 table")
        for name, place, clicks in [("mean", 9, 2), ("hidden", 3, 1), ("learning_rate", 1, 2)]:
            for _ in range(clicks):
                board.get_by_role("button", name=name).click()
            values = [float(text) for text in board.locator(f"td:nth-child({place})").all_inner_texts()]
            assert len(values) == 144 and values == sorted(values, reverse=clicks == 2)
        assert not faults


def test_the_python_that_it_prints_runs_the_same_grid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grid = TINY | {"axes": {"learning_rate": np.geomspace(0.01, 0.1, 2)}}
    runs = sweep.run(grid, {"seeds": range(2, 4), "epochs": np.int64(3)}, out="first", progress=False)
    exec(html.unescape(re.findall("<code>(.*?)</code>", sweep.report("first").html, re.S)[-1]))
    pd.testing.assert_frame_equal(sweep.load("results"), runs)


def test_the_command_that_it_prints_runs_the_same_grid(command, tmp_path):
    (tmp_path / "my grid.toml").write_text('task = "polynomial"  # <mine>\nepochs = 0\n')
    command("run", tmp_path / "my grid.toml", "degree=range(1,3)", "--out", "first")
    (tmp_path / "my grid.toml").unlink()
    assert command("report", "first").stdout.endswith("report.html\n")
    text, lines = map(
        html.unescape,
        re.findall("<code>(.*?)</code>", (tmp_path / "first/report.html").read_text("utf-8"), re.S),
    )
    (tmp_path / "my grid.toml").write_text(text)
    command(*shlex.split(lines.splitlines()[0])[1:])
    pd.testing.assert_frame_equal(sweep.load(tmp_path / "results"), sweep.load(tmp_path / "first"))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"seeds": 1}, "One seed gives no interval"),
        ({"epochs": 0, "axes": {"init": ["he", "glorot"]}}, "Best cell. init ="),
        ({"learning_rate": 1e25, "axes": {"init_scale": [1, 2]}}, "No best cell. Every run"),
        ({"axes": {"noise": [0, 1]}}, "Each cell has its own data"),
        ({"axes": {"noise": "linspace(0, 1, 30)", "learning_rate": [0.1, 1e25]}}, "6 more data sets"),
        ({"axes": {"n_test": [0, 16], "epochs": [2, 6]}}, "Ranked on training rows"),
        (
            {"axes": {"hidden": [0, 2, 3], "depth": [1, 2], "activation": ["relu", "tanh"]}},
            "activation within",
        ),
        (
            {"axes": {"task": ["polynomial", "multifrequency"], "learning_rate": [0.1, 1e25]}},
            "mean test_accuracy is",
        ),
    ],
)
def test_any_grid(changes, expected, tmp_path):
    sweep.run(TINY | changes, out=tmp_path, progress=False)
    text = words(sweep.report(tmp_path))
    assert expected in text and not re.search(
        r"\b(nan|None|<NA>)\b", text[text.index("The answer") : text.rindex("Run it again")]
    )


def test_a_metric_a_selection_and_another_place(five, tmp_path):
    page = sweep.report(
        five[1].path.parent, metric="train_r2", where="activation == 'tanh'", to=tmp_path / "a.html"
    )
    assert "mean train_r2 is" in words(page) and "relu" not in words(page).split("Run it again")[1]
    assert {figure.parent.name for figure in page.figures} == {"a-figures"}


def test_extra_metrics_and_short_names(tmp_path):
    axes = {"model": ["mlp", "own_functions:features"], "learning_rate": [0.1, 1e25]}
    runs = sweep.run(TINY | {"metrics": ["weight_norm"], "axes": axes}, out=tmp_path, progress=False)
    page = sweep.report(tmp_path)
    text = words(page)
    assert "own_functions" not in text[: text.rindex("Run it again")] and "own_functions:features" in text
    assert "weight_norm of the best cell at each" in text
    for model, cell in runs[runs["status"] == "ok"].groupby("model"):
        means = f"{cell['test_rmse'].mean():#.4g} {cell['weight_norm'].mean():#.4g}"
        assert f"{model.removeprefix('own_functions:')} 0.1 3 0 {means}" in text
    with pytest.raises(sweep.InputError, match='best="min" or "max"'):
        sweep.report(tmp_path, metric="weight_norm")


def test_only_its_own_files_are_replaced_or_removed(tmp_path):
    sweep.run(TINY | {"axes": {"init_scale": [1, 2]}}, out=tmp_path, progress=False)
    before = sweep.report(tmp_path).figures
    mine = tmp_path / "report-figures/mine.png"
    mine.write_text("mine")
    kept = shutil.copy(before[0], mine.with_name("for the paper.png"))
    sweep.run(TINY, out=tmp_path, progress=False)
    after = sweep.report(tmp_path).figures
    assert set(after) < set(before) and set(mine.parent.iterdir()) == {*after, mine, kept}
    for path in (after[0], tmp_path / "report.html"):
        path.write_text("mine")
        with pytest.raises(sweep.InputError, match="would be overwritten"):
            sweep.report(tmp_path)
        assert path.read_text() == "mine"


def test_what_is_in_the_way_is_left_alone(five, tmp_path):
    out = five[1].path.parent
    (tmp_path / "folder.html").mkdir()
    (tmp_path / "file-figures").write_text("mine")
    (tmp_path / "link.html").symlink_to("gone")
    before = {path: path.lstat().st_mtime_ns for path in [*tmp_path.iterdir(), out / "runs.parquet"]}
    for to in [
        out / "runs.parquet",
        tmp_path,
        *(tmp_path / f"{name}.html" for name in ("folder", "file", "link")),
    ]:
        with pytest.raises(sweep.InputError, match=r"must end in \.html|Move it"):
            sweep.report(out, to=to)
    assert {path: path.lstat().st_mtime_ns for path in [*tmp_path.iterdir(), out / "runs.parquet"]} == before


def test_a_folder_that_cannot_be_written(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    sweep.run(TINY | {"learning_rate": 1e25}, out=tmp_path, progress=False)
    before = set(tmp_path.rglob("*"))
    monkeypatch.setattr(os, "fsync", refuse)  # permissions do not bind root
    with pytest.raises(sweep.SweepError, match="write the page elsewhere with --out"):
        sweep.report(tmp_path)
    assert set(tmp_path.rglob("*")) == before


def test_an_unfinished_sweep(tmp_path):
    sweep.run(TINY, out=tmp_path, progress=False)
    first = set(tmp_path.glob("parts/runs-*"))
    sweep.run(TINY | {"axes": {"init_scale": [1, 2]}}, out=tmp_path, progress=False)
    for part in set(tmp_path.glob("parts/runs-*")) - first:
        part.unlink()
    assert sweep.report(tmp_path).answer[1].startswith("Unfinished. Only 3 of 6 runs")
    for part in first:
        part.unlink()
    with pytest.raises(sweep.InputError, match="No run of grid has finished"):
        sweep.report(tmp_path)


def test_the_answer_explains_a_named_case_and_looks_past_the_data(tmp_path):
    pace = {"still": {"learning_rate": 0}, "moving": {"learning_rate": 0.1}}
    sweep.run(TINY | {"epochs": 50, "axes": {"degree": [1, 8], "pace": pace}}, out=tmp_path, progress=False)
    text = words(sweep.report(tmp_path))
    assert "pace = moving (learning_rate = 0.1)" in text
    assert "within each data set and seed, pace explains" in text
