"""Summaries, comparisons and intervals, computed from plain tables of runs.

Everything works on many groups at once. A *group* array gives each run its group's number, counting from 0
without gaps, and a result has an entry per group.
"""

from sweep.stats.comparison import compare
from sweep.stats.reaching import first_epoch
from sweep.stats.summary import summarize
from sweep.stats.variance import variance_shares

__all__ = ["compare", "first_epoch", "summarize", "variance_shares"]
