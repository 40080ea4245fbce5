"""A hash of a function's code and of all that it reaches in the user's own modules.

The hash goes into run ids, so any change to the pickled bytes retrains stored runs. Even a tuple in place of
a list, or another order, is such a change.
"""

import contextlib
import dis
import hashlib
import io
import pickle
from collections.abc import Callable, Iterator
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

from sweep.plugins.modules import is_users_file, is_users_module

_PICKLE_PROTOCOL = 5


def code_digest(function: Callable[..., Any] | CodeType) -> str:
    file = io.BytesIO()
    _Describer(file).dump(function)
    return hashlib.sha256(file.getbuffer()).hexdigest()


def reached_code(function: Callable[..., Any]) -> list[FunctionType | type]:
    """Lists the user's functions and classes that a function reaches, itself first."""
    describer = _Describer(io.BytesIO())
    describer.dump(function)
    return describer.users_code


def named_values(function: FunctionType) -> list[tuple[str, Any]]:
    """Lists the global values that a function uses, with their names."""
    names = _names_loaded(function.__code__, ("LOAD_GLOBAL", "LOAD_NAME"))
    return [(name, function.__globals__[name]) for name in names if name in function.__globals__]


class _Describer(pickle.Pickler):
    """Writes what code does and reaches, without its paths, line numbers and docstrings.

    The output is only ever hashed, and cannot be unpickled.
    """

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=_PICKLE_PROTOCOL)
        self.fast = True  # no references back, which would depend on which equal objects are the same
        self.users_code: list[FunctionType | type] = []
        self._seen: dict[int, Any] = {}  # it holds the objects, so that their ids are not reused

    def persistent_id(self, item: Any) -> Any:
        """Returns what to write in place of `item`, or None to pickle it as usual."""
        if isinstance(item, set | frozenset):
            return sorted(item, key=repr)
        if isinstance(item, ModuleType):
            return [item.__name__]
        if isinstance(item, CodeType):
            return _describe_code(item)
        if isinstance(item, PurePath):  # what the file holds is hashed when it is read
            return [item.suffix]

        is_users_class = isinstance(item, type) and is_users_module(item.__module__)
        is_users_function = isinstance(item, FunctionType) and is_users_file(item.__code__.co_filename)
        may_contain_itself = (
            is_users_class
            or is_users_function
            or isinstance(item, list | dict)
            or is_users_module(type(item).__module__)
        )
        if may_contain_itself:
            if id(item) in self._seen:
                return ["again"]
            self._seen[id(item)] = item

        if is_users_class or is_users_function:
            self.users_code.append(item)
        if is_users_class:
            return _describe_class(item)
        if is_users_function:
            return _describe_function(item)
        if isinstance(item, FunctionType):  # a library's
            return [item.__qualname__, _closure_values(item)]
        if hasattr(type(item), "__get__") and hasattr(item, "__wrapped__"):  # a decorated function
            return [item.__wrapped__]
        return None

    def reducer_override(self, item: Any) -> Any:
        """Writes only the type's name of what pickle refuses, such as a logger or a dict's view.

        Those can still be part of a plug-in, since cloudpickle takes them.
        """
        if isinstance(item, type):
            return NotImplemented
        try:
            return item.__reduce_ex__(_PICKLE_PROTOCOL)
        except TypeError:
            return str, (type(item).__qualname__,)


def _describe_code(code: CodeType) -> list[Any]:
    return [
        (instruction.opname, instruction.argval)
        for instruction in dis.get_instructions(code)
        if instruction.opname != "NOP"
    ]


def _describe_class(cls: type) -> list[Any]:
    """Returns a class's bases and the members that decide what it does. A property counts as its getter."""
    members = {name: getattr(member, "fget", member) for name, member in vars(cls).items()}
    behaviour = {name: member for name, member in members.items() if _is_behaviour(name, member)}
    return [cls.__bases__, behaviour]


def _is_behaviour(name: str, member: Any) -> bool:
    """Tells a class's methods and constants from what Python keeps in it for its own use."""
    if name == "__annotate_func__":  # it captures the whole class, with its docstring and line number
        return False
    return isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))


def _describe_function(function: FunctionType) -> list[Any]:
    return [function.__code__, function.__defaults__, function.__kwdefaults__, _reachable_values(function)]


def _reachable_values(function: FunctionType) -> list[Any]:
    """Returns the captured and global values that a function uses.

    Where one is a module of the user's, that module's attributes follow, but only those that the code names.
    """
    attribute_names = _names_loaded(function.__code__, ("LOAD_ATTR", "LOAD_METHOD"))
    values = _closure_values(function)
    values += [value for _, value in named_values(function)]
    visited_modules = set()
    for value in values:  # the list grows meanwhile, so modules within modules are visited too
        if isinstance(value, ModuleType) and is_users_module(value.__name__) and value not in visited_modules:
            visited_modules.add(value)
            attributes = vars(value)
            values += [attributes[name] for name in attribute_names if name in attributes]
    return values


def _closure_values(function: FunctionType) -> list[Any]:
    values = []
    for variable in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not yet assigned
            values.append(variable.cell_contents)
    return values


def _names_loaded(code: CodeType, opnames: tuple[str, ...]) -> list[str]:
    """Returns the names that these kinds of instruction load, sorted. `__file__`, a path, is left out."""
    names = {instruction.argval for instruction in _instructions(code) if instruction.opname in opnames}
    return sorted(names - {"__file__"})


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yields the instructions of some code and of all the functions and classes that it defines."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
