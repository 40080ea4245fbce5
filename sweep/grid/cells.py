"""Every combination of a grid's axes, resolved, with equal cells merged."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from sweep.errors import InputError
from sweep.grid.tree import Axis, Block
from sweep.identity import cell_id
from sweep.settings.declared import SETTINGS
from sweep.settings.resolve import resolve
from sweep.settings.values import Settings

MAX_CELLS = 1_000_000
MAX_RUNS = 10_000_000

Picks = tuple[tuple[Axis, Any], ...]  # the case taken on each axis


@dataclass
class Cell:
    id: str
    settings: Settings
    labels: dict[str, str]
    seeds: tuple[int, ...]


@dataclass(frozen=True)
class Grid:
    name: str
    axes: list[str]  # settings and labels, in the order written
    cells: list[Cell]
    nested: dict[str, list[str]]  # for each column that a nested axis decides, the axes that it is within
    recipe: dict[str, Any] = field(default_factory=dict)  # what the user gave: enough to run it again

    @property
    def labels(self) -> list[str]:
        return [axis for axis in self.axes if axis not in SETTINGS]

    @property
    def n_runs(self) -> int:
        return sum(len(cell.seeds) for cell in self.cells)


def expand(name: str, root: Block, overridden: Collection[str] = ()) -> tuple[Grid, dict[str, str]]:
    """The grid, and a complaint for each key that changes nothing in it."""
    if (count := root.count()) > MAX_CELLS:
        raise InputError(f"axes: they make {count:,} cells, and the limit is {MAX_CELLS:,}. Split the grid.")
    if count == 0:
        raise InputError("axes: the overrides leave no cell. Pick cases that occur together.")
    cells: dict[str, Cell] = {}
    ids_by_case: defaultdict[tuple[Axis, Any], set[str]] = defaultdict(set)
    uses: set[tuple[str, bool]] = set()
    n_runs = 0
    for given, picks in _combinations(root):
        seeds = given.pop("seeds", (0,))
        if (n_runs := n_runs + len(seeds)) > MAX_RUNS:
            raise InputError(f"seeds: the grid has more than {MAX_RUNS:,} runs, the limit. Split it.")
        try:
            settings, applied = resolve(given)
            for key in overridden:
                if key in settings and key not in given:
                    raise ValueError(
                        f"override {key}: it is an axis of some cases only. Pick those, or edit the grid."
                    )
        except ValueError as error:
            cell_name = ", ".join(f"{axis.name}={case}" for axis, case in picks)
            raise InputError(f"{error} (In the cell {cell_name}.)" if picks else str(error)) from None
        uses.update(applied.items())
        labels = {axis.name: case for axis, case in picks if axis.is_label}
        cell = Cell(cell_id(settings), settings, labels, seeds)
        if (same := cells.setdefault(cell.id, cell)) is not cell:
            same.labels = dict(same.labels.items() & labels.items())
            same.seeds = same.seeds if same.seeds == seeds else tuple(sorted({*same.seeds, *seeds}))
        for axis, case in picks:
            if axis.named:
                ids_by_case[axis, case].add(cell.id)
    complaints = {
        key: f"{key}: it applies to no cell, only to {SETTINGS[key].applies.replace('`', '')}. Remove it."
        for key, _ in sorted(uses)
        if (key, True) not in uses
    }
    axes = list(dict.fromkeys(axis.name for axis in root.all_axes()))
    return Grid(name, axes, list(cells.values()), root.nesting()), complaints | _twin_cases(ids_by_case)


def _combinations(block: Block) -> Iterator[tuple[dict[str, Any], Picks]]:
    choices = [
        [
            (settings, ((axis, name), *picks))
            for name, case in axis.cases.items()
            for settings, picks in _combinations(case)
        ]
        for axis in block.axes.values()
    ]
    for combination in itertools.product(*choices):
        merged = dict(block.settings)
        for settings, _ in combination:
            merged.update(settings)
        yield merged, tuple(pick for _, picks in combination for pick in picks)


def _twin_cases(ids_by_case: dict[tuple[Axis, Any], set[str]]) -> dict[str, str]:
    first_case: dict[tuple[Axis, frozenset[str]], Any] = {}
    return {
        axis.name: f'axes.{axis.name}: "{twin}" and "{case}" say the same thing. Change or remove one.'
        for (axis, case), ids in ids_by_case.items()
        if (twin := first_case.setdefault((axis, frozenset(ids)), case)) != case
    }
