"""Finding the column that names a patient, a user or the like, each of whom has several rows."""

import contextlib
import functools
import statistics
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sweep._util.randomness import stream
from sweep.cli.template.heuristics import ranks_of, roughness, words_of
from sweep.data.tables.encoding import comparable
from sweep.data.tables.kinds import DATE, is_whole
from sweep.data.tables.labels import Labels, labels
from sweep.data.tables.numbers import Numbers, as_numbers
from sweep.data.tables.sheet import Sheet, is_number
from sweep.data.tables.table import Table
from sweep.data.tables.threads import map_columns
from sweep.data.tables.values import matches, plain
from sweep.errors import InputError

_PEOPLE = {"patient", "subject", "subj", "participant", "respondent", "user", "customer", "client"}
_SUBJECTS = _PEOPLE | {
    *("person", "individual", "account", "member", "employee", "student", "household", "driver", "speaker"),
    *("writer", "author", "player", "donor", "animal", "volunteer", "session", "device", "machine"),
}
_ID_WORDS = {"id", "no", "nr", "nbr", "num", "number", "code", "key", "name", "ref", "uuid"}
_ID_NAMES = {"pid", "uid", "sid", "uuid", "mrn"} | {name + word for name in _SUBJECTS for word in _ID_WORDS}
_CODE = r"^(\pL{1,10}[-_ #]?\d{2,}|[0-9a-fA-F-]{16,}|\S+@\S+)$"
_FEWEST, _MANY, _MOST_ROWS_EACH = 8, 20, 50
_MOST_SINGLE = 0.95  # subjects per row
_SAMPLED_ROWS, _SAMPLED_INPUTS, _FEWEST_PAIRS = 50_000, 30, 30


class _Likeness(NamedTuple):
    """How alike the rows of one id are."""

    roughness: float  # within an id: of the target, or of the inputs on average if that is less
    clustered: float  # the share of the inputs that nearly agree within an id, and not between ids


def subject_column(sheet: Sheet, table: Table, names: Collection[str]) -> tuple[str, int] | None:
    """Finds the column of subjects whose rows are most alike, and counts its subjects.

    Where subjects lie within others, as visits within patients, it takes the outer ones.
    """
    sample, candidates, likeness = _Sample(table), dict[str, Labels](), dict[str, _Likeness]()
    for name, ids in zip(names, map_columns(functools.partial(_ids, sheet), names, len(sheet)), strict=True):
        if ids and len(ids.keys) >= _FEWEST:
            likeness[name] = sample.likeness(name, ids)
            if _are_subjects(name, ids, likeness[name]):
                candidates[name] = ids
    if not candidates:
        return None

    def looseness(name: str) -> tuple[float, int]:
        """Ranks ids by how alike their rows are. Where that is about the same, the finer come first."""
        return round(min(likeness[name].roughness, 0.8), 1), -len(candidates[name].keys)

    inner = min(candidates, key=looseness)
    outer = [name for name, ids in candidates.items() if _lie_within(candidates[inner], ids)]
    name = min(outer, key=lambda name: (not _is_id_name(name), len(candidates[name].keys)))
    return name, len(candidates[name].keys)


class _Sample:
    """Some rows in random order, with the ranks of their numbers."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._rows = stream("leaks", 0).permutation(len(table))[:_SAMPLED_ROWS]
        self._target = ranks_of(comparable(table.targets, table.targets)[0][self._rows])

    @functools.cached_property
    def _inputs(self) -> dict[str, np.ndarray]:
        numbers = [(name, column) for name, column in self._table.used.items() if isinstance(column, Numbers)]
        return {name: ranks_of(column.values[self._rows]) for name, column in numbers[:_SAMPLED_INPUTS]}

    def likeness(self, name: str, ids: Labels) -> _Likeness:
        codes = ids.codes[self._rows]
        order = np.argsort(codes, kind="stable")
        is_within = np.diff(codes[order]) == 0
        if is_within.all() or is_within.sum() < _FEWEST_PAIRS:
            return _Likeness(1.0, 0.0)
        inputs = [ranks[order] for other, ranks in self._inputs.items() if other != name]
        within = [roughness(ranks, is_within) for ranks in inputs]
        n_clustered = sum(
            inside < 0.25 and roughness(ranks, ~is_within) > 0.5
            for inside, ranks in zip(within, inputs, strict=True)
        )
        least = min(roughness(self._target[order], is_within), statistics.fmean(within or [1]))
        return _Likeness(least, n_clustered / len(inputs) if n_clustered > 1 else 0.0)


def _are_subjects(name: str, ids: Labels, likeness: _Likeness) -> bool:
    """The less a column's name and values look like ids, the more alike an id's rows must be."""
    words, are_many = words_of(name), len(ids.keys) >= _MANY
    are_small = are_many and len(ids.codes) <= _MOST_ROWS_EACH * len(ids.keys)
    if _is_id_name(name) or (are_many and "".join(words) in _PEOPLE) or (are_small and words[-1] == "id"):
        return True
    is_coded = words[-1].endswith("id") or matches(pa.array([*filter(None, ids.spellings)]), _CODE).all()
    if "".join(words) in _SUBJECTS or (are_small and is_coded):
        return likeness.roughness < 0.6
    return are_many and likeness.clustered > (0.9 if _are_amounts(ids) else 0.5)


def _lie_within(inner: Labels, outer: Labels) -> bool:
    return len(np.unique(inner.codes.astype(np.int64) << 32 | outer.codes)) == len(inner.keys)


def _ids(sheet: Sheet, name: str) -> Labels | None:
    """Reads a column as labels if it could hold ids that repeat: whole numbers, or text that is no dates."""
    with contextlib.suppress(InputError, pa.ArrowException):
        numbers, cells = as_numbers(sheet, name), plain(sheet.cells(name))
        if numbers and not is_whole(Numbers(numbers.values[~numbers.is_missing])):
            return None
        if matches(cells[:100].cast(pa.large_string()), DATE).any():
            return None
        if _FEWEST <= len(cells.unique()) <= _MOST_SINGLE * len(cells):
            return labels(sheet, name)
    return None


def _is_id_name(name: str) -> bool:
    """Tells "PatientID", "id_patient" and "user_name" from "user_age" and "num_patient_visits"."""
    words = words_of(name)
    has_id_word = words[-1] in _ID_WORDS or words[0] == "id"
    return "".join(words) in _ID_NAMES or (has_id_word and bool(_SUBJECTS & {*words}))


def _are_amounts(ids: Labels) -> bool:
    """Tells numbers that are far from consecutive."""
    keys = [*filter(None, ids.keys)]
    return all(map(is_number, keys)) and float(keys[-1]) - float(keys[0]) > 3 * len(keys)
