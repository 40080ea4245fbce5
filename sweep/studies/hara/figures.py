"""Figure 1 from the curves, and Figures 2 to 8 from the stored weights of a median run."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import sweep
from sweep import plot
from sweep.errors import InputError
from sweep.plot import style
from sweep.reporting.blocks import Block, Gallery, Picture, on_axes
from sweep.stats.scores import values_of
from sweep.studies.hara.published import FUNCTIONS, SINGLE, TRIPLE
from sweep.studies.results import Missing, Results

if TYPE_CHECKING:
    from sweep.predict import Model

_BINS = 48
_NOISE = 0.5  # the paper's


class Sample(NamedTuple):
    """A layer's response to a run's test signals."""

    inputs: np.ndarray
    outputs: np.ndarray
    classes: np.ndarray

    @classmethod
    def of(cls, model: Model, layer: int) -> Sample:
        signals, classes = model.rows("test")
        return cls(**model.layers(signals)[layer], classes=classes)

    def unit(self, index: int) -> Sample:
        return Sample(self.inputs[:, index], self.outputs[:, index], self.classes)


def learning_curves(results: Results) -> Iterator[Block]:
    names = {network: f"{function} ({network})" for network, function in zip(TRIPLE, FUNCTIONS, strict=True)}
    pictures = []
    for condition, caption in [("noisy", "With noise, as in the paper."), ("clean", "Without noise.")]:
        if condition in results.values("condition"):
            runs = results.select("train_loss", condition=condition, combination=[*TRIPLE])
            curves = results.curves_of(runs.assign(units=runs["combination"].map(names)), ["units"])
            caption += " The median over seeds, in a band that holds the middle half."
            draw = on_axes(plot.curves, curves, "units", "train_loss")
            pictures.append(Picture(f"figure-1-{condition}", caption, draw))
    if not pictures:
        raise Missing("it needs the condition noisy or clean, which this grid lacks")
    yield Gallery(pictures)


def single_units(results: Results) -> Iterator[Block]:
    pictures = []
    for part, function, network in zip("abc", FUNCTIONS, SINGLE, strict=True):
        model, source = _median_run(results, network)
        noisy = dataclasses.replace(model, settings=model.settings | {"test_noise": _NOISE})
        rows = {"clean signals": Sample.of(model, 0).unit(0), "noisy signals": Sample.of(noisy, 0).unit(0)}
        caption = f"({part}) One {function} unit, trained without noise. {source}"
        pictures.append(Picture(f"figure-2{part}", caption, partial(_draw_hidden, rows), 3.9))
    yield "The unit's input and output over the test signals of each class. The grey curve is its activation."
    yield Gallery(pictures)


def three_units(network: str, number: int, results: Results) -> Iterator[Block]:
    model, source = _median_run(results, network)
    hidden = Sample.of(model, 0)
    rows = {f"unit {index + 1}": hidden.unit(index) for index in range(min(3, hidden.inputs.shape[1]))}
    captions = (
        f"Figure {number}. Each hidden unit's input and output, by class, without noise. {source}",
        f"Figure {number + 1}. The inputs of the two output units in the same run. The larger one names the "
        "class.",
    )
    yield Gallery(
        [
            Picture(f"figure-{number}", captions[0], partial(_draw_hidden, rows), 5.0),
            Picture(f"figure-{number + 1}", captions[1], partial(_draw_outputs, Sample.of(model, -1)), 5.0),
        ]
    )


def _median_run(results: Results, network: str) -> tuple[Model, str]:
    """Chosen by training accuracy, since test rows choose nothing."""
    results.select("test_accuracy", condition="clean", combination=network)
    runs = results.select("train_accuracy", condition="clean", combination=network)
    order = np.lexsort((-values_of(runs, "train_loss"), values_of(runs, "train_accuracy")))
    run = runs.iloc[order[len(order) // 2]]
    if run["status"] == "diverged":
        raise Missing(f"most runs of {network} diverged")
    if not run["save_weights"]:
        raise Missing("it needs stored weights, and this grid has save_weights = false")
    try:
        model = sweep.model(str(results.folder.path), run["run_id"])
    except InputError as error:
        raise Missing(f"the weights of run {run['run_id']} cannot be read") from error
    return (
        model,
        f"The median run by training accuracy: seed {run['seed']}, {run['test_accuracy']:.1%} on test "
        "signals.",
    )


def _histograms(ax: Axes, samples: dict[str, np.ndarray], span: np.ndarray, colors: list[str]) -> None:
    edges = np.histogram_bin_edges(np.quantile(span.astype(float), [0.002, 0.998]), _BINS)
    for (name, values), color in zip(samples.items(), colors, strict=True):
        shares = 100 * np.histogram(values, edges)[0] / max(len(values), 1)
        ax.stairs(shares, edges, fill=True, facecolor=(color, 0.35), edgecolor=color, linewidth=1, label=name)
    margin = (edges[-1] - edges[0]) / 40
    ax.set_xlim(edges[0] - margin, edges[-1] + margin)
    ax.grid(False)


def _draw_hidden(rows: dict[str, Sample], figure: Figure) -> None:
    panels = figure.subplots(len(rows), 2, squeeze=False, sharex="col", width_ratios=(3, 2))
    for (name, sample), (left, right) in zip(rows.items(), panels, strict=True):
        for ax, side in [(left, "inputs"), (right, "outputs")]:
            by_class = {f"class {each}": getattr(sample, side)[sample.classes == each] for each in (1, 2)}
            span = np.concatenate([getattr(each, side) for each in rows.values()])
            _histograms(ax, by_class, span, [*style.COLORS[:2]])
        order = np.argsort(sample.inputs)
        height = np.interp(sample.outputs[order], (span.min(), span.max()), (0.02, 0.98))
        left.plot(
            sample.inputs[order], height, color="#777777", linewidth=1, transform=left.get_xaxis_transform()
        )
        left.set_ylabel(f"{name}\n% of class")
    panels[-1, 0].set_xlabel("unit's input")
    panels[-1, 1].set_xlabel("unit's output")
    style.legend(panels[0, 0], *panels[0, 0].get_legend_handles_labels())


def _draw_outputs(sample: Sample, figure: Figure) -> None:
    panels = figure.subplots(2, sharex=True)
    for name, ax in enumerate(panels, 1):
        by_unit = {f"output unit {unit + 1}": sample.inputs[sample.classes == name, unit] for unit in (0, 1)}
        _histograms(ax, by_unit, sample.inputs, [*style.COLORS[2:4]])
        ax.set_ylabel(f"signals of class {name}\n% of class")
    panels[-1].set_xlabel("output unit's input")
    style.legend(panels[0], *panels[0].get_legend_handles_labels())
