"""The last part of a report: how to run the grid again."""

import pprint
import shlex
from collections.abc import Iterator
from typing import Any

import pandas as pd

from sweep._util.text import label, listed
from sweep.grid.source import SHIPPED
from sweep.reporting.blocks import Block, Code, Fold, Note
from sweep.reporting.table import Column, Table
from sweep.settings.declared import PATHS, ROLES, SETTINGS
from sweep.settings.registry import PLUGIN_NAME
from sweep.stats.design import varying
from sweep.store import Folder, StoredGrid

_LONGEST_GRID = 100_000  # characters
_MOST_NAMED = 24


def run_again(
    folder: Folder, grid: StoredGrid, runs: pd.DataFrame, options: dict[str, Any]
) -> Iterator[Block]:
    if grid.recipe and len(str(grid.recipe)) <= _LONGEST_GRID:
        yield from _steps(grid.recipe, {name: value for name, value in options.items() if value is not None})
    else:
        yield "Run the grid file again, with the same overrides. The folder's manifest.json lists its cells."
    named = [name for name in (*PATHS, *ROLES) if name in runs]
    own = [
        each
        for name in named
        for value in runs[name].dropna().unique()
        for each in ([value] if name in PATHS else PLUGIN_NAME.findall(value))
    ]
    if own:
        names = map(label, [*dict.fromkeys(own)][:_MOST_NAMED])
        yield f"It also needs what this page does not hold: {listed(names)}."
    settings = [name for name in (*SETTINGS, *grid.options) if name in runs]
    differing = varying(runs, settings)
    shared = runs[[name for name in settings if name not in differing]].head(1).dropna(axis=1)
    columns = [
        Column("setting", [*shared]),
        Column("value", [label(shared[name].iloc[0]) for name in shared]),
    ]
    yield Fold("Settings that every cell shares, defaults included", [Table("", columns)])
    manifest = folder.read_manifest()
    if versions := ", ".join(f"{name} {version}" for name, version in manifest.get("versions", {}).items()):
        devices = f" Trained on {listed(manifest['devices'])}." if manifest.get("devices") else ""
        yield Note(f"Versions: {versions}.{devices} Elsewhere, results agree up to float32 rounding.")


def _steps(recipe: dict[str, Any], options: dict[str, Any]) -> Iterator[Block]:
    source, overrides = recipe.get("file") or recipe["dict"], recipe["overrides"]
    if source in SHIPPED:
        yield Fold("The grid, which ships with sweep", [Code(recipe["text"])])
    elif "text" in recipe:
        yield f"Save this as {label(source)}:"
        yield Code(recipe["text"])
    if "text" in recipe and all(isinstance(value, str) for value in overrides.values()):
        arguments = [f"./{source}" if source[0] == "-" else source, *map("=".join, overrides.items())]
        words = {
            name: value if isinstance(value, str) else ",".join(value) or "none"
            for name, value in options.items()
        }
        flags = "".join(f" --{name} {shlex.quote(value)}" for name, value in words.items())
        yield Code(f"sweep run {shlex.join(arguments)} --out results\nsweep report results{flags}")
    else:
        grid, changes = (
            pprint.pformat(each, width=72, sort_dicts=False, compact=True) for each in (source, overrides)
        )
        keywords = "".join(f", {name}={value!r}" for name, value in options.items())
        yield Code(
            f"import sweep\n\ngrid = {grid}\n"
            f'sweep.run(grid, {f"{changes}, " if overrides else ""}out="results")\n'
            f'sweep.report("results"{keywords})'
        )
