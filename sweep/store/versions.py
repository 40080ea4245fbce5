"""Tells apart the versions of an edited function, where the runs of several grids are read together."""

from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa

from sweep.settings.declared import ROLES
from sweep.settings.registry import PLUGIN_NAME
from sweep.store.stored_grid import StoredGrid


def with_versions_apart(grids: list[StoredGrid]) -> Iterator[StoredGrid]:
    """Yields the grids, latest first, with each earlier version of a function named "mine:f (earlier 1)".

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
    return hashes


def _rename_plugins(grid: StoredGrid, new_names: dict[str, str]) -> StoredGrid:
    def rename(setting: str) -> str:
        return PLUGIN_NAME.sub(lambda match: new_names.get(match[0], match[0]), setting)

    cells = grid.cells
    for column in _plugin_columns(grid):
        values = [None if value is None else rename(value) for value in cells[column].to_pylist()]
        cells = cells.set_column(cells.column_names.index(column), column, pa.array(values, pa.string()))
    return grid._replace(cells=cells)
