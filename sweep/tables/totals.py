"""Rows that sum up other rows, found by their numbers or by their label."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sweep.tables.cells import Column, Labels, Numbers, is_text, matches, plain
from sweep.tables.sheet import Sheet

_TOTAL = r"(?i)^\s*((grand |sub)?totals?:?|sum:?|summe|gesamt)\s*$"
_SUBTOTAL = r"(?i)\b((sub)?totals?|sum|summe|gesamt|ergebnis)\b"
_AVERAGE = r"(?i)^\s*(average|avg\.?|mean):?\s*$"
_FOOT = 3  # the last rows, which like the first need less evidence than the others
_FEWEST_SUMMED = 4
_MOST_SUSPECTS = 6  # each costs a pass over the table


def require_no_totals(sheet: Sheet, columns: Mapping[str, Column]) -> None:
    if len(sheet) <= _FEWEST_SUMMED or sheet.targets or not (sheet.has_names or sheet.separator):
        return  # arrays have none
    numbers = [each.values for each in columns.values() if isinstance(each, Numbers) and not each.is_constant]
    labels = [each for each in columns.values() if isinstance(each, Labels)]
    texts = (plain(sheet.cells(name)) for name in sheet.names if not isinstance(columns.get(name), Numbers))
    edges = [0, *range(len(sheet) - _FOOT, len(sheet))]
    rows = [row for column in texts if is_text(column.type) for row in _labelled(column, numbers, edges)]
    if rows := rows or [*_unlabelled(numbers, labels, edges)]:
        raise sheet.error(f"row {sheet.row_numbers[min(rows)]} seems to sum up other rows. Remove it.")


def _labelled(texts: pa.ChunkedArray, numbers: list[np.ndarray], edges: list[int]) -> Iterator[int]:
    def is_unique(row: int) -> bool:
        return pc.sum(pc.equal(texts, texts[row])).as_py() == 1

    at_edges = texts.take(edges)
    yield from filter(is_unique, np.compress(matches(at_edges, _TOTAL), edges))
    for row in filter(is_unique, np.compress(matches(at_edges, _AVERAGE), edges)):
        pairs = _pairs(numbers, row, _beside(row))
        if pairs and all(len(rest) and _is_rounded(own, rest.mean()) for own, rest in pairs):
            yield row
    suspects = np.flatnonzero(matches(texts, _SUBTOTAL))[:_MOST_SUSPECTS].tolist()
    sums = [
        row
        for start, row in zip([0, *(row + 1 for row in suspects)], suspects, strict=False)
        if row - start > 1 and _n_sums(_pairs(numbers, row, slice(start, row))) >= min(2, len(numbers)) > 0
    ]
    # Rows of a category such as "Total loss" add up now and then, by chance.
    yield from sums if 3 * len(sums) > 2 * len(suspects) else filter(is_unique, sums)


def _unlabelled(numbers: list[np.ndarray], labels: list[Labels], edges: list[int]) -> Iterator[int]:
    """One column may add up by chance. Amid the data, a second must too, or a label be blank only there."""
    votes = Counter(row for values in numbers for row in _suspects(values, edges))
    for row, _ in votes.most_common(_MOST_SUSPECTS):
        if row in edges and not 0 < row < _FEWEST_SUMMED and _n_sums(_pairs(numbers, row, _beside(row))):
            yield row
        is_blank = any(each.is_missing[row] and each.is_missing.sum() == 1 for each in labels)
        for summed in (slice(row), np.arange(len(numbers[0])) != row):
            if _n_sums(_pairs(numbers, row, summed), _FEWEST_SUMMED) + is_blank > 1:
                yield row


def _beside(edge: int) -> slice:
    """The rows that an edge would sum up."""
    return slice(edge) if edge else slice(1, None)


def _suspects(values: np.ndarray, edges: list[int]) -> set[int]:
    """Of the edges and the largest cell, those that are the sum of the cells above, or of all others."""
    values = np.where(np.isnan(values), 0, values)
    rows, running = np.array([*edges, abs(values[:-_FOOT]).argmax()]), values.cumsum()
    own = values[rows]
    return {*rows[(own != 0) & (_is_near(own, running[rows] - own) | _is_near(own, running[-1] - own))]}


def _pairs(numbers: list[np.ndarray], row: int, summed: slice | np.ndarray) -> list[tuple[float, np.ndarray]]:
    """For each column that has a number in this row: that, and the numbers in the summed rows."""
    found = ((each[row], each[summed]) for each in numbers if not np.isnan(each[row]))
    return [(own, rest[~np.isnan(rest)]) for own, rest in found]


def _n_sums(pairs: list[tuple[float, np.ndarray]], fewest_terms: int = 0) -> int:
    """The cells that are a sum and larger than its terms. None count unless half the cells are sums."""
    sums = [(own, rest) for own, rest in pairs if _is_near(own, rest.sum())]
    terms = ((abs(own), abs(rest[rest != 0])) for own, rest in sums)
    clear = [own for own, rest in terms if own > rest.max(initial=0) and len(rest) >= fewest_terms]
    return len(clear) if 2 * len(sums) >= len(pairs) else 0


def _is_rounded(value: float, exact: float) -> bool:
    return bool(_is_near(value, exact)) or any(value == round(exact, digits) for digits in range(4))


def _is_near(value: float | np.ndarray, expected: float | np.ndarray) -> np.ndarray:
    return np.isclose(value, expected, rtol=1e-3, atol=0)
