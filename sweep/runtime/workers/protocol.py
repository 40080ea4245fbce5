"""The messages between the scheduler and a worker, and the functions that a worker is asked to call."""

from __future__ import annotations

import io
import pickle
import threading
import time
from typing import TYPE_CHECKING, Any, NamedTuple

import cachetools

from sweep._util.memory import is_out_of_memory
from sweep.data.tasks.generated import DatasetRef
from sweep.data.tasks.source import CacheMiss
from sweep.errors import InputError
from sweep.plugins.collection import PluginInfo, Request, fingerprint_of
from sweep.plugins.packing import Bound, Packed
from sweep.spec.results import Paused, Results
from sweep.spec.tile import Tile

if TYPE_CHECKING:
    from sweep.data.tasks.source import Source

_PLUGIN_CACHE_BYTES = 512 << 20
_MAX_CACHED_CHECKS = 1 << 14


class TileRequest(NamedTuple):
    """Asks a worker to train a tile for a while.

    It only names the tile's plug-ins and tables. A worker that lacks one answers with a `CacheMiss`.
    """

    tile: bytes  # from `pickle_tile`
    plugins: list[str]
    paused: Paused | None  # the state to resume from
    seconds: float  # after which the tile pauses
    sweep_id: str | None  # only for a remote worker, which may have other files or libraries than the caller
    is_for_timing: bool


class OutOfMemory(NamedTuple):
    message: str


class NoKernel(NamedTuple):
    """The tile's GPU kernel could not be built or launched."""

    reason: str


class Timed(NamedTuple):
    """The answer to a request for timing."""

    step_seconds: float


type Outcome = Timed | Results | Paused | CacheMiss | OutOfMemory | NoKernel


def pickle_tile(tile: Tile) -> tuple[bytes, dict[str, Packed]]:
    """Pickles a tile without its plug-ins, and returns those separately, by name."""
    file = io.BytesIO()
    pickler = _TilePickler(file)
    pickler.dump(tile)
    return file.getvalue(), pickler.plugins


class _TilePickler(pickle.Pickler):
    """Writes each plug-in's name in place of its content."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.plugins: dict[str, Packed] = {}

    def persistent_id(self, item: Any) -> str | None:
        if type(item) is not Packed:
            return None
        self.plugins[item.key] = item
        return item.key


class _TileUnpickler(pickle.Unpickler):
    """Puts the plug-ins back."""

    def __init__(self, tile: bytes, plugins: dict[str, Any]) -> None:
        super().__init__(io.BytesIO(tile))
        self._plugins = plugins

    def persistent_load(self, name: str) -> Packed:
        return self._plugins[name]


# The rest runs in a worker.

_plugin_cache = cachetools.LRUCache[str, Packed](
    _PLUGIN_CACHE_BYTES, getsizeof=lambda plugin: min(len(plugin.pickled), _PLUGIN_CACHE_BYTES)
)
_plugin_cache_lock = threading.Lock()


def train_tiles(requests: list[TileRequest], supplied: dict[str, Any]) -> list[Outcome]:
    """Trains tiles in turn, given the data and plug-ins that this worker has asked for.

    It leaves the rest undone once a tile does not finish, or they have taken too long.
    """
    start = time.monotonic()
    outcomes = []
    for request in requests:
        outcome = _train_tile(request, supplied)
        outcomes.append(outcome)
        if not isinstance(outcome, Results) or time.monotonic() - start > request.seconds:
            break
    return outcomes


def validate_plugin(request: Request) -> PluginInfo:
    """Validates a plug-in. Like `draw_sources`, it lets the caller name an engine function without JAX."""
    from sweep.engine.validation import validate

    return validate(request)


def draw_sources(references: list[DatasetRef]) -> list[Source]:
    """Generates tasks' data, for a remote worker that would not draw the same."""
    from sweep.engine import sources

    return sources.draw(references)


def _train_tile(request: TileRequest, supplied: dict[str, Any]) -> Outcome:
    import jax

    from sweep.engine.layouts.kernel.training import KernelError
    from sweep.engine.loop import train
    from sweep.engine.timing import step_seconds

    plugins = _look_up_plugins(request.plugins, supplied)
    missing = [name for name, plugin in plugins.items() if plugin is None]
    if missing:
        return CacheMiss(missing)
    tile = _TileUnpickler(request.tile, plugins).load()

    differing_tasks: set[str] = set()
    if request.sweep_id:
        _require_same_plugins(tile, request.sweep_id)
        differing_tasks = _differing_tasks(tile, request.sweep_id)
    try:
        if request.is_for_timing:
            measured = step_seconds(tile, supplied, differing_tasks)
            return measured if isinstance(measured, CacheMiss) else Timed(measured)
        return train(tile, supplied, differing_tasks, request.paused, request.seconds)
    except KernelError as error:
        return NoKernel(str(error))
    except (MemoryError, ValueError, jax.errors.JaxRuntimeError) as error:
        if is_out_of_memory(error):
            return OutOfMemory(str(error).partition("\n")[0])
        raise


def _look_up_plugins(names: list[str], supplied: dict[str, Any]) -> dict[str, Packed | None]:
    """Finds plug-ins in the cache or among those supplied, and caches the latter."""
    with _plugin_cache_lock:
        plugins = {name: _plugin_cache.get(name) or supplied.get(name) for name in names}
        _plugin_cache.update({name: plugin for name, plugin in plugins.items() if plugin})
    return plugins


def _require_same_plugins(tile: Tile, sweep_id: str) -> None:
    """Raises if a plug-in of the tile computes something else here than on the caller's machine."""
    metrics = [metric.plugin for metric in tile.metrics.all if metric.plugin]
    for plugin in (*tile.program.spec.plugins, *metrics):
        difference = _difference_from_caller(plugin, sweep_id)
        if difference:
            raise InputError(
                f"{plugin.packed.name} does not compute on the cluster what it does here. Give the workers "
                "the same libraries, and read files or variables outside the function, at import. "
                f"{difference}"
            )


def _differing_tasks(tile: Tile, sweep_id: str) -> set[str]:
    """Returns the fingerprints of the tasks that differ here, say for lack of a file.

    Unlike other plug-ins they may differ, since the caller can send their data.
    """
    tasks = {
        source.data.plugin for source in tile.sources if isinstance(source, DatasetRef) and source.data.plugin
    }
    return {task.fingerprint for task in tasks if _difference_from_caller(task, sweep_id)}


@cachetools.cached(
    cachetools.LRUCache(_MAX_CACHED_CHECKS),
    key=lambda plugin, sweep_id: (plugin.fingerprint, sweep_id),
    lock=threading.Lock(),
)
def _difference_from_caller(plugin: Bound, sweep_id: str) -> str | None:
    """Hashes a plug-in here, once for each sweep, and says how it differs from the caller's if it does."""
    role, arguments, context = plugin.trial
    try:
        info = validate_plugin(Request(role, plugin.packed, arguments, context))
    except InputError as error:
        return f"There it fails: {error}"
    return None if fingerprint_of(role, info) == plugin.fingerprint else "There it has another hash."
