"""The CPU as JAX's default device, in a worker that may hold an accelerator."""

from contextlib import AbstractContextManager
from typing import Any

import jax


def on_cpu() -> AbstractContextManager[Any]:
    """Makes this thread compute on the CPU. An accelerator's functions round in other ways."""
    return jax.default_device(jax.local_devices(backend="cpu")[0])
