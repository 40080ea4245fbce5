"""Users' modules, which may have been edited at any time, apart from installed libraries, which have not."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

_LIBRARIES = ("sweep", "jax", "jaxlib", "optax", "numpy")  # even where they are installed from a checkout
_MAIN = ("__main__", "__mp_main__")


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


@contextlib.contextmanager
def fresh_imports(path: Sequence[str], sources: dict[str, bytes]) -> Iterator[None]:
    """Users' modules are imported anew within this block, and forgotten after it.

    They are looked for along `path`. Their text comes from `sources` if it is there, and else goes into it.
    """

    def take_out() -> dict[str, ModuleType]:
        names = [name for name in [*sys.modules] if name not in _MAIN and _location(name) and is_users(name)]
        return {name: sys.modules.pop(name) for name in names}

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
    def __init__(self, path: Sequence[str], sources: dict[str, bytes]) -> None:
        self._path, self._sources = path, sources

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name in sys.stdlib_module_names:
            return None
        spec = PathFinder.find_spec(name, self._path if path is None else path)
        if spec and isinstance(spec.loader, SourceFileLoader) and is_users_file(spec.loader.path):
            spec.loader = _Loader(name, spec.loader.path, self._sources)
        return spec


class _Loader(SourceFileLoader):
    """Leaves cached bytecode alone: that misses an edit which keeps a file's size and second."""

    def __init__(self, name: str, path: str, sources: dict[str, bytes]) -> None:
        super().__init__(name, path)
        self._sources = sources

    def get_code(self, fullname: str) -> CodeType:
        if self.path not in self._sources:
            self._sources[self.path] = self.get_data(self.path)
        return self.source_to_code(self._sources[self.path], self.path)

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return SourceFileLoader, (self.name, self.path)
