"""Finds the plug-in activations of a stored network again, and makes sure that they have not changed."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sweep._util.processes.helper import in_helper
from sweep.errors import InputError
from sweep.plugins.collection import PASSED_FUNCTIONS, search_path
from sweep.plugins.faults import PluginError
from sweep.plugins.modules import Module
from sweep.plugins.packing import Bound, Packed
from sweep.plugins.plugin import Function, with_imported
from sweep.settings.identity import digest
from sweep.settings.registry import PLUGIN_NAME
from sweep.settings.values import Settings
from sweep.store import Folder, StoredGrid

# An activation's "values" at fixed points, stored at training with the "fixed" and "traced" options used.
Probe = dict[str, Any]


def find_activations(
    folder: Folder, grid: StoredGrid, settings: Settings, given: Sequence[Function]
) -> tuple[dict[str, Bound], dict[str, Any]]:
    """Returns a cell's plug-in activations by name, and the values of their traced options.

    They are called just as they were in training. `given` are functions that the user passed.
    """
    names = PLUGIN_NAME.findall(f"{settings.get('activation', '')} {settings['output_activation']}")
    grid_folders = [(folder.anchor.resolve() / relative).resolve() for relative in grid.folders]
    path = search_path([*grid_folders, ""])
    plugins = {}
    for name in dict.fromkeys(names):
        probe = _closest_probe(settings, grid.probes[name])
        plugins[name] = _find_unchanged(name, probe, path, given)
    options = {
        option: np.float32(settings[option]) for plugin in plugins.values() for option in plugin.traced
    }
    return plugins, options


def _closest_probe(settings: Settings, probes: list[Probe]) -> Probe:
    """Picks, among a grid's probes that agree with a cell, the one that fixes most of the cell's options."""
    agreeing = (
        probe
        for probe in probes
        if probe["fixed"].items() <= settings.items() and probe["traced"].keys() <= settings.keys()
    )
    return max(agreeing, key=lambda probe: (len(probe["fixed"]), len(probe["traced"])))


def _find_unchanged(name: str, probe: Probe, path: list[str], given: Sequence[Function]) -> Bound:
    """Returns the first candidate for an activation that still gives the stored values."""
    has_candidate = False
    cause = ""
    try:
        for packed in _candidates(name, path, given):
            has_candidate = True
            fingerprint = f"plugin:{digest(packed.code_digest, probe)}"
            plugin = Bound(fingerprint, packed, probe["fixed"], tuple(sorted(probe["traced"])))
            with contextlib.suppress(PluginError):
                values, sources = in_helper(_run_probe, plugin, probe["traced"])
                stored = np.array(probe["values"], float)
                if np.allclose(values, stored, rtol=1e-4, atol=1e-5, equal_nan=True):
                    return replace(plugin, packed=replace(packed, sources=sources))
    except PluginError as error:
        cause = "" if name.startswith("__main__:") else f"\n{error}"
    if has_candidate:
        raise InputError(
            f"The activation {name} has changed since this network was trained. Undo the edit, or run the "
            f"grid again.{cause}"
        )
    raise InputError(
        f"This network needs the activation {name}. Put its file beside the grid or in the working "
        f"directory, or pass the function itself: sweep.model(..., activation=function).{cause}"
    )


def _candidates(name: str, path: list[str], given: Sequence[Function]) -> Iterator[Packed]:
    """Yields the functions passed now, then those passed to a grid in this process, then the imported one."""
    for function in given:
        yield Packed.of(name, function, path)
    for (known_name, _), packed in list(PASSED_FUNCTIONS.items()):
        if known_name == name:
            yield packed
    yield with_imported(name, path, functools.partial(Packed.of, name, path=path))


def _run_probe(plugin: Bound, traced: dict[str, float]) -> tuple[np.ndarray, dict[str, Module]]:
    """Returns an activation's values at fixed points, and the user's modules that it imported as it ran."""
    from sweep.nn.plugged import probe

    with plugin.packed.opened(recording=True):
        return np.array(probe(plugin, traced), float), plugin.packed.sources
