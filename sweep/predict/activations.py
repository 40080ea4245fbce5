"""Finds a stored network's own activations again, and makes sure that they have not changed."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sweep._util.processes.helper import in_helper
from sweep.errors import InputError
from sweep.plugins.collection import GIVEN, search_path
from sweep.plugins.faults import PluginError
from sweep.plugins.modules import Module
from sweep.plugins.packing import Bound, Packed
from sweep.plugins.plugin import Function, with_imported
from sweep.settings.identity import digest
from sweep.settings.registry import PLUGIN_NAME
from sweep.settings.values import Settings
from sweep.store import Folder, StoredGrid


def find_activations(
    folder: Folder, grid: StoredGrid, settings: Settings, given: Sequence[Function]
) -> tuple[dict[str, Bound], dict[str, Any]]:
    """Each by its name, and their traced options. They are called just as they were in training."""
    names = PLUGIN_NAME.findall(f"{settings.get('activation', '')} {settings['output_activation']}")
    path = search_path([*((folder.anchor.resolve() / each).resolve() for each in grid.folders), ""])
    found = {
        name: _unchanged(name, _probe_for(settings, grid.probes[name]), path, given)
        for name in dict.fromkeys(names)
    }
    return found, {name: np.float32(settings[name]) for each in found.values() for name in each.traced}


def _probe_for(settings: Settings, probes: list[Any]) -> dict[str, Any]:
    """Of the forms that a grid used, the one that fixes most of a cell's options."""
    fitting = (
        each
        for each in probes
        if each["fixed"].items() <= settings.items() and each["traced"].keys() <= settings.keys()
    )
    return max(fitting, key=lambda each: (len(each["fixed"]), len(each["traced"])))


def _unchanged(name: str, then: dict[str, Any], path: list[str], given: Sequence[Function]) -> Bound:
    is_there, fault = False, ""
    try:
        for packed in _candidates(name, path, given):
            plugin = Bound(
                f"plugin:{digest(packed.code_digest, then)}",
                packed,
                then["fixed"],
                (*sorted(then["traced"]),),
            )
            is_there = True
            with contextlib.suppress(PluginError):
                now, sources = in_helper(_probe, plugin, then["traced"])
                if np.allclose(now, np.array(then["values"], float), rtol=1e-4, atol=1e-5, equal_nan=True):
                    return replace(plugin, packed=replace(packed, sources=sources))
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


def _candidates(name: str, path: list[str], given: Sequence[Function]) -> Iterator[Packed]:
    yield from (Packed.of(name, function, path) for function in given)
    yield from (each for (known, _), each in [*GIVEN.items()] if known == name)
    yield with_imported(name, path, functools.partial(Packed.of, name, path=path))


def _probe(plugin: Bound, traced: dict[str, float]) -> tuple[np.ndarray, dict[str, Module]]:
    """Returns an activation's values at fixed points, and the user's modules that it imported as it ran."""
    from sweep.nn.plugged import probe

    with plugin.packed.opened(recording=True):
        return np.array(probe(plugin, traced), float), plugin.packed.sources
