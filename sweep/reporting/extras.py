"""The final values of a grid's extra metrics, as one table."""

from sweep._util.text import counted, label
from sweep.reporting.table import Table, label_columns, number_column, run_count_columns
from sweep.stats.design import codes, extra_metrics
from sweep.stats.ranking import Ranking

_MAX_ROWS = 2000


def final_values(ranking: Ranking) -> Table:
    """Builds a table with the ranking's rows, and a column with each extra metric's mean."""
    rows = ranking.summary.head(_MAX_ROWS)
    runs = ranking.runs_of(rows)
    row_of_run = codes(runs, ranking.keys)  # the runs come in the order of their rows
    means = runs[extra_metrics(ranking.runs)].astype(float).groupby(row_of_run).mean()
    columns = label_columns(rows, [*ranking.data, *ranking.shown])
    columns += run_count_columns(rows)
    columns.append(number_column(label(ranking.metric), rows["mean"]))
    columns += [number_column(label(name), means[name]) for name in means if name != ranking.metric]
    n_omitted = len(ranking.summary) - len(rows)
    return Table("", columns, [f"Not shown: {counted(n_omitted, 'more cell')}."] if n_omitted else [])
