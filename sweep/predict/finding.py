"""Finds the user's functions in a stored network again, and makes sure that they have not changed."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sweep._util.processes.helper import in_helper
from sweep.errors import InputError
from sweep.plugins.collection import PASSED_FUNCTIONS, DataContext, search_path
from sweep.plugins.faults import PluginError
from sweep.plugins.modules import Module
from sweep.plugins.packing import Bound, Packed, Traits
from sweep.plugins.plugin import Function, with_imported
from sweep.predict.code import Code, MlpCode, OwnCode
from sweep.settings.identity import digest
from sweep.settings.model import ModelSpec
from sweep.settings.registry import PLUGIN_NAME, Learned
from sweep.settings.values import Settings
from sweep.store import Folder, StoredGrid

# A function's "values" at fixed points, stored at training with the "fixed" and "traced" options used.
# An activation's may name what is "learned". A model's has the size of its data and its weights' "shapes".
type Probe = dict[str, Any]
# Runs in the helper process, and tells whether a function still gives a probe's values.
type _Check = Callable[[Bound, Probe], bool]

_ACTIVATION_SETTINGS = ("activation", "output_activation")


class CodeFinder:
    """Finds the code of one cell. Its functions are called just as they were in training.

    `given` has, for the roles "model" and "activation", the functions that the user has passed.
    """

    def __init__(
        self, folder: Folder, grid: StoredGrid, settings: Settings, given: Mapping[str, Sequence[Function]]
    ) -> None:
        grid_folders = [(folder.anchor.resolve() / relative).resolve() for relative in grid.folders]
        self._path = search_path([*grid_folders, ""])
        self._probes = grid.probes
        self._code_digests = grid.functions
        self._settings = settings
        # A plug-in's option may have a built-in setting's name.
        self._built_in = {name: value for name, value in settings.items() if name not in grid.options}
        self._given = given
        names = PLUGIN_NAME.findall(" ".join(self._built_in.get(key, "") for key in _ACTIVATION_SETTINGS))
        self._activations = {
            name: self._find("activation", name, self._closest(self._probes[name]), _is_same_activation)
            for name in dict.fromkeys(names)
        }

    def find(self, n_inputs: int, n_outputs: int) -> Code:
        """Returns the cell's code for data of this size, in which folds can differ."""
        name = self._built_in.get("model", "")  # which may also be a label of the grid's
        probes = [probe for probe in self._probes.get(name, []) if "shapes" in probe]
        if not probes:
            return self._mlp(n_inputs, n_outputs)
        data = DataContext(n_inputs, n_outputs, tuple(self._activations.items()))
        probes = [probe for probe in probes if (probe["n_inputs"], probe["n_outputs"]) == data[:2]]
        closest = self._closest(probes)
        plugin = self._find("model", name, closest, partial(_is_same_model, data))
        return OwnCode(plugin, data, _shapes_in(closest[0]))

    def _mlp(self, n_inputs: int, n_outputs: int) -> MlpCode:
        settings = dict(self._built_in)
        for key in settings.keys() & _ACTIVATION_SETTINGS:
            settings[key] = PLUGIN_NAME.sub(
                lambda name: self._activations[name[0]].fingerprint, settings[key]
            )
        plugins = tuple(self._activations.values())
        learned = {plugin.fingerprint: plugin.traits.learned for plugin in plugins}
        return MlpCode(ModelSpec.of(settings, n_inputs, n_outputs, learned), plugins)

    def _closest(self, probes: list[Probe]) -> list[Probe]:
        """Picks, among a grid's probes that agree with the cell, those that fix most of the cell's options.

        A model has one of those for each variant of an activation that it is given.
        """

        def closeness(probe: Probe) -> tuple[int, int]:
            return len(probe["fixed"]), len(probe["traced"])

        settings = self._settings
        agreeing = [
            probe
            for probe in probes
            if probe["fixed"].items() <= settings.items() and probe["traced"].keys() <= settings.keys()
        ]
        greatest = max(map(closeness, agreeing))
        return [probe for probe in agreeing if closeness(probe) == greatest]

    def _find(self, role: str, name: str, probes: list[Probe], is_same: _Check) -> Bound:
        """Returns the first candidate for a function that still gives the values of one of the probes."""
        has_candidate = False
        cause = ""
        try:
            for packed in self._candidates(role, name):
                has_candidate = True
                is_same_code = self._code_digests.get(name) == digest(packed.code_digest, [])
                for probe in probes:
                    plugin = self._bind(role, packed, probe)
                    if role == "model" and is_same_code:
                        probe = _at_own_options(probe)
                    with contextlib.suppress(PluginError):
                        is_unchanged, sources = in_helper(_run_check, is_same, plugin, probe)
                        if is_unchanged:
                            return replace(plugin, packed=replace(packed, sources=sources))
        except PluginError as error:
            cause = "" if name.startswith("__main__:") else f"\n{error}"
        if has_candidate:
            raise InputError(
                f"The {role} {name} has changed since this network was trained. Undo the edit, or run the "
                f"grid again.{cause}"
            )
        raise InputError(
            f"This network needs the {role} {name}. Put its file beside the grid or in the working "
            f"directory, or pass the function itself: sweep.model(..., {role}=function).{cause}"
        )

    def _candidates(self, role: str, name: str) -> Iterator[Packed]:
        """Yields the functions passed now, then those passed to a grid in this process, then the import."""
        for function in self._given.get(role, ()):
            yield Packed.of(name, function, self._path)
        for (known_name, _), packed in list(PASSED_FUNCTIONS.items()):
            if known_name == name:
                yield packed
        yield with_imported(name, self._path, partial(Packed.of, name, path=self._path))

    def _bind(self, role: str, packed: Packed, probe: Probe) -> Bound:
        traced = set(probe["traced"])
        if role == "model":  # its probe has the options of its activations too
            traced.difference_update(*(activation.traced for activation in self._activations.values()))
        learned = tuple(Learned(*argument) for argument in probe.get("learned", {}).items())
        fingerprint = f"plugin:{digest(packed.code_digest, probe)}"
        return Bound(
            fingerprint, packed, probe["fixed"], tuple(sorted(traced)), traits=Traits(learned=learned)
        )


def _at_own_options(probe: Probe) -> Probe:
    """Drops a model's values at other options. Those can magnify rounding, so that machines disagree."""
    return probe | {"values": probe["values"][: len(probe["values"]) // 2]}


def _shapes_in(probe: Probe) -> tuple[tuple[int, ...], ...]:
    return tuple(map(tuple, probe["shapes"]))


# The rest runs in the helper process.


def _run_check(is_same: _Check, plugin: Bound, probe: Probe) -> tuple[bool, dict[str, Module]]:
    """Returns whether a function is unchanged, and the user's modules that it imported as it ran."""
    with plugin.packed.opened(recording=True):
        return is_same(plugin, probe), plugin.packed.sources


def _is_same_activation(plugin: Bound, probe: Probe) -> bool:
    from sweep.nn import plugged

    return _agree(plugged.probe(plugin, probe["traced"]), probe["values"])


def _is_same_model(data: DataContext, plugin: Bound, probe: Probe) -> bool:
    from sweep.nn import own_model, tracing

    traced = tracing.trace_model(plugin, data)
    if traced.shapes != _shapes_in(probe):
        return False
    values = own_model.probe(traced, data.n_inputs, probe["traced"])
    return _agree(values[: len(probe["values"])], probe["values"])


def _agree(values: list[float | None], stored: list[float | None]) -> bool:
    return np.allclose(np.array(values, float), np.array(stored, float), rtol=1e-4, atol=1e-5, equal_nan=True)
