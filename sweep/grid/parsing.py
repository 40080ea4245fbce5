"""From the tables of a TOML file or a dict to checked settings, axes and cases."""

import contextlib
import difflib
import re
from collections.abc import Mapping
from typing import Any

from sweep.errors import InputError, suggest
from sweep.grid.sample import CONTROLS, Quantile, Sample, among, distribution, is_distribution
from sweep.grid.tree import Axis, Block
from sweep.settings.columns import CELL_COLUMNS, OPTION_COLUMNS, RUN_COLUMNS, STATISTICS, is_metric
from sweep.settings.declared import LISTS, NAMES, Setting
from sweep.settings.limits import MAX_NESTING
from sweep.settings.ranges import expand_range, is_range
from sweep.settings.registry import OVERRULING
from sweep.settings.values import is_list, shown

Keys = Mapping[str, Setting]  # what a grid may set: sweep's own settings, and the options of its plug-ins

_OTHER_NAMES = {"lr": "learning_rate", "seed": "seeds", "width": "hidden", "layers": "depth"}
_TAKE_LISTS = ("seeds", "frequencies", "skip_rows", "ignore_case", *LISTS)
_CALL = re.compile(r"\s*[\w.]+\s*\(")


def parse_grid(table: Mapping[Any, Any], keys: Keys) -> Block:
    root = _parse_block({key: value for key, value in table.items() if key != "sample"}, keys, "", 0)
    if "sample" in table:
        root.sample = _parse_sample(table["sample"], keys)
        for axis in root.axes.values():
            for name in sorted(axis.columns() & root.sample.quantiles.keys()):
                raise InputError(f'sample.{name}: the axis "{axis.name}" sets it too. Set it in one of them.')
    return root


def _parse_block(table: Mapping[Any, Any], keys: Keys, path: str, nesting: int) -> Block:
    """`path` is the dotted key of this table, for messages."""
    if nesting > MAX_NESTING:
        raise InputError(f"{path.rstrip('.')}: axes may be nested at most {MAX_NESTING} deep. Flatten them.")
    axes = table.get("axes", {})
    if not isinstance(axes, Mapping):
        raise InputError(f"{path}axes: expected a table of axes, got {shown(axes)}.")
    block = Block(
        {key: parse_value(keys, key, value, f"{path}{key}") for key, value in table.items() if key != "axes"},
        {key: _parse_axis(keys, key, value, f"{path}axes.{key}", nesting) for key, value in axes.items()},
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


def require_setting(keys: Keys, key: Any, path: str, others: tuple[str, ...] = ()) -> None:
    if key == "sample":
        raise InputError(f"{path}: [sample] belongs at the top level.")
    if key not in keys:
        fix = suggest(_OTHER_NAMES.get(key, str(key)), [*keys, *others])
        raise InputError(f"{path}: unknown setting. {fix}")


def parse_value(keys: Keys, key: str, value: Any, path: str, *, on_axis: bool = False) -> Any:
    require_setting(keys, key, path, others=("axes", "sample"))
    if is_distribution(value) and key not in NAMES:
        raise InputError(f"{path}: a distribution belongs under [sample].")
    try:
        return keys[key].parse(value)
    except ValueError as error:
        is_many = (is_list(value) or is_range(value)) and key not in _TAKE_LISTS
        if is_many and not on_axis:
            raise InputError(
                f"{path}: takes one value. A list of alternatives belongs under [axes]."
            ) from None
        if isinstance(value, str) and _CALL.match(value) and not is_range(value) and key not in NAMES:
            raise InputError(
                f"{path}: cannot read {shown(value)}. The ranges are range(a, b, step), linspace(a, b, n) "
                "and geomspace(a, b, n), of plain numbers."
            ) from None
        raise InputError(f"{path}: {error}") from None


def value_axis(keys: Keys, key: str, values: Any, path: str) -> Axis:
    """An axis from a list, a range or a list with ranges in it. Repeated values count once."""
    require_setting(keys, key, path)
    if key == "seeds":
        raise InputError(f"{path}: seeds repeat every cell and are no axis. Move seeds to the top level.")
    parsed: list[Any] = []
    for item in values if is_list(values) else [values]:
        try:
            is_many = is_range(item) and key not in NAMES
            items = expand_range(item, whole=_is_whole(keys, key)) if is_many else [item]
        except ValueError as error:
            raise InputError(f"{path}: {error}") from None
        parsed += [parse_value(keys, key, each, path, on_axis=True) for each in items]
    if not parsed:
        raise InputError(f"{path}: the axis is empty. Give it a value or remove it.")
    return Axis(key, {value: Block({key: value}) for value in parsed}, named=False)


def _is_whole(keys: Keys, key: str) -> bool:
    return keys[key].kind is int or key == "hidden"


def _parse_sample(table: Any, keys: Keys) -> Sample:
    if not isinstance(table, Mapping) or "n" not in table or table.keys() <= CONTROLS.keys():
        raise InputError(
            "sample: give the number of points and what to draw, such as n = 32 and learning_rate = "
            '"loguniform(1e-4, 1e-1)".'
        )
    quantiles = {key: _quantile(keys, key, value) for key, value in table.items() if key not in CONTROLS}
    controls = {key: parse_control(key, table[key], f"sample.{key}") for key in CONTROLS if key in table}
    return Sample(controls, sorted(quantiles), quantiles)


def parse_control(key: str, value: Any, path: str) -> int:
    try:
        return CONTROLS[key](value)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _quantile(keys: Keys, key: Any, value: Any) -> Quantile:
    path = f"sample.{key}"
    if is_list(value) or is_range(value) or key == "seeds":
        return among([*value_axis(keys, key, value, path).cases])
    require_setting(keys, key, path)
    try:
        if not is_distribution(value):
            raise ValueError(
                f"expected a list, uniform(a, b), loguniform(a, b) or integers(a, b), got {shown(value)}."
            )
        return distribution(value, keys[key].parse, whole=_is_whole(keys, key))
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _parse_axis(keys: Keys, key: Any, content: Any, path: str, nesting: int) -> Axis:
    if not isinstance(content, Mapping) or key == "seeds":
        return value_axis(keys, key, content, path)
    if not content:
        raise InputError(f"{path}: the axis is empty. Give it a case or remove it.")
    if key not in keys and _is_reserved(key):
        raise InputError(f"{path}: {shown(key)} cannot name a column of labels. Rename the axis.")
    axis = Axis(key, {}, named=True, is_label=key not in keys)
    for name, table in content.items():
        where = f"{path}.{name}"
        if not isinstance(table, Mapping):
            fix = f" To set {name} for every cell, move it above the first [table]." * (name in keys)
            raise InputError(f"{where}: a named case is a table of settings, such as {{ hidden = 8 }}.{fix}")
        case = _parse_block(table, keys, f"{where}.", nesting + 1)
        value = str(name) if axis.is_label else parse_value(keys, key, name, where, on_axis=True)
        if any(key in inner.axes or inner.settings.get(key, value) != value for inner in case.walk()):
            raise InputError(f"{where}: the case's name already gives {key}. Do not set it again inside.")
        if not axis.is_label:
            case.settings[key] = value
        if axis.cases.setdefault(value, case) is not case:
            raise InputError(f"{where}: another case is also {shown(value)}. Remove one of them.")
    if axis.is_label and (meant := _setting_meant(axis, keys)):
        raise InputError(
            f'{path}: this only labels its cases, and would not set {meant}. Did you mean "{meant}"? '
            "If not, rename the axis."
        )
    return axis


def _setting_meant(axis: Axis, keys: Keys) -> str | None:
    """The setting that a label resembles, if its cases are named after values of it but do not set it."""
    label = axis.name.lower()
    keys = {name: each for name, each in keys.items() if name not in (*NAMES, *OVERRULING)}
    alike = difflib.get_close_matches(_OTHER_NAMES.get(label, label), keys)
    for name in alike + [name for name in keys if len(label) > 2 and name.startswith(label)]:
        with contextlib.suppress(ValueError):
            for case in axis.cases:
                keys[name].parse(case)
            is_set = name in axis.columns() or (name == "depth" and "hidden" in axis.columns())
            return None if is_set else name
    return None


def _is_reserved(label: Any) -> bool:
    return (
        not (isinstance(label, str) and label)
        or label in (*CELL_COLUMNS, *RUN_COLUMNS, *STATISTICS, *OPTION_COLUMNS.values())
        or is_metric(label)
    )
