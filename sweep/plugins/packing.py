"""A function with its helpers and captured values, as bytes: to be sent to workers, and to be hashed."""

from __future__ import annotations

import contextlib
import hashlib
import io
import marshal
import pickle
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from sweep.plugins.faults import Place, blaming, definition_of
from sweep.plugins.modules import fresh_imports, is_users, is_users_file


@dataclass(frozen=True, eq=False)
class Packed:
    name: str
    definition: Place | None
    pickled: bytes = field(repr=False)
    code_digest: str
    path: list[str] = field(repr=False)  # where modules that it imports as it runs are looked for
    sources: dict[str, bytes] = field(repr=False, default_factory=dict)  # and the text of those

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
            return cls(name, definition, file.getvalue(), _code_digest(function), path)

    @contextlib.contextmanager
    def opened(self, *, recording: bool = False) -> Iterator[Callable[..., Any]]:
        """The function, within a block that blames it for any failure."""
        imports = fresh_imports(self.path, self.sources) if recording or self.sources else None
        with blaming(self.name, self.definition), imports or contextlib.nullcontext():
            yield pickle.loads(self.pickled)


@dataclass(frozen=True, order=True)
class Bound:
    """A plug-in with the options that its code depends on. Its other options are data, one value per run."""

    token: str  # a hash of what it computes, spelt as a plug-in's name
    packed: Packed = field(compare=False)
    fixed: dict[str, Any] = field(compare=False)
    traced: tuple[str, ...] = field(compare=False)


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, item: Any) -> Any:
        """cloudpickle would drop the file name of code, which a fault's message needs."""
        if isinstance(item, CodeType):
            return marshal.loads, (marshal.dumps(item),)
        return super().reducer_override(item)


def _code_digest(function: Callable[..., Any]) -> str:
    _Describer(file := io.BytesIO()).dump(function)
    return hashlib.sha256(file.getbuffer()).hexdigest()


class _Describer(pickle.Pickler):
    """Writes what code does and reaches, without its paths, line numbers and docstrings."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=5)
        self.fast = True  # no references back, which would depend on which equal objects are the same
        self._seen: dict[int, Any] = {}

    def persistent_id(self, item: Any) -> Any:
        if isinstance(item, set | frozenset):
            return sorted(item, key=repr)
        if isinstance(item, ModuleType):
            return [item.__name__]
        if isinstance(item, CodeType):
            return [item.co_code, item.co_names, item.co_consts]
        is_own_class = isinstance(item, type) and is_users(item.__module__)
        is_own_function = isinstance(item, FunctionType) and is_users_file(item.__code__.co_filename)
        if (
            is_own_class
            or is_own_function
            or isinstance(item, list | dict)
            or is_users(type(item).__module__)
        ):
            if id(item) in self._seen:
                return ["again"]
            self._seen[id(item)] = item
        if is_own_class:
            members = {name: getattr(each, "fget", each) for name, each in vars(item).items()}
            return [
                item.__bases__,
                {name: each for name, each in members.items() if _is_behaviour(name, each)},
            ]
        if isinstance(item, FunctionType):
            return _reached_by(item) if is_own_function else [item.__qualname__, _captured(item)]
        return [item.__wrapped__] if hasattr(type(item), "__get__") and hasattr(item, "__wrapped__") else None

    def reducer_override(self, item: Any) -> Any:
        """What only cloudpickle can write, such as a logger or a dict's view, counts by its type."""
        if isinstance(item, type):
            return NotImplemented
        try:
            return item.__reduce_ex__(5)
        except TypeError:
            return str, (type(item).__qualname__,)


def _is_behaviour(name: str, member: Any) -> bool:
    return isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))


def _captured(function: FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not yet assigned
            values.append(cell.cell_contents)
    return values


def _names_in(code: CodeType) -> set[str]:
    return {*code.co_names}.union(*(_names_in(each) for each in code.co_consts if isinstance(each, CodeType)))


def _reached_by(function: FunctionType) -> list[Any]:
    """Of a user's module, only the attributes that the code names."""
    code, names = function.__code__, sorted(_names_in(function.__code__))
    reached, modules = _captured(function), set()
    reached += [function.__globals__[name] for name in names if name in function.__globals__]
    for each in reached:
        if isinstance(each, ModuleType) and is_users(each.__name__) and each not in modules:
            modules.add(each)
            reached += [vars(each)[name] for name in names if name in vars(each)]
    constants = tuple(None if each is function.__doc__ else each for each in code.co_consts)
    return [code.replace(co_consts=constants), function.__defaults__, function.__kwdefaults__, reached]
