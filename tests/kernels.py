"""Runs a function of one run as a kernel and under `vmap`, in a worker."""

import os

import jax
import numpy as np

from sweep.engine.layouts.kernel.launching import Kernel
from sweep.engine.layouts.kernel.source import generate
from sweep.runtime.workers import warm_pool

# A virtual device compiles the very same source for the host.
KERNEL_DEVICE = "gpu" if os.environ.get("SWEEP_DEVICE") == "gpu" else "virtual"


def run_as_kernel_and_vmap(function, per_run, shared=(), threads=1):
    """Returns the results of the kernel, and those of `vmap` on the CPU."""

    def in_worker():
        traced = jax.make_jaxpr(function)(*(array[0] for array in per_run), *shared)
        is_per_run = [True] * len(per_run) + [False] * len(shared)
        kernel = Kernel(generate(traced, is_per_run, threads), jax.local_devices()[0])
        blanks = [np.zeros((len(per_run[0]), *aval.shape), aval.dtype) for aval in traced.out_avals]
        return jax.device_get(kernel([*per_run, *shared], blanks))

    mapped = jax.vmap(function, [0] * len(per_run) + [None] * len(shared))
    expected = jax.jit(mapped, compiler_options={"xla_backend_optimization_level": 0})(*per_run, *shared)
    return warm_pool(KERNEL_DEVICE).call(in_worker), jax.tree.leaves(expected)
