"""The plug-ins of one grid: the settings that they add, and what each computes for a cell."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cachetools

from sweep.errors import InputError
from sweep.plugins.modules import Module
from sweep.plugins.packing import Bound, Packed, Traits
from sweep.plugins.plugin import (
    Function,
    Option,
    as_setting,
    keyword_arguments,
    name_of,
    options_of,
    with_imported,
)
from sweep.plugins.source import source_of
from sweep.settings.declared import GRID_KEYS, Default, Setting
from sweep.settings.identity import digest
from sweep.settings.model import SHAPE_SETTING, CellModel
from sweep.settings.values import Settings

# Functions that were passed as objects, by name and code digest. Models that this process loads find them
# here, since a lambda or a closure cannot be imported.
PASSED_FUNCTIONS: cachetools.LRUCache[tuple[str, str], Packed] = cachetools.LRUCache(256)


class Request(NamedTuple):
    """Asks a worker to validate a plug-in with one cell's arguments."""

    role: str  # a value of `ROLES`
    packed: Packed
    arguments: dict[str, Any]
    context: Any  # what its trial needs, such as a `ModelContext`, a loss's outputs or a task's problem


class ModelContext(NamedTuple):
    """The model with which an objective, a metric or an optimizer is tried."""

    model: CellModel
    plugins: tuple[Bound, ...] = ()  # the model's own
    n_rows: int = 0  # of the training split, for a metric


class DataContext(NamedTuple):
    """What a user's model is built for."""

    n_inputs: int
    n_outputs: int
    activations: tuple[tuple[str, Bound], ...] = ()  # the plug-ins that its options name, by name


class PluginInfo(NamedTuple):
    """What validating a plug-in has found."""

    computation: str  # a hash of what it computes, for any values of the traced options
    traced: tuple[str, ...]  # the options that can vary by run without another compile
    sources: dict[str, Module]  # of the user's modules that it imported as it ran
    details: Any = None  # a model's description, or a task's shape and classes
    traits: Traits = Traits()
    probe: Any = None  # some values of an activation or a model, to know it again by


Validator = Callable[[Request], PluginInfo]


def fingerprint_of(role: str, info: PluginInfo) -> str:
    """Returns the hash that stands for a plug-in in cell ids. Any change to it retrains stored runs."""
    return f"plugin:{digest(role, info.traced, info.computation)}"


def search_path(folders: Sequence[Path | str]) -> list[str]:
    """Returns where plug-ins' modules are looked for: in these folders, and then along `sys.path`."""
    absolute = (str(Path(folder).absolute()) for folder in [*folders, *sys.path])
    return list(dict.fromkeys(absolute))


class _Loaded(NamedTuple):
    packed: Packed
    options: dict[str, Option]
    source: str


class Plugins:
    """Loads the plug-ins that a grid names, and binds them to its cells' settings."""

    def __init__(self, folders: Sequence[Path], validate: Validator) -> None:
        self.settings: dict[str, Setting] = {}  # those that the plug-ins add
        self.roles: dict[str, str] = {}  # for each of those settings, the role of its plug-in
        self.probes: dict[str, list[Any]] = {}  # of each activation and model, by name
        self.open_choices: set[str] = set()  # the MLP's settings for which some model takes any text
        self._path = search_path(folders)
        self._validate = validate
        self._functions: dict[str, Function] = {}  # those that were passed as objects, by name
        self._loaded: dict[tuple[str, str], _Loaded] = {}  # by role and name
        # Both of these are by `_variant_key`.
        self._traced_options: dict[Hashable, tuple[str, ...]] = {}
        self._variants: dict[Hashable, tuple[Bound, Any]] = {}

    @property
    def are_any(self) -> bool:
        return bool(self._loaded)

    def name(self, function: Function) -> str:
        """Registers a function, and returns the name that stands for it in the grid and its results.

        Different functions with one name are numbered: "mine:lambda", "mine:lambda.2".
        """
        base_name = name_of(function)
        name = base_name
        count = 1
        while self._functions.setdefault(name, function) != function:
            count += 1
            name = f"{base_name}.{count}"
        return name

    def load(self, role: str, name: str) -> None:
        """Packs a plug-in, importing it if need be, and adds its options to `settings`."""
        if (role, name) in self._loaded:
            return
        pack = functools.partial(_pack_with_options, role, name, self._path)
        if name in self._functions:
            loaded = pack(self._functions[name])
            PASSED_FUNCTIONS[name, loaded.packed.code_digest] = loaded.packed
        else:
            loaded = with_imported(name, self._path, pack)
        self._loaded[role, name] = loaded
        for key, option in loaded.options.items():
            if not option.is_shared:
                self._add_setting(key, as_setting(option, name), role, name)
            elif role == "model" and GRID_KEYS[key].kind is str and key != SHAPE_SETTING:
                self.open_choices.add(key)

    def code_digests(self) -> dict[str, str]:
        """Returns a hash of each plug-in's code, and of the user's modules that it imported as it ran."""
        digests = {}
        for bound, _ in self._variants.values():
            packed = bound.packed
            module_texts = sorted(module.text.hex() for module in packed.sources.values())
            digests[packed.name] = digest(packed.code_digest, module_texts)
        return digests

    def sources(self) -> dict[str, str]:
        """Returns the source text of each plug-in that a cell uses, unless it is a library's."""
        used = {bound.packed.name for bound, _ in self._variants.values()}
        sources = {name: loaded.source for (_, name), loaded in self._loaded.items() if name in used}
        return {name: source for name, source in sources.items() if source}

    def defaults(self, role: str, name: str) -> dict[str, Default]:
        """Returns the default of each of a loaded plug-in's options."""
        options = self._loaded[role, name].options
        return {key: option.default for key, option in options.items()}

    def bind(self, role: str, name: str, settings: Settings, context: Any = None) -> tuple[Bound, Any]:
        """Returns the plug-in as one cell uses it, and the `details` that validating it found.

        Cells that differ only in traced options share a variant, and each variant is validated once.
        """
        packed, options, _ = self._loaded[role, name]
        request = Request(role, packed, keyword_arguments(options, settings), context)
        # Only validation shows which options can be traced, but no other than a float can.
        floats = tuple(key for key, value in request.arguments.items() if isinstance(value, float))
        key_without_floats = _variant_key(name, request, floats)
        traced = self._traced_options.get(key_without_floats)
        if traced is None or _variant_key(name, request, traced) not in self._variants:
            traced = self._add_variant(name, request)
            self._traced_options[key_without_floats] = traced
        return self._variants[_variant_key(name, request, traced)]

    def _add_variant(self, name: str, request: Request) -> tuple[str, ...]:
        """Validates a plug-in with these arguments and keeps the result. Returns its traced options."""
        role, packed, arguments, context = request
        info = self._validate(request)
        fixed = {key: value for key, value in arguments.items() if key not in info.traced}
        bound = Bound(
            fingerprint_of(role, info),
            dataclasses.replace(packed, sources=info.sources),
            fixed,
            info.traced,
            (role, arguments, context),
            info.traits,
        )
        self._variants[_variant_key(name, request, info.traced)] = bound, info.details
        if info.probe:
            self.probes.setdefault(name, []).append(info.probe)
        return info.traced

    def _add_setting(self, key: str, setting: Setting, role: str, name: str) -> None:
        """Adds a plug-in's option as a setting. Plug-ins can share one if their roles and its types agree."""
        known = self.settings.setdefault(key, setting)
        known_role = self.roles.setdefault(key, role)
        declared_types = {known.kind, setting.kind} - {object}
        if known_role != role or len(declared_types) > 1:
            other = known.applies.removeprefix("cells that use ")
            raise InputError(
                f'{name}: its argument "{key}" already means something else, to {other}. Rename one.'
            )


def _pack_with_options(role: str, name: str, path: list[str], function: Function) -> _Loaded:
    return _Loaded(Packed.of(name, function, path), options_of(name, role, function), source_of(function))


def _variant_key(name: str, request: Request, traced: Sequence[str]) -> Hashable:
    """Returns a key that is equal for requests which differ only in the values of the `traced` options."""
    arguments = ((key, None if key in traced else value) for key, value in request.arguments.items())
    return (request.role, name, request.context, *arguments)
