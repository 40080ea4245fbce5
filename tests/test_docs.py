"""The docs' examples run, and their reference tables are complete."""

import ast
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import typer
from tables import customers

from sweep.cli import app
from sweep.grid import read_grid
from sweep.settings.declared import GRID_KEYS

ROOT = Path(__file__).parent.parent


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text(page), re.DOTALL)


def test_readme(command, tmp_path, monkeypatch):
    (tmp_path / "mine.toml").write_text(blocks("README.md", "toml")[0])
    printed = [done.stdout for done in run_lines(command, blocks("README.md", "sh")[3])]
    assert "Trained 144 runs" in printed[2] and "288 of 288 runs" in printed[3]
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(blocks("README.md", "python")[0], names)
    assert len(names["curves"]) == 1440


def run_lines(command, block):
    return [command(*shlex.split(line, comments=True)[1:]) for line in block.splitlines()]


def test_readme_table(command, tmp_path):
    customers().rename(columns={"churn": "churned"}).to_csv(tmp_path / "churn.csv", index=False)
    customers()[:7].drop(columns="churn").to_csv(tmp_path / "new.csv", index=False)
    assert "Wrote 7 predictions" in run_lines(command, blocks("README.md", "sh")[2])[-1].stdout


def test_table_walk_through(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(blocks("docs/tables.md", "python")), names)
    assert names["runs"]["test_accuracy"].mean() > 0.9
    _, trained, _, _ = run_lines(command, blocks("docs/tables.md", "sh")[0])
    shown = blocks("docs/tables.md", "text")[0].splitlines()
    assert {*shown[:5], shown[-1]} <= {*(trained.stderr + trained.stdout).splitlines()}
    assert len(pd.read_csv("predicted.csv")) == 569 and (tmp_path / "model.onnx").exists()
    (tmp_path / "several.toml").write_text(blocks("docs/tables.md", "toml")[0])
    assert len(read_grid("several.toml").cells) == 2
    assert read_grid(shutil.copy(ROOT / "grids/table.toml", tmp_path)).n_runs == 3 * 8 * 5 * 3


def test_function_walk_through(command, tmp_path, monkeypatch):
    for name, language in [("snake.py", "python"), ("snake.toml", "toml")]:
        block = blocks("docs/functions.md", language)[0]
        (tmp_path / name).write_text(block)
        assert text(f"grids/{name}").endswith(block.partition("\n")[2])
    trained, compared = run_lines(command, blocks("docs/functions.md", "sh")[0])
    assert "Trained 320 runs" in trained.stdout and re.search("^snake  ", compared.stdout, re.MULTILINE)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(blocks("docs/functions.md", "python")), names)
    assert names["runs"]["frequency"].fillna(0).tolist() == [0, 1, 2]


def test_own_model_walk_through(command, tmp_path, monkeypatch):
    python = blocks("docs/own-models.md", "python")
    (tmp_path / "mine.py").write_text(python[0])
    (tmp_path / "mine.toml").write_text(blocks("docs/own-models.md", "toml")[0])
    trained, compared, shown = run_lines(command, blocks("docs/own-models.md", "sh")[0])
    assert (
        "Trained 32 runs" in trained.stdout and "resnet" in compared.stdout and "test_margin" in shown.stdout
    )
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(python), names)
    assert names["outputs"].shape == (2,) and names["learned_at"]["epoch"].notna().all()


def test_model_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(blocks("docs/models.md", "python")), names)
    assert names["search"].best_score_ > 0.9 and (tmp_path / "wine.onnx").exists()


def test_usage_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(blocks("docs/usage.md", "python")[0], names)
    assert len(names["runs"]) == 8


def test_analysis_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(blocks("docs/analysis.md", "python")), names)
    assert names["table"]["activation"].tolist() == ["tanh", "gaussian"]
    assert (tmp_path / "figure.pdf").exists() and (tmp_path / "outputs/demo/report.html").exists()


def test_dask_example(tmp_path):
    (tmp_path / "example.py").write_text(blocks("docs/hardware.md", "python")[0])
    subprocess.run([sys.executable, "example.py"], cwd=tmp_path, check=True, timeout=600)
    assert len(pd.read_parquet(tmp_path / "outputs/on-dask/runs.parquet")) == 1536


def test_grid_example(tmp_path):
    (tmp_path / "grid.toml").write_text(blocks("docs/grids.md", "toml")[0])
    assert read_grid(tmp_path / "grid.toml").n_runs == 8 * 3 * 2 * 3 * 32
    (tmp_path / "grid.toml").write_text(blocks("docs/grids.md", "toml")[1])
    assert read_grid(tmp_path / "grid.toml").n_runs == 32


def test_the_settings_table_is_the_declared_one():
    rows = [
        f"| `{name}` | {setting.help} | {setting.applies or 'all'} |" for name, setting in GRID_KEYS.items()
    ]
    assert [row for row in rows if row not in text("docs/grids.md")] == []


def test_every_command_and_option_is_documented():
    for name, command in typer.main.get_command(app).commands.items():
        options = [
            option for parameter in command.params for option in parameter.opts if option.startswith("--")
        ]
        assert all(re.search(f"`{term}[ `]", text("docs/usage.md")) for term in [f"sweep {name}", *options])


def test_a_module_imports_only_those_before_it_in_the_architecture():
    rows = text("docs/architecture.md").split("\n## ")[1].splitlines()
    order = [name for row in rows if row[:1] == "|" for name in re.findall(r"`(\w+)/?`", row.split("|")[1])]
    for file in {*ROOT.glob("sweep/**/*.py")} - {*ROOT.glob("sweep/__*.py")}:
        allowed = order[: order.index(file.relative_to(ROOT).parts[1].removesuffix(".py")) + 1]
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "sweep":
                assert {f"{node.module}.{alias.name}".split(".")[1] for alias in node.names} <= {*allowed}, (
                    file
                )


@pytest.mark.parametrize(
    "page", ["README.md", "CHANGELOG.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]
)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r'(?:\]\(|src=")([^)#"]*)#?([^)"]*)', text(page)):
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", text(target), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
