"""What a worker is asked to do, and how it goes about it."""

from __future__ import annotations

import io
import pickle
import threading
import time
from typing import TYPE_CHECKING, Any, NamedTuple

import cachetools

from sweep._util.memory import is_out_of_memory
from sweep.data.tasks.generated import Drawn
from sweep.data.tasks.source import CacheMiss
from sweep.errors import InputError
from sweep.plugins.collection import PluginInfo, Request, fingerprint_of
from sweep.plugins.packing import Bound, Packed
from sweep.spec.results import Paused, Results
from sweep.spec.tile import Tile

if TYPE_CHECKING:
    from sweep.data.tasks.source import Source

_PLUGIN_BYTES = 512 << 20


class Order(NamedTuple):
    """Train a tile for a while. It names its plug-ins and tables, which a worker gets only if it asks."""

    tile: bytes
    plugins: list[str]
    paused: Paused | None
    seconds: float
    visit: str | None  # names the sweep, for a worker that may have other files or libraries than the caller
    is_for_timing: bool


class OutOfMemory(NamedTuple):
    message: str


class NoKernel(NamedTuple):
    reason: str


class Timed(NamedTuple):
    step_seconds: float


type Outcome = Timed | Results | Paused | CacheMiss | OutOfMemory | NoKernel


def sealed(tile: Tile) -> tuple[bytes, dict[str, Packed]]:
    """The tile without its plug-ins, and those by name."""
    (sealer := _Sealer(file := io.BytesIO())).dump(tile)
    return file.getvalue(), sealer.left_out


class _Sealer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.left_out: dict[str, Packed] = {}

    def persistent_id(self, item: Any) -> str | None:
        if type(item) is not Packed:
            return None
        self.left_out[item.key] = item
        return item.key


# The rest runs in a worker.

_plugins = cachetools.LRUCache[str, Packed](_PLUGIN_BYTES, lambda each: min(len(each.pickled), _PLUGIN_BYTES))
_plugins_lock = threading.Lock()


def train_tiles(orders: list[Order], supplied: dict[str, Any]) -> list[Outcome]:
    """It leaves the rest undone once a tile does not finish, or they have taken too long."""
    began, outcomes = time.monotonic(), []
    for order in orders:
        outcomes.append(outcome := _train_tile(order, supplied))
        if not isinstance(outcome, Results) or time.monotonic() - began > order.seconds:
            break
    return outcomes


def _train_tile(order: Order, supplied: dict[str, Any]) -> Outcome:
    import jax

    from sweep.engine.kernel.training import KernelError
    from sweep.engine.loop import train
    from sweep.engine.timing import step_seconds

    with _plugins_lock:
        plugins = {name: _plugins.get(name) or supplied.get(name) for name in order.plugins}
        _plugins.update({name: each for name, each in plugins.items() if each})
    if wanted := [name for name, each in plugins.items() if each is None]:
        return CacheMiss(wanted)
    tile = _Opener(order.tile, plugins).load()
    foreign = _foreign_tasks(tile, order.visit) if order.visit else set()
    try:
        if order.is_for_timing:
            measured = step_seconds(tile, supplied, foreign)
            return measured if isinstance(measured, CacheMiss) else Timed(measured)
        return train(tile, supplied, foreign, order.paused, order.seconds)
    except KernelError as error:
        return NoKernel(str(error))
    except (MemoryError, ValueError, jax.errors.JaxRuntimeError) as error:
        if is_out_of_memory(error):
            return OutOfMemory(str(error).partition("\n")[0])
        raise


def examine_plugin(request: Request) -> PluginInfo:
    from sweep.engine.validation import examine

    return examine(request)


def draw(references: list[Drawn]) -> list[Source]:
    from sweep.engine import sources

    return sources.draw(references)


class _Opener(pickle.Unpickler):
    def __init__(self, tile: bytes, plugins: dict[str, Any]) -> None:
        super().__init__(io.BytesIO(tile))
        self._plugins = plugins

    def persistent_load(self, name: str) -> Packed:
        return self._plugins[name]


def _foreign_tasks(tile: Tile, visit: str) -> set[str]:
    """The tokens of those that differ here, say for lack of a file. Any other plug-in must not differ."""
    for plugin in tile.program.spec.plugins:
        if fault := _difference(plugin, visit):
            raise InputError(
                f"{plugin.packed.name} does not compute on the cluster what it does here. Give the workers "
                f"the same libraries, and read files or variables outside the function, at import. {fault}"
            )
    tasks = {each.data.plugin for each in tile.sources if isinstance(each, Drawn) and each.data.plugin}
    return {plugin.fingerprint for plugin in tasks if _difference(plugin, visit)}


@cachetools.cached(
    cachetools.LRUCache(1 << 14), lambda plugin, visit: (plugin.fingerprint, visit), threading.Lock()
)
def _difference(plugin: Bound, visit: str) -> str | None:
    """Each sweep has it hashed again."""
    role, arguments, context = plugin.trial
    try:
        found = examine_plugin(Request(role, plugin.packed, arguments, context))
    except InputError as error:
        return f"There it fails: {error}"
    return None if fingerprint_of(role, found) == plugin.fingerprint else "There it has another hash."
