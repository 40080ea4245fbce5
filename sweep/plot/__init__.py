"""The report's figures. Each function draws on the Matplotlib `ax` given, or on a new one, and returns it."""

from sweep.plot.bars import divergence, variance
from sweep.plot.lines import curves, effect
from sweep.plot.maps import heatmap

__all__ = ["curves", "divergence", "effect", "heatmap", "variance"]
