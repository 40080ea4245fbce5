"""A column as labels, and which spellings count as one label."""

import contextlib
import functools
import hashlib
import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import Context
from typing import Any

import numpy as np

from sweep._util.text import label, listed
from sweep.data.tables.ambiguity import AmbiguousTable, Decision
from sweep.data.tables.notation import has_points_by_default
from sweep.data.tables.sheet import BLANKS, Sheet, folded, is_number
from sweep.data.tables.values import PANDAS_GAPS, as_written, is_text, plain, trimmed
from sweep.settings.values import shown

BOOLEANS = {"false": "0", "true": "1"}

_ANSWERS = ({"y", "n"}, {"t", "f"}, {"m", "f"})  # single letters whose case means nothing
_EXACT = Context(prec=1000)


@dataclass(frozen=True, eq=False)
class Labels:
    """A label's key is its loose form, which ignores letter case and how a number is written.

    "Yes" and "yes" have the key "yes", and "1.0" has "1". Where such spellings are different labels, as "Aa"
    and "aa" may be, their loose form is listed in `apart`, and each one's key is its exact text.
    """

    codes: np.ndarray  # indexes into `keys`
    keys: list[str]  # in order; "" for an empty cell
    spellings: list[str]  # the commonest of each
    stored_names: list[str]  # in ids and parts, which do not depend on the spelling
    aliases: dict[str, str]  # the key of each text in the column that is not among `spellings`
    apart: list[str] = field(default_factory=list)
    doubtful: list[list[str]] = field(default_factory=list)  # spellings that were merged, perhaps wrongly
    lost_gaps: str = ""  # a warning that NaN may stand for several labels

    @property
    def is_missing(self) -> np.ndarray:
        return np.array([not key for key in self.keys], bool)[self.codes]

    @property
    def is_constant(self) -> bool:
        return len(self.keys) < 2

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.stored_names).encode() + self.codes.tobytes()).hexdigest()

    def codes_in(self, keys: Sequence[str]) -> np.ndarray:
        """Gives each cell's index among other keys, or -1. An array of numbers holds booleans as 0 and 1."""
        place = {key: index for index, key in enumerate(keys)}
        place = {BOOLEANS[key]: index for key, index in place.items() if key in BOOLEANS} | place
        return np.array([place.get(key, -1) for key in self.keys], np.int32)[self.codes]


def labels(sheet: Sheet, name: str) -> Labels:
    """Reads any column as labels."""
    is_exact = not sheet.separator or sheet.is_listed(name, sheet.rules.categorical)
    ignore_case = sheet.rules.ignore_case
    if isinstance(ignore_case, Sequence):
        ignore_case = sheet.is_listed(name, ignore_case)
    return sheet.remembered(_labels, name, is_exact, ignore_case)


def _labels(sheet: Sheet, name: str, is_exact: bool, ignore_case: bool | None) -> Labels:
    """`is_exact` says that the texts were not typed loosely, so each spelling is a label by default."""
    texts = _Texts(sheet, name)
    alike = {} if ignore_case else texts.alike(is_exact)
    if ignore_case is None and not is_exact:
        return replace(texts.as_labels(texts.loose), doubtful=[*alike.values()])
    words = filter(_is_word, texts.loose) if ignore_case is False else ()
    apart = {*alike, *words}
    return replace(texts.as_labels(texts.keys(apart)), apart=sorted(apart))


def labels_like(
    sheet: Sheet, name: str, keys: Sequence[str], spellings: Sequence[str], apart: Collection[str]
) -> Labels:
    """Reads a column of new rows by the labels that are known from training.

    pandas makes NaN of `NA`, `None` and empty cells alike. So one of those that is not known stands for the
    one that is.
    """
    texts = sheet.remembered(_Texts, name)
    if not is_text(plain(sheet.cells(name)).type):
        for number in filter(is_number, {*texts.loose} & {*apart}):
            fix = "is spelt in several ways that are different labels. Give the column as text."
            raise sheet.error(f"column {shown(name)}: the number {number} {fix}")
    known, gaps = {*keys}, gap_keys(keys, spellings)
    spelt = dict(zip(spellings, keys, strict=True))

    def matched(text: str, key: str) -> str:
        if key in known:
            return key
        return spelt.get(text, gaps[0] if gaps and text in PANDAS_GAPS else key)

    found = texts.as_labels([*map(matched, texts.trimmed, texts.keys({*apart}), strict=True)])
    if len(gaps) > 1 and not sheet.separator and {*texts.trimmed} & {*PANDAS_GAPS} == {""}:
        alike = [shown(spelling) for spelling in spellings if spelling in PANDAS_GAPS]
        warning = (
            f"NaN in {label(name)} is taken for {alike[0]}, but training told {listed(alike)} apart. "
            "If pandas read these rows, give it keep_default_na=False."
        )
        found = replace(found, lost_gaps=warning)
    return replace(found, stored_names=found.keys)


def gap_keys(keys: Sequence[str], spellings: Sequence[str]) -> list[str]:
    """Picks the labels that `pandas.read_csv` would turn into NaN."""
    return [key for key, spelling in zip(keys, spellings, strict=True) if spelling in PANDAS_GAPS]


def require_clear_case(sheet: Sheet, columns: dict[str, Labels]) -> None:
    """Refuses labels that differ only in letter case, which may be slips of typing or may carry meaning."""
    doubtful = {name: column.doubtful for name, column in columns.items() if column.doubtful}
    if not doubtful:
        return
    slips = [name for name in doubtful if _are_slips(columns[name])]
    verdicts = [
        f"{listed(map(label, alike[0]))} in {label(name)} are taken for "
        + ("one label" if name in slips else "different labels")
        for name, alike in doubtful.items()
    ]
    value = slips if 0 < len(slips) < len(doubtful) else bool(slips)
    name, [spellings, *_] = next(iter(doubtful.items()))
    fault = "are the same number" if is_number(spellings[0]) else "differ only in letter case"
    raise AmbiguousTable(
        f"{sheet.name}: in {shown(name)}, {listed(map(shown, spellings))} {fault}. Set ignore_case = true "
        "if they are one label, or ignore_case = false if they are not.",
        Decision("ignore_case", value, f"{'; '.join(verdicts)}, so check it"),
    )


def typed(sheet: Sheet, name: str, column: Labels) -> list[Any]:
    """Gives labels as the values that a reader of this table would have: numbers, booleans or text."""
    if not column.apart and (sheet.separator or not is_text(plain(sheet.cells(name)).type)):
        if {*column.keys} <= BOOLEANS.keys():
            return [key == "true" for key in column.keys]
        for kind in (int, float) if all(map(is_number, column.keys)) else ():
            with contextlib.suppress(ValueError):
                return [*map(kind, column.keys)]
    return column.spellings


class _Texts:
    """The different texts of a column, each in three forms."""

    def __init__(self, sheet: Sheet, name: str) -> None:
        encoded = as_written(sheet, name).combine_chunks().dictionary_encode()
        has_commas = sheet.decimal == "," and not has_points_by_default(sheet)
        self._codes: np.ndarray = encoded.indices.to_numpy()
        self._written: list[str] = encoded.dictionary.to_pylist()
        self.trimmed: list[str] = trimmed(sheet, encoded.dictionary).to_pylist()
        self.loose = [loose_form(text, has_commas) for text in self.trimmed]
        gaps = {loose_form(marker) for marker in sheet.rules.missing}
        for index in (index for index, loose in enumerate(self.loose) if loose in gaps):
            self.trimmed[index] = self.loose[index] = ""
        self._is_text = is_text(plain(sheet.cells(name)).type)

    def keys(self, apart: Collection[str]) -> list[str]:
        return [_exact(text) if loose in apart else loose for text, loose in self._forms()]

    def alike(self, is_exact: bool) -> dict[str, list[str]]:
        """Finds the loose forms that have several spellings which may mean different things."""
        counts, spellings = Counter(self.loose), defaultdict[str, set[str]](set)
        for text, loose in self._forms():
            is_harmless = loose in BOOLEANS or (loose.lstrip("-").isdecimal() and not is_exact)
            if counts[loose] > 1 and self._is_text and not is_harmless:
                spellings[loose].add(_exact(text))
        return {loose: sorted(texts) for loose, texts in spellings.items() if len(texts) > 1}

    def as_labels(self, keys: list[str]) -> Labels:
        """Merges the texts that have the same one of these keys."""
        counts = np.bincount(self._codes, minlength=len(keys))
        commonest = {keys[index]: index for index in np.argsort(-counts, kind="stable")[::-1].tolist()}
        loose = {
            key: self.loose[index] if _exact(self.trimmed[index]) == key else key
            for key, index in commonest.items()
        }
        ordered = sorted(commonest, key=lambda key: (*_rank(loose[key]), key))
        place = {key: index for index, key in enumerate(ordered)}
        spellings = [self.trimmed[commonest[key]] for key in ordered]
        return Labels(
            np.array([place[key] for key in keys], np.int32)[self._codes],
            ordered,
            spellings,
            _numbered([loose[key] for key in ordered]),
            {
                text: key
                for text, key in zip(self._written, keys, strict=True)
                if text != spellings[place[key]]
            },
        )

    def _forms(self) -> Iterator[tuple[str, str]]:
        return zip(self.trimmed, self.loose, strict=True)


def _exact(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip(BLANKS)


def loose_form(text: str, has_commas: bool = False) -> str:
    """Gives 1, 1.0 and 01 the same form, since a reader may make any of them of the same cell."""
    number = text.replace(",", ".") if has_commas else text
    if is_number(number):
        with contextlib.suppress(ArithmeticError):
            value = _EXACT.create_decimal(number).normalize(_EXACT)
            return f"{_EXACT.plus(value):f}" if abs(value.adjusted()) < 40 else str(value)
    return folded(text)


def _rank(loose: str) -> tuple[int, float, str]:
    """Orders numbers by size, and then words."""
    return (0, float(loose), loose) if is_number(loose) else (1, 0, loose)


def _numbered(names: list[str]) -> list[str]:
    """Makes names distinct: "aa", "aa (2)", "aa (3)"."""
    seen, distinct = Counter[str](), []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return distinct


def _is_word(loose: str) -> bool:
    return loose != loose.upper() and loose not in BOOLEANS and not is_number(loose)


def _are_slips(column: Labels) -> bool:
    """Tells "yes" and "Yes" from codes such as "AA" and "Aa", or "AaBb" and "aabb"."""
    if {*column.keys} - {""} in _ANSWERS:
        return True
    return not any(re.fullmatch(r"(.)\1*|((.)\3)+|[\d.,]+", texts[0].casefold()) for texts in column.doubtful)
