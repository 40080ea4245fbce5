"""Rankings as tables, with the notes that a reader needs."""

import numpy as np
import pandas as pd

from sweep._util.text import ROWS, interval, label, listed, number
from sweep.reporting.table import (
    Column,
    Table,
    interval_column,
    label_columns,
    number_column,
    run_count_columns,
)
from sweep.settings.registry import CLASSIFICATION
from sweep.stats import summarize
from sweep.stats.cautions import convergence_notes, edge_notes
from sweep.stats.design import SPLIT, cells_of, count, data_columns
from sweep.stats.metric_info import direction, on_split, split_of
from sweep.stats.ranking import Ranking, are_all_tied, has_survivors
from sweep.stats.scores import divergence_notes, has_metric, is_diverged
from sweep.store.schema import trivial_key


def leaderboard_table(ranking: Ranking, name: str, rows: pd.DataFrame, limit: int | None) -> Table:
    """Formats the first `limit` of these rows of a ranking as a leaderboard, with `name` in its title."""
    shown_rows = rows.iloc[:limit]
    columns = label_columns(shown_rows, ranking.shown)
    if "tuned" in shown_rows:
        columns.append(Column("at", shown_rows["tuned"].tolist()))
    columns += run_count_columns(shown_rows)
    columns += score_columns(ranking, shown_rows)

    notes = []
    omitted_rows = rows.iloc[len(shown_rows) :]
    if len(omitted_rows):
        notes.append(_omitted_rows_note(omitted_rows))
    if not has_survivors(rows).any():
        if not is_diverged(ranking.runs).all():  # which the notes on the whole ranking would say
            notes.append("Every run of this table diverged.")
    elif are_all_tied(rows):
        notes.append("Every row has the same result.")
    elif rows["tied_with_best"].count() > 1 and rows["rank"].max() > 1:
        columns.append(Column("mark", _marks(rows)[:limit], "verdict"))
    trivial = trivial_predictor_note(ranking, rows)
    if trivial:
        notes.append(trivial)
    return Table(f"{label(ranking.metric)} {name}".strip(), columns, notes)


def unranked_table(ranking: Ranking, limit: int | None) -> Table:
    """Formats the first `limit` rows of a summary by a metric that has no direction."""
    rows = ranking.summary.iloc[:limit]
    columns = label_columns(rows, [*ranking.data, *ranking.shown])
    columns += run_count_columns(rows)
    columns += score_columns(ranking, rows)
    n_omitted = len(ranking.summary) - len(rows)
    notes = [f"Not shown: {n_omitted:,} more."] if n_omitted else []
    return Table(label(ranking.metric), columns, notes)


def _omitted_rows_note(rows: pd.DataFrame) -> str:
    text = f"Not shown: {len(rows):,} more"
    n_undecided = _is_undecided(rows).sum()
    if n_undecided:
        text += f", {n_undecided:,} of them undecided"
    return f"{text}."


def score_columns(ranking: Ranking, rows: pd.DataFrame) -> list[Column]:
    """Formats the rows' mean, interval and median, and their test score if the ranking has one."""
    columns = [
        number_column("mean", rows["mean"]),
        interval_column(rows["ci_low"], rows["ci_high"]),
        number_column("median", rows["median"]),
    ]
    test_metric = on_split("test", ranking.metric)
    if test_metric in rows and test_metric not in ranking.keys:
        columns.append(number_column(label(test_metric), rows[test_metric]))
    return columns


def trivial_predictor_note(ranking: Ranking, rows: pd.DataFrame) -> str:
    """Says what a predictor that ignores its inputs scores on the data behind these rows, if known."""
    stored_scores = ranking.runs.attrs.get("trivial")
    if not stored_scores:
        return ""
    cells = cells_of(ranking.runs_of(rows))
    split_seeds = cells[SPLIT].fillna(0) if SPLIT in cells else [0] * len(cells)
    keys = set(map(trivial_key, cells["data_id"], split_seeds, strict=True))
    scores = pd.DataFrame([stored_scores.get(key, {}) for key in sorted(keys)])
    if cells["data_id"].nunique(dropna=False) > 1 or ranking.metric not in scores:
        return ""
    metrics = dict.fromkeys([ranking.metric, on_split("test", ranking.metric)])
    results = listed(f"{label(name)} {number(scores[name].mean())}" for name in metrics if name in scores)
    guess = "the majority class" if cells["problem"].iloc[0] == CLASSIFICATION else "the mean"
    return f"Trivial predictor (always {guess}): {results}."


def pooling_suffix(ranking: Ranking) -> str:
    """Returns what the title of a table of groups must add about their data sets, if anything."""
    if len(ranking.leaders) > 1:
        return " (scored on different data or scales, so not a ranking)"
    n_data_sets = count(ranking.runs, data_columns(ranking.runs, ranking.metric))
    return f", pooled over {n_data_sets} data sets" if n_data_sets > 1 else ""


def ranking_notes(ranking: Ranking) -> list[str]:
    """Lists the explanations and cautions that apply to a whole ranking."""
    runs = ranking.runs
    if is_diverged(runs).all():
        return divergence_notes(runs)
    if not direction(ranking.metric):
        order = "Rows are in the grid's order. To rank them, add --best min or --best max."
        return [order, *ranking.summary.attrs["interval_notes"], *ranking.summary.attrs["notes"]]
    has_best = not are_all_tied(ranking.summary)
    notes = [_scored_rows_note(ranking), *ranking.summary.attrs["interval_notes"]]
    if has_best and _is_undecided(ranking.summary).any():
        notes.append(
            "Undecided: these runs cannot show that it is worse than the best, nor that it is as good."
        )
    if ranking.chooses_by_split and on_split("test", ranking.metric) in ranking.summary:
        notes.append(_choice_by_split_note(ranking))
    best_runs = None
    if has_best:
        best_runs = ranking.runs_of(ranking.leaders)
        notes += edge_notes(runs, best_runs, ranking.shown)
    notes += convergence_notes(runs, [*ranking.data, *ranking.shown], best_runs)
    notes += ranking.summary.attrs["notes"]
    return notes


def _choice_by_split_note(ranking: Ranking) -> str:
    """Says what the splits' own best cells score on their test rows."""
    test_metric = on_split("test", ranking.metric)
    [row] = summarize(ranking.runs_of(ranking.leaders), [], test_metric).to_dict("records")
    bounds = interval(row["ci_low"], row["ci_high"])
    return (
        f"Each {SPLIT} chooses for itself, since its test rows validate the others. Their choices have "
        f"a mean {label(test_metric)} of {number(row['mean'])} (95% interval {bounds})."
    )


def _scored_rows_note(ranking: Ranking) -> str:
    """Says which rows of the data gave the scores, and what follows from that."""
    split = split_of(ranking.metric)
    if not split:
        return f"Ranked by {label(ranking.metric)}."
    is_choice = ranking.summary["rank"].max() > 1 and not are_all_tied(ranking.summary)
    note = f"{'Ranked' if is_choice else 'Scored'} on {ROWS[split]}"
    if split == "train":
        return f"{note}, which says nothing of new rows."
    if split == "val" or not is_choice:
        return f"{note}."
    if not has_metric(ranking.runs, on_split("val", ranking.metric)).any():
        note += ", as there are no validation rows"
    return f"{note}, so the best score is optimistic."


def _is_undecided(rows: pd.DataFrame) -> pd.Series:
    """Flags the rows that may be as good as the best, and are not the best itself."""
    return rows["tied_with_best"].fillna(False).astype(bool) & (rows["rank"] > 1)


def _marks(rows: pd.DataFrame) -> list[str]:
    """Marks each row "best", "undecided" or "". A row is the best only if it has a rival."""
    has_runner_up = rows["rank"].shift(-1) > 1
    is_best = (rows["rank"] == 1) & has_runner_up & has_survivors(rows)
    return np.select([is_best, _is_undecided(rows)], ["best", "undecided"], "").tolist()
