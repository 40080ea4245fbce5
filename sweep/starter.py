"""The commented grid that `sweep init` writes, and the list of settings in it and in the docs."""

import textwrap
from pathlib import Path

from sweep.errors import InputError
from sweep.settings.declared import GRID_KEYS

_GRID = """\
# `sweep plan FILE` checks this grid, and `sweep run FILE` trains it.

# Settings that every run shares. All of them are listed at the end.
task = "multifrequency"
noise = 0.2
epochs = 100
seeds = 8  # each cell runs with the seeds 0 to 7

# Every combination of the axes is a cell. Any setting can be an axis.
[axes]
activation = ["relu", "tanh", "gaussian"]
learning_rate = "geomspace(1e-3, 1e-1, 3)"  # also range(a, b) and linspace(a, b, n), as in NumPy

# Named cases: settings that move together. This axis adds the column "size".
[axes.size]
small = { hidden = 8 }
deep = { hidden = "8x8x8", init = "he" }

"""


def write_starter(name: str) -> Path:
    path = Path(name if name.endswith(".toml") else f"{name}.toml").expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(_GRID + _settings_comment())
    except FileExistsError:
        raise InputError(f"{path} exists already. Choose another name.") from None
    return path


def _settings_comment() -> str:
    lines = []
    for name, setting in GRID_KEYS.items():
        text = setting.help + (f" Applies to {setting.applies}." if setting.applies else "")
        lines += textwrap.wrap(
            text.replace("`", ""), 100, initial_indent=f"# {name:<19}", subsequent_indent="#" + " " * 20
        )
    return "\n".join(lines) + "\n"
