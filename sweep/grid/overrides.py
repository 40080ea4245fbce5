"""Applies changes to a grid from the command line (`epochs=20`) or from Python (`{"epochs": 20}`).

Throughout, `path` names the override, and leads each error message.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from sweep.errors import InputError, suggest
from sweep.grid.files import is_file
from sweep.grid.parsing import Keys, parse_control, parse_value, parse_value_axis, require_setting
from sweep.grid.sample import CONTROLS
from sweep.grid.tree import Axis, Block
from sweep.settings.declared import GRID_KEYS, LISTS, NAMES, PATHS
from sweep.settings.values import format_value, is_list, json_list

# A quoted value, or else a bracket or a comma. An apostrophe within a name opens nothing.
_TOKEN = re.compile(r"""(?:^|(?<=,))\s*+("[^"]*+"|'[^']*+')|[][(),]""")
_QUOTED = re.compile(r"""^(["'])(.*)\1$""", re.DOTALL)
_BRACKETED = re.compile(r"^\[(.*)]$")
_COMMA_IN_NUMBER = re.compile(r"\d,0\d")  # as in 1,000 or 0,01


def split_arguments(arguments: Iterable[str]) -> dict[str, str]:
    """Splits `key=value` arguments into a dict of overrides."""
    overrides: dict[str, str] = {}
    for argument in arguments:
        key, equals, value = (part.strip() for part in argument.partition("="))
        if not (key and equals and (value or key in LISTS)):
            raise InputError(f"{format_value(argument)} is no override. Write key=value, such as epochs=20.")
        if overrides.setdefault(key, value) != value:
            raise InputError(
                f"{key} is overridden twice. For both values write {key}={overrides[key]},{value}."
            )
    return overrides


def apply_overrides(written: Block, overrides: Mapping[str, Any], keys: Keys) -> Block:
    """Returns a copy of the grid as written, with the overrides applied."""
    root = written.copy()
    named_axes = tuple(axis.name for axis in root.all_axes() if axis.named)
    controls = {f"sample.{name}": name for name in CONTROLS} if root.sample else {}
    # Cases are picked first: one that is left out no longer stands in the way of an override.
    for key in sorted(overrides, key=lambda key: (key not in named_axes, key in keys)):
        path = f"override {key}"
        value = overrides[key]
        if root.sample and key in controls:
            root.sample.controls[controls[key]] = parse_control(controls[key], value, path)
        elif key in named_axes and key not in keys:
            _pick_cases(root, written, key, value, path)
        else:
            require_setting(keys, key, path, others=(*named_axes, *controls))
            _replace_setting(root, keys, key, value, path)
    return root


def overridden_paths(written: Block, overrides: Mapping[str, Any]) -> set[tuple[str, str]]:
    """Returns the key and path of each file that an override names, unless that only picks a named case."""
    paths: set[tuple[str, str]] = set()
    for key in PATHS:
        if key in overrides:
            paths.update((key, str(value).strip()) for value in alternatives(key, overrides[key], key))
    cases = {(axis.name, name) for axis in written.all_axes() if axis.named for name in axis.cases}
    return paths - cases


def _pick_cases(root: Block, written: Block, key: str, value: Any, path: str) -> None:
    """Keeps only the cases of a label axis that an override names."""
    known = [name for axis in _axes_named(written, key) for name in axis.cases]
    if isinstance(value, str) and value not in known:
        value = _split_commas(value)
    picked = [str(name) for name in value] if is_list(value) else [str(value)]
    for name in picked or [""]:  # an empty list is refused too
        if name not in known:
            raise InputError(f"{path}: no case is named {format_value(name)}. {suggest(name, known)}")
    for axis in _axes_named(root, key):
        axis.cases = {name: case for name, case in axis.cases.items() if name in picked}


def _axes_named(root: Block, name: str) -> list[Axis]:
    """Finds the axes of this name. There are several if it is nested in several cases."""
    return [axis for axis in root.all_axes() if axis.name == name]


def _replace_setting(root: Block, keys: Keys, key: str, value: Any, path: str) -> None:
    """Replaces a setting wherever it stands: at the top level, on axes or under [sample]."""
    for axis in root.all_axes():
        if axis.name != key and any(key in case.settings for case in axis.cases.values()):
            raise InputError(f'{path}: the cases of "{axis.name}" set {key}. Change it in the grid file.')
    # A plug-in's option may share the name of a built-in setting, but not its special syntax.
    is_option = keys[key] is not GRID_KEYS.get(key)
    values = alternatives("option" if is_option else key, value, path)
    if root.sample:
        root.sample.quantiles.pop(key, None)
    if key == "seeds":
        seeds = values[0] if len(values) == 1 else values
        root.settings[key] = parse_value(keys, key, seeds, path)
    else:
        _replace_axis(root, parse_value_axis(keys, key, values, path))


def _replace_axis(root: Block, new: Axis) -> None:
    """Gives a setting the values of a new axis. A named case that has one of them keeps its content."""
    key = new.name
    old_axes = _axes_named(root, key)
    for axis in old_axes:
        kept = {name: case for name, case in axis.cases.items() if axis.named and name in new.cases}
        added = {name: case for name, case in new.cases.items() if name not in kept}
        axis.cases = kept | added
    is_only_nested = bool(old_axes) and key not in root.settings
    if key in root.axes or is_only_nested:
        return
    if len(new.cases) == 1:
        root.settings[key] = next(iter(new.cases))
    elif old_axes:
        root.axes = {key: new} | root.axes  # a later axis wins, and the nested ones must
    else:
        root.axes[key] = new


def single_value(key: str, text: str) -> Any:
    """Returns the value of an override that cannot be an axis."""
    first, *others = alternatives(key, text, key)
    if others:
        raise InputError(f"{key}: it takes one value here, not {format_value(text)}.")
    return first


def alternatives(key: str, value: Any, path: str) -> Any:
    """Splits an override into the values that it lists.

    Where the setting itself takes a list, that list comes back as the only value.
    """
    if isinstance(value, str):
        return _split_text(key, value, path)
    if not is_list(value) or _is_one_list_value(key, value):
        return [value]
    if key == "hidden" and len(value) > 1 and len(set(map(str, value))) == 1:
        raise InputError(f'{path}: a list here gives alternatives. For layers, write text such as "8x8".')
    return value


def _is_one_list_value(key: str, items: Any) -> bool:
    """Tells whether a list is one value of this setting, rather than a list of alternatives."""
    if key == "ignore_case":
        return all(isinstance(item, str) for item in items)
    if key == "frequencies":
        first: Any = next(iter(items), None)
        return is_list(first) and not any(map(is_list, first))
    return key in ("seeds", "skip_rows", *LISTS)


def _split_text(key: str, text: str, path: str) -> list[Any]:
    """Splits an override that is written as on the command line."""
    if key in ("separator", "decimal") and text == ",":
        return [text]
    if key in LISTS:
        parts = _split_commas(_BRACKETED.sub(r"\1", text))
        return [[part for part in parts if part]]
    if key in PATHS and is_file(text):
        return [text]
    if key in NAMES:
        return _split_commas(text)
    if _COMMA_IN_NUMBER.search(text):
        raise InputError(
            f"{path}: a comma separates values. Write numbers as 1000 or 0.01, not {format_value(text)}."
        )
    try:
        return [json_list(part) if part.startswith("[") else part for part in _split_commas(text)]
    except ValueError as error:
        raise InputError(f"{path}: {error} Write alternatives as {key}=a,b.") from None


def _split_commas(text: str) -> list[str]:
    """Splits at the commas that are outside brackets and quotes, and unquotes the parts."""
    parts = []
    start = 0
    depth = 0
    for token in _TOKEN.finditer(text):
        if token[0] in ("(", "["):
            depth += 1
        elif token[0] in (")", "]"):
            depth = max(0, depth - 1)
        elif token[0] == "," and depth == 0:
            parts.append(text[start : token.start()])
            start = token.end()
    parts.append(text[start:])
    return [_QUOTED.sub(r"\2", part.strip()) for part in parts]
