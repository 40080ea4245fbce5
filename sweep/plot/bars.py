"""Bar charts of shares: of the variance, and of the runs that diverged."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes

from sweep._util.text import percent
from sweep.plot import style
from sweep.stats import effects, variance_shares
from sweep.stats.batches import with_full_batches
from sweep.stats.design import Names, axes_of
from sweep.stats.function_names import with_short_names
from sweep.stats.scores import is_diverged
from sweep.stats.variance import source_names

MAX_BARS = 8


def variance(
    runs: pd.DataFrame,
    axes: Names = None,
    metric: str | None = None,
    ax: Axes | None = None,
    *,
    tune: Names = None,
    best: str | None = None,
) -> Axes:
    """Draws each axis's share of the variance beside the seeds', as `sweep.variance_shares` gives them."""
    return draw_shares(variance_shares(runs, axes, metric, tune=tune, best=best), ax)


def draw_shares(shares: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draws a table that `sweep.variance_shares` has returned."""
    colors = [style.COLORS[0] if kind == "axis" else style.MUTED for kind in shares["kind"]]
    texts = [percent(share) for share in shares["share"]]
    ax = _draw_bars(ax, source_names(shares), shares["share"], texts, colors)
    ax.set_xlabel(f"share of the variance in\n{style.plain_label(shares.attrs['of'], 56)}")
    if shares["share"].isna().all():
        style.add_remark(ax, "The result does not vary.")
    return ax


def divergence(runs: pd.DataFrame, axes: Names = None, ax: Axes | None = None) -> Axes:
    """Draws the values of axes at which runs were likeliest to diverge."""
    runs = with_short_names(with_full_batches(runs))
    table = effects.divergence(runs, axes_of(runs, axes)).head(MAX_BARS)
    counts = zip(table["n_diverged"], table["n"], strict=True)
    texts = [f"{n_diverged:,} of {n_runs:,}" for n_diverged, n_runs in counts]
    ax = _draw_bars(ax, table["case"].tolist(), table["share"], texts, [style.DIVERGED])
    ax.set_xlabel("runs that diverged")
    if not is_diverged(runs).any():
        style.add_remark(ax, "No run diverged.")
    return ax


def _draw_bars(
    ax: Axes | None, names: Sequence[str], shares: pd.Series, texts: Sequence[str], colors: Sequence[str]
) -> Axes:
    """Draws a horizontal bar for each share, with its name on the left and its text at its end."""
    ax = style.ensure_axes(ax)
    bars = ax.barh(range(len(names)), shares.fillna(0).to_numpy(float), height=0.65, color=colors)
    ax.bar_label(bars, texts, padding=3, fontsize="small")
    style.label_rows(ax, style.short_labels(names, 32) or ["none"])
    ax.set_xlim(0, shares.max() if shares.max() > 0 else 1)
    ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.locator_params(axis="x", nbins=4)
    ax.spines[["top", "right"]].set_visible(False)
    return ax
