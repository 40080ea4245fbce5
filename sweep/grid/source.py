"""A grid from end to end: found, screened, parsed, overridden and expanded."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sweep.errors import InputError
from sweep.grid.cells import Grid, expand
from sweep.grid.files import is_file, read_toml
from sweep.grid.overrides import apply_overrides, overridden_paths
from sweep.grid.parsing import parse_grid
from sweep.grid.resources import Resources
from sweep.grid.screening import screen
from sweep.plugins.collection import Examiner, PluginInfo, Request
from sweep.settings.values import is_list

GridSource = str | os.PathLike[str] | Mapping[str, Any]

SHIPPED = ("hara", "pomerat")
_PACKAGE = Path(__file__).parent.parent


def read_grid(
    source: GridSource, overrides: Mapping[str, Any] | None = None, examine: Examiner | None = None
) -> Grid:
    """A checked grid from a file, the name of a shipped grid, or a dict. Its tables are read too."""
    if not isinstance(overrides := {} if overrides is None else overrides, Mapping):
        raise InputError('overrides: expected a dict, such as {"epochs": 20}.')
    path, table, written = _open(source)
    resources = Resources(path.parent, examine or _cannot_examine)
    with _naming(path):
        screen(overrides, "override ")
        table, overrides = resources.adopt(table), resources.adopt(overrides)
        grid = _check(path.stem, table, overrides, resources)
    resources.catalog.close()
    return dataclasses.replace(grid, recipe=_plain((written or {"dict": table}) | {"overrides": overrides}))


def written_keys(source: GridSource) -> set[str]:
    """Every key that a grid has anywhere, unchecked."""

    def keys(table: Mapping[str, Any]) -> set[str]:
        return {*table}.union(*(keys(each) for each in table.values() if isinstance(each, Mapping)))

    return keys(_open(source)[1])


def shipped_path(name: str) -> Path:
    """A wheel has grids/ inside the package, and a checkout beside it."""
    return (_PACKAGE if (_PACKAGE / "grids").is_dir() else _PACKAGE.parent) / "grids" / f"{name}.toml"


def _find(source: str | os.PathLike[str]) -> Path:
    """A file of that name comes before a shipped grid."""
    if is_file(name := os.fspath(source)):
        return Path(name).expanduser()
    if name in SHIPPED:
        return shipped_path(name)
    if os.path.isdir(os.path.expanduser(name)):  # noqa: PTH111, PTH112
        raise InputError(f"{name}: this is a folder. Name the grid's .toml file.")
    raise InputError(
        f"{name}: no such grid file. The shipped grids are {' and '.join(SHIPPED)}; "
        "`sweep init NAME` starts a new one."
    )


def _open(source: GridSource) -> tuple[Path, Mapping[str, Any], dict[str, Any]]:
    """The grid's file, its screened table, and the file's name and text. A dict passes for ./grid."""
    if isinstance(source, Mapping):
        path, table, written = Path("grid"), source, {}
    elif isinstance(source, str | os.PathLike):
        text, table = read_toml(path := _find(source))
        written = {"file": Path(source).name, "text": text}
    else:
        raise InputError(f"grid: expected a TOML file's path or a dict, got a {type(source).__name__}.")
    with _naming(path):
        screen(table)
    return path, table, written


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _check(name: str, table: Mapping[str, Any], overrides: Mapping[str, Any], resources: Resources) -> Grid:
    written = parse_grid(table, resources.keys)
    root = apply_overrides(written, overrides, resources.keys)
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


def _cannot_examine(request: Request) -> PluginInfo:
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
