"""Conditions on runs, written as in `DataFrame.query`. That would also call any method, and so any code."""

import ast
import functools
import itertools
import keyword
import operator
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from sweep._util.text import label
from sweep.errors import suggest
from sweep.stats.batches import FULL, is_full_batch

MAX_LENGTH = 10_000

# Strings are matched only so that what is inside them is left alone.
_PANDAS_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`((?:``|[^`])+)`|[&|\r\n]""")
_AS_PYTHON = {"&": " and ", "|": " or ", "\r": " ", "\n": " "}
_ORDERS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
}
_FUNCTIONS: dict[str, np.ufunc] = {
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
}
_PATTERN = re.compile(r"[|^$\[\\?]|\.[*+]")  # what pandas would take for a regular expression
_AS_IT_IS = {"regex=False", "na=False"}
_IS_NULL = {"isna": True, "isnull": True, "notna": False, "notnull": False}
_TEXT_TESTS: dict[str, Callable[[str, str], bool]] = {
    "contains": operator.contains,
    "startswith": str.startswith,
    "endswith": str.endswith,
}


def evaluate(runs: pd.DataFrame, condition: str) -> tuple[np.ndarray, set[str]]:
    """Whether each run meets a condition, and the columns that it names. Bad text is a ValueError."""
    if len(condition) > MAX_LENGTH:
        raise ValueError(f"it has over {MAX_LENGTH:,} characters, the limit.")
    reader = _Reader(runs)
    try:
        with warnings.catch_warnings(action="ignore"):  # of odd escapes in strings, and of overflow
            return reader.truth(reader.parse(condition)), reader.named
    except SyntaxError as error:
        raise ValueError(f"{error.msg.rstrip('.?')}.") from None
    except MemoryError, RecursionError:  # the parser raises either
        raise ValueError("it is nested too deeply.") from None
    except OverflowError:
        raise ValueError("a number is too large.") from None


def condition_for(values: Mapping[str, Any]) -> str:
    """The condition that picks the runs with these values. Settings that do not apply are left out."""

    def quoted(name: str) -> str:
        is_plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
        return name if is_plain else f"`{name.replace('`', '``')}`"

    return " and ".join(f"{quoted(name)} == {value!r}" for name, value in values.items() if pd.notna(value))


class _Reader:
    def __init__(self, runs: pd.DataFrame) -> None:
        self._runs = runs
        self._quoted: dict[str, str] = {}  # each column in backticks, under the name that stands for it
        self.named: set[str] = set()

    def parse(self, condition: str) -> ast.expr:
        def translated(token: re.Match[str]) -> str:
            if token[1] is None:
                return _AS_PYTHON.get(token[0], token[0])
            self._quoted[name := f"_quoted_{len(self._quoted)}"] = token[1].replace("``", "`")
            return f" {name} "

        return ast.parse(_PANDAS_TOKEN.sub(translated, condition).strip(), mode="eval").body

    def truth(self, node: ast.expr) -> np.ndarray:
        match node:
            case ast.BoolOp(op, parts):
                join = operator.and_ if isinstance(op, ast.And) else operator.or_
                return functools.reduce(join, map(self.truth, parts))
            case ast.UnaryOp(ast.Not() | ast.Invert(), part):
                return ~self.truth(part)
            case ast.Compare(first, ops, others):
                pairs = zip(ops, itertools.pairwise([first, *others]), strict=True)
                return np.all([self._compared(op, *sides) for op, sides in pairs], axis=0)
            case ast.Call(ast.Attribute(part, method), [], []) if method in _IS_NULL:
                return self._values(part).isna().to_numpy() == _IS_NULL[method]
            case ast.Call(ast.Attribute(part, "isin"), [among], []):
                return self._is_among(part, among)
            case ast.Call(ast.Attribute(part, "between"), [low, high], []):
                return self.truth(ast.Compare(low, [ast.LtE(), ast.LtE()], [part, high]))
            case ast.Call(
                ast.Attribute(ast.Attribute(part, "str"), method), [ast.Constant(str(text))], keywords
            ) if method in _TEXT_TESTS and (options := {*map(ast.unparse, keywords)}) <= _AS_IT_IS:
                values = self._values(part)
                found = [each for each in values.dropna().unique() if _TEXT_TESTS[method](str(each), text)]
                if not found and _PATTERN.search(text) and "regex=False" not in options:
                    raise ValueError(
                        f"{text!r} is taken literally, not as a pattern. Use `in [...]`, or `or`."
                    )
                return _known(values.isin(found))
        if not is_bool_dtype(values := self._values(node)):
            raise ValueError("it is not a condition.")
        return _known(values)

    def _compared(self, op: ast.cmpop, left: ast.expr, right: ast.expr) -> np.ndarray:
        if type(op) not in _ORDERS:
            if isinstance(left, ast.Constant) and isinstance(right, ast.Name):
                left, right = right, left
            return self._is_among(left, right) != isinstance(op, ast.NotEq | ast.NotIn | ast.IsNot)
        return _known(_ORDERS[type(op)](self._numbers(left), self._numbers(right)))

    def _is_among(self, left: ast.expr, right: ast.expr) -> np.ndarray:
        values, found = self._values(left), np.zeros(len(self._runs), bool)
        for each in right.elts if isinstance(right, ast.List | ast.Tuple | ast.Set) else [right]:
            match each:
                case ast.Constant(None):
                    found |= _known(values.isna())
                case ast.Constant(str(text)) if text == FULL and values.name == "batch_size":
                    found |= is_full_batch(self._runs)
                case ast.Constant(str(text)) if is_numeric_dtype(values):
                    raise ValueError(f"{text!r} is text, but is compared with a number.")
                case ast.Constant(int() | float() as number) if not isinstance(number, bool):
                    found |= _is_number(values, number)
                case _:
                    found |= _known(values == self._values(each))
        return found

    def _numbers(self, node: ast.expr) -> pd.Series:
        if not is_numeric_dtype(values := self._values(node)):
            name = label(values.name or ast.unparse(node))
            raise ValueError(f"{name} is text, not a number.{' Use width or depth.' * (name == 'hidden')}")
        return values.astype(float).rename(None)

    def _values(self, node: ast.expr) -> pd.Series:
        match node:
            case ast.Name(name):
                return self._column(self._quoted.get(name, name))
            case ast.Constant(str() | int() | float() as value):
                return pd.Series(value, self._runs.index, None if isinstance(value, str) else float)
            case ast.UnaryOp(ast.USub(), part):
                return -self._numbers(part)
            case ast.UnaryOp(ast.UAdd(), part):
                return self._numbers(part)
            case ast.Call(ast.Name(name), [part], []) if name in _FUNCTIONS:
                return _FUNCTIONS[name](self._numbers(part))
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](self._numbers(left), self._numbers(right))
        raise ValueError(
            f"{label(ast.unparse(node)[:60])} is not supported: only columns, numbers and text are."
        )

    def _column(self, name: str) -> pd.Series:
        if name not in self._runs:
            fix = suggest(name, map(label, self._runs.columns))
            raise ValueError(f'there is no column "{label(name)}". {fix} Text needs quotes.')
        self.named.add(name)
        return self._runs[name]


def _is_number(values: pd.Series, number: float) -> np.ndarray:
    """Exactly, or else as tables show it: 0.00215443 is a rate with more digits, and 8 the layout "8"."""
    if is_numeric_dtype(values) and (is_equal := _known(values == number)).any():
        return is_equal
    if float(written := label(number)) != number:  # it has more digits than a table shows
        return np.zeros(len(values), bool)
    return _known(values.isin([each for each in values.dropna().unique().tolist() if label(each) == written]))


def _known(truths: pd.Series) -> np.ndarray:
    """A comparison with a setting that does not apply is false."""
    return truths.to_numpy(bool, na_value=False)
