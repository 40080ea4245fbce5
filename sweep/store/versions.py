"""Makes the grids of one folder comparable, so that their runs can be read together."""

from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa

from sweep.settings.declared import ROLES
from sweep.settings.registry import MLP, PLUGIN_NAME
from sweep.store.stored_grid import StoredGrid


def with_later_settings(grids: list[StoredGrid]) -> Iterator[StoredGrid]:
    """Gives a grid from before the settings `model` and `bias` their defaults, if another grid has them."""
    defaults = {"model": MLP, "bias": True}
    wanted = [name for name in defaults if any(_has_setting(grid, name) for grid in grids)]
    for grid in grids:
        cells = grid.cells
        is_older = not _has_setting(grid, "model") and not grid.has_own_models
        for name in wanted:
            if is_older and name not in cells.column_names:
                cells = cells.append_column(name, pa.repeat(defaults[name], len(cells)))
        yield grid._replace(cells=cells)


def _has_setting(grid: StoredGrid, name: str) -> bool:
    """Tells whether a grid's column `model` or `bias` is that setting, and neither a label nor an option."""
    if name not in grid.cells.column_names or name in grid.options:
        return False
    column = grid.cells[name]
    if name == "bias":
        return bool(column.type == pa.bool_())
    return all(value == MLP or value in grid.functions for value in column.unique().to_pylist())


def with_versions_apart(grids: list[StoredGrid]) -> Iterator[StoredGrid]:
    """Yields the grids, latest first, with each earlier version of a function named "mine:f (earlier 1)".

    The columns of an earlier version of a metric are named likewise.
    Two grids have the same version if they recorded the same code, or have a cell in common that uses it.
    """
    # For each function, the hashes that identify each of its versions, the latest first.
    versions: defaultdict[str, list[set[str]]] = defaultdict(list)
    for grid in grids:
        new_names = {}
        for name, hashes in _identifying_hashes(grid).items():
            age = _match_or_add(versions[name], hashes)
            if age > 0:
                new_names[name] = f"{name} (earlier {age})"
        yield _rename_plugins(grid, new_names) if new_names else grid


def _match_or_add(versions: list[set[str]], hashes: set[str]) -> int:
    """Adds the hashes to the first version that has one of them, or as a new one. Returns its index."""
    for index, known_hashes in enumerate(versions):
        if known_hashes & hashes:
            known_hashes.update(hashes)
            return index
    versions.append(set(hashes))
    return len(versions) - 1


def _plugin_columns(grid: StoredGrid) -> set[str]:
    """Names the columns of settings that can name a plug-in. An option may have taken such a name."""
    return (ROLES.keys() & grid.cells.column_names) - grid.options.keys()


def _identifying_hashes(grid: StoredGrid) -> dict[str, set[str]]:
    """Maps each of a grid's plug-ins to the hash of its code and the ids of the cells that use it."""
    hashes: defaultdict[str, set[str]] = defaultdict(set)
    for name, code_digest in grid.functions.items():
        hashes[name].add(code_digest)
    for column in _plugin_columns(grid):
        cell_ids_by_value = grid.cells.group_by(column).aggregate([("cell_id", "list")])
        for row in cell_ids_by_value.to_pylist():
            for name in PLUGIN_NAME.findall(row[column] or ""):
                hashes[name].update(row["cell_id_list"])
    for metric in grid.extra_metrics:
        hashes[metric["function"]].update(metric["cells"])
    return hashes


def _rename_plugins(grid: StoredGrid, new_names: dict[str, str]) -> StoredGrid:
    def rename(setting: str) -> str:
        return PLUGIN_NAME.sub(lambda match: new_names.get(match[0], match[0]), setting)

    cells = grid.cells
    for column in _plugin_columns(grid):
        values = [None if value is None else rename(value) for value in cells[column].to_pylist()]
        cells = cells.set_column(cells.column_names.index(column), column, pa.array(values, pa.string()))
    metrics = [metric.copy() for metric in grid.extra_metrics]
    for metric in metrics:
        metric["suffix"] = rename(metric["function"]).removeprefix(metric["function"])
    return grid._replace(cells=cells, extra_metrics=metrics)
