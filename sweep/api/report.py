"""`sweep.report`: which sections a page has, and in what order."""

import html
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import pandas as pd

from sweep._util.locations import Location, locate
from sweep._util.text import counted, label
from sweep.errors import InputError
from sweep.reporting import answers, evidence, extras
from sweep.reporting.blocks import Block, Lead, Section
from sweep.reporting.census import describe_folder
from sweep.reporting.learning import learning_curves
from sweep.reporting.page import write_page
from sweep.reporting.rerun import run_again
from sweep.stats import variance_shares
from sweep.stats.batches import with_full_batches
from sweep.stats.design import Names, axes_of, column_names, extra_metrics
from sweep.stats.function_names import with_short_names
from sweep.stats.ranking import Ranking
from sweep.stats.sampling import bin_sampled_axes
from sweep.stats.scores import group_by_metric, is_diverged
from sweep.stats.selection import finished_runs, select
from sweep.store import Folder, StoredGrid
from sweep.studies import study_of
from sweep.studies.results import Results
from sweep.studies.sections import study_sections

# The sections that each metric contributes to, in the page's order.
_INTRODUCTIONS = {
    "Leaderboard": "Best first, among cells that are scored on the same data. Click a heading to sort by it.",
    "What matters": "",
    "Each axis": "A point is the typical result: each seed's median over the untuned axes, with diverged "
    "runs as the worst, averaged over seeds. Settings at which every run diverged are left out. A thin "
    "bar is a 95% interval. A thick bar is that of the paired difference from the best value: if it "
    "stops short of the best value's level, chance is unlikely to explain the gap. The tables "
    "correct for the number of comparisons.",
    "Learning curves": "A line is the median over runs, and its band holds the middle half of them.",
    "Extra metrics": "The grid's own metrics for the weights that were kept: the mean over each cell's runs, "
    "without those that diverged. Cells are in the leaderboard's order.",
}


@dataclass(frozen=True)
class Report:
    """A written report. It can stand for its path, and a notebook displays it."""

    path: Location
    figures: list[Location] = field(repr=False)
    answer: list[str] = field(repr=False)  # the page's opening sentences
    html: str = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_html_(self) -> str:
        return f'<iframe srcdoc="{html.escape(self.html)}" style="width:100%;height:80vh;border:0"></iframe>'


def report(
    out: str | os.PathLike[str],
    *,
    metric: str | None = None,
    where: str | None = None,
    to: str | os.PathLike[str] | None = None,
    tune: Names = None,
    best: str | None = None,
) -> Report:
    """Writes one self-contained HTML page on the grid that ran last in a folder, and its figures as PNG.

    Args:
        out: The output folder.
        metric: What cells are ranked by. By default, the accuracy or RMSE on validation or else test rows.
        where: Keeps the runs that meet a condition, such as "n_params < 500".
        to: The page's file, by default `report.html` in the folder. Figures go in `<its name>-figures/`.
        tune: Axes on which each value of another axis gets its own best setting, in the figures. By default,
            the learning rate if it is an axis. `[]` tunes nothing.
        best: "min" or "max", for a metric whose direction sweep does not know.
    """
    folder = Folder(out)
    grid = folder.current_grid()
    finished = finished_runs(folder, grid)
    path = folder.path / "report.html" if to is None else locate(to)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: the page's name must end in .html.")
    runs, note = select(finished, where)
    subtitle = describe_folder(folder, grid, finished)

    options: dict[str, Names] = {"metric": metric or None, "best": best, "where": where or None}
    if tune is None:
        tune = ["learning_rate"] if "learning_rate" in grid.axes else []
    else:
        tune = column_names(runs, tune, "tune")
        options["tune"] = tune

    shown_runs = with_short_names(with_full_batches(runs))
    opening, sections = _analyze(folder, grid, shown_runs, metric, tune, best)
    study = study_of(grid)
    if study:
        verdicts, paper_sections = study_sections(study, Results(folder, grid, runs))
        opening = verdicts + opening
        sections = paper_sections + sections
    if where:
        text = f"This page is about the {counted(len(runs), 'run')} picked by {label(where)}. {note}"
        opening.insert(0, Lead("A selection.", text.strip()))
    if len(finished) < grid.n_runs:
        text = f"Only {len(finished):,} of {grid.n_runs:,} runs are in, so what follows may change."
        opening.insert(0, Lead("Unfinished.", text))

    commands = list(run_again(folder, grid, with_full_batches(finished), options))
    sections = [Section("The answer", opening), *sections, Section("Run it again", commands)]
    page, figures = write_page(path, grid.name, subtitle, sections)
    sentences = [" ".join(block) for block in opening if isinstance(block, Lead)]
    return Report(path, figures, [subtitle, *sentences], page)


def _analyze(
    folder: Folder,
    grid: StoredGrid,
    runs: pd.DataFrame,
    metric: str | None,
    tune: list[str],
    best: str | None,
) -> tuple[list[Block], list[Section]]:
    """Returns the page's opening paragraphs, and the sections that support them.

    Where runs are ranked by different metrics, every section has a part for each metric.
    """
    opening: list[Block] = []
    blocks: defaultdict[str, list[Block]] = defaultdict(list)  # by the section's title
    subsets = list(group_by_metric(runs, metric, best))
    for index, (subset, metric_name) in enumerate(subsets, 1):
        figure_prefix = f"metric-{index}-" if len(subsets) > 1 else ""
        ranking = Ranking.of_cells(subset, grid.axes, metric_name)
        axes = axes_of(subset, grid.axes)
        shares = variance_shares(subset, axes, metric_name)
        scope = ""
        if len(subset) < len(runs):
            scope = f" of the {len(subset):,} {subset['problem'].iloc[0]} runs with {label(metric_name)}"
        opening += answers.best_cell(ranking, scope)
        opening += answers.what_matters(subset, axes, shares)
        if is_diverged(subset).all():
            continue
        blocks["Leaderboard"] += answers.leaderboard(ranking)
        if shares["share"].notna().any() and axes:
            blocks["What matters"] += evidence.overview(bin_sampled_axes(subset), shares, tune, figure_prefix)
            blocks["Each axis"] += evidence.axis_effects(
                bin_sampled_axes(subset), axes, shares, tune, figure_prefix
            )
        axes_by_effect = evidence.ranked_axes(shares)
        blocks["Learning curves"] += learning_curves(folder, grid, ranking, axes_by_effect, figure_prefix)
        if extra_metrics(subset):
            blocks["Extra metrics"].append(extras.final_values(ranking))

    axes = axes_of(runs, grid.axes)
    opening += answers.divergence_summary(runs, axes)
    diverged = Section("Diverged runs", list(evidence.diverged_runs(runs, axes)))
    return opening, [*_make_sections(blocks), diverged]


def _make_sections(blocks: dict[str, list[Block]]) -> Iterator[Section]:
    """Yields a section for each title that has blocks, headed by its introduction."""
    for title, introduction in _INTRODUCTIONS.items():
        if title in blocks:
            yield Section(title, [introduction, *blocks[title]] if introduction else blocks[title])
