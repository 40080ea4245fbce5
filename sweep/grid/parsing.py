"""Parses the tables of a TOML file or a dict into validated settings, axes and cases.

Throughout, `path` is the dotted key of what is being parsed, and leads each error message.
"""

import contextlib
import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from sweep.errors import InputError, suggest
from sweep.grid.sample import CONTROLS, Quantile, Sample, is_distribution, parse_distribution, uniform_choice
from sweep.grid.tree import Axis, Block
from sweep.settings.columns import CELL_COLUMNS, OPTION_COLUMNS, RUN_COLUMNS, STATISTICS, is_metric
from sweep.settings.declared import LISTS, NAMES, Setting
from sweep.settings.limits import MAX_NESTING
from sweep.settings.ranges import expand_range, is_range
from sweep.settings.registry import YIELDING_SETTINGS
from sweep.settings.values import format_value, is_list

Keys = Mapping[str, Setting]  # what a grid may set: sweep's own settings, and the options of its plug-ins

# What users often write, and the setting to suggest for it.
_SYNONYMS = {"lr": "learning_rate", "seed": "seeds", "width": "hidden", "layers": "depth"}
_LIST_VALUED = ("seeds", "frequencies", "skip_rows", "ignore_case", *LISTS)
_FUNCTION_CALL = re.compile(r"\s*[\w.]+\s*\(")
_MIN_ABBREVIATION = 3  # letters that a label needs to count as short for a setting


def parse_grid(table: Mapping[Any, Any], keys: Keys) -> Block:
    """Parses a grid's top level."""
    without_sample = {key: value for key, value in table.items() if key != "sample"}
    root = _parse_block(without_sample, keys, path="", nesting=0)
    if "sample" in table:
        root.sample = _parse_sample(table["sample"], keys)
        for axis in root.axes.values():
            set_twice = axis.columns() & root.sample.quantiles.keys()
            if set_twice:
                name = min(set_twice)
                raise InputError(f'sample.{name}: the axis "{axis.name}" sets it too. Set it in one of them.')
    return root


def _parse_block(table: Mapping[Any, Any], keys: Keys, path: str, nesting: int) -> Block:
    """Parses the settings and axes of the top level, or of a case within `nesting` axes."""
    if nesting > MAX_NESTING:
        raise InputError(f"{path.rstrip('.')}: axes may be nested at most {MAX_NESTING} deep. Flatten them.")
    axes = table.get("axes", {})
    if not isinstance(axes, Mapping):
        raise InputError(f"{path}axes: expected a table of axes, got {format_value(axes)}.")
    block = Block(
        {key: parse_value(keys, key, value, f"{path}{key}") for key, value in table.items() if key != "axes"},
        {key: _parse_axis(keys, key, value, f"{path}axes.{key}", nesting) for key, value in axes.items()},
    )
    _check_axes_are_disjoint(block, path)
    return block


def _check_axes_are_disjoint(block: Block, path: str) -> None:
    owners: dict[str, str] = {}
    for axis in block.axes.values():
        for column in sorted(axis.columns()):
            if owners.setdefault(column, axis.name) != axis.name:
                raise InputError(
                    f'{path}axes: "{owners[column]}" and "{axis.name}" both set {column}. Set it in one of '
                    "them, or nest one axis in the cases of the other."
                )


def require_setting(keys: Keys, key: Any, path: str, others: tuple[str, ...] = ()) -> None:
    """Raises unless `key` is a setting. `others` are further names that the message may suggest."""
    if key == "sample":
        raise InputError(f"{path}: [sample] belongs at the top level.")
    if key in YIELDING_SETTINGS and key not in keys:
        raise InputError(f"{path}: this grid's axes.{key} only labels its cases. Rename it to set {key}.")
    if key not in keys:
        fix = suggest(_SYNONYMS.get(key, str(key)), [*keys, *others])
        raise InputError(f"{path}: unknown setting. {fix}")


def parse_value(keys: Keys, key: str, value: Any, path: str, *, on_axis: bool = False) -> Any:
    """Parses one value of a setting into its stored form."""
    require_setting(keys, key, path, others=("axes", "sample"))
    if is_distribution(value) and key not in NAMES:
        raise InputError(f"{path}: a distribution belongs under [sample].")
    try:
        return keys[key].parse(value)
    except ValueError as error:
        is_many = (is_list(value) or is_range(value)) and key not in _LIST_VALUED
        if is_many and not on_axis:
            raise InputError(
                f"{path}: takes one value. A list of alternatives belongs under [axes]."
            ) from None
        is_call = isinstance(value, str) and _FUNCTION_CALL.match(value)
        if is_call and not is_range(value) and key not in NAMES:
            raise InputError(
                f"{path}: cannot read {format_value(value)}. The ranges are range(a, b, step), "
                "linspace(a, b, n) and geomspace(a, b, n), of plain numbers."
            ) from None
        raise InputError(f"{path}: {error}") from None


def parse_value_axis(keys: Keys, key: str, values: Any, path: str) -> Axis:
    """Parses an axis that is a list, a range or a list with ranges in it. Repeated values count once."""
    require_setting(keys, key, path)
    if key == "seeds":
        raise InputError(f"{path}: seeds repeat every cell and are no axis. Move seeds to the top level.")
    parsed: list[Any] = []
    for item in values if is_list(values) else [values]:
        expanded = [item]
        if is_range(item) and key not in NAMES:
            with _errors_at(path):
                expanded = expand_range(item, whole=_takes_integers(keys, key))
        parsed += [parse_value(keys, key, value, path, on_axis=True) for value in expanded]
    if not parsed:
        raise InputError(f"{path}: the axis is empty. Give it a value or remove it.")
    return Axis(key, {value: Block({key: value}) for value in parsed}, named=False)


@contextlib.contextmanager
def _errors_at(path: str) -> Iterator[None]:
    """Turns a parser's ValueError into an InputError that says where the value stands."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _takes_integers(keys: Keys, key: str) -> bool:
    return keys[key].kind is int or key == "hidden"


def _parse_sample(table: Any, keys: Keys) -> Sample:
    if not isinstance(table, Mapping) or "n" not in table or table.keys() <= CONTROLS.keys():
        raise InputError(
            "sample: give the number of points and what to draw, such as n = 32 and learning_rate = "
            '"loguniform(1e-4, 1e-1)".'
        )
    quantiles = {key: _parse_sampled(keys, key, table[key]) for key in table if key not in CONTROLS}
    controls = {key: parse_control(key, table[key], f"sample.{key}") for key in CONTROLS if key in table}
    return Sample(controls, sorted(quantiles), quantiles)


def parse_control(key: str, value: Any, path: str) -> int:
    """Parses the `n` or the `seed` of [sample]."""
    with _errors_at(path):
        return CONTROLS[key](value)


def _parse_sampled(keys: Keys, key: Any, value: Any) -> Quantile:
    """Parses the list, range or distribution that [sample] draws a setting from."""
    path = f"sample.{key}"
    if is_list(value) or is_range(value) or key == "seeds":
        return uniform_choice(list(parse_value_axis(keys, key, value, path).cases))
    require_setting(keys, key, path)
    with _errors_at(path):
        if not is_distribution(value):
            raise ValueError(
                "expected a list, uniform(a, b), loguniform(a, b) or integers(a, b), "
                f"got {format_value(value)}."
            )
        return parse_distribution(value, keys[key].parse, whole=_takes_integers(keys, key))


def _parse_axis(keys: Keys, key: Any, content: Any, path: str, nesting: int) -> Axis:
    """Parses one entry of [axes]: a list of values, or a table of named cases."""
    if not isinstance(content, Mapping) or key == "seeds":
        return parse_value_axis(keys, key, content, path)
    if not content:
        raise InputError(f"{path}: the axis is empty. Give it a case or remove it.")
    if key not in keys and _is_reserved(key):
        raise InputError(f"{path}: {format_value(key)} cannot name a column of labels. Rename the axis.")
    axis = Axis(key, {}, named=True, is_label=key not in keys)
    for name, table in content.items():
        _add_case(axis, name, table, keys, f"{path}.{name}", nesting)
    intended = _find_intended_setting(axis, keys) if axis.is_label else None
    if intended:
        raise InputError(
            f'{path}: this only labels its cases, and would not set {intended}. Did you mean "{intended}"? '
            "If not, rename the axis."
        )
    return axis


def _add_case(axis: Axis, name: Any, table: Any, keys: Keys, path: str, nesting: int) -> None:
    """Parses a named case into its axis. If the axis is a setting, the case's name is its value."""
    if not isinstance(table, Mapping):
        fix = f" To set {name} for every cell, move it above the first [table]." if name in keys else ""
        raise InputError(f"{path}: a named case is a table of settings, such as {{ hidden = 8 }}.{fix}")
    key = axis.name
    case = _parse_block(table, keys, f"{path}.", nesting + 1)
    value = str(name) if axis.is_label else parse_value(keys, key, name, path, on_axis=True)
    if any(key in inner.axes or inner.settings.get(key, value) != value for inner in case.walk()):
        raise InputError(f"{path}: the case's name already gives {key}. Do not set it again inside.")
    if value in axis.cases:
        raise InputError(f"{path}: another case is also {format_value(value)}. Remove one of them.")
    if not axis.is_label:
        case.settings[key] = value
    axis.cases[value] = case


def _find_intended_setting(axis: Axis, keys: Keys) -> str | None:
    """Finds the setting that a label axis is probably a misspelling of.

    That is one with a similar name, if the cases are named after values of it but do not set it.
    """
    label = axis.name.lower()
    names = [name for name in keys if name not in (*NAMES, *YIELDING_SETTINGS)]
    similar = difflib.get_close_matches(_SYNONYMS.get(label, label), names)
    if len(label) >= _MIN_ABBREVIATION:
        similar += [name for name in names if name.startswith(label)]
    for name in similar:
        if _accepts_all(keys[name], axis.cases):
            columns = axis.columns()
            is_set = name in columns or (name == "depth" and "hidden" in columns)
            return None if is_set else name
    return None


def _accepts_all(setting: Setting, values: Iterable[Any]) -> bool:
    try:
        for value in values:
            setting.parse(value)
    except ValueError:
        return False
    return True


def _is_reserved(label: Any) -> bool:
    """Tells whether a label cannot name a column: it is no text, or results use the name."""
    return (
        not (isinstance(label, str) and label)
        or label in (*CELL_COLUMNS, *RUN_COLUMNS, *STATISTICS, *OPTION_COLUMNS.values())
        or is_metric(label)
    )
