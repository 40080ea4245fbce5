"""Finds the column that names a patient, a user or the like, each of whom has several rows."""

import contextlib
import functools
import statistics
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sweep._util.randomness import stream
from sweep.cli.template.heuristics import ROUGH, SMOOTH, first_target, roughness, split_words, to_ranks
from sweep.data.tables.kinds import DATE, is_whole
from sweep.data.tables.labels import Labels, labels
from sweep.data.tables.numbers import Numbers, as_numbers
from sweep.data.tables.sheet import Sheet, is_number
from sweep.data.tables.table import Table
from sweep.data.tables.threads import map_columns
from sweep.data.tables.values import decode_dictionary, matches
from sweep.errors import InputError

_PEOPLE = {"patient", "subject", "subj", "participant", "respondent", "user", "customer", "client"}
_SUBJECTS = _PEOPLE | {
    *("person", "individual", "account", "member", "employee", "student", "household", "driver", "speaker"),
    *("writer", "author", "player", "donor", "animal", "volunteer", "session", "device", "machine"),
}
_ID_WORDS = {"id", "no", "nr", "nbr", "num", "number", "code", "key", "name", "ref", "uuid"}
_ID_NAMES = {"pid", "uid", "sid", "uuid", "mrn"} | {name + word for name in _SUBJECTS for word in _ID_WORDS}
_CODE = r"^(\pL{1,10}[-_ #]?\d{2,}|[0-9a-fA-F-]{16,}|\S+@\S+)$"  # such as P-017, a hash or an email address

_MIN_SUBJECTS = 8
_MANY_SUBJECTS = 20
_MAX_SUBJECTS_PER_ROW = 0.95
_SMALL_GROUP_ROWS = 50  # per subject, on average

# How alike the rows of an id must be, if its column's name does not settle the matter.
_MAX_ROUGHNESS = 0.6
_MIN_CLUSTERED = 0.5
_MIN_CLUSTERED_FOR_AMOUNTS = 0.9

_LIKE_CHANCE = 0.8  # from this roughness up, no column's rows count as more alike than another's
_MIN_PAIRS = 30  # of rows with the same id, to measure a likeness
_SAMPLED_ROWS = 50_000
_SAMPLED_INPUTS = 30
_PROBED_ROWS = 100  # in which dates are looked for


class SubjectColumn(NamedTuple):
    name: str
    n_subjects: int


class _Likeness(NamedTuple):
    """How alike the rows of one id are."""

    roughness: float  # within an id: of the target, or of the inputs on average if that is less
    clustered: float  # the share of the inputs that nearly agree within an id, and not between ids


def find_subject_column(sheet: Sheet, table: Table, names: Collection[str]) -> SubjectColumn | None:
    """Finds the column of subjects whose rows are most alike.

    Where subjects lie within others, as visits within patients, it takes the outer ones.
    """
    sample = _Sample(table)
    candidates: dict[str, Labels] = {}
    likeness: dict[str, _Likeness] = {}
    id_columns = map_columns(functools.partial(_read_ids, sheet), names, len(sheet))
    for name, ids in zip(names, id_columns, strict=True):
        if ids and len(ids.keys) >= _MIN_SUBJECTS:
            likeness[name] = sample.likeness(name, ids)
            if _are_subjects(name, ids, likeness[name]):
                candidates[name] = ids
    if not candidates:
        return None
    n_subjects = {name: len(ids.keys) for name, ids in candidates.items()}

    def most_alike_first(name: str) -> tuple[float, int]:
        """Sorts by roughness. Where that is about the same, the finer ids come first."""
        return round(min(likeness[name].roughness, _LIKE_CHANCE), 1), -n_subjects[name]

    inner = min(candidates, key=most_alike_first)
    enclosing = [name for name, ids in candidates.items() if _is_nested(candidates[inner], ids)]
    outer = min(enclosing, key=lambda name: (not _is_id_name(name), n_subjects[name]))
    return SubjectColumn(outer, n_subjects[outer])


class _Sample:
    """Some rows in random order, with the ranks of their numbers."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._rows = stream("leaks", 0).permutation(len(table))[:_SAMPLED_ROWS]
        self._target = to_ranks(first_target(table)[self._rows])

    @functools.cached_property
    def _inputs(self) -> dict[str, np.ndarray]:
        numbers = [(name, column) for name, column in self._table.used.items() if isinstance(column, Numbers)]
        return {name: to_ranks(column.values[self._rows]) for name, column in numbers[:_SAMPLED_INPUTS]}

    def likeness(self, name: str, ids: Labels) -> _Likeness:
        """Sorts the rows by id, and compares neighbours of the same id with those of different ids."""
        codes = ids.codes[self._rows]
        order = np.argsort(codes, kind="stable")
        is_same_id = np.diff(codes[order]) == 0
        if is_same_id.all() or is_same_id.sum() < _MIN_PAIRS:
            return _Likeness(roughness=1.0, clustered=0.0)
        inputs = [ranks[order] for other, ranks in self._inputs.items() if other != name]
        of_inputs = [roughness(ranks, is_same_id) for ranks in inputs]
        of_target = roughness(self._target[order], is_same_id)
        n_clustered = sum(
            within < SMOOTH and roughness(ranks, ~is_same_id) > ROUGH
            for within, ranks in zip(of_inputs, inputs, strict=True)
        )
        return _Likeness(
            roughness=min(of_target, statistics.fmean(of_inputs or [1])),
            clustered=n_clustered / len(inputs) if n_clustered > 1 else 0.0,
        )


def _are_subjects(name: str, ids: Labels, likeness: _Likeness) -> bool:
    """Tells whether a column's values name subjects.

    The less its name and values look like ids, the more alike an id's rows must be.
    """
    words = split_words(name)
    plain_name = "".join(words)
    are_many = len(ids.keys) >= _MANY_SUBJECTS
    are_many_and_small = are_many and len(ids.codes) <= _SMALL_GROUP_ROWS * len(ids.keys)
    if _is_id_name(name):
        return True
    if are_many and plain_name in _PEOPLE:
        return True
    if are_many_and_small and words[-1] == "id":
        return True
    is_coded = words[-1].endswith("id") or _are_codes(ids)
    if plain_name in _SUBJECTS or (are_many_and_small and is_coded):
        return likeness.roughness < _MAX_ROUGHNESS
    if not are_many:
        return False
    return likeness.clustered > (_MIN_CLUSTERED_FOR_AMOUNTS if _are_amounts(ids) else _MIN_CLUSTERED)


def _is_nested(inner: Labels, outer: Labels) -> bool:
    """Tells whether each inner id occurs with only one outer id."""
    pairs = inner.codes.astype(np.int64) << 32 | outer.codes
    return len(np.unique(pairs)) == len(inner.keys)


def _read_ids(sheet: Sheet, name: str) -> Labels | None:
    """Reads a column as labels if it could hold ids that repeat: whole numbers, or text other than dates."""
    with contextlib.suppress(InputError, pa.ArrowException):
        numbers = as_numbers(sheet, name)
        values = decode_dictionary(sheet.raw_column(name))
        if numbers and not is_whole(Numbers(numbers.values[~numbers.is_missing])):
            return None
        if matches(values[:_PROBED_ROWS].cast(pa.large_string()), DATE).any():
            return None
        if _MIN_SUBJECTS <= len(values.unique()) <= _MAX_SUBJECTS_PER_ROW * len(values):
            return labels(sheet, name)
    return None


def _is_id_name(name: str) -> bool:
    """Tells "PatientID", "id_patient" and "user_name" from "user_age" and "num_patient_visits"."""
    words = split_words(name)
    has_id_word = words[-1] in _ID_WORDS or words[0] == "id"
    has_subject_word = not _SUBJECTS.isdisjoint(words)
    return "".join(words) in _ID_NAMES or (has_id_word and has_subject_word)


def _are_codes(ids: Labels) -> bool:
    spellings = pa.array(list(filter(None, ids.spellings)))
    return bool(matches(spellings, _CODE).all())


def _are_amounts(ids: Labels) -> bool:
    """Tells whether the ids are numbers that are far from consecutive."""
    keys = list(filter(None, ids.keys))
    return all(map(is_number, keys)) and float(keys[-1]) - float(keys[0]) > 3 * len(keys)
