"""The last part of a report: how to run the grid again."""

import pprint
import shlex
from collections.abc import Iterator
from typing import Any

import pandas as pd

from sweep._util.text import label, listed
from sweep.grid.source import SHIPPED
from sweep.reporting.blocks import Block, Code, Collapsible, Note
from sweep.reporting.table import Column, Table
from sweep.settings.declared import PATHS, SETTINGS
from sweep.settings.registry import PLUGIN_NAME
from sweep.stats.design import is_setting, varying
from sweep.stats.function_names import function_columns
from sweep.store import Folder, StoredGrid

_MAX_GRID_LENGTH = 100_000  # characters
_MAX_DEPENDENCIES_NAMED = 24


def run_again(
    folder: Folder, grid: StoredGrid, runs: pd.DataFrame, options: dict[str, Any]
) -> Iterator[Block]:
    """Shows how to reproduce the runs and this page. `options` are those that `sweep.report` was given."""
    if grid.recipe and len(str(grid.recipe)) <= _MAX_GRID_LENGTH:
        given_options = {name: value for name, value in options.items() if value is not None}
        yield from _instructions(grid.recipe, given_options)
    else:
        yield "Run the grid file again, with the same overrides. The folder's manifest.json lists its cells."

    dependencies = _dependencies(grid, runs)[:_MAX_DEPENDENCIES_NAMED]
    if dependencies:
        yield f"It also needs what this page does not hold: {listed(map(label, dependencies))}."
    yield Collapsible("Settings that every cell shares, defaults included", [_shared_settings(grid, runs)])

    manifest = folder.read_manifest()
    versions = ", ".join(f"{name} {version}" for name, version in manifest.get("versions", {}).items())
    if versions:
        devices = f" Trained on {listed(manifest['devices'])}." if manifest.get("devices") else ""
        yield Note(f"Versions: {versions}.{devices} Elsewhere, results agree up to float32 rounding.")


def _dependencies(grid: StoredGrid, runs: pd.DataFrame) -> list[str]:
    """Lists the data files and plug-ins that the runs need, each once."""
    names = []
    for setting in (*PATHS, *function_columns(runs)):
        if setting not in runs:
            continue
        for value in runs[setting].dropna().unique():
            names += [value] if setting in PATHS else PLUGIN_NAME.findall(str(value))
    return list(dict.fromkeys([*names, *grid.functions]))  # no column names a metric's function


def _shared_settings(grid: StoredGrid, runs: pd.DataFrame) -> Table:
    built_in = [name for name in SETTINGS if is_setting(runs, name)]
    settings = [name for name in dict.fromkeys([*built_in, *grid.options]) if name in runs]
    differing = varying(runs, settings)
    shared = runs[[name for name in settings if name not in differing]].head(1).dropna(axis=1)
    values = [label(shared[name].iloc[0]) for name in shared]
    return Table("", [Column("setting", list(shared)), Column("value", values)])


def _instructions(recipe: dict[str, Any], options: dict[str, Any]) -> Iterator[Block]:
    """Shows the grid and the commands that run it, or Python where a command line cannot express it.

    `recipe` holds the grid and its overrides as they were given.
    """
    source = recipe.get("file") or recipe["dict"]
    overrides = recipe["overrides"]
    if source in SHIPPED:
        yield Collapsible("The grid, which ships with sweep", [Code(recipe["text"])])
    elif "text" in recipe:
        yield f"Save this as {label(source)}:"
        yield Code(recipe["text"])
    if "text" in recipe and all(isinstance(value, str) for value in overrides.values()):
        yield Code(_shell_commands(source, overrides, options))
    else:
        yield Code(_python_script(source, overrides, options))


def _shell_commands(path: str, overrides: dict[str, str], options: dict[str, Any]) -> str:
    if path.startswith("-"):
        path = f"./{path}"  # or it would be read as a flag
    arguments = [path, *(f"{name}={value}" for name, value in overrides.items())]
    flags = ""
    for name, value in options.items():
        if not isinstance(value, str):
            value = ",".join(value) or "none"
        flags += f" --{name} {shlex.quote(value)}"
    return f"sweep run {shlex.join(arguments)} --out results\nsweep report results{flags}"


def _python_script(source: str | dict[str, Any], overrides: dict[str, Any], options: dict[str, Any]) -> str:
    arguments = f"grid, {_python_literal(overrides)}" if overrides else "grid"
    keywords = "".join(f", {name}={value!r}" for name, value in options.items())
    return (
        "import sweep\n\n"
        f"grid = {_python_literal(source)}\n"
        f'sweep.run({arguments}, out="results")\n'
        f'sweep.report("results"{keywords})'
    )


def _python_literal(value: object) -> str:
    return pprint.pformat(value, width=72, sort_dicts=False, compact=True)
