"""Finds a stored network's own activations again, and makes sure that they have not changed."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sweep.errors import InputError
from sweep.identity import digest
from sweep.nn.plugged import probe
from sweep.plugins.collection import GIVEN, search_path
from sweep.plugins.faults import PluginError
from sweep.plugins.packing import Bound, Packed
from sweep.plugins.plugin import Function, Option, imported, keywords, options_of
from sweep.settings.registry import PLUGIN_NAME
from sweep.settings.values import Settings
from sweep.store import Folder, StoredGrid


def find_activations(
    folder: Folder, grid: StoredGrid, settings: Settings, given: Sequence[Function]
) -> dict[str, Bound]:
    names = PLUGIN_NAME.findall(f"{settings.get('activation', '')} {settings['output_activation']}")
    path = search_path([*((folder.path.resolve() / each).resolve() for each in grid.folders), ""])
    found = {}
    for name in dict.fromkeys(names):
        probes = grid.probes[name]
        packed, options = _unchanged(name, probes, path, given)
        fixed = keywords(options, settings)
        found[name] = Bound(f"plugin:{digest(packed.code_digest, probes, fixed)}", packed, fixed, ())
    return found


def _unchanged(
    name: str, probes: list[Any], path: list[str], given: Sequence[Function]
) -> tuple[Packed, dict[str, Option]]:
    is_there, fault = False, ""
    try:
        for packed, options in _candidates(name, path, given):
            is_there = True
            with contextlib.suppress(PluginError), packed.opened(recording=True):
                if all(_agrees(packed, **each) for each in probes):
                    return packed, options
    except PluginError as error:
        fault = "" if name.startswith("__main__:") else f"\n{error}"
    if is_there:
        raise InputError(
            f"The activation {name} has changed since this network was trained. Undo the edit, or run the "
            f"grid again.{fault}"
        )
    raise InputError(
        f"This network needs the activation {name}. Put its file beside the grid or in the working "
        f"directory, or pass the function itself: sweep.model(..., activation=function).{fault}"
    )


def _candidates(
    name: str, path: list[str], given: Sequence[Function]
) -> Iterator[tuple[Packed, dict[str, Option]]]:
    for function in given:
        yield Packed.of(name, function, path), options_of(name, "activation", function)
    yield from (each for (known, _), each in [*GIVEN.items()] if known == name)
    with imported(name, path) as function:
        loaded = Packed.of(name, function, path), options_of(name, "activation", function)
    yield loaded


def _agrees(packed: Packed, options: dict[str, Any], values: list[float | None]) -> bool:
    now, then = (np.array(each, float) for each in (probe(Bound("", packed, options, ())), values))
    return np.allclose(now, then, rtol=1e-5, atol=1e-6, equal_nan=True)
