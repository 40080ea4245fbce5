"""Compiles a kernel's source, and calls it with JAX's arrays."""

from collections.abc import Sequence
from typing import Any, Protocol

import jax
import numpy as np
from jax import Array

from sweep.engine.layouts.kernel.host import HostLauncher
from sweep.engine.layouts.kernel.source import Source


class Launcher(Protocol):
    """Compiles, loads and launches kernels on one kind of device."""

    def compile(self, source: Source) -> bytes: ...

    def load(self, source: Source, binary: bytes) -> Any:
        """Loads what `compile` returned, and returns the function to pass to `launch`."""

    def launch(self, source: Source, function: Any, n_runs: int, arguments: int) -> None:
        """Runs a kernel to its end. `arguments` is the address of an array of each argument's address."""


class Kernel:
    """Computes what `jax.vmap` of its jaxpr would, for any number of runs."""

    def __init__(self, source: Source, device: Any) -> None:
        self._source = source
        self._device = device
        self._launcher = _launcher_for(device)
        self._function = self._launcher.load(self._source, self._launcher.compile(self._source))

    def __call__(self, arguments: Sequence[Any], like_results: Sequence[Any]) -> list[Array]:
        """Runs the kernel, and returns its results.

        They are written into copies of `like_results`, so no array that JAX knows ever changes.
        """
        # Naming the device in `device_put` would commit the arrays to it, which costs recompiles.
        with jax.default_device(self._device):
            arguments = [array if isinstance(array, Array) else _copy_to_device(array) for array in arguments]
            results = [_copy_to_device(array) for array in like_results]
        arrays = jax.block_until_ready([*arguments, *results])
        n_runs = len(results[0])
        pointers = [array.unsafe_buffer_pointer() for array in arrays]
        values = np.array([*pointers, n_runs], np.uint64)
        addresses = values.ctypes.data + values.itemsize * np.arange(len(values), dtype=np.uint64)
        self._launcher.launch(self._source, self._function, n_runs, addresses.ctypes.data)
        return results


def _copy_to_device(array: Any) -> Array:
    """Copies an array to the default device.

    A NumPy array is first copied on the host, since a CPU device may share its memory despite `may_alias`.
    """
    if not isinstance(array, Array):
        array = np.array(array, order="C")
    return jax.device_put(array, may_alias=False)


def _launcher_for(device: Any) -> Launcher:
    if device.platform == "cpu":
        return HostLauncher()
    from sweep.engine.layouts.kernel.cuda import CudaLauncher  # only the CUDA extras install its library

    return CudaLauncher(device)
