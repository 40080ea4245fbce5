"""Tells users' modules from installed libraries, and imports the former afresh.

A user may edit a module at any time, whereas a library stays as it is.
"""

import contextlib
import functools
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import NamedTuple

_LIBRARIES = ("sweep", "jax", "jaxlib", "optax", "numpy")  # even where they are installed from a checkout
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_MAIN_MODULES = ("__main__", "__mp_main__")

_known_libraries: set[str] = set()  # there are thousands, and a task's modules are sought for each seed


class Module(NamedTuple):
    """The source of one of the user's modules."""

    file: str
    text: bytes


@functools.cache
def is_users_file(path: str) -> bool:
    """Tells whether a file is the user's own, and no part of Python or of a library."""
    if path.startswith("<frozen") or path.endswith(".pyx"):
        return False
    if _LIBRARY_FOLDERS.intersection(Path(path).parts):
        return False
    library_paths = filter(None, map(_module_path, _LIBRARIES))
    roots = [sysconfig.get_path("stdlib"), *library_paths]
    return not any(Path(path).is_relative_to(root.removesuffix("__init__.py")) for root in roots)


def is_users_module(name: str) -> bool:
    """Tells whether a module is the user's own. One that was made in memory, as a notebook's is, counts."""
    package = name.partition(".")[0]
    if package in _MAIN_MODULES or package not in sys.modules:
        return True
    path = _module_path(package)
    if path:
        return is_users_file(path)
    return getattr(sys.modules[package], "__spec__", None) is None


def stays_imported(name: str) -> bool:
    """Tells whether this process has a module that `fresh_imports` would not import anew.

    Those are the main script, libraries, and modules that were made in memory.
    """
    if name not in sys.modules:
        return False
    return name in _MAIN_MODULES or not is_users_module(name) or not _module_path(name)


@contextlib.contextmanager
def fresh_imports(path: Sequence[str], sources: dict[str, Module]) -> Iterator[None]:
    """Imports users' modules anew within this block, and forgets them after it.

    They come from `sources`, which needs no disk. Others are looked for along `path`, and added to `sources`.
    """
    importlib.invalidate_caches()
    hidden = _pop_users_modules()
    finder = _Finder(path, sources)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        _pop_users_modules()
        sys.modules.update(hidden)


def _pop_users_modules() -> dict[str, ModuleType]:
    """Removes from `sys.modules` those of the user's that came from files, and returns them."""
    names = set(sys.modules).difference(_MAIN_MODULES, _known_libraries)
    _known_libraries.update(name for name in names if not is_users_module(name))
    return {name: sys.modules.pop(name) for name in names - _known_libraries if _module_path(name)}


def _module_path(name: str) -> str | None:
    """Returns the file of an imported module, or the first folder of a namespace package."""
    module = sys.modules.get(name)
    attributes = vars(module) if isinstance(module, ModuleType) else {}
    if attributes.get("__file__"):
        return attributes["__file__"]
    namespace_folders = getattr(attributes.get("__path__"), "_path", [])
    return next(iter(namespace_folders), None)


class _Finder:
    """An import finder that serves users' modules from `sources`, and adds those that it has to look for."""

    def __init__(self, path: Sequence[str], sources: dict[str, Module]) -> None:
        self._path = path
        self._sources = sources

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name in sys.stdlib_module_names:
            return None
        if name not in self._sources:
            spec = self._search(name, path)
            if spec is None:
                return None
            if not (isinstance(spec.loader, SourceFileLoader) and is_users_file(spec.loader.path)):
                self._record_namespace_package(name, spec)
                return spec
            file = spec.loader.path
            self._sources[name] = Module(file, Path(file).read_bytes())
        file, text = self._sources[name]
        return importlib.util.spec_from_file_location(name, file, loader=_Loader(name, file, text))

    def _search(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """Looks for a module with Python's own finder, and then with those that come after it.

        An editable installation can have such a finder.
        """
        later_finders = sys.meta_path[sys.meta_path.index(PathFinder) + 1 :]
        spec = PathFinder.find_spec(name, self._path if path is None else path)
        for finder in later_finders:
            if spec is None and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, path)
        return spec

    def _record_namespace_package(self, name: str, spec: ModuleSpec) -> None:
        """Adds an empty source if the module is a folder of the user's without an `__init__.py`.

        Such a folder has no text, but its modules need it as their package.
        """
        if spec.loader:
            return
        folders = spec.submodule_search_locations or ()
        folder = next(filter(is_users_file, folders), None)
        if folder:
            self._sources[name] = Module(str(Path(folder, "__init__.py")), b"")


class _Loader(SourceFileLoader):
    """Loads a module from its text.

    It leaves cached bytecode alone, since that misses an edit which keeps a file's size and second.
    """

    def __init__(self, name: str, path: str, text: bytes) -> None:
        super().__init__(name, path)
        self._text = text

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self._text, self.path)

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return SourceFileLoader, (self.name, self.path)
