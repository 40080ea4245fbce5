"""A hash of a function's code and of all that it reaches in the user's own modules."""

import contextlib
import dis
import hashlib
import io
import pickle
from collections.abc import Callable, Iterator
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

from sweep.plugins.modules import is_users, is_users_file


def code_digest(function: Callable[..., Any] | CodeType) -> str:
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
            return [(each.opname, each.argval) for each in dis.get_instructions(item) if each.opname != "NOP"]
        if isinstance(item, PurePath):  # what the file holds is hashed when it is read
            return [item.suffix]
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
    if name == "__annotate_func__":  # it captures the whole class, with its docstring and line number
        return False
    return isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))


def _captured(function: FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not yet assigned
            values.append(cell.cell_contents)
    return values


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in (each for each in code.co_consts if isinstance(each, CodeType)):
        yield from _instructions(inner)


def _reached_by(function: FunctionType) -> list[Any]:
    """Of a user's module, only the attributes that the code names."""
    names, attributes = (
        sorted(
            {each.argval for each in _instructions(function.__code__) if each.opname in kinds} - {"__file__"}
        )
        for kinds in (("LOAD_GLOBAL", "LOAD_NAME"), ("LOAD_ATTR", "LOAD_METHOD"))
    )
    reached, modules = _captured(function), set()
    reached += [function.__globals__[name] for name in names if name in function.__globals__]
    for each in reached:
        if isinstance(each, ModuleType) and is_users(each.__name__) and each not in modules:
            modules.add(each)
            reached += [vars(each)[name] for name in attributes if name in vars(each)]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, reached]
