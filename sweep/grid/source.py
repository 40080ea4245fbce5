"""Reads a grid from end to end: finds, screens, parses, overrides and expands it."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sweep.errors import InputError
from sweep.grid.cells import Grid
from sweep.grid.expansion import expand
from sweep.grid.files import is_file, read_toml
from sweep.grid.overrides import apply_overrides, overridden_paths
from sweep.grid.parsing import parse_grid
from sweep.grid.resources import Resources
from sweep.grid.screening import screen
from sweep.plugins.collection import PluginInfo, Request, Validator
from sweep.settings.values import is_list

GridSource = str | os.PathLike[str] | Mapping[str, Any]

SHIPPED = ("hara", "pomerat")  # the grids that come with the package
_PACKAGE = Path(__file__).parent.parent


def read_grid(
    source: GridSource, overrides: Mapping[str, Any] | None = None, validate: Validator | None = None
) -> Grid:
    """Reads and validates a grid, and the tables that it names.

    Args:
        source: A file, the name of a shipped grid, or a dict.
        overrides: Settings that replace the grid's own.
        validate: Validates plug-ins. Only a grid that has some needs it.
    """
    if overrides is None:
        overrides = {}
    if not isinstance(overrides, Mapping):
        raise InputError('overrides: expected a dict, such as {"epochs": 20}.')
    path, table, file_record = _load(source)
    resources = Resources(path.parent, validate or _cannot_validate)
    with _errors_in(path):
        screen(overrides, "override ")
        table = resources.register(table)
        overrides = resources.register(overrides)
        grid = _build_grid(path.stem, table, overrides, resources)
    resources.catalog.close()
    recipe = (file_record or {"dict": table}) | {"overrides": overrides}
    return dataclasses.replace(grid, recipe=_to_json_types(recipe))


def written_keys(source: GridSource) -> set[str]:
    """Returns every key that a grid has at any depth, without validating it."""
    _, table, _ = _load(source)
    return _all_keys(table)


def _all_keys(table: Mapping[str, Any]) -> set[str]:
    keys = set(table)
    for value in table.values():
        if isinstance(value, Mapping):
            keys |= _all_keys(value)
    return keys


def shipped_path(name: str) -> Path:
    """Returns the file of a shipped grid.

    A wheel has grids/ inside the package, and a checkout has it beside the package.
    """
    root = _PACKAGE if (_PACKAGE / "grids").is_dir() else _PACKAGE.parent
    return root / "grids" / f"{name}.toml"


def _find_file(source: str | os.PathLike[str]) -> Path:
    """Finds a grid's file. The user's own comes before a shipped grid of the same name."""
    name = os.fspath(source)
    if is_file(name):
        return Path(name).expanduser()
    if name in SHIPPED:
        return shipped_path(name)
    if os.path.isdir(os.path.expanduser(name)):  # noqa: PTH111, PTH112
        raise InputError(f"{name}: this is a folder. Name the grid's .toml file.")
    raise InputError(
        f"{name}: no such grid file. The shipped grids are {' and '.join(SHIPPED)}; "
        "`sweep init NAME` starts a new one."
    )


def _load(source: GridSource) -> tuple[Path, Mapping[str, Any], dict[str, Any]]:
    """Loads and screens a grid.

    Returns its path, its content, and the file's name and text, which are stored with the results.
    A dict has neither name nor text, and counts as the file ./grid.
    """
    file_record = {}
    if isinstance(source, Mapping):
        path = Path("grid")
        table = source
    elif isinstance(source, str | os.PathLike):
        path = _find_file(source)
        text, table = read_toml(path)
        file_record = {"file": Path(source).name, "text": text}
    else:
        raise InputError(f"grid: expected a TOML file's path or a dict, got a {type(source).__name__}.")
    with _errors_in(path):
        screen(table)
    return path, table, file_record


@contextlib.contextmanager
def _errors_in(path: Path) -> Iterator[None]:
    """Puts the grid's path in front of any InputError's message."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _build_grid(
    name: str, table: Mapping[str, Any], overrides: Mapping[str, Any], resources: Resources
) -> Grid:
    """Parses, overrides and expands a grid, and refuses a key that has no effect."""
    written = parse_grid(table, resources.keys)
    root = apply_overrides(written, overrides, resources.keys)
    resources.overridden = overridden_paths(written, overrides)
    grid, errors = expand(name, root, resources, overrides)
    if errors and overrides:
        # `optimizer=adam` may leave the file's `momentum` with no cell. That is no fault of the file.
        with contextlib.suppress(InputError):
            changed_axes = {axis.name for axis in written.all_axes() if axis.columns() & overrides.keys()}
            _, errors_as_written = expand(name, written, resources)
            at_fault = errors_as_written.keys() | overrides.keys() | changed_axes
            errors = {key: message for key, message in errors.items() if key in at_fault}
    if errors:
        raise InputError(next(iter(errors.values())))
    return grid


def _cannot_validate(request: Request) -> PluginInfo:
    raise TypeError("A grid with plug-ins needs a validator.")


def _to_json_types(value: Any) -> Any:
    """Converts arrays, ranges, paths and the like into what JSON can hold."""
    if isinstance(value, Mapping):
        return {str(key): _to_json_types(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return _to_json_types(value.tolist())
    if is_list(value):
        return [_to_json_types(item) for item in value]
    return value if isinstance(value, int | float) else str(value)
