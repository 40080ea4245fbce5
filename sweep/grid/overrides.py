"""Changes to a grid from the command line (`epochs=20`) or from Python (`{"epochs": 20}`)."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from sweep.errors import InputError, suggest
from sweep.grid.files import is_file
from sweep.grid.parsing import Keys, parse_control, parse_value, require_setting, value_axis
from sweep.grid.sample import CONTROLS
from sweep.grid.tree import Block
from sweep.settings.declared import GRID_KEYS, LISTS, NAMES, PATHS
from sweep.settings.values import is_list, json_list, shown

# A quoted value, or else a bracket or a comma. An apostrophe within a name opens nothing.
_TOKEN = re.compile(r"""(?:^|(?<=,))\s*+("[^"]*+"|'[^']*+')|[][(),]""")
_QUOTED = re.compile(r"""^(["'])(.*)\1$""", re.DOTALL)


def split_arguments(arguments: Iterable[str]) -> dict[str, str]:
    overrides: dict[str, str] = {}
    for argument in arguments:
        key, equals, value = (part.strip() for part in argument.partition("="))
        if not (key and equals and (value or key in LISTS)):
            raise InputError(f"{shown(argument)} is no override. Write key=value, such as epochs=20.")
        if overrides.setdefault(key, value) != value:
            raise InputError(
                f"{key} is overridden twice. For both values write {key}={overrides[key]},{value}."
            )
    return overrides


def apply_overrides(written: Block, overrides: Mapping[str, Any], keys: Keys) -> Block:
    root = written.copy()
    names = tuple(axis.name for axis in root.all_axes() if axis.named)
    controls = {f"sample.{name}": name for name in CONTROLS if root.sample}
    # Cases are picked first: one that is left out no longer stands in the way of an override.
    for key in sorted(overrides, key=lambda key: (key not in names, key in keys)):
        path, value = f"override {key}", overrides[key]
        if root.sample and key in controls:
            root.sample.controls[controls[key]] = parse_control(controls[key], value, path)
        elif key in names and key not in keys:
            _pick_labels(root, written, key, value, path)
        else:
            require_setting(keys, key, path, others=(*names, *controls))
            _replace(root, keys, key, value, path)
    return root


def overridden_paths(written: Block, overrides: Mapping[str, Any]) -> set[tuple[str, str]]:
    """The files that overrides name, but for those that only pick a named case."""
    cases = {(axis.name, name) for axis in written.all_axes() if axis.named for name in axis.cases}
    given = (
        (key, each) for key in PATHS if key in overrides for each in alternatives(key, overrides[key], key)
    )
    return {(key, str(value).strip()) for key, value in given} - cases


def _pick_labels(root: Block, written: Block, key: str, value: Any, path: str) -> None:
    """The same axis may be nested in several cases."""
    known = [name for axis in written.all_axes() if axis.name == key for name in axis.cases]
    if isinstance(value, str) and value not in known:
        value = _split_commas(value)
    picked = [str(name) for name in (value if is_list(value) else [value])]
    for name in picked or [""]:
        if name not in known:
            raise InputError(f"{path}: no case is named {shown(name)}. {suggest(name, known)}")
    for axis in list(root.all_axes()):
        if axis.name == key:
            axis.cases = {name: case for name, case in axis.cases.items() if name in picked}


def _replace(root: Block, keys: Keys, key: str, value: Any, path: str) -> None:
    """Replaces the setting wherever it stands. Where named cases give its values, it picks among them."""
    for axis in root.all_axes():
        if axis.name != key and any(key in case.settings for case in axis.cases.values()):
            raise InputError(f'{path}: the cases of "{axis.name}" set {key}. Change it in the grid file.')
    is_option = keys[key] is not GRID_KEYS.get(key)
    values = alternatives("option" if is_option else key, value, path)
    if root.sample:
        root.sample.quantiles.pop(key, None)
    if key == "seeds":
        root.settings[key] = parse_value(keys, key, values if len(values) != 1 else values[0], path)
        return
    new, axes = value_axis(keys, key, values, path), [axis for axis in root.all_axes() if axis.name == key]
    for axis in axes:
        kept = {name: case for name, case in axis.cases.items() if axis.named and name in new.cases}
        axis.cases = kept | {name: case for name, case in new.cases.items() if name not in kept}
    if key in root.axes or (axes and key not in root.settings):
        return
    if len(new.cases) > 1:
        root.axes = {key: new} | root.axes if axes else root.axes | {key: new}  # a later axis wins
    else:
        [root.settings[key]] = new.cases


def one_value(key: str, text: str) -> Any:
    """Returns the value of an override that cannot be an axis."""
    first, *others = alternatives(key, text, key)
    if others:
        raise InputError(f"{key}: it takes one value here, not {shown(text)}.")
    return first


def alternatives(key: str, value: Any, path: str) -> Any:
    """The values that an override lists; a list that is itself the value comes back as the only one."""
    if key in ("separator", "decimal") and value == ",":
        return [value]
    if is_list(value) and (key == "skip_rows" or (key == "ignore_case" and _are_texts(value))):
        return [value]
    if key in LISTS:
        if isinstance(value, str):
            value = [*filter(None, _split_commas(re.sub(r"^\[(.*)]$", r"\1", value)))]
        return [value]
    if key in NAMES and isinstance(value, str):
        return [value] if key in PATHS and is_file(value) else _split_commas(value)
    if isinstance(value, str):
        if re.search(r"\d,0\d", value):
            raise InputError(
                f"{path}: a comma separates values. Write numbers as 1000 or 0.01, not {shown(value)}."
            )
        try:
            return [json_list(part) if part.startswith("[") else part for part in _split_commas(value)]
        except ValueError as error:
            raise InputError(f"{path}: {error} Write alternatives as {key}=a,b.") from None
    if not is_list(value) or key == "seeds":
        return [value]
    first: Any = next(iter(value), None)
    if key == "frequencies" and is_list(first) and not any(map(is_list, first)):
        return [value]
    if key == "hidden" and len(value) > 1 and all(str(width) == str(first) for width in value):
        raise InputError(f'{path}: a list here gives alternatives. For layers, write text such as "8x8".')
    return value


def _are_texts(values: Any) -> bool:
    return all(isinstance(value, str) for value in values)


def _split_commas(text: str) -> list[str]:
    """Splits at the commas that are outside brackets and quotes."""
    parts, start, depth = [], 0, 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in ("(", "[")) - (token[0] in (")", "]") and depth > 0)
        if token[0] == "," and depth == 0:
            parts.append(text[start : token.start()])
            start = token.end()
    return [_QUOTED.sub(r"\2", part.strip()) for part in [*parts, text[start:]]]
