"""Evaluates conditions on runs, written as in `DataFrame.query`.

pandas itself is not used for this, since it would also call any method, and so run any code.
"""

import ast
import functools
import itertools
import keyword
import operator
import re
import textwrap
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from sweep._util.text import label
from sweep.errors import suggest
from sweep.stats.batches import FULL, is_full_batch
from sweep.stats.function_names import short_names, shorten
from sweep.stats.model_shape import suggest_numeric_columns

MAX_LENGTH = 10_000
_MAX_QUOTED_LENGTH = 60  # of a condition's part, in an error
_MAX_QUOTED_WHOLE = 200  # of a whole condition

# What pandas reads otherwise than Python: names in backticks, `&`, `|` and line breaks.
# Strings are matched only so that what is inside them is left alone.
_PANDAS_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`((?:``|[^`])+)`|[&|\r\n]""")
_AS_PYTHON = {"&": " and ", "|": " or ", "\r": " ", "\n": " "}
_INEQUALITIES: dict[type, Callable[[Any, Any], Any]] = {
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
_NULL_TESTS = {"isna": True, "isnull": True, "notna": False, "notnull": False}  # what each gives for a null
_TEXT_TESTS: dict[str, Callable[[str, str], bool]] = {
    "contains": operator.contains,
    "startswith": str.startswith,
    "endswith": str.endswith,
}
_TEXT_OPTIONS = {"regex=False", "na=False"}  # accepted, since they ask for what happens anyway
_REGEX_SYNTAX = re.compile(r"[|^$\[\\?]|\.[*+]")  # what pandas would take for a regular expression


def evaluate(runs: pd.DataFrame, condition: str) -> tuple[np.ndarray, set[str]]:
    """Returns whether each run meets a condition, and the columns that it names.

    Bad text raises a ValueError.
    """
    if len(condition) > MAX_LENGTH:
        raise ValueError(f"it has over {MAX_LENGTH:,} characters, the limit.")
    interpreter = _Interpreter(runs)
    try:
        with warnings.catch_warnings(action="ignore"):  # of odd escapes in strings, and of overflow
            return interpreter.test(interpreter.parse(condition)), interpreter.used_columns
    except SyntaxError as error:
        raise ValueError(f"{error.msg.rstrip('.?')}.") from None
    except MemoryError, RecursionError:  # the parser raises either
        raise ValueError("it is nested too deeply.") from None
    except OverflowError:
        raise ValueError("a number is too large.") from None


def quote_condition(condition: str) -> str:
    """Formats a condition for an error, on one short line."""
    return textwrap.shorten(label(condition[: 2 * _MAX_QUOTED_WHOLE]), _MAX_QUOTED_WHOLE)


def condition_for(values: Mapping[str, Any]) -> str:
    """Writes the condition that picks the runs with these values, without settings that do not apply."""
    return " and ".join(f"{_quote(name)} == {value!r}" for name, value in values.items() if pd.notna(value))


def _quote(name: str) -> str:
    """Puts a column's name in backticks unless Python would read it as a name."""
    is_plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    return name if is_plain else f"`{name.replace('`', '``')}`"


class _Interpreter:
    """Walks a condition's syntax tree, and evaluates each node for all runs at once."""

    def __init__(self, runs: pd.DataFrame) -> None:
        self._runs = runs
        self._short_names = short_names(runs)
        self._quoted: dict[str, str] = {}  # each column in backticks, under the name that stands for it
        self.used_columns: set[str] = set()

    def parse(self, condition: str) -> ast.expr:
        """Translates pandas' syntax into Python's, and parses that."""

        def translate(token: re.Match[str]) -> str:
            in_backticks = token[1]
            if in_backticks is None:
                return _AS_PYTHON.get(token[0], token[0])
            placeholder = f"_quoted_{len(self._quoted)}"
            self._quoted[placeholder] = in_backticks.replace("``", "`")
            return f" {placeholder} "

        return ast.parse(_PANDAS_TOKEN.sub(translate, condition).strip(), mode="eval").body

    def test(self, node: ast.expr) -> np.ndarray:
        """Evaluates a node that is true or false for each run."""
        match node:
            case ast.BoolOp(op, operands):
                join = operator.and_ if isinstance(op, ast.And) else operator.or_
                return functools.reduce(join, map(self.test, operands))
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return ~self.test(operand)
            case ast.Compare(first, ops, others):
                links = zip(ops, itertools.pairwise([first, *others]), strict=True)
                return np.all([self._compare(op, left, right) for op, (left, right) in links], axis=0)
            case ast.Call(ast.Attribute(operand, method), [], []) if method in _NULL_TESTS:
                return self._values(operand).isna().to_numpy() == _NULL_TESTS[method]
            case ast.Call(ast.Attribute(operand, "isin"), [among], []):
                return self._is_among(operand, among)
            case ast.Call(ast.Attribute(operand, "between"), [low, high], []):
                return self.test(ast.Compare(low, [ast.LtE(), ast.LtE()], [operand, high]))
            case ast.Call(
                ast.Attribute(ast.Attribute(operand, "str"), method), [ast.Constant(str(text))], keywords
            ) if method in _TEXT_TESTS:
                options = set(map(ast.unparse, keywords))
                if options <= _TEXT_OPTIONS:
                    return self._test_text(operand, method, text, is_literal="regex=False" in options)
        values = self._values(node)
        if not is_bool_dtype(values):
            raise ValueError("it is not a condition.")
        return _false_where_null(values)

    def _test_text(self, node: ast.expr, method: str, text: str, *, is_literal: bool) -> np.ndarray:
        """Evaluates a call such as `name.str.contains(text)`."""
        values = self._values(node)
        matching = self._matching(values, lambda spelling: _TEXT_TESTS[method](spelling, text))
        if not matching and not is_literal and _REGEX_SYNTAX.search(text):
            raise ValueError(f"{text!r} is taken literally, not as a pattern. Use `in [...]`, or `or`.")
        return _false_where_null(values.isin(matching))

    def _matching(self, values: pd.Series, matches: Callable[[str], bool]) -> list[Any]:
        """Lists the distinct values that match as they are stored, or as they are shown."""
        names = self._short_names.get(str(values.name), {})
        distinct = values.dropna().unique()
        return [value for value in distinct if matches(str(value)) or matches(shorten(str(value), names))]

    def _compare(self, op: ast.cmpop, left: ast.expr, right: ast.expr) -> np.ndarray:
        """Evaluates one comparison. As in pandas, `==`, `is` and `in` mean the same."""
        if type(op) in _INEQUALITIES:
            return _false_where_null(_INEQUALITIES[type(op)](self._numbers(left), self._numbers(right)))
        if isinstance(left, ast.Constant) and isinstance(right, ast.Name):
            left, right = right, left
        is_among = self._is_among(left, right)
        return ~is_among if isinstance(op, ast.NotEq | ast.NotIn | ast.IsNot) else is_among

    def _is_among(self, left: ast.expr, right: ast.expr) -> np.ndarray:
        """Tells where `left` equals `right`, or one of its items if it is a list."""
        values = self._values(left)
        items = right.elts if isinstance(right, ast.List | ast.Tuple | ast.Set) else [right]
        is_among = np.zeros(len(self._runs), bool)
        for item in items:
            match item:
                case ast.Constant(None):
                    is_among |= _false_where_null(values.isna())
                case ast.Constant(str(text)) if text == FULL and values.name == "batch_size":
                    is_among |= is_full_batch(self._runs)
                case ast.Constant(str(text)) if is_numeric_dtype(values):
                    raise ValueError(f"{text!r} is text, but is compared with a number.")
                case ast.Constant(str(text)) if values.name in self._short_names:
                    is_among |= _false_where_null(values.isin(self._matching(values, text.__eq__)))
                case ast.Constant(int() | float() as number) if not isinstance(number, bool):
                    is_among |= _equals_number(values, number)
                case _:
                    is_among |= _false_where_null(values == self._values(item))
        return is_among

    def _numbers(self, node: ast.expr) -> pd.Series:
        """Evaluates a node that must give numbers."""
        values = self._values(node)
        if not is_numeric_dtype(values):
            name = label(values.name or ast.unparse(node))
            raise ValueError(f"{name} is text, not a number.{suggest_numeric_columns(name)}")
        return values.astype(float).rename(None)

    def _values(self, node: ast.expr) -> pd.Series:
        """Evaluates a column, a constant or arithmetic on those."""
        match node:
            case ast.Name(name):
                return self._column(self._quoted.get(name, name))
            case ast.Constant(str() | int() | float() as value):
                return pd.Series(value, self._runs.index, dtype=None if isinstance(value, str) else float)
            case ast.UnaryOp(ast.USub(), operand):
                return -self._numbers(operand)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self._numbers(operand)
            case ast.Call(ast.Name(name), [operand], []) if name in _FUNCTIONS:
                return _FUNCTIONS[name](self._numbers(operand))
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](self._numbers(left), self._numbers(right))
        quoted = label(ast.unparse(node)[:_MAX_QUOTED_LENGTH])
        raise ValueError(f"{quoted} is not supported: only columns, numbers and text are.")

    def _column(self, name: str) -> pd.Series:
        if name not in self._runs:
            fix = suggest(name, map(label, self._runs.columns))
            raise ValueError(f'there is no column "{label(name)}". {fix} Text needs quotes.')
        self.used_columns.add(name)
        return self._runs[name]


def _equals_number(values: pd.Series, number: float) -> np.ndarray:
    """Tells the values that equal a number exactly, or else as tables show them.

    So 0.00215443 finds a rate with more digits, and 8 finds the shape "8".
    """
    if is_numeric_dtype(values):
        is_equal = _false_where_null(values == number)
        if is_equal.any():
            return is_equal
    written = label(number)
    if float(written) != number:  # it has more digits than a table shows
        return np.zeros(len(values), bool)
    matching = [value for value in values.dropna().unique().tolist() if label(value) == written]
    return _false_where_null(values.isin(matching))


def _false_where_null(truths: pd.Series) -> np.ndarray:
    """Converts to an array in which a comparison with a setting that does not apply is false."""
    return truths.to_numpy(bool, na_value=False)
