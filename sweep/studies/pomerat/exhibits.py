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
from sweep.studies.results import Missing, Results

_POINTS = 1000  # as in the paper's figure
_DEGREE = 3


def _readings(results: Results) -> list[str]:
    return [name for name in READINGS if name in results.values("reading")]


def data(results: Results) -> Iterator[Block]:
    pictures = []
    for reading in _readings(results):
        cells = results.cells[results.cells["reading"] == reading]
        settings = settings_of(
            cells.iloc[[(cells["degree"] - _DEGREE).abs().argmin()]].dropna(axis=1).to_dict("records")[0]
        )
        seed = int(results.runs["seed"].min())
        caption = f"Reading '{reading}': scaled training rows of degree {settings['degree']} and seed {seed}."
        pictures.append(Picture(f"data-{reading}", caption, partial(_draw_data, settings, seed)))
    yield Gallery(pictures)


def _draw_data(settings: Settings, seed: int, figure: Figure) -> None:
    noisy, exact = generate(settings, seed), generate({**settings, "noise": 0.0}, seed)
    rows = slice(min(_POINTS, settings["n_train"]))
    x = noisy.input_scaler.apply(noisy.inputs[rows])[:, 0]
    y, curve = (noisy.target_scaler.apply(each.targets[rows])[:, 0] for each in (noisy, exact))
    ax, order = figure.subplots(), np.argsort(x)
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
    ax.plot(x[order], curve[order], color=style.COLORS[0], label="the polynomial")
    ax.set(xlabel="x, scaled", ylabel="y, scaled")
    style.legend(ax, *ax.get_legend_handles_labels())


def activations(results: Results) -> Iterator[Block]:
    return _by_degree(results, "activation", None, optimizer="adam")


def optimizers(results: Results) -> Iterator[Block]:
    return _by_degree(results, "optimizer", 3, activation="relu")


def _by_degree(results: Results, axis: str, epoch: int | None, **where: Any) -> Iterator[Block]:
    pictures = []
    for reading in _readings(results):
        runs = results.select(MSE, epoch, reading=reading, **where)
        if axis not in runs:
            raise Missing(f"it needs cells with an {axis}, which this grid lacks")
        draw = on_axes(plot.effect, runs, "degree", axis, MSE)
        pictures.append(Picture(f"{axis}s-{reading}", f"Reading '{reading}'.", draw))
    yield "Test MSE on scaled targets: the median over layouts, with its 95% interval over seeds."
    yield Gallery(pictures)


def table_1(results: Results) -> Iterator[Block]:
    rows = [(name, epoch) for name, by_epoch in TABLE_1.items() for epoch in by_epoch]
    columns = [
        Column("network", [name for name, _ in rows]),
        Column("epochs", [str(epoch) for _, epoch in rows], "number"),
        Column("paper", [f"{TABLE_1[name][epoch]:.4f}" for name, epoch in rows], "number"),
    ]
    for reading in _readings(results):
        means, bounds = zip(*(_mse(results, reading, *row) for row in rows), strict=True)
        columns.append(Column("mean", [*means], "number", over=reading))
        columns.append(Column("95% interval", [*bounds], "number", over=reading))
    notes = [
        "Averaged over degrees and layouts, with intervals over seeds. A dash stands for runs that are not "
        "here."
    ]
    yield Table("", columns, notes)


def _mse(results: Results, reading: str, name: str, epoch: int) -> tuple[str, str]:
    try:
        values = results.per_seed(MSE, epoch, reading=reading, **PAIRINGS[name]).to_numpy()
    except Missing:
        return "-", "-"
    mean, low, high = mean_interval(values)
    return number(mean), interval(np.maximum(low, 0), high)
