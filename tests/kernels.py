"""Runs a function of one run as a kernel, in a worker, and under `vmap`."""

import os

import jax
import numpy as np

from sweep.engine.layouts.kernel.launching import Kernel
from sweep.engine.layouts.kernel.source import generate
from sweep.runtime.workers import warm_pool

# A virtual device compiles the very same source for the host.
KERNEL_DEVICE = "gpu" if os.environ.get("SWEEP_DEVICE") == "gpu" else "virtual"


def run_as_kernel(function, per_run, shared=(), threads=1):
    """Returns the leaves of a kernel's results."""

    def in_worker():
        traced = jax.make_jaxpr(function)(*(array[0] for array in per_run), *shared)
        is_per_run = [True] * len(per_run) + [False] * len(shared)
        kernel = Kernel(generate(traced, is_per_run, threads), jax.local_devices()[0])
        blanks = [np.zeros((len(per_run[0]), *aval.shape), aval.dtype) for aval in traced.out_avals]
        return jax.device_get(kernel([*per_run, *shared], blanks))

    return warm_pool(KERNEL_DEVICE).call(in_worker)


def run_under_vmap(function, per_run, shared=()):
    """Returns the same leaves from the CPU, without optimising, since that compiles soonest."""
    mapped = jax.vmap(function, [0] * len(per_run) + [None] * len(shared))
    compiled = jax.jit(mapped, compiler_options={"xla_backend_optimization_level": 0})
    return jax.tree.leaves(compiled(*per_run, *shared))
