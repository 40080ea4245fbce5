"""Signs that a score could be too good: a copy of the target, copied test rows, subjects and time order."""

import contextlib
import re
import warnings
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from sweep.errors import InputError
from sweep.randomness import stream
from sweep.tables.cells import as_written, matches, plain, trimmed
from sweep.tables.encoding import ALL, Column, comparable
from sweep.tables.kinds import DATE, is_whole
from sweep.tables.labels import Labels, labels
from sweep.tables.numbers import Numbers, as_numbers
from sweep.tables.repeats import count_copies
from sweep.tables.sheet import Sheet, is_number
from sweep.tables.table import Table

_SAMPLED_ROWS, _SCANNED_ROWS, _FEWEST_ROWS = 4000, 20_000, 30
_SAME_CLASS, _SAME_NUMBER = 0.05, 0.005  # neighbours' disagreement, as a share of any two rows'

_SUBJECTS = {
    *("patient", "subject", "subj", "participant", "person", "individual", "respondent", "volunteer"),
    *("user", "customer", "client", "account", "member", "employee", "student", "household", "driver"),
    *("speaker", "writer", "author", "player", "donor", "animal", "mouse", "session", "device", "machine"),
}
_ID_WORDS = {"id", "no", "nr", "nbr", "num", "number", "code", "key", "name", "ref", "uuid"}
_LONE_IDS = {"pid", "uid", "sid", "uuid", "mrn"}
_CODE = r"^(\pL{1,10}[-_ #]?\d{2,}|[0-9a-fA-F-]{16,}|\S+@\S+)$"
_FEWEST_NAMED, _FEWEST_UNNAMED, _MOST_ROWS_EACH = 8, 20, 50

_TIMES = {"time", "timestamp", "date", "datetime", "year", "month", "week", "day", "period", "t", "ts", "dt"}
_IN_ORDER = 0.9


def gives_target(table: Table) -> list[str]:
    """Names the inputs that alone give the target: rows that are neighbours in one of them agree in it."""
    if len(table.used) < 2 or len(table) < _FEWEST_ROWS:
        return []
    rows = stream("leaks", 0).permutation(len(table))[:_SAMPLED_ROWS]  # ties must not keep the file's order
    targets = [_Target(column, rows) for column in table.targets.values()]
    return [
        name for name, column in table.used.items() if any(target.is_given_by(column) for target in targets)
    ]


def n_copied_test_rows(table: Table, test: Table) -> int:
    """Counts the rows of `test_data` that are in the table too, if they are too many for chance."""
    inputs, targets = (
        [*map(np.concatenate, zip(comparable(own, own), comparable(theirs, own), strict=True))]
        for own, theirs in [(table.used, test.inputs), (table.targets, test.targets)]
    )
    return count_copies(inputs, targets, len(table))


def subject_column(sheet: Sheet, table: Table, names: Collection[str]) -> tuple[str, Labels] | None:
    """Finds among these columns the id of a patient, a user or the like, each of whom has several rows.

    Its name may say so, or its values look like codes, or the rows that share one resemble each other.
    """
    found = []
    for name in names:
        ids = _ids(sheet, name)
        if ids is None or not _FEWEST_NAMED <= (count := len(ids.keys)) <= 0.95 * len(table):
            continue
        is_named = _names_subjects(name)
        is_coded = _words(name)[-1] == "id" or matches(pa.array(ids.spellings), _CODE).all()
        are_many = count >= _FEWEST_UNNAMED and not _are_amounts(name, ids)
        are_small = len(table) <= _MOST_ROWS_EACH * count
        if is_named or (are_many and ((is_coded and are_small) or _resemble(table, name, ids))):
            found.append((not is_named, count, name, ids))
    return min(found, key=lambda candidate: candidate[:3])[2:] if found else None


def time_column(sheet: Sheet, names: Collection[str]) -> tuple[str, bool] | None:
    """Finds a column of dates or times that the rows are sorted by, and tells whether the latest is last."""
    for name in names:
        for times in _times(sheet, name):
            ranks = pd.Series(times).dropna().rank().to_numpy()
            steps = np.diff(ranks)
            if np.count_nonzero(steps) < 2 or len(ranks) < _IN_ORDER * len(sheet):
                continue
            trend = np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]
            if abs(trend) > _IN_ORDER and (steps * trend > 0).sum() > _IN_ORDER * np.count_nonzero(steps):
                return name, bool(trend > 0)
    return None


def drifts(table: Table) -> bool:
    """Tells whether the target and most inputs change little from row to row, as series in time do.

    A table that is merely sorted by one of them does not count.
    """
    rows = slice(_SCANNED_ROWS)
    inputs = [column.values[rows] for column in table.used.values() if isinstance(column, Numbers)]
    targets = [_values(column)[rows] for column in table.targets.values()]
    if len(table) < _FEWEST_ROWS or _roughness(targets[0]) > 0.5:
        return False
    steps = (np.diff(values) for values in [*inputs, *targets])
    if any(not (some > 0).any() or not (some < 0).any() for some in steps):
        return False
    return sum(_roughness(values) < 0.25 for values in inputs) > max(1, len(inputs) / 2)


class _Target:
    """A target on a sample of rows: its classes, or the ranks of its numbers."""

    def __init__(self, column: Column, rows: np.ndarray) -> None:
        self._rows, self._has_classes = rows, isinstance(column, Labels)
        values = _values(column)[rows]
        self._values = values if self._has_classes else pd.Series(values).rank().to_numpy()
        self._n_borders = len(np.unique(values)) - 1 if self._has_classes else 0
        self._by_chance = self._disagreements(self._values).mean()

    def is_given_by(self, column: Column) -> bool:
        values = _values(column)[self._rows]
        order = np.argsort(values, kind="stable")
        disagreements, excused = self._disagreements(self._values[order]), self._n_borders
        if isinstance(column, Labels):  # only rows of one category are neighbours
            disagreements, excused = disagreements[np.diff(values[order]) == 0], 0
        expected = self._by_chance * len(disagreements)
        if 2 * len(disagreements) < len(order) or (self._has_classes and expected < 10 * max(1, excused)):
            return False
        return bool(
            disagreements.sum() - excused < expected * (_SAME_CLASS if self._has_classes else _SAME_NUMBER)
        )

    def _disagreements(self, targets: np.ndarray) -> np.ndarray:
        steps = np.diff(targets)
        return steps != 0 if self._has_classes else steps**2


def _values(column: Column) -> np.ndarray:
    return column.codes if isinstance(column, Labels) else column.values


def _roughness(values: np.ndarray, pairs: np.ndarray | slice = ALL) -> float:
    """Measures how far the ranks of these pairs of neighbours differ: about 1 for rows in random order."""
    ranks = pd.Series(values).rank(na_option="top").to_numpy()
    return float(np.mean(np.diff(ranks)[pairs] ** 2) / (2 * ranks.var())) if ranks.var() else 1.0


def _words(name: str) -> list[str]:
    """Splits "patientId", "patient_id" and "patientid" alike."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name) or [name]
    *first, last = (word.lower() for word in words)
    return [*first, last[:-2], "id"] if last.endswith("id") and last[:-2] in _SUBJECTS else [*first, last]


def _names_subjects(name: str) -> bool:
    """Tells "subject", "PatientID" and "user_name" from "user_age"."""
    *first, last = _words(name)
    return last in _ID_WORDS and bool(_SUBJECTS & {*first}) if first else last in _SUBJECTS | _LONE_IDS


def _are_amounts(name: str, ids: Labels) -> bool:
    """Tells numbers that are neither named as ids, nor nearly consecutive, nor long and of one length."""
    if _words(name)[-1] == "id" or not all(map(is_number, keys := [*filter(None, ids.keys)])):
        return False
    are_consecutive = float(keys[-1]) - float(keys[0]) < 3 * len(keys)
    return not (are_consecutive or len(keys[0]) == len(keys[-1]) > 4)


def _ids(sheet: Sheet, name: str) -> Labels | None:
    """Reads a column as labels if it could hold ids: whole numbers, or text that is no dates."""
    with contextlib.suppress(InputError):
        numbers = as_numbers(sheet, name)
        if numbers is None or is_whole(Numbers(numbers.values[~numbers.is_missing])):
            texts = as_written(sheet, name)
            is_unique = len(texts) > 1000 and len(texts.unique()) == len(
                texts
            )  # slow to read, and no subject
            if not (is_unique or matches(texts[:100], DATE).any()):
                return labels(sheet, name)
    return None


def _resemble(table: Table, name: str, ids: Labels) -> bool:
    """Tells whether most inputs are nearly the same within an id, and unrelated from one id to the next."""
    order = np.lexsort((stream("leaks", 0).random_sample(len(table)), ids.codes))[:_SCANNED_ROWS]
    is_within = np.diff(ids.codes[order]) == 0
    if is_within.all() or is_within.sum() < _FEWEST_ROWS:
        return False
    votes = []
    for other, column in table.used.items():
        if other != name and isinstance(column, Numbers):
            values = column.values[order]
            votes.append(_roughness(values, is_within) < 0.25 and _roughness(values, ~is_within) > 0.5)
    return sum(votes) > max(1, len(votes) / 2)


def _times(sheet: Sheet, name: str) -> Iterator[np.ndarray]:
    """Yields each way to read a column as times: with the month first, and with the day first."""
    cells = plain(sheet.cells(name))
    with contextlib.suppress(InputError, pa.ArrowException):
        is_named = bool(_TIMES & {*_words(name)}) and len(_words(name)) <= 2
        if is_named and (numbers := as_numbers(sheet, name)) is not None:
            yield numbers.values
            return
        first = trimmed(sheet, cells[:100].cast(pa.large_string())).drop_null()
        if not len(first) or not (is_named or matches(first, DATE).mean() > 0.5):
            return
        texts = trimmed(sheet, as_written(sheet, name)).to_pandas()
        for is_day_first in (False, True):
            with warnings.catch_warnings(action="ignore"):  # pandas warns of a format that it must guess
                times = pd.to_datetime(texts, dayfirst=is_day_first, errors="coerce", utc=True)
            yield (times - times.min()).dt.total_seconds().to_numpy()
