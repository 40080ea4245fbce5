"""The docs' examples run, and their reference tables are complete."""

import re
import shlex
from pathlib import Path

import pytest
import typer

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
    printed = [
        command(*shlex.split(line, comments=True)[1:]).stdout
        for line in blocks("README.md", "sh")[2].splitlines()
    ]
    assert "Trained 144 runs" in printed[2] and "288 of 288 runs" in printed[3]
    monkeypatch.chdir(tmp_path)
    exec(blocks("README.md", "python")[0], names := {})
    assert len(names["curves"]) == 1440


def test_usage_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(blocks("docs/usage.md", "python")[0], names := {})
    assert len(names["runs"]) == 8


def test_analysis_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("".join(blocks("docs/analysis.md", "python")), names := {})
    assert names["table"]["activation"].tolist() == ["tanh", "gaussian"]
    assert (tmp_path / "figure.pdf").exists() and (tmp_path / "outputs/demo/report.html").exists()


def test_grid_example(tmp_path):
    (tmp_path / "grid.toml").write_text(blocks("docs/grids.md", "toml")[0])
    assert read_grid(tmp_path / "grid.toml").n_runs == 8 * 3 * 2 * 3 * 32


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
        assert all(re.search(f"`{each}[ `]", text("docs/usage.md")) for each in [f"sweep {name}", *options])


@pytest.mark.parametrize(
    "page", ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]
)
def test_links_lead_somewhere(page):
    targets = re.findall(r'(?:\]\(|src=")([^)#"]+)', text(page))
    assert [target for target in targets if not ((ROOT / page).parent / target).exists()] == []
