"""Users' modules, which may have been edited at any time, apart from installed libraries, which have not."""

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
_MAIN = ("__main__", "__mp_main__")

_known_libraries: set[str] = set()  # there are thousands, and a task's modules are sought for each seed


class Module(NamedTuple):
    file: str
    text: bytes


@functools.cache
def is_users_file(path: str) -> bool:
    if (
        path.startswith("<frozen")
        or path.endswith(".pyx")
        or {"site-packages", "dist-packages"} & {*Path(path).parts}
    ):
        return False
    homes = [sysconfig.get_path("stdlib"), *filter(None, map(_location, _LIBRARIES))]
    return not any(Path(path).is_relative_to(home.removesuffix("__init__.py")) for home in homes)


def is_users(module: str) -> bool:
    """One that was made in memory, as a notebook's is, counts too."""
    top = module.partition(".")[0]
    if top in _MAIN or top not in sys.modules:
        return True
    path = _location(top)
    return is_users_file(path) if path else getattr(sys.modules[top], "__spec__", None) is None


def is_kept(module: str) -> bool:
    """Tells whether this process has a module that `fresh_imports` would not import anew.

    Those are the main script, libraries, and modules that were made in memory.
    """
    return module in sys.modules and (module in _MAIN or not is_users(module) or not _location(module))


@contextlib.contextmanager
def fresh_imports(path: Sequence[str], sources: dict[str, Module]) -> Iterator[None]:
    """Users' modules are imported anew within this block, and forgotten after it.

    They come from `sources`, which needs no disk. Others are looked for along `path`, and added to it.
    """

    def take_out() -> dict[str, ModuleType]:
        names = {*sys.modules}.difference(_MAIN, _known_libraries)
        _known_libraries.update(name for name in names if not is_users(name))
        return {name: sys.modules.pop(name) for name in names - _known_libraries if _location(name)}

    importlib.invalidate_caches()
    hidden, finder = take_out(), _Finder(path, sources)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        take_out()
        sys.modules.update(hidden)


def _location(name: str) -> str | None:
    module = sys.modules.get(name)
    found = vars(module) if isinstance(module, ModuleType) else {}
    return found.get("__file__") or next(iter(getattr(found.get("__path__"), "_path", [])), None)


class _Finder:
    def __init__(self, path: Sequence[str], sources: dict[str, Module]) -> None:
        self._path, self._sources = path, sources

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name in sys.stdlib_module_names:
            return None
        if name not in self._sources:
            spec = self._search(name, path)
            if spec and isinstance(spec.loader, SourceFileLoader) and is_users_file(file := spec.loader.path):
                self._sources[name] = Module(file, Path(file).read_bytes())
            else:
                # A folder without an `__init__.py` has no text, but its modules need it as their package.
                folders = spec.submodule_search_locations if spec and not spec.loader else None
                if folder := next(filter(is_users_file, folders or ()), None):
                    self._sources[name] = Module(str(Path(folder, "__init__.py")), b"")
                return spec
        file, text = self._sources[name]
        return importlib.util.spec_from_file_location(name, file, loader=_Loader(name, file, text))

    def _search(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        """An editable installation can have a finder of its own, which comes after Python's."""
        finders = sys.meta_path[sys.meta_path.index(PathFinder) + 1 :]
        later = (each.find_spec(name, path) for each in finders if hasattr(each, "find_spec"))
        found = PathFinder.find_spec(name, self._path if path is None else path)
        return found or next(filter(None, later), None)


class _Loader(SourceFileLoader):
    """Leaves cached bytecode alone: that misses an edit which keeps a file's size and second."""

    def __init__(self, name: str, path: str, text: bytes) -> None:
        super().__init__(name, path)
        self._text = text

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self._text, self.path)

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return SourceFileLoader, (self.name, self.path)
