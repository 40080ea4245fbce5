"""Changes to a grid from the command line (`epochs=20`) or from Python (`{"epochs": 20}`)."""

import copy
import json
from collections.abc import Iterable, Mapping
from typing import Any

from sweep.errors import InputError, suggest
from sweep.grid.tree import Axis, Block, parse_value, require_setting, value_axis
from sweep.settings.values import is_list, shown


def split_arguments(arguments: Iterable[str]) -> dict[str, str]:
    overrides: dict[str, str] = {}
    for argument in arguments:
        key, equals, value = (part.strip() for part in argument.partition("="))
        if not (key and equals and value):
            raise InputError(f"{shown(argument)} is no override. Write key=value, such as epochs=20.")
        if overrides.setdefault(key, value) != value:
            raise InputError(
                f"{key} is overridden twice. For both values write {key}={overrides[key]},{value}."
            )
    return overrides


def apply_overrides(written: Block, overrides: Mapping[str, Any]) -> Block:
    root = copy.deepcopy(written)
    with_cases = [axis for block in root.walk() for axis in block.axes.values() if axis.named]
    names = tuple(axis.name for axis in with_cases)
    # Cases are picked first: one that is left out no longer stands in the way of an override.
    for key in sorted(overrides, key=lambda key: key not in names):
        path = f"override {key}"
        if key in names:
            _pick_cases([axis for axis in with_cases if axis.name == key], overrides[key], path)
        else:
            require_setting(key, path, others=names)
            _replace(root, key, overrides[key], path)
    return root


def _pick_cases(axes: list[Axis], value: Any, path: str) -> None:
    """`axes` share one name: the same axis may be nested in several cases."""
    key, known = axes[0].name, [name for axis in axes for name in axis.cases]
    if axes[0].is_label:
        names = [value] if value in known else _split_commas(value) if isinstance(value, str) else value
        picked = {str(name): Block() for name in (names if is_list(names) else [names])}
        for name in picked or [""]:
            if name not in known:
                raise InputError(f"{path}: no case is named {shown(name)}. {suggest(name, known)}")
    else:
        picked = value_axis(key, _alternatives(key, value, path), path).cases
    for axis in axes:
        kept = {name: case for name, case in axis.cases.items() if name in picked}
        axis.cases = kept if axis.is_label else kept | {n: c for n, c in picked.items() if n not in kept}


def _replace(root: Block, key: str, value: Any, path: str) -> None:
    for block in root.walk():
        for axis in block.axes.values():
            if axis.named and any(key in case.settings for case in axis.cases.values()):
                raise InputError(
                    f'{path}: the cases of "{axis.name}" set {key}. Change it in the grid, or pick among '
                    f"them with {axis.name}=..."
                )
    for block in root.walk():
        if block is not root:
            block.axes.pop(key, None)
    values = _alternatives(key, value, path)
    if key == "seeds":
        root.settings[key] = parse_value(key, values if len(values) != 1 else values[0], path)
    elif len((axis := value_axis(key, values, path)).cases) > 1 or key in root.axes:
        root.axes[key] = axis
    else:
        [root.settings[key]] = axis.cases


def _alternatives(key: str, value: Any, path: str) -> Any:
    """The values that an override lists; a list that is itself the value comes back as the only one."""
    if isinstance(value, str):
        try:
            return [json.loads(part) if part.startswith("[") else part for part in _split_commas(value)]
        except json.JSONDecodeError:
            raise InputError(
                f"{path}: cannot read {shown(value)}. Write alternatives as {key}=a,b."
            ) from None
    if not is_list(value) or key == "seeds":
        return [value]
    if key == "frequencies" and len(value) and is_list(value[0]) and not any(map(is_list, value[0])):
        return [value]
    if key == "hidden" and len(value) > 1 and len(set(map(str, value))) == 1:
        raise InputError(f'{path}: a list here gives alternatives. For layers, write text such as "8x8".')
    return value


def _split_commas(text: str) -> list[str]:
    """Splits at the commas that are outside brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip().strip("\"'") for part in parts]
