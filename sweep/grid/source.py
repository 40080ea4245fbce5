"""Finding and reading a grid."""

import contextlib
import dataclasses
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sweep.errors import InputError
from sweep.grid.cells import Grid, expand
from sweep.grid.overrides import apply_overrides, overridden_paths
from sweep.grid.resources import Resources
from sweep.grid.tree import parse_grid
from sweep.plugins.collection import Examiner, Findings, Request
from sweep.settings.values import is_list

GridSource = str | os.PathLike[str] | Mapping[str, Any]

SHIPPED = ("hara", "pomerat")
_PACKAGE = Path(__file__).parent.parent


def read_grid(
    source: GridSource, overrides: Mapping[str, Any] | None = None, examine: Examiner | None = None
) -> Grid:
    """A checked grid from a file, the name of a shipped grid, or a dict. Its tables are read too."""
    given: dict[str, Any] = {}
    if isinstance(source, Mapping):
        name, table, origin, folder = "grid", source, "grid", Path()
    else:
        path = _locate(source)
        text, table = _read_toml(path)
        name, origin, folder = path.stem, str(path), path.parent
        given = {"file": path.name if path == Path(source).expanduser() else name, "text": text}
    resources = Resources(folder, examine or _cannot_examine)
    try:
        table, overrides = resources.adopt(table), resources.adopt(overrides or {})
        grid = _check(name, table, overrides, resources)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    resources.catalog.close()
    return dataclasses.replace(grid, recipe=_plain((given or {"dict": table}) | {"overrides": overrides}))


def written_keys(source: GridSource) -> set[str]:
    """Every key that a grid has anywhere, unchecked."""
    table = source if isinstance(source, Mapping) else _read_toml(_locate(source))[1]
    return {*table}.union(*(written_keys(each) for each in table.values() if isinstance(each, Mapping)))


def _cannot_examine(request: Request) -> Findings:
    raise TypeError("A grid with plug-ins needs an examiner.")


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if is_list(value):
        return [_plain(item) for item in value]
    return value if isinstance(value, int | float) else str(value)


def _check(name: str, table: Mapping[str, Any], overrides: Mapping[str, Any], resources: Resources) -> Grid:
    written = parse_grid(table, resources.keys)
    root = apply_overrides(written, overrides, resources.keys) if overrides else written
    resources.overridden = overridden_paths(written, overrides)
    grid, complaints = expand(name, root, resources, overrides)
    if complaints and overrides:
        # `optimizer=adam` may leave the file's `momentum` with no cell. That is no fault of the file.
        with contextlib.suppress(InputError):
            changed = {axis.name for axis in written.all_axes() if axis.columns() & overrides.keys()}
            at_fault = expand(name, written, resources)[1].keys() | overrides.keys() | changed
            complaints = {key: text for key, text in complaints.items() if key in at_fault}
    if complaints:
        raise InputError(next(iter(complaints.values())))
    return grid


def shipped_path(name: str) -> Path:
    """A wheel has grids/ inside the package, and a checkout beside it."""
    return (_PACKAGE if (_PACKAGE / "grids").is_dir() else _PACKAGE.parent) / "grids" / f"{name}.toml"


def _locate(source: str | os.PathLike[str]) -> Path:
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if os.fspath(source) in SHIPPED:
        return shipped_path(os.fspath(source))
    raise InputError(
        f"{source}: no such grid file. The shipped grids are {' and '.join(SHIPPED)}; "
        "`sweep init NAME` starts a new one."
    )


def _read_toml(path: Path) -> tuple[str, dict[str, Any]]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return text, tomllib.loads(text)
    except UnicodeDecodeError:
        raise InputError(f"{path}: the file is not UTF-8. Save it as UTF-8 text.") from None
    except tomllib.TOMLDecodeError as error:
        hint = 'Text needs straight quotes, as in activation = "relu", and numbers look like 0.5.'
        raise InputError(f"{path}: not valid TOML: {error}. {hint}") from None
    except RecursionError:
        raise InputError(f"{path}: its brackets are nested too deeply.") from None
