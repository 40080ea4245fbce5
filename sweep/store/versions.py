"""Tells apart the versions of an edited function, where the runs of several grids are read together."""

from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa

from sweep.settings.declared import ROLES
from sweep.settings.registry import PLUGIN_NAME
from sweep.store.schema import StoredGrid


def with_versions_apart(grids: list[StoredGrid]) -> Iterator[StoredGrid]:
    """Yields the grids, latest first, with each earlier version of a function named "mine:f (earlier 1)".

    Two grids have the same version if they recorded the same code, or have a cell in common that uses it.
    """
    versions = defaultdict[str, list[set[str]]](list)  # each is known by hashes of its code and its cells
    for grid in grids:
        renamed = {}
        for name, hashes in _hashes(grid).items():
            known = versions[name]
            age = next((age for age, others in enumerate(known) if others & hashes), len(known))
            if age == len(known):
                known.append(set())
            known[age] |= hashes
            if age:
                renamed[name] = f"{name} (earlier {age})"
        yield _renamed(grid, renamed) if renamed else grid


def _hashes(grid: StoredGrid) -> dict[str, set[str]]:
    hashes = defaultdict[str, set[str]](set, {name: {code} for name, code in grid.functions.items()})
    for column in ROLES.keys() & grid.cells.column_names:
        for row in grid.cells.group_by(column).aggregate([("cell_id", "list")]).to_pylist():
            for name in PLUGIN_NAME.findall(row[column] or ""):
                hashes[name].update(row["cell_id_list"])
    return hashes


def _renamed(grid: StoredGrid, names: dict[str, str]) -> StoredGrid:
    cells = grid.cells
    for column in ROLES.keys() & cells.column_names:
        values = [
            value and PLUGIN_NAME.sub(lambda match: names.get(match[0], match[0]), value)
            for value in cells[column].to_pylist()
        ]
        cells = cells.set_column(cells.column_names.index(column), column, pa.array(values, pa.string()))
    return grid._replace(cells=cells)
