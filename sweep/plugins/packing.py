"""A function with its helpers and captured values, as bytes for workers."""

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
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from sweep.plugins.description import code_digest
from sweep.plugins.faults import Place, blaming, definition_of
from sweep.plugins.modules import Module, fresh_imports, is_users

_LOCKS = {type(make()): make for make in (threading.Lock, threading.RLock)}
_opening = threading.RLock()  # each device has its threads, and opening changes `sys.modules`


@dataclass(frozen=True, eq=False)
class Packed:
    name: str
    definition: Place | None
    pickled: bytes = field(repr=False)
    code_digest: str
    path: list[str] = field(repr=False)  # where modules that it imports as it runs are looked for
    sources: dict[str, Module] = field(repr=False, default_factory=dict)  # and the text of those

    @classmethod
    def of(cls, name: str, function: Callable[..., Any], path: list[str]) -> Packed:
        """Users' modules go by value, so that no worker can have another version of them."""
        registered = cloudpickle.list_registry_pickle_by_value()
        names = [each for each in [*sys.modules] if "." not in each and each not in registered]
        modules = [sys.modules[each] for each in names if is_users(each)]
        modules = [each for each in {*modules} if isinstance(each, ModuleType) and each.__name__ in names]
        with blaming(name, definition := definition_of(function)), contextlib.ExitStack() as stack:
            for module in modules:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            _Packer(file := io.BytesIO()).dump(function)
            return cls(name, definition, file.getvalue(), code_digest(function), path)

    @functools.cached_property
    def key(self) -> str:
        """What a worker knows it by."""
        about = repr((self.name, self.definition, self.path, self.sources)).encode()
        return hashlib.sha256(self.pickled + about).hexdigest()

    @contextlib.contextmanager
    def opened(self, *, recording: bool = False) -> Iterator[Callable[..., Any]]:
        """The function, within a block that blames it for any failure."""
        imports = fresh_imports(self.path, self.sources) if recording or self.sources else None
        with _opening, blaming(self.name, self.definition), imports or contextlib.nullcontext():
            yield pickle.loads(self.pickled)


class Traits(NamedTuple):
    """What trying a plug-in out has shown of it."""

    has_products: bool = False  # of matrices: its own, or the network's
    has_own_weights: bool = False  # an optimizer's, which are evaluated in place of those that it trains
    files: tuple[tuple[str, str], ...] = ()  # the path and hash of each that a task opens
    first_draw: str = ""  # a hash of a task's data for seed 0


@dataclass(frozen=True, order=True)
class Bound:
    """A plug-in with the options that its code depends on. Its other options are data, one value per run."""

    fingerprint: str  # a hash of what it computes, spelt as a plug-in's name
    packed: Packed = field(compare=False)
    fixed: dict[str, Any] = field(compare=False)
    traced: tuple[str, ...] = field(compare=False)
    trial: Any = field(compare=False, default=None)  # the role, arguments and context that gave the token
    traits: Traits = field(compare=False, default=Traits())


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    """Also takes what is common in JAX code, and which cloudpickle loses or refuses."""

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, CodeType):  # with its file's name, for a fault's message
            return marshal.loads, (marshal.dumps(item),)
        if isinstance(item, type):
            return _with_registration(item, super().reducer_override(item))
        if type(item).__module__.startswith("jax") and type(item).__name__.startswith("custom_vjp"):
            return object.__new__, (type(item),), vars(item)
        if isinstance(item, FunctionType):
            try:
                return super().reducer_override(item)
            except NameError:  # an annotation names a type that only a type checker imports
                return super().reducer_override(_with_text_annotations(item))
        if type(item) in _LOCKS:
            return _LOCKS[type(item)], ()
        if hasattr(type(item), "cache_clear"):  # a cached function: the user's, or else perhaps one of JAX's
            if isinstance(inner := getattr(item, "__wrapped__", None), FunctionType) and is_users(
                inner.__module__
            ):
                return functools.cache, (inner,)
            for module in (name for name in [*sys.modules] if name.startswith("jax.")):
                for name in (name for name, each in vars(sys.modules[module]).items() if each is item):
                    return pkgutil.resolve_name, (f"{module}:{name}",)
        return super().reducer_override(item)


def _with_text_annotations(function: FunctionType) -> FunctionType:
    """Copies a function, with its annotations as text."""
    copy = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    for name in ("__name__", "__qualname__", "__module__", "__defaults__", "__kwdefaults__", "__dict__"):
        setattr(copy, name, getattr(function, name))
    copy.__annotations__ = annotationlib.get_annotations(function, format=annotationlib.Format.STRING)
    return copy


def _with_registration(kind: type, reduced: Any) -> Any:
    """A class that goes by value must be made a pytree again, as an optimizer's state may be."""
    jax = sys.modules.get("jax")
    if not (jax and isinstance(reduced, tuple) and len(reduced) == 6 and jax.tree_util.is_tree_node(kind)):
        return reduced
    if hasattr(kind, "tree_unflatten"):
        register = jax.tree_util.register_pytree_node_class
    elif dataclasses.is_dataclass(kind):
        example, names = object.__new__(kind), [each.name for each in dataclasses.fields(kind)]
        for name in names:
            object.__setattr__(example, name, name)
        leaves = jax.tree.leaves(example)
        static = [name for name in names if name not in leaves]
        register = functools.partial(jax.tree_util.register_dataclass, data_fields=leaves, meta_fields=static)
    else:
        return reduced
    make, arguments, state, _, _, set_state = reduced
    return make, arguments, (set_state, state, register), None, None, _register


def _register(kind: type, parts: tuple[Any, ...]) -> None:
    set_state, state, register = parts
    set_state(kind, state)
    with contextlib.suppress(ValueError):  # it is one already
        register(kind)
