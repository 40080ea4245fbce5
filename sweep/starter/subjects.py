"""Finding the column that names a patient, a user or the like, each of whom has several rows."""

import contextlib
import functools
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from sweep.errors import InputError
from sweep.randomness import stream
from sweep.starter.signs import ranks_of, roughness, words_of
from sweep.tables.cells import matches, plain
from sweep.tables.kinds import DATE, is_whole
from sweep.tables.labels import Labels, labels
from sweep.tables.numbers import Numbers, as_numbers
from sweep.tables.sheet import Sheet, is_number
from sweep.tables.table import Table
from sweep.tables.threads import map_columns

_SUBJECTS = {
    *("patient", "subject", "subj", "participant", "person", "individual", "respondent", "volunteer"),
    *("user", "customer", "client", "account", "member", "employee", "student", "household", "driver"),
    *("speaker", "writer", "author", "player", "donor", "animal", "mouse", "session", "device", "machine"),
}
_ID_WORDS = {"id", "no", "nr", "nbr", "num", "number", "code", "key", "name", "ref", "uuid"}
_LONE_IDS = {"pid", "uid", "sid", "uuid", "mrn"}
_ID_NAMES = _SUBJECTS | _LONE_IDS | {subject + word for subject in _SUBJECTS for word in _ID_WORDS}
_CODE = r"^(\pL{1,10}[-_ #]?\d{2,}|[0-9a-fA-F-]{16,}|\S+@\S+)$"
_FEWEST_NAMED, _FEWEST_UNNAMED, _MOST_ROWS_EACH = 8, 20, 50
_MOST_SINGLE = 0.95  # subjects per row
_SAMPLED_ROWS, _SAMPLED_INPUTS, _FEWEST_PAIRS = 50_000, 30, 30


def subject_column(sheet: Sheet, table: Table, names: Collection[str]) -> tuple[str, int] | None:
    """Finds the likeliest of these columns, and counts its subjects.

    Its name may say so, or its values look like codes, or the rows that share one resemble each other.
    """
    sample, found = _Sample(table), []
    for name, ids in zip(names, map_columns(functools.partial(_ids, sheet), names, len(sheet)), strict=True):
        if ids is None or len(ids.keys) < _FEWEST_NAMED:
            continue
        is_named = _names_subjects(name)
        if is_named or _seem_subjects(name, ids, sample):
            found.append((not is_named, len(ids.keys), name))
    if not found:
        return None
    _, count, name = min(found)
    return name, count


class _Sample:
    """Some rows in random order, with the ranks of their numbers."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._rows = stream("leaks", 0).permutation(len(table))[:_SAMPLED_ROWS]

    @functools.cached_property
    def _ranks(self) -> dict[str, np.ndarray]:
        numbers = [(name, column) for name, column in self._table.used.items() if isinstance(column, Numbers)]
        return {name: ranks_of(column.values[self._rows]) for name, column in numbers[:_SAMPLED_INPUTS]}

    def is_clustered_by(self, name: str, ids: Labels) -> bool:
        """Tells whether most inputs are nearly the same within an id, and unrelated between ids."""
        codes = ids.codes[self._rows]
        order = np.argsort(codes, kind="stable")
        is_within = np.diff(codes[order]) == 0
        if is_within.all() or is_within.sum() < _FEWEST_PAIRS:
            return False
        others = (ranks[order] for other, ranks in self._ranks.items() if other != name)
        votes = [
            roughness(ranks, is_within) < 0.25 and roughness(ranks, ~is_within) > 0.5 for ranks in others
        ]
        return sum(votes) > max(1, len(votes) / 2)


def _ids(sheet: Sheet, name: str) -> Labels | None:
    """Reads a column as labels if it could hold ids that repeat: whole numbers, or text that is no dates."""
    with contextlib.suppress(InputError, pa.ArrowException):
        numbers, cells = as_numbers(sheet, name), plain(sheet.cells(name))
        if numbers and not is_whole(Numbers(numbers.values[~numbers.is_missing])):
            return None
        if matches(cells[:100].cast(pa.large_string()), DATE).any():
            return None
        if _FEWEST_NAMED <= len(cells.unique()) <= _MOST_SINGLE * len(cells):
            return labels(sheet, name)
    return None


def _names_subjects(name: str) -> bool:
    """Tells "subject", "PatientID" and "user_name" from "user_age"."""
    *first, last = words_of(name)
    return (last in _ID_WORDS and bool(_SUBJECTS & {*first})) if first else last in _ID_NAMES


def _seem_subjects(name: str, ids: Labels, sample: _Sample) -> bool:
    is_id = words_of(name)[-1] == "id"
    if len(ids.keys) < _FEWEST_UNNAMED or (not is_id and _are_amounts(ids)):
        return False
    is_coded = is_id or matches(pa.array(ids.spellings), _CODE).all()
    are_small = len(ids.codes) <= _MOST_ROWS_EACH * len(ids.keys)
    return bool(is_coded and are_small) or sample.is_clustered_by(name, ids)


def _are_amounts(ids: Labels) -> bool:
    """Tells numbers that are neither nearly consecutive, nor long and of one length."""
    keys = [*filter(None, ids.keys)]
    if not all(map(is_number, keys)):
        return False
    are_consecutive = float(keys[-1]) - float(keys[0]) < 3 * len(keys)
    return not (are_consecutive or len(keys[0]) == len(keys[-1]) > 4)
