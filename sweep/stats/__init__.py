"""Statistics over seeds, on plain tables of runs."""

from sweep.stats.comparison import compare
from sweep.stats.summary import summarize
from sweep.stats.variance import variance_shares

__all__ = ["compare", "summarize", "variance_shares"]
