"""Reads a column as labels, and decides which spellings count as one label."""

import contextlib
import functools
import hashlib
import json
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from decimal import Context
from typing import Any

import numpy as np

from sweep._util.text import label, listed
from sweep.data.tables.notation import has_points_by_default
from sweep.data.tables.sheet import BLANKS, Sheet, folded, is_number
from sweep.data.tables.values import PANDAS_GAPS, as_written, holds_text, trimmed
from sweep.settings.values import format_value

BOOLEANS = {"false": "0", "true": "1"}

_EXACT_DECIMALS = Context(prec=1000)
_MAX_WRITTEN_EXPONENT = 40  # from here on, a number's loose form is in scientific notation


@dataclass(frozen=True, eq=False)
class Labels:
    """A column of categories or classes: a code for each row, and a key for each label.

    A label's key is its loose form, which ignores letter case and how a number is written. "Yes" and "yes"
    have the key "yes", and "1.0" has "1". Where such spellings are different labels, as "Aa" and "aa" may be,
    their loose form is listed in `apart`, and each one's key is its exact text.
    """

    codes: np.ndarray  # indexes into `keys`
    keys: list[str]  # in order; "" for an empty value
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
        """Returns the index of each row's label among other keys, or -1 if it is not among them."""
        exact = {key: code for code, key in enumerate(keys)}
        # An array of numbers holds booleans as 0 and 1.
        as_digits = {BOOLEANS[key]: code for key, code in exact.items() if key in BOOLEANS}
        code_of = as_digits | exact
        return np.array([code_of.get(key, -1) for key in self.keys], np.int32)[self.codes]


def labels(sheet: Sheet, name: str) -> Labels:
    """Reads any column as labels."""
    is_exact = not sheet.separator or sheet.is_listed(name, sheet.rules.categorical)
    ignore_case = sheet.rules.ignore_case
    if isinstance(ignore_case, Sequence):
        ignore_case = sheet.is_listed(name, ignore_case)
    return sheet.cached(_read_labels, name, is_exact, ignore_case)


def labels_like(
    sheet: Sheet, name: str, keys: Sequence[str], spellings: Sequence[str], apart: Collection[str]
) -> Labels:
    """Reads a column of new rows by the labels that are known from training.

    pandas makes NaN of `NA`, `None` and empty values alike. So one of those that is not known stands for the
    one that is.
    """
    texts = sheet.cached(_DistinctTexts, name)
    if not holds_text(sheet, name):
        for number in filter(is_number, set(texts.loose) & set(apart)):
            fix = "is spelt in several ways that are different labels. Give the column as text."
            raise sheet.error(f"column {format_value(name)}: the number {number} {fix}")
    known = set(keys)
    known_gaps = gap_keys(keys, spellings)
    key_of_spelling = dict(zip(spellings, keys, strict=True))

    def match_key(text: str, key: str) -> str:
        if key in known:
            return key
        if text in key_of_spelling:
            return key_of_spelling[text]
        if known_gaps and text in PANDAS_GAPS:
            return known_gaps[0]
        return key

    matched_keys = list(map(match_key, texts.trimmed, texts.keys(set(apart)), strict=True))
    column = texts.as_labels(matched_keys)
    if len(known_gaps) > 1 and not sheet.separator:
        new_gaps = set(texts.trimmed) & set(PANDAS_GAPS)
        if new_gaps == {""}:
            column = replace(column, lost_gaps=_lost_gaps_warning(name, spellings))
    return replace(column, stored_names=column.keys)


def gap_keys(keys: Sequence[str], spellings: Sequence[str]) -> list[str]:
    """Picks the labels that `pandas.read_csv` would turn into NaN."""
    return [key for key, spelling in zip(keys, spellings, strict=True) if spelling in PANDAS_GAPS]


def native_values(sheet: Sheet, name: str, column: Labels) -> list[Any]:
    """Returns the labels as the values that a reader of this table would have: numbers, booleans or text."""
    if column.apart or (not sheet.separator and holds_text(sheet, name)):
        return column.spellings
    if set(column.keys) <= BOOLEANS.keys():
        return [key == "true" for key in column.keys]
    if all(map(is_number, column.keys)):
        for number_type in (int, float):
            with contextlib.suppress(ValueError):
                return [number_type(key) for key in column.keys]
    return column.spellings


def loose_form(text: str, has_commas: bool = False) -> str:
    """Normalizes a label's letter case or, if it is a number, its notation.

    1, 1.0 and 01 get the same form, since a reader may make any of them of the same value.
    """
    number = text.replace(",", ".") if has_commas else text
    if is_number(number):
        with contextlib.suppress(ArithmeticError):
            value = _EXACT_DECIMALS.create_decimal(number).normalize(_EXACT_DECIMALS)
            if abs(value.adjusted()) < _MAX_WRITTEN_EXPONENT:
                return f"{_EXACT_DECIMALS.plus(value):f}"  # `plus` turns -0 into 0
            return str(value)
    return folded(text)


def _read_labels(sheet: Sheet, name: str, is_exact: bool, ignore_case: bool | None) -> Labels:
    """Reads a column as labels, and merges or keeps apart the spellings of each.

    `is_exact` says that the texts were not typed loosely, so each spelling is a label by default.
    """
    texts = _DistinctTexts(sheet, name)
    variants = {} if ignore_case else texts.spelling_variants(is_exact)
    if ignore_case is None and not is_exact:
        return replace(texts.as_labels(texts.loose), doubtful=list(variants.values()))
    apart = set(variants)
    if ignore_case is False:
        apart.update(filter(_is_word, texts.loose))
    return replace(texts.as_labels(texts.keys(apart)), apart=sorted(apart))


class _DistinctTexts:
    """The different texts of a column, each in three forms: as written, trimmed and loose."""

    def __init__(self, sheet: Sheet, name: str) -> None:
        encoded = as_written(sheet, name).combine_chunks().dictionary_encode()
        has_commas = sheet.decimal == "," and not has_points_by_default(sheet)
        self._codes: np.ndarray = encoded.indices.to_numpy()
        self._written: list[str] = encoded.dictionary.to_pylist()
        self._holds_text = holds_text(sheet, name)
        self.trimmed: list[str] = trimmed(sheet, encoded.dictionary).to_pylist()
        self.loose = [loose_form(text, has_commas) for text in self.trimmed]
        gaps = {loose_form(marker) for marker in sheet.rules.missing}
        for index, loose in enumerate(self.loose):
            if loose in gaps:
                self.trimmed[index] = ""
                self.loose[index] = ""

    def keys(self, apart: Collection[str]) -> list[str]:
        """Returns each text's key: its loose form, or its exact form if the loose one is in `apart`."""
        forms = zip(self.trimmed, self.loose, strict=True)
        return [_exact_form(text) if loose in apart else loose for text, loose in forms]

    def spelling_variants(self, is_exact: bool) -> dict[str, list[str]]:
        """Finds the loose forms that have several spellings which may mean different things."""
        if not self._holds_text:
            return {}
        counts = Counter(self.loose)
        spellings: dict[str, set[str]] = defaultdict(set)
        for text, loose in zip(self.trimmed, self.loose, strict=True):
            is_harmless = loose in BOOLEANS or (loose.lstrip("-").isdecimal() and not is_exact)
            if counts[loose] > 1 and not is_harmless:
                spellings[loose].add(_exact_form(text))
        return {loose: sorted(texts) for loose, texts in spellings.items() if len(texts) > 1}

    def as_labels(self, keys: list[str]) -> Labels:
        """Makes a label of each different key, given a key for each text."""
        counts = np.bincount(self._codes, minlength=len(keys))
        rarest_first = np.argsort(-counts, kind="stable")[::-1].tolist()
        commonest = {keys[index]: index for index in rarest_first}  # later texts overwrite earlier ones
        loose_of = {
            key: self.loose[index] if _exact_form(self.trimmed[index]) == key else key
            for key, index in commonest.items()
        }
        ordered_keys = sorted(commonest, key=lambda key: (*_sort_key(loose_of[key]), key))
        code_of = {key: code for code, key in enumerate(ordered_keys)}
        spellings = [self.trimmed[commonest[key]] for key in ordered_keys]
        written = zip(self._written, keys, strict=True)
        return Labels(
            codes=np.array([code_of[key] for key in keys], np.int32)[self._codes],
            keys=ordered_keys,
            spellings=spellings,
            stored_names=_number_duplicates([loose_of[key] for key in ordered_keys]),
            aliases={text: key for text, key in written if text != spellings[code_of[key]]},
        )


def _lost_gaps_warning(name: str, spellings: Sequence[str]) -> str:
    gaps = [format_value(spelling) for spelling in spellings if spelling in PANDAS_GAPS]
    return (
        f"NaN in {label(name)} is taken for {gaps[0]}, but training told {listed(gaps)} apart. "
        "If pandas read these rows, give it keep_default_na=False."
    )


def _exact_form(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip(BLANKS)


def _sort_key(loose: str) -> tuple[int, float, str]:
    """Orders numbers by size, and then words."""
    return (0, float(loose), loose) if is_number(loose) else (1, 0, loose)


def _number_duplicates(names: list[str]) -> list[str]:
    """Makes names distinct: "aa", "aa (2)", "aa (3)"."""
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return distinct


def _is_word(loose: str) -> bool:
    """Tells whether a loose form has letters whose case could matter."""
    return loose != loose.upper() and loose not in BOOLEANS and not is_number(loose)
