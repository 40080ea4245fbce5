"""Figure 1 from the curves, and Figures 2 to 8 from the stored weights of a median run."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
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
from sweep.studies.hara.published import CLASSES, FUNCTION_OF, SINGLE_UNIT, THREE_UNITS
from sweep.studies.results import MissingResults, Results

if TYPE_CHECKING:
    from sweep.predict import Model

_N_BINS = 48
_HISTOGRAM_QUANTILES = [0.002, 0.998]  # the ends of the bins, so that a few outliers do not stretch them
_PAPER_NOISE = 0.5
_HIDDEN_LAYER = 0
_OUTPUT_LAYER = -1


class Response(NamedTuple):
    """What goes into and comes out of a layer, or one unit, for each of a run's test signals."""

    inputs: np.ndarray
    outputs: np.ndarray
    classes: np.ndarray

    @classmethod
    def of(cls, model: Model, layer: int) -> Response:
        signals, classes = model.rows("test")
        return cls(**model.layers(signals)[layer], classes=classes)

    def unit(self, index: int) -> Response:
        return Response(self.inputs[:, index], self.outputs[:, index], self.classes)


def learning_curves(results: Results) -> Iterator[Block]:
    """Shows Figure 1: the training loss of the networks with three equal units."""
    names = {network: f"{FUNCTION_OF[network]} ({network})" for network in THREE_UNITS}
    pictures = []
    for condition, caption in [("noisy", "With noise, as in the paper."), ("clean", "Without noise.")]:
        if condition in results.axis_values("condition"):
            runs = results.select("train_loss", condition=condition, combination=list(THREE_UNITS))
            curves = results.curves_of(runs.assign(units=runs["combination"].map(names)), ["units"])
            caption += " The median over seeds, in a band that holds the middle half."
            draw = on_axes(plot.curves, curves, "units", "train_loss")
            pictures.append(Picture(f"figure-1-{condition}", caption, draw))
    if not pictures:
        raise MissingResults("it needs the condition noisy or clean, which this grid lacks")
    yield Gallery(pictures)


def single_units(results: Results) -> Iterator[Block]:
    """Shows Figure 2: how a single hidden unit of each kind responds to clean and to noisy signals."""
    pictures = []
    for letter, network in zip("abc", SINGLE_UNIT, strict=True):
        model, run_description = _load_median_run(results, network)
        noisy_model = dataclasses.replace(model, settings=model.settings | {"test_noise": _PAPER_NOISE})
        responses = {
            "clean signals": Response.of(model, _HIDDEN_LAYER).unit(0),
            "noisy signals": Response.of(noisy_model, _HIDDEN_LAYER).unit(0),
        }
        caption = f"({letter}) One {FUNCTION_OF[network]} unit, trained without noise. {run_description}"
        draw = partial(_draw_hidden_units, responses)
        pictures.append(Picture(f"figure-2{letter}", caption, draw, height=3.9))
    yield "The unit's input and output over the test signals of each class. The grey curve is its activation."
    yield Gallery(pictures)


def three_units(network: str, number: int, results: Results) -> Iterator[Block]:
    """Shows a network's hidden units as Figure `number`, and its output units as the next figure."""
    model, run_description = _load_median_run(results, network)
    hidden = Response.of(model, _HIDDEN_LAYER)
    n_units = min(3, hidden.inputs.shape[1])
    responses = {f"unit {index + 1}": hidden.unit(index) for index in range(n_units)}
    hidden_picture = Picture(
        f"figure-{number}",
        f"Figure {number}. Each hidden unit's input and output, by class, without noise. {run_description}",
        partial(_draw_hidden_units, responses),
        height=5.0,
    )
    output_picture = Picture(
        f"figure-{number + 1}",
        f"Figure {number + 1}. The inputs of the two output units in the same run. The larger one names the "
        "class.",
        partial(_draw_output_units, Response.of(model, _OUTPUT_LAYER)),
        height=5.0,
    )
    yield Gallery([hidden_picture, output_picture])


def _load_median_run(results: Results, network: str) -> tuple[Model, str]:
    """Returns the model of a network's median run without noise, and a sentence that describes that run.

    It is chosen by training accuracy, since test rows choose nothing.
    """
    results.select("test_accuracy", condition="clean", combination=network)  # raises without test signals
    runs = results.select("train_accuracy", condition="clean", combination=network)
    worst_first = np.lexsort((-values_of(runs, "train_loss"), values_of(runs, "train_accuracy")))
    run = runs.iloc[worst_first[len(runs) // 2]]
    if run["status"] == "diverged":
        raise MissingResults(f"most runs of {network} diverged")
    if not run["save_weights"]:
        raise MissingResults("it needs stored weights, and this grid has save_weights = false")
    try:
        model = sweep.model(str(results.folder.path), run["run_id"])
    except InputError as error:
        raise MissingResults(f"the weights of run {run['run_id']} cannot be read") from error
    description = (
        f"The median run by training accuracy: seed {run['seed']}, {run['test_accuracy']:.1%} on test "
        "signals."
    )
    return model, description


def _draw_histograms(
    ax: Axes, samples: dict[str, np.ndarray], all_values: np.ndarray, colors: Sequence[str]
) -> None:
    """Draws a histogram of each sample, in percent, on bins that cover nearly all of `all_values`."""
    edges = np.histogram_bin_edges(np.quantile(all_values.astype(float), _HISTOGRAM_QUANTILES), _N_BINS)
    for (name, values), color in zip(samples.items(), colors, strict=True):
        counts, _ = np.histogram(values, edges)
        shares = 100 * counts / max(len(values), 1)
        ax.stairs(shares, edges, fill=True, facecolor=(color, 0.35), edgecolor=color, linewidth=1, label=name)
    margin = (edges[-1] - edges[0]) / 40
    ax.set_xlim(edges[0] - margin, edges[-1] + margin)
    ax.grid(False)


def _split_by_class(values: np.ndarray, classes: np.ndarray) -> dict[str, np.ndarray]:
    return {f"class {name}": values[classes == name] for name in CLASSES}


def _draw_hidden_units(responses: dict[str, Response], figure: Figure) -> None:
    """Draws a row for each response: its inputs under the activation's curve, and then its outputs."""
    all_inputs = np.concatenate([response.inputs for response in responses.values()])
    all_outputs = np.concatenate([response.outputs for response in responses.values()])
    colors = style.COLORS[:2]
    panels = figure.subplots(len(responses), 2, squeeze=False, sharex="col", width_ratios=(3, 2))
    for (name, (inputs, outputs, classes)), (left, right) in zip(responses.items(), panels, strict=True):
        _draw_histograms(left, _split_by_class(inputs, classes), all_inputs, colors)
        _draw_histograms(right, _split_by_class(outputs, classes), all_outputs, colors)
        order = np.argsort(inputs)
        # The curve has no y axis of its own: its heights are fractions of the panel's.
        heights = np.interp(outputs[order], (all_outputs.min(), all_outputs.max()), (0.02, 0.98))
        left.plot(inputs[order], heights, color="#777777", linewidth=1, transform=left.get_xaxis_transform())
        left.set_ylabel(f"{name}\n% of class")
    panels[-1, 0].set_xlabel("unit's input")
    panels[-1, 1].set_xlabel("unit's output")
    style.add_legend(panels[0, 0], *panels[0, 0].get_legend_handles_labels())


def _draw_output_units(response: Response, figure: Figure) -> None:
    """Draws a panel for each class of signals, with the inputs of both output units."""
    panels = figure.subplots(len(CLASSES), sharex=True)
    for name, ax in zip(CLASSES, panels, strict=True):
        inputs = response.inputs[response.classes == name]
        by_unit = {f"output unit {unit + 1}": inputs[:, unit] for unit in (0, 1)}
        _draw_histograms(ax, by_unit, response.inputs, style.COLORS[2:4])
        ax.set_ylabel(f"signals of class {name}\n% of class")
    panels[-1].set_xlabel("output unit's input")
    style.add_legend(panels[0], *panels[0].get_legend_handles_labels())
