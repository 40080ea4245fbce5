"""Rankings as tables, with the notes that a reader needs."""

import numpy as np
import pandas as pd

from sweep._util.text import ROWS, interval, label, listed, number
from sweep.reporting.table import Column, Table, intervals, labels, numbers, run_counts
from sweep.settings.registry import CLASSIFICATION
from sweep.stats import summarize
from sweep.stats.cautions import convergence_notes, edge_notes
from sweep.stats.design import SPLIT, cells_of, count, data_columns
from sweep.stats.ranking import Ranking, has_survivors, is_level
from sweep.stats.scores import divergence_notes, has_metric, is_diverged, on_split, split_of
from sweep.store.schema import trivial_key


def board(ranking: Ranking, name: str, rows: pd.DataFrame, limit: int | None) -> Table:
    """The first `limit` of these rows."""
    first, notes = rows.iloc[:limit], []
    chosen = [Column("at", first["tuned"].tolist())] if "tuned" in first else []
    columns = [*labels(first, ranking.shown), *chosen, *run_counts(first), *scores(ranking, first)]
    if not has_survivors(rows).any():
        notes += [] if is_diverged(ranking.runs).all() else ["Every run of this table diverged."]
    elif is_level(rows):
        notes.append("Every row has the same result.")
    elif rows["tied_with_best"].count() > 1 and rows["rank"].max() > 1:
        columns.append(Column("mark", _marks(rows)[:limit], "verdict"))
    if len(rest := rows.iloc[len(first) :]):
        n_open = _is_undecided(rest).sum()
        notes.insert(
            0, f"Not shown: {len(rest):,} more" + (f", {n_open:,} of them undecided." if n_open else ".")
        )
    notes += filter(None, [trivial(ranking, rows)])
    return Table(f"{label(ranking.metric)} {name}".strip(), columns, notes)


def scores(ranking: Ranking, rows: pd.DataFrame) -> list[Column]:
    test = on_split("test", ranking.metric)
    tested = [numbers(label(test), rows[test])] if test in rows and test not in ranking.keys else []
    return [
        numbers("mean", rows["mean"]),
        intervals(rows["ci_low"], rows["ci_high"]),
        numbers("median", rows["median"]),
        *tested,
    ]


def trivial(ranking: Ranking, rows: pd.DataFrame) -> str:
    """What a predictor that ignores its inputs scores on the table behind these rows."""
    if not (known := ranking.runs.attrs.get("trivial")):
        return ""
    cells, metric = cells_of(ranking.runs_of(rows)), ranking.metric
    splits = cells[SPLIT].fillna(0) if SPLIT in cells else [0] * len(cells)
    found = pd.DataFrame(
        [known.get(key, {}) for key in sorted({*map(trivial_key, cells["data_id"], splits, strict=True)})]
    )
    names = [name for name in dict.fromkeys([metric, on_split("test", metric)]) if name in found]
    if cells["data_id"].nunique(dropna=False) > 1 or metric not in names:
        return ""
    guess = "the majority class" if cells["problem"].iloc[0] == CLASSIFICATION else "the mean"
    results = listed(f"{label(name)} {number(found[name].mean())}" for name in names)
    return f"Trivial predictor (always {guess}): {results}."


def pooling(ranking: Ranking) -> str:
    """What the title of a table of groups must add."""
    if len(ranking.leaders) > 1:
        return " (scored on different data or scales, so not a ranking)"
    n_data_sets = count(ranking.runs, data_columns(ranking.runs, ranking.metric))
    return f", pooled over {n_data_sets} data sets" if n_data_sets > 1 else ""


def notes_on(ranking: Ranking) -> list[str]:
    runs = ranking.runs
    if is_diverged(runs).all():
        return divergence_notes(runs)
    notes = [_rows_note(ranking), *ranking.summary.attrs["interval_notes"]]
    if _is_undecided(ranking.summary).any() and not is_level(ranking.summary):
        notes.append(
            "Undecided: these runs cannot show that it is worse than the best, nor that it is as good."
        )
    if ranking.chooses_by_split and (text := test_score_over_splits(ranking)):
        notes.append(text)
    best = None if is_level(ranking.summary) else ranking.runs_of(ranking.leaders)
    if best is not None:
        notes += edge_notes(runs, best, ranking.shown)
    return [
        *notes,
        *convergence_notes(runs, [*ranking.data, *ranking.shown], best),
        *ranking.summary.attrs["notes"],
    ]


def test_score_over_splits(ranking: Ranking) -> str:
    """Says what the splits' own best rows score on their test rows."""
    test = on_split("test", ranking.metric)
    if test not in ranking.summary:
        return ""
    [row] = summarize(ranking.runs_of(ranking.leaders), [], test).to_dict("records")
    ends = interval(row["ci_low"], row["ci_high"])
    return (
        f"Each {SPLIT} chooses for itself, since its test rows validate the others. Their choices have "
        f"a mean {label(test)} of {number(row['mean'])} (95% interval {ends})."
    )


def _rows_note(ranking: Ranking) -> str:
    """Which rows gave the scores, and what follows from that."""
    split = split_of(ranking.metric)
    if not split:
        return f"Ranked by {label(ranking.metric)}."
    is_choice = ranking.summary["rank"].max() > 1 and not is_level(ranking.summary)
    note = f"{'Ranked' if is_choice else 'Scored'} on {ROWS[split]}"
    if split == "train":
        return f"{note}, which says nothing of new rows."
    if split == "val" or not is_choice:
        return f"{note}."
    has_val = has_metric(ranking.runs, on_split("val", ranking.metric)).any()
    return f"{note}{', as there are no validation rows' * (not has_val)}, so the best score is optimistic."


def _is_undecided(rows: pd.DataFrame) -> pd.Series:
    """Tells the rows that may be as good as the best, and are not the best itself."""
    return rows["tied_with_best"].fillna(False).astype(bool) & (rows["rank"] > 1)


def _marks(rows: pd.DataFrame) -> list[str]:
    is_best = (rows["rank"] == 1) & (rows["rank"].shift(-1) > 1) & has_survivors(rows)
    return np.select([is_best, _is_undecided(rows)], ["best", "undecided"], "").tolist()
