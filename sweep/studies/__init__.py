"""The two papers that the shipped grids reproduce: their numbers, claims and figures."""

import os

import pandas as pd

from sweep.errors import InputError
from sweep.store import Folder, StoredGrid, runs_table, to_frame
from sweep.studies.hara import HARA
from sweep.studies.pomerat import POMERAT
from sweep.studies.results import Results
from sweep.studies.study import Study


def study_of(grid: StoredGrid) -> Study | None:
    """Finds the study that a grid belongs to, if any."""
    return next((study for study in (HARA, POMERAT) if study.matches(grid)), None)


def verdicts(out: str | os.PathLike[str]) -> pd.DataFrame:
    """Judges the paper's claims on an output folder of `hara` or `pomerat`, and returns a row per check.

    `verdict` is the claim's: "holds", "does not hold" or "cannot be told". The check has its own
    `check_verdict`, an `effect` with `ci_low` and `ci_high`, and the range that the claim `needs`.
    """
    folder = Folder(out)
    grid = folder.current_grid()
    study = study_of(grid)
    if study is None:
        raise InputError(
            f"{folder.path} holds the grid {grid.name}. Only hara and pomerat have claims to test."
        )
    runs = to_frame(runs_table(folder, [grid]))
    return study.verdicts(Results(folder, grid, runs))
