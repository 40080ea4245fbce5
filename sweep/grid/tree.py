"""A grid as written: settings and axes, whose cases hold settings and axes of their own."""

from __future__ import annotations

import contextlib
import difflib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from sweep.columns import CELL_COLUMNS, RUN_COLUMNS, STATISTICS, is_metric
from sweep.errors import InputError, suggest
from sweep.settings.declared import GRID_KEYS
from sweep.settings.values import MAX_RANGE, expand_range, is_list, is_range, shown

MAX_NESTING = 8
_OTHER_NAMES = {"lr": "learning_rate", "seed": "seeds", "width": "hidden", "layers": "depth"}


@dataclass
class Block:
    """The top level of a grid, or one case of an axis."""

    settings: dict[str, Any] = field(default_factory=dict)
    axes: dict[str, Axis] = field(default_factory=dict)

    def walk(self) -> Iterator[Block]:
        """This block and all the named cases within it."""
        yield self
        for axis in self.axes.values():
            if axis.named:
                for case in axis.cases.values():
                    yield from case.walk()

    def all_axes(self) -> Iterator[Axis]:
        return (axis for block in self.walk() for axis in block.axes.values())

    def nesting(self) -> dict[str, list[str]]:
        """For each column that an axis within a named case decides, the axes above it."""
        above: dict[str, list[str]] = {}
        for axis in (axis for axis in self.all_axes() if axis.named):
            inner = (each for case in axis.cases.values() for each in case.all_axes())
            for column in sorted({column for each in inner for column in each.columns()}):
                above[column] = [*dict.fromkeys([*above.get(column, []), axis.name])]
        return above

    def count(self) -> int:
        """Combinations, before equal cells are merged."""
        return math.prod(sum(case.count() for case in axis.cases.values()) for axis in self.axes.values())


@dataclass(eq=False)
class Axis:
    name: str
    cases: dict[Any, Block]  # by the setting's value, or by the case's name on a label axis
    named: bool  # written as a table of cases, not as a list of values

    @property
    def is_label(self) -> bool:
        return self.name not in GRID_KEYS

    def columns(self) -> set[str]:
        """Every setting and label that this axis decides."""
        blocks = [block for case in self.cases.values() for block in case.walk()] if self.named else []
        return {self.name}.union(*(block.settings.keys() | block.axes.keys() for block in blocks))


def parse_block(table: Mapping[Any, Any], path: str = "", nesting: int = 0) -> Block:
    """`path` is the dotted key of this table, for messages."""
    if nesting > MAX_NESTING:
        raise InputError(f"{path.rstrip('.')}: axes may be nested at most {MAX_NESTING} deep.")
    axes = table.get("axes", {})
    if not isinstance(axes, Mapping):
        raise InputError(f"{path}axes: expected a table of axes, got {shown(axes)}.")
    block = Block(
        {key: parse_value(key, value, f"{path}{key}") for key, value in table.items() if key != "axes"},
        {key: _parse_axis(key, value, f"{path}axes.{key}", nesting) for key, value in axes.items()},
    )
    owners: dict[str, str] = {}
    for axis in block.axes.values():
        for column in sorted(axis.columns()):
            if owners.setdefault(column, axis.name) != axis.name:
                raise InputError(
                    f'{path}axes: "{owners[column]}" and "{axis.name}" both set {column}. Set it in one of '
                    "them, or nest one axis in the cases of the other."
                )
    return block


def require_setting(key: Any, path: str, others: tuple[str, ...] = ()) -> None:
    if key not in GRID_KEYS:
        fix = suggest(_OTHER_NAMES.get(key, str(key)), [*GRID_KEYS, *others])
        raise InputError(f"{path}: unknown setting. {fix}")


def parse_value(key: str, value: Any, path: str, *, on_axis: bool = False) -> Any:
    require_setting(key, path, others=("axes",))
    try:
        return GRID_KEYS[key].parse(value)
    except ValueError as error:
        is_many = (is_list(value) or is_range(value)) and key not in ("seeds", "frequencies")
        if is_many and not on_axis:
            raise InputError(
                f"{path}: takes one value. A list of alternatives belongs under [axes]."
            ) from None
        raise InputError(f"{path}: {error}") from None


def value_axis(key: str, values: Any, path: str) -> Axis:
    """An axis from a list, a range or a list with ranges in it. Repeated values count once."""
    require_setting(key, path)
    if key == "seeds":
        raise InputError(f"{path}: seeds repeat every cell and are no axis. Move seeds to the top level.")
    whole = GRID_KEYS[key].kind is int or key == "hidden"
    parsed: list[Any] = []
    for item in values if is_list(values) else [values]:
        try:
            items = expand_range(item, whole=whole) if is_range(item) else [item]
        except ValueError as error:
            raise InputError(f"{path}: {error}") from None
        parsed += [parse_value(key, each, path, on_axis=True) for each in items]
        if len(parsed) > MAX_RANGE:
            raise InputError(f"{path}: an axis may have at most {MAX_RANGE:,} values.")
    if not parsed:
        raise InputError(f"{path}: the axis is empty. Give it a value or remove it.")
    return Axis(key, {value: Block({key: value}) for value in parsed}, named=False)


def _parse_axis(key: Any, content: Any, path: str, nesting: int) -> Axis:
    if not isinstance(content, Mapping) or key == "seeds":
        return value_axis(key, content, path)
    if not content:
        raise InputError(f"{path}: the axis is empty. Give it a case or remove it.")
    if key not in GRID_KEYS and _is_reserved(key):
        raise InputError(f"{path}: {shown(key)} cannot name a column of labels. Rename the axis.")
    axis = Axis(key, {}, named=True)
    for name, table in content.items():
        where = f"{path}.{name}"
        if not isinstance(table, Mapping):
            raise InputError(f"{where}: a named case is a table of settings, such as {{ hidden = 8 }}.")
        case = parse_block(table, f"{where}.", nesting + 1)
        value = str(name) if axis.is_label else parse_value(key, name, where, on_axis=True)
        if any(key in inner.axes or inner.settings.get(key, value) != value for inner in case.walk()):
            raise InputError(f"{where}: the case's name already gives {key}. Do not set it again inside.")
        if not axis.is_label:
            case.settings[key] = value
        if axis.cases.setdefault(value, case) is not case:
            raise InputError(f"{where}: another case is also {shown(value)}. Remove one of them.")
    if axis.is_label and (meant := _setting_meant(axis)):
        raise InputError(
            f'{path}: this only labels its cases, and would not set {meant}. Did you mean "{meant}"? '
            "If not, rename the axis."
        )
    return axis


def _setting_meant(axis: Axis) -> str | None:
    """The setting that a label resembles, if its cases are named after values of it but do not set it."""
    label = axis.name.lower()
    alike = difflib.get_close_matches(_OTHER_NAMES.get(label, label), GRID_KEYS)
    for name in alike + [name for name in GRID_KEYS if len(label) > 2 and name.startswith(label)]:
        with contextlib.suppress(ValueError):
            for case in axis.cases:
                GRID_KEYS[name].parse(case)
            return None if name in axis.columns() else name
    return None


def _is_reserved(label: Any) -> bool:
    return (
        not (isinstance(label, str) and label)
        or label in CELL_COLUMNS + RUN_COLUMNS + STATISTICS
        or is_metric(label)
    )
