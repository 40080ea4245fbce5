"""Pickles a function with its helpers and captured values, to send it to workers."""

import annotationlib
import contextlib
import dataclasses
import functools
import hashlib
import io
import marshal
import pickle
import pkgutil
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from sweep.plugins.description import code_digest
from sweep.plugins.faults import PluginChanged, SourceLine, blaming, definition_of
from sweep.plugins.modules import Module, fresh_imports, is_users_module
from sweep.settings.registry import Learned

_LOCK_FACTORIES = {type(make()): make for make in (threading.Lock, threading.RLock)}
_open_lock = threading.RLock()  # each device has its threads, and opening changes `sys.modules`


@dataclass(frozen=True, eq=False)
class Packed:
    """A user's function, pickled, with all that a worker needs to run it."""

    name: str
    definition: SourceLine | None
    pickled: bytes = field(repr=False)
    code_digest: str
    path: list[str] = field(repr=False)  # where modules that it imports as it runs are looked for
    sources: dict[str, Module] = field(repr=False, default_factory=dict)  # and the text of those

    @classmethod
    def of(cls, name: str, function: Callable[..., Any], path: list[str]) -> Packed:
        """Packs a function. Users' modules go by value, so that no worker has another version of them."""
        modules = _users_modules_to_register()
        definition = definition_of(function)
        with blaming(name, definition), contextlib.ExitStack() as stack:
            for module in modules:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            file = io.BytesIO()
            _Packer(file).dump(function)
            return cls(name, definition, file.getvalue(), code_digest(function), path)

    @functools.cached_property
    def key(self) -> str:
        """A hash of the content, under which a worker caches it."""
        metadata = repr((self.name, self.definition, self.path, self.sources)).encode()
        return hashlib.sha256(self.pickled + metadata).hexdigest()

    @contextlib.contextmanager
    def opened(self, *, recording: bool = False) -> Iterator[Callable[..., Any]]:
        """Unpickles the function, for a block in which any failure is reported as the plug-in's.

        With `recording`, the user's modules that it imports in the block are added to `sources`.
        """
        needs_imports = recording or self.sources
        imports = fresh_imports(self.path, self.sources) if needs_imports else contextlib.nullcontext()
        with _open_lock, blaming(self.name, self.definition), imports:
            yield pickle.loads(self.pickled)


class Traits(NamedTuple):
    """Facts about a plug-in that validating it has shown."""

    has_products: bool = False  # of matrices: its own, or the network's
    has_own_weights: bool = False  # an optimizer's, which are evaluated in place of those that it trains
    files: tuple[tuple[str, str], ...] = ()  # the path and hash of each that a task opens
    first_draw: str = ""  # a hash of a task's data for seed 0
    learned: tuple[Learned, ...] = ()  # the arguments of an activation that are trained
    needs_rows: bool = True  # a metric's


@dataclass(frozen=True, order=True)
class Bound:
    """A plug-in with the options that its code depends on. Its other options are data, one value per run."""

    fingerprint: str  # a hash of what it computes, spelt as a plug-in's name
    packed: Packed = field(compare=False)
    fixed: dict[str, Any] = field(compare=False)  # the options that its code depends on
    traced: tuple[str, ...] = field(compare=False)  # the names of the others
    trial: Any = field(compare=False, default=None)  # the role, arguments and context it was validated with
    traits: Traits = field(compare=False, default=Traits())

    @property
    def role(self) -> str:
        return self.trial[0] if self.trial else ""

    def arguments(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the function's keyword arguments, given one run's values of the traced options."""
        return self.fixed | {name: options[name] for name in self.traced}

    def require_same_hash(self, rehash: Callable[[], str], expected: str, what: str) -> None:
        """Stops the sweep if hashing the plug-in again gives another result. `what` names the cause."""
        with blaming(self.packed.name, self.packed.definition):
            if rehash() != expected:
                raise PluginChanged(what)


def _users_modules_to_register() -> list[ModuleType]:
    """Returns the user's top-level modules that cloudpickle does not yet pickle by value."""
    registered = cloudpickle.list_registry_pickle_by_value()
    names = [name for name in list(sys.modules) if "." not in name and name not in registered]
    modules = {sys.modules[name] for name in names if is_users_module(name)}
    return [module for module in modules if isinstance(module, ModuleType) and module.__name__ in names]


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that also takes things which are common in JAX code, but cloudpickle loses or refuses."""

    def reducer_override(self, item: Any) -> Any:
        item_type = type(item)
        if isinstance(item, CodeType):  # with its file's name, for error messages
            return marshal.loads, (marshal.dumps(item),)
        if isinstance(item, type):
            return _with_pytree_registration(item, super().reducer_override(item))
        if item_type.__module__.startswith("jax") and item_type.__name__.startswith("custom_vjp"):
            return object.__new__, (item_type,), vars(item)
        if isinstance(item, FunctionType):
            try:
                return super().reducer_override(item)
            except NameError:  # an annotation names a type that only a type checker imports
                return super().reducer_override(_with_text_annotations(item))
        if item_type in _LOCK_FACTORIES:
            return _LOCK_FACTORIES[item_type], ()
        if hasattr(item_type, "cache_clear"):
            return _reduce_cached_function(item) or super().reducer_override(item)
        return super().reducer_override(item)


def _reduce_cached_function(cached: Any) -> tuple[Any, ...] | None:
    """Says how to pickle a function with a cache: the user's by value, and one of JAX's by its name.

    Returns None if it is neither.
    """
    function = getattr(cached, "__wrapped__", None)
    if isinstance(function, FunctionType) and is_users_module(function.__module__):
        return functools.cache, (function,)
    jax_modules = [name for name in list(sys.modules) if name.startswith("jax.")]
    for module in jax_modules:
        for name, value in vars(sys.modules[module]).items():
            if value is cached:
                return pkgutil.resolve_name, (f"{module}:{name}",)
    return None


def _with_text_annotations(function: FunctionType) -> FunctionType:
    """Copies a function, with its annotations as text."""
    copy = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    for name in ("__name__", "__qualname__", "__module__", "__defaults__", "__kwdefaults__", "__dict__"):
        setattr(copy, name, getattr(function, name))
    copy.__annotations__ = annotationlib.get_annotations(function, format=annotationlib.Format.STRING)
    return copy


def _with_pytree_registration(cls: type, reduced: Any) -> Any:
    """Extends cloudpickle's reduction of a pytree class, so that unpickling registers it with JAX again.

    A class that goes by value, as that of an optimizer's state may, is a new one to the worker's JAX.
    """
    jax = sys.modules.get("jax")
    goes_by_value = isinstance(reduced, tuple) and len(reduced) == 6  # the last item sets the class's state
    if not (jax and goes_by_value and jax.tree_util.is_tree_node(cls)):
        return reduced
    equinox = sys.modules.get("equinox")
    if equinox and issubclass(cls, equinox.Module):
        return _with_equinox_fields(cls, reduced)
    if hasattr(cls, "tree_unflatten"):
        register = jax.tree_util.register_pytree_node_class
    elif dataclasses.is_dataclass(cls):
        register = _dataclass_registration(jax, cls)
    else:
        return reduced
    make, arguments, state, _, _, set_state = reduced
    return make, arguments, (set_state, state, register), None, None, _set_state_and_register


def _with_equinox_fields(cls: type, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
    """Declares a module's fields in the empty class that cloudpickle makes first and fills in later.

    Equinox registers a class as it is made, with the fields that it has then.
    """
    make, (metaclass, name, bases, namespace, *others), *rest = reduced
    fields = dataclasses.fields(cls)
    declared: dict[str, Any] = {
        attribute.name: dataclasses.field(metadata={"static": attribute.metadata.get("static", False)})
        for attribute in fields
    }
    declared["__annotations__"] = dict.fromkeys(declared, object)
    declared["__init__"] = _no_init  # or the dataclass would make one, and check the order of its defaults
    return make, (metaclass, name, bases, namespace | declared, *others), *rest


def _no_init(self: Any) -> None:
    pass


def _dataclass_registration(jax: ModuleType, cls: type) -> Callable[[type], Any]:
    """Returns a function that registers a copy of a dataclass with the same data and static fields."""
    names = [attribute.name for attribute in dataclasses.fields(cls)]
    # Each field of the example holds its own name, so its leaves name the data fields.
    example: object = object.__new__(cls)
    for name in names:
        object.__setattr__(example, name, name)
    leaves = jax.tree.leaves(example)
    static = [name for name in names if name not in leaves]
    return functools.partial(jax.tree_util.register_dataclass, data_fields=leaves, meta_fields=static)


def _set_state_and_register(cls: type, parts: tuple[Any, ...]) -> None:
    """Finishes unpickling a pytree class."""
    set_state, state, register = parts
    set_state(cls, state)
    with contextlib.suppress(ValueError):  # it is registered already
        register(cls)
