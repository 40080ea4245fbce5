"""What a study consists of, and its verdicts on one folder."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import pandas as pd

from sweep._util.text import label
from sweep.grid import read_grid
from sweep.grid.source import shipped_path
from sweep.reporting.blocks import Block
from sweep.store import StoredGrid
from sweep.studies.claims import Claim, findings, verdict
from sweep.studies.results import Missing, Results

Exhibit = Callable[[Results], Iterable[Block]]


class Study(NamedTuple):
    grid: str  # the shipped one
    task: str
    labels: tuple[str, ...]  # the axes of named cases by which a grid is known as this study's
    authors: str
    title: str
    unstated: str
    claims: Sequence[Claim]
    exhibits: dict[str, Exhibit]
    readings: tuple[str, ...] = ()  # the values of the axis `reading`, each with its own verdicts

    def shipped(self) -> StoredGrid:
        return StoredGrid.of(read_grid(shipped_path(self.grid)))

    def is_of(self, grid: StoredGrid) -> bool:
        """Whether a grid is the shipped one, with any overrides, or an edited copy."""
        if not {*self.labels} <= {*grid.axes} or grid.cells["task"].unique().to_pylist() != [self.task]:
            return False
        shipped = self.shipped().cells
        return all({*grid.cells[name].to_pylist()} & {*shipped[name].to_pylist()} for name in self.labels)

    def verdicts(self, results: Results) -> pd.DataFrame:
        rows = []
        for number, claim in enumerate(self.claims, 1):
            for reading in [{"reading": name} for name in self.readings] or [{}]:
                found = findings(claim, results, *reading.values())
                about = {"claim": number, "statement": claim.statement, **reading, "verdict": verdict(found)}
                rows += [about | finding._asdict() for finding in found]
        return pd.DataFrame(rows)

    def changes(self, grid: StoredGrid) -> str:
        """How a grid differs from the shipped one, in words. Empty if it does not."""
        shipped = self.shipped()
        if {*grid.runs()[1].to_pylist()} == {*shipped.runs()[1].to_pylist()}:
            return ""
        ours, theirs = grid.recipe or {}, shipped.recipe or {}
        overrides = "; ".join(
            f"{name} = {label(str(value))}" for name, value in ours.get("overrides", {}).items()
        )
        if ours.get("text") == theirs["text"]:
            return f"it was run with {overrides}"
        return "it is an edited copy" + f", run with {overrides}" * bool(overrides)


def attempt(exhibit: Exhibit, results: Results) -> list[Block]:
    try:
        return list(exhibit(results))
    except Missing as error:
        return [f"Not shown: {error}."]
