"""A jaxpr of one run as a kernel on a device, called with JAX's arrays."""

from collections.abc import Sequence
from typing import Any, Protocol

import jax
import numpy as np
from jax import Array

from sweep.engine.kernel.host import Host
from sweep.engine.kernel.source import Source, generate


class Backend(Protocol):
    def compile(self, source: Source) -> bytes: ...

    def load(self, source: Source, binary: bytes) -> Any: ...

    def launch(self, source: Source, loaded: Any, n_runs: int, arguments: int) -> None:
        """`arguments` is the address of an array that holds each argument's address."""


class Kernel:
    """Computes what `jax.vmap` of the jaxpr would, for any number of runs."""

    def __init__(self, traced: Any, is_per_run: Sequence[bool], threads: int, device: Any) -> None:
        self._source, self._device = generate(traced, is_per_run, threads), device
        self._backend = _backend(device)
        self._loaded = self._backend.load(self._source, self._backend.compile(self._source))

    def __call__(self, arguments: Sequence[Any], like_results: Sequence[Any]) -> list[Array]:
        """The results are written into copies of `like_results`, so no array that JAX knows ever changes."""
        with jax.default_device(self._device):  # to name it would commit the arrays, which costs recompiles
            arguments = [each if isinstance(each, Array) else _copy(each) for each in arguments]
            results = [_copy(each) for each in like_results]
        arrays, n_runs = jax.block_until_ready([*arguments, *results]), len(results[0])
        values = np.array([*(array.unsafe_buffer_pointer() for array in arrays), n_runs], np.uint64)
        addresses = values.ctypes.data + values.itemsize * np.arange(len(values), dtype=np.uint64)
        self._backend.launch(self._source, self._loaded, n_runs, addresses.ctypes.data)
        return results


def _copy(array: Any) -> Array:
    """Copies an array to the default device. A CPU may share a NumPy array's memory, whatever it is asked."""
    own = array if isinstance(array, Array) else np.array(array, order="C")
    return jax.device_put(own, may_alias=False)


def _backend(device: Any) -> Backend:
    if device.platform == "cpu":
        return Host()
    from sweep.engine.kernel.cuda import Gpu  # only the CUDA extras install its library

    return Gpu(device)
