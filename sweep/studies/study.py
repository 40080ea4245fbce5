"""What a study consists of, and its verdicts on one folder."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import pandas as pd

from sweep._util.text import label
from sweep.grid import read_grid
from sweep.grid.source import shipped_path
from sweep.reporting.blocks import Block
from sweep.store import StoredGrid
from sweep.studies.claims import Claim, overall_verdict, run_checks
from sweep.studies.results import Results

Exhibit = Callable[[Results], Iterable[Block]]  # recreates some of a paper's tables or figures


class Study(NamedTuple):
    """A paper that a shipped grid reproduces."""

    grid_name: str
    task: str
    case_axes: tuple[str, ...]  # the axes of named cases by which a grid is known as this study's
    authors: str
    title: str
    unstated: str  # what the paper leaves open, and what the grid assumes
    claims: Sequence[Claim]
    exhibits: dict[str, Exhibit]  # by heading
    readings: tuple[str, ...] = ()  # interpretations of the paper: the values of the axis `reading`

    def shipped_grid(self) -> StoredGrid:
        return StoredGrid.of(read_grid(shipped_path(self.grid_name)))

    def matches(self, grid: StoredGrid) -> bool:
        """Tells whether a grid is the shipped one, with any overrides, or an edited copy."""
        if not set(self.case_axes) <= set(grid.axes):
            return False
        if grid.cells["task"].unique().to_pylist() != [self.task]:
            return False
        shipped_cells = self.shipped_grid().cells
        return all(
            set(grid.cells[axis].to_pylist()) & set(shipped_cells[axis].to_pylist())
            for axis in self.case_axes
        )

    def verdicts(self, results: Results) -> pd.DataFrame:
        """Judges every claim, under each reading if there are several. There is a row per check."""
        # A study without readings is judged once, and its table lacks that column.
        readings = [{"reading": name} for name in self.readings] or [{}]
        rows = []
        for number, claim in enumerate(self.claims, 1):
            for reading in readings:
                outcomes = run_checks(claim, results, *reading.values())
                claim_columns = {
                    "claim": number,
                    "statement": claim.statement,
                    **reading,
                    "verdict": overall_verdict(outcomes),
                }
                rows += [claim_columns | outcome._asdict() for outcome in outcomes]
        return pd.DataFrame(rows)

    def describe_changes(self, grid: StoredGrid) -> str:
        """Says how a grid differs from the shipped one, or returns "" if it has the same runs."""
        shipped = self.shipped_grid()
        if _run_ids(grid) == _run_ids(shipped):
            return ""
        recipe = grid.recipe or {}
        shipped_recipe = shipped.recipe or {}
        overrides = "; ".join(
            f"{name} = {label(str(value))}" for name, value in recipe.get("overrides", {}).items()
        )
        if recipe.get("text") == shipped_recipe["text"]:
            return f"it was run with {overrides}"
        return f"it is an edited copy, run with {overrides}" if overrides else "it is an edited copy"


def _run_ids(grid: StoredGrid) -> set[str]:
    return set(grid.runs()[1].to_pylist())
