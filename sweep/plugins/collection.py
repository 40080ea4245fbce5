"""The plug-ins of one grid: the settings that they add, and what each computes for a cell."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cachetools

from sweep.errors import InputError
from sweep.plugins.modules import Module
from sweep.plugins.packing import Bound, Packed, Traits
from sweep.plugins.plugin import Function, Option, as_setting, keywords, name_of, options_of, with_imported
from sweep.settings.declared import GRID_KEYS, ROLES, Default, Setting
from sweep.settings.identity import digest
from sweep.settings.registry import OVERRULING, PLUGIN_NAME
from sweep.settings.values import Settings

# Functions that were given as objects, for models of this process: a lambda or a closure has no import.
GIVEN: cachetools.LRUCache[tuple[str, str], Packed] = cachetools.LRUCache(256)


class Request(NamedTuple):
    """Asks a worker to try a plug-in out."""

    role: str
    packed: Packed
    arguments: dict[str, Any]
    context: Any  # the network's widths for an optimizer, its outputs for a loss, the problem for a task


class PluginInfo(NamedTuple):
    computation: str  # a hash of it, for any values of the traced options
    traced: tuple[str, ...]
    sources: dict[str, Module]  # of the user's modules that it imported as it ran
    details: Any = None  # an activation's probe, or a task's shape and classes
    traits: Traits = Traits()


Examiner = Callable[[Request], PluginInfo]


def fingerprint_of(role: str, found: PluginInfo) -> str:
    return f"plugin:{digest(role, found.traced, found.computation)}"


def search_path(folders: Sequence[Path | str]) -> list[str]:
    return [*dict.fromkeys(str(Path(each).absolute()) for each in [*folders, *sys.path])]


def _pack_with_options(
    role: str, name: str, path: list[str], function: Function
) -> tuple[Packed, dict[str, Option]]:
    return Packed.of(name, function, path), options_of(name, role, function)


class Plugins:
    def __init__(self, folders: Sequence[Path], examine: Examiner) -> None:
        self.settings: dict[str, Setting] = {}  # those that they add
        self.probes: dict[str, list[Any]] = {}  # some values of each activation, to know it again by
        self.roles: dict[str, str] = {}  # of the functions that each of those settings belongs to
        self._path, self._examine = search_path(folders), examine
        self._objects: dict[str, Function] = {}
        self._loaded: dict[tuple[str, str], tuple[Packed, dict[str, Option]]] = {}
        self._traced: dict[Any, tuple[str, ...]] = {}
        self._bound: dict[Any, tuple[Bound, Any]] = {}

    def name(self, function: Function) -> str:
        """The name that stands for a function in the grid and its results. Namesakes are numbered."""
        name, count = name_of(function), 1
        while self._objects.setdefault(own := f"{name}.{count}" if count > 1 else name, function) != function:
            count += 1
        return own

    def load(self, role: str, name: str) -> None:
        if (role, name) in self._loaded:
            return
        pack = functools.partial(_pack_with_options, role, name, self._path)
        if name in self._objects:
            packed, options = pack(self._objects[name])
            GIVEN[name, packed.code_digest] = packed
        else:
            packed, options = with_imported(name, self._path, pack)
        self._loaded[role, name] = packed, options
        for key, option in options.items():
            if key not in GRID_KEYS or key in OVERRULING:
                self._add_setting(key, as_setting(option, name), role, name)

    def code_digests(self) -> dict[str, str]:
        """Returns a hash of each plug-in's code, and of the user's modules that it imported as it ran."""
        return {
            bound.packed.name: digest(
                bound.packed.code_digest, sorted(text.hex() for _, text in bound.packed.sources.values())
            )
            for bound, _ in self._bound.values()
        }

    def defaults(self, role: str, name: str) -> dict[str, Default]:
        return {key: option.default for key, option in self._loaded[role, name][1].items()}

    def bind(self, role: str, name: str, settings: Settings, context: Any = None) -> tuple[Bound, Any]:
        """The plug-in as one cell uses it, and the details found. Each form of it is examined once."""
        packed, options = self._loaded[role, name]
        arguments = keywords(options, settings)
        numbers = tuple(key for key, value in arguments.items() if isinstance(value, float))

        def form(traced: Sequence[str]) -> Any:
            return (
                role,
                name,
                context,
                *((key, None if key in traced else value) for key, value in arguments.items()),
            )

        traced = self._traced.get(form(numbers))
        if traced is None or form(traced) not in self._bound:
            found = self._examine(Request(role, packed, arguments, context))
            traced = self._traced[form(numbers)] = found.traced
            fixed = {key: value for key, value in arguments.items() if key not in traced}
            packed = dataclasses.replace(packed, sources=found.sources)
            bound = Bound(
                fingerprint_of(role, found), packed, fixed, traced, (role, arguments, context), found.traits
            )
            self._bound[form(traced)] = bound, found.details
            if role == "activation":
                self.probes.setdefault(name, []).append(found.details)
        return self._bound[form(traced)]

    def bind_training(
        self, settings: Settings, widths: tuple[int, ...]
    ) -> tuple[Settings, tuple[Bound, ...]]:
        """The settings with each plug-in's name replaced by a hash of what it computes, and the plug-ins."""
        if not self._loaded:
            return settings, ()
        computed, used = dict(settings), set()
        for key, role in ROLES.items():
            if ":" in settings.get(key, ""):
                context = {"loss": widths[-1], "optimizer": widths}.get(role)
                bound = {
                    name: self.bind(role, name, settings, context)[0]
                    for name in PLUGIN_NAME.findall(settings[key])
                }
                computed[key] = PLUGIN_NAME.sub(lambda match: bound[match[0]].fingerprint, settings[key])  # noqa: B023
                used |= {*bound.values()}
        return computed, tuple(sorted(used))

    def _add_setting(self, key: str, setting: Setting, role: str, name: str) -> None:
        known = self.settings.setdefault(key, setting)
        if self.roles.setdefault(key, role) != role or len({known.kind, setting.kind} - {object}) > 1:
            other = known.applies.removeprefix("cells that use ")
            raise InputError(
                f'{name}: its argument "{key}" already means something else, to {other}. Rename one.'
            )
