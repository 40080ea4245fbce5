"""Worker processes: the parent's handles on them, and what they run.

Training never happens in the caller's process. The fastest XLA flags can be set only before JAX starts, the
caller's own JAX stays as it was, and a worker can be stopped at once.
"""

from __future__ import annotations

import gc
import importlib.metadata
import importlib.util
import os
import signal
import threading
import time
import warnings
from collections.abc import Hashable
from concurrent.futures import BrokenExecutor, Executor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import loky
import platformdirs
import psutil

from sweep.errors import InputError
from sweep.planning.hardware import Hardware
from sweep.settings.values import choice, integer

if TYPE_CHECKING:
    from sweep.planning.tile import Paused, Tile
    from sweep.plugins.collection import Findings, Request
    from sweep.results import Results
    from sweep.tasks.source import NotHeld, Source

_PLATFORMS = {"cpu": "cpu", "gpu": "cuda", "tpu": "tpu"}
_IDLE_SECONDS = 300  # workers stay warm this long, with their compiled programs
# Backend options are a free-form map: XLA ignores a key that it does not know.
_XLA_FLAGS = (
    "--xla_backend_extra_options="
    "xla_cpu_small_while_loop_byte_threshold=100000000,xla_cpu_use_multi_output_fusion=true"
)
_FORCED = {
    # One thread each: XLA does not spread such small steps over cores, but workers do.
    "PJRT_NPROC": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # What the caller has set for their own JAX must not change results or turn divergence into an error.
    "JAX_ENABLE_X64": "0",
    "JAX_DEBUG_NANS": "0",
    "JAX_DEBUG_INFS": "0",
    "JAX_DISABLE_JIT": "0",
    "JAX_NUMPY_RANK_PROMOTION": "allow",
    "JAX_NUMPY_DTYPE_PROMOTION": "standard",
    "JAX_EMBEDDED_CONSTANTS_MAX_BYTES": str(2**31 - 1),  # so a plug-in's arrays are in the program's hash
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # compiled programs are no leak
}


class Pool:
    """An executor per worker, so that a tile can go to one that has compiled its program."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.environment = environment
        self._executors: list[loky.ProcessPoolExecutor] = []
        self._device: Hardware | None = None

    def executors(self, count: int) -> list[Executor]:
        warm = self._executors[:count]
        surroundings = Path.cwd(), dict(os.environ) | self.environment
        self.start(count)
        try:
            for reply in [executor.submit(_follow, *surroundings) for executor in warm]:
                reply.result()
        except BrokenExecutor:  # a worker died while idle
            self.stop()
            self.start(count)
        return list(self._executors[:count])

    def start(self, count: int) -> None:
        """Has so many workers import JAX, and does not wait for them."""
        while len(self._executors) < count:
            self._executors.append(
                loky.ProcessPoolExecutor(
                    1,
                    timeout=_IDLE_SECONDS,
                    initializer=_start,
                    initargs=(os.getpid(),),
                    env=self.environment,
                )
            )
            self._executors[-1].submit(int)

    def accelerator(self) -> Hardware | None:
        """None if JAX would choose the CPU. A worker is started to find out only where it might not."""
        platforms = self.environment.get("JAX_PLATFORMS", "")
        if self._device is None and platforms != "cpu" and (platforms or _has_accelerator_plugin()):
            try:
                self._device = self.executors(1)[0].submit(_describe_device).result()
            except (RuntimeError, AssertionError) as error:
                self.stop()
                raise InputError(
                    f'JAX cannot start its "{platforms or "default"}" device. Install JAX for it '
                    f'("jax[cuda13]" or "jax[tpu]"), or choose the device "cpu". {error}'
                ) from None
        return self._device if self._device and self._device.platform != "cpu" else None

    def examine(self, request: Request) -> Findings:
        """Tries a plug-in out where it will run, which also leaves the caller's JAX alone."""
        try:
            self.accelerator()
            return self.executors(1)[0].submit(examine_plugin, request).result()
        except BrokenExecutor:
            self.stop()
            raise InputError(f"{request.packed.name}: it crashed the process that tried it out.") from None
        except KeyboardInterrupt:
            self.stop()
            raise

    def stop(self) -> None:
        """Kills the workers, whatever they are doing. The next job starts new ones."""
        while self._executors:
            self._executors.pop().shutdown(kill_workers=True)


_pool: Pool | None = None


def warm_pool(device: str | None) -> Pool:
    """The workers of the last sweep, if they were started with the same environment."""
    global _pool
    environment = _environment(device)
    if _pool is None or _pool.environment != environment:
        stop_workers()
        _pool = Pool(environment)
    return _pool


def stop_workers() -> None:
    if _pool is not None:
        _pool.stop()


def cpu_hardware(workers: int | None) -> Hardware:
    try:
        count = loky.cpu_count() if workers is None else integer(1, 4096)(workers)
    except ValueError as error:
        raise InputError(f"workers: {error}") from None
    return Hardware("cpu", "cpu", count, psutil.virtual_memory().total)


def _environment(device: str | None) -> dict[str, str]:
    inherited = {
        name: value for name, value in os.environ.items() if name.startswith(("JAX_", "XLA_", "CUDA_"))
    }
    defaults = {
        "JAX_COMPILATION_CACHE_DIR": str(platformdirs.user_cache_path("jaxsweep") / "programs"),
        "JAX_COMPILATION_CACHE_MAX_SIZE": str(256 << 20),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    if "JAX_COMPILATION_CACHE_DIR" in inherited:  # the user's own cache is not ours to trim
        del defaults["JAX_COMPILATION_CACHE_MAX_SIZE"]
    environment = defaults | inherited | _FORCED
    environment["XLA_FLAGS"] = f"{_XLA_FLAGS} {inherited.get('XLA_FLAGS', '')}".strip()
    if device is not None:
        try:
            environment["JAX_PLATFORMS"] = _PLATFORMS[choice(_PLATFORMS)(device)]
        except ValueError as error:
            raise InputError(f"device: {error}") from None
    return environment


def _has_accelerator_plugin() -> bool:
    """JAX finds its back ends in these three places."""
    has_module = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    return has_module or bool(importlib.metadata.entry_points(group="jax_plugins"))


# The rest runs in a worker.


def examine_plugin(request: Request) -> Findings:
    from sweep.engine.examination import examine

    return examine(request)


def train_tile(
    tile: Tile, supplied: dict[Hashable, Source], paused: Paused | None, seconds: float
) -> Results | Paused | NotHeld:
    from sweep.engine.loop import train

    return train(tile, supplied, paused, seconds)


_inherited: dict[str, str] = {}


def _follow(folder: Path, environment: dict[str, str]) -> None:
    """A plug-in that reads a file or a variable must find what the caller would find now."""
    os.chdir(folder)
    for name in _inherited.keys() - environment.keys():
        os.environ.pop(name, None)
    os.environ.update(environment)
    _inherited.update(environment)


def _start(parent: int) -> None:
    _inherited.update(os.environ)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_exit_with, args=(psutil.Process(parent),), daemon=True).start()
    import jax

    import sweep.engine.loop  # noqa: F401

    jax.config.update("jax_cpu_enable_async_dispatch", False)
    # A cache that is read-only, full or damaged costs a compile, and needs no attention.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    gc.freeze()  # collections need not walk through JAX's modules again and again


def _exit_with(parent: psutil.Process) -> None:
    """A parent that is killed cannot stop its workers."""
    try:
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    finally:
        os._exit(1)


def _describe_device() -> Hardware:
    import jax

    device = jax.local_devices()[0]
    stats: dict[str, Any] = device.memory_stats() or {}
    return Hardware(device.platform, device.device_kind, 1, stats.get("bytes_limit", 8 << 30))
