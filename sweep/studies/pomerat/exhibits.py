"""The paper's figures and its table, under each reading."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sweep import plot
from sweep._util.text import interval, number
from sweep.data.tasks.generated import generate
from sweep.plot import style
from sweep.reporting.blocks import Block, Gallery, Picture, on_axes
from sweep.reporting.table import Column, Table
from sweep.settings.declared import settings_of
from sweep.settings.values import Settings
from sweep.stats.intervals import mean_interval
from sweep.studies.pomerat.published import MSE, PAIRINGS, READINGS, TABLE_1
from sweep.studies.results import MissingResults, Results

_MAX_POINTS = 1000  # as in the paper's figure
_SHOWN_DEGREE = 3  # or else the grid's nearest


def _readings_in(results: Results) -> list[str]:
    return [name for name in READINGS if name in results.axis_values("reading")]


def data(results: Results) -> Iterator[Block]:
    """Shows the training rows of one cell under each reading."""
    pictures = []
    for reading in _readings_in(results):
        cells = results.cells[results.cells["reading"] == reading]
        nearest = (cells["degree"] - _SHOWN_DEGREE).abs().argmin()
        [cell] = cells.iloc[[nearest]].dropna(axis=1).to_dict("records")
        settings = settings_of(cell)
        seed = int(results.runs["seed"].min())
        caption = f"Reading '{reading}': scaled training rows of degree {settings['degree']} and seed {seed}."
        pictures.append(Picture(f"data-{reading}", caption, partial(_draw_data, settings, seed)))
    yield Gallery(pictures)


def _draw_data(settings: Settings, seed: int, figure: Figure) -> None:
    """Draws noisy training rows, the polynomial behind them, and a rug of their inputs."""
    noisy = generate(settings, seed)
    exact = generate({**settings, "noise": 0.0}, seed)
    rows = slice(min(_MAX_POINTS, settings["n_train"]))
    x = noisy.input_scaler.apply(noisy.inputs[rows])[:, 0]
    y = noisy.target_scaler.apply(noisy.targets[rows])[:, 0]
    exact_y = noisy.target_scaler.apply(exact.targets[rows])[:, 0]  # on the noisy targets' scale
    ax = figure.subplots()
    ax.plot(
        x,
        np.full(len(x), 0.02),
        "|",
        color=style.COLORS[5],
        alpha=0.5,
        transform=ax.get_xaxis_transform(),
        label="x",
    )
    ax.plot(x, y, ".", color=style.COLORS[2], markersize=3, label="y, with noise")
    order = np.argsort(x)
    ax.plot(x[order], exact_y[order], color=style.COLORS[0], label="the polynomial")
    ax.set(xlabel="x, scaled", ylabel="y, scaled")
    style.add_legend(ax, *ax.get_legend_handles_labels())


def activations(results: Results) -> Iterator[Block]:
    """Shows each activation's final MSE under Adam, by degree."""
    return _mse_by_degree(results, "activation", epoch=None, optimizer="adam")


def optimizers(results: Results) -> Iterator[Block]:
    """Shows each optimizer's MSE with ReLU after 3 epochs, by degree."""
    return _mse_by_degree(results, "optimizer", epoch=3, activation="relu")


def _mse_by_degree(results: Results, axis: str, epoch: int | None, **where: Any) -> Iterator[Block]:
    """Shows a figure for each reading, with a line for each value of `axis`."""
    pictures = []
    for reading in _readings_in(results):
        runs = results.select(MSE, epoch, reading=reading, **where)
        if axis not in runs:
            raise MissingResults(f"it needs cells with an {axis}, which this grid lacks")
        draw = on_axes(plot.effect, runs, "degree", axis, MSE)
        pictures.append(Picture(f"{axis}s-{reading}", f"Reading '{reading}'.", draw))
    yield "Test MSE on scaled targets: the median over layouts, with its 95% interval over seeds."
    yield Gallery(pictures)


def table_1(results: Results) -> Iterator[Block]:
    """Shows the paper's Table I, with our MSE under each reading beside its own."""
    rows = [(name, epoch) for name, by_epoch in TABLE_1.items() for epoch in by_epoch]
    columns = [
        Column("network", [name for name, _ in rows]),
        Column("epochs", [str(epoch) for _, epoch in rows], "number"),
        Column("paper", [f"{TABLE_1[name][epoch]:.4f}" for name, epoch in rows], "number"),
    ]
    for reading in _readings_in(results):
        ours = [_format_mse(results, reading, name, epoch) for name, epoch in rows]
        columns.append(Column("mean", [mean for mean, _ in ours], "number", group=reading))
        columns.append(Column("95% interval", [bounds for _, bounds in ours], "number", group=reading))
    notes = [
        "Averaged over degrees and layouts, with intervals over seeds. A dash stands for runs that are not "
        "here."
    ]
    yield Table("", columns, notes)


def _format_mse(results: Results, reading: str, name: str, epoch: int) -> tuple[str, str]:
    """Formats a network's mean MSE and its interval over seeds, as dashes if it has no runs."""
    try:
        values = results.per_seed(MSE, epoch, reading=reading, **PAIRINGS[name]).to_numpy()
    except MissingResults:
        return "-", "-"
    mean, low, high = mean_interval(values)
    return number(mean), interval(np.maximum(low, 0), high)
