"""A study's runs, looked up by the paper's own terms."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from sweep._util.text import assignments
from sweep.stats.scores import is_diverged, values_of
from sweep.store import Folder, StoredGrid, curves_table

_NO_RUNS = "its runs have not finished, or were left out"


class MissingResults(Exception):
    """The runs lack something that a claim or a figure needs. The message says what."""


class Results:
    """A study's runs and curves. A look-up raises `MissingResults` if they cannot answer it.

    Look-ups pick cells by keyword, as in `condition="clean"`.
    """

    def __init__(self, folder: Folder, grid: StoredGrid, runs: pd.DataFrame) -> None:
        self.folder = folder
        self.grid = grid
        self.runs = runs
        self.cells = grid.cells.drop_columns("seeds").to_pandas()
        self._matrices: dict[tuple[str, int | None], pd.DataFrame] = {}  # cell by seed, per metric and epoch

    @functools.cached_property
    def curves(self) -> pd.DataFrame:
        """The runs' curves, without their settings, which would take many times the memory."""
        bare_grid = self.grid._replace(cells=self.grid.cells.select(["problem", "cell_id", "seeds"]))
        return curves_table(self.folder, [bare_grid], self.runs["run_id"]).to_pandas()

    def axis_values(self, axis: str) -> list[Any]:
        """Lists the values that the grid has on an axis: none if it lacks the axis."""
        return self.cells[axis].dropna().unique().tolist() if axis in self.cells else []

    def cell_ids(self, **where: Any) -> pd.Series:
        """Finds the matching cells. A list stands for all its values, each of which must be there."""
        cells = self.cells
        for name, wanted in where.items():
            values = wanted if isinstance(wanted, list) else [wanted]
            cells = cells[cells[name].isin(values)] if name in cells else cells.iloc[:0]
            for value in values:
                if cells.empty or value not in cells[name].array:
                    raise MissingResults(
                        f"it needs cells with {assignments({name: value})}, which this grid lacks"
                    )
        return cells["cell_id"]

    def select(self, metric: str, epoch: int | None = None, **where: Any) -> pd.DataFrame:
        """Returns the runs of these cells, with the metric as it was after `epoch`, by default the last."""
        runs = self.runs[self.runs["cell_id"].isin(self.cell_ids(**where))]
        if metric not in runs:
            raise MissingResults(f"it needs {metric}, which these runs lack")
        if epoch is not None:
            at_epoch = self.curves[self.curves["epoch"] == epoch].set_index("run_id")[metric]
            if at_epoch.empty:
                raise MissingResults(f"it needs epoch {epoch}, which these runs did not record")
            runs = runs[runs["run_id"].isin(at_epoch.index)]
            runs = runs.assign(**{metric: at_epoch[runs["run_id"]].to_numpy()})
        runs = runs[runs[metric].notna() | is_diverged(runs)]
        if runs.empty:
            raise MissingResults(_NO_RUNS)
        return runs

    def per_seed(self, metric: str, epoch: int | None = None, **where: Any) -> pd.Series:
        """Averages a metric over these cells, for each seed that has them all.

        A diverged run counts with the worst value.
        """
        cell_ids = self.cell_ids(**where)
        if (metric, epoch) not in self._matrices:
            runs = self.select(metric, epoch)
            self._matrices[metric, epoch] = by_cell_and_seed(runs, values_of(runs, metric))
        return mean_per_seed(self._matrices[metric, epoch], cell_ids)

    def curves_of(self, runs: pd.DataFrame, columns: Iterable[str] = ()) -> pd.DataFrame:
        """Returns the curves of these runs, with the named columns of `runs` added."""
        return self.curves.merge(runs[["run_id", *columns]], on="run_id")


def by_cell_and_seed(runs: pd.DataFrame, values: np.ndarray) -> pd.DataFrame:
    """Arranges one value per run as a matrix, with a row per cell and a column per seed."""
    return pd.Series(values, pd.MultiIndex.from_frame(runs[["cell_id", "seed"]])).unstack()


def mean_per_seed(matrix: pd.DataFrame, cell_ids: pd.Series) -> pd.Series:
    """Averages these cells' rows of a matrix, leaving out any seed that one of them lacks."""
    means = matrix.reindex(cell_ids).mean(skipna=False).dropna()
    if means.empty:
        raise MissingResults(_NO_RUNS)
    return means
