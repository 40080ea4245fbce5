"""The `kernel` layout: advances a tile with one GPU kernel, once that has been seen to agree with `vmap`."""

import threading
from collections.abc import Callable, Hashable
from typing import Any

import jax

from sweep._util.memory import is_out_of_memory
from sweep.engine.layouts.kernel.launching import Kernel
from sweep.engine.layouts.kernel.source import generate
from sweep.engine.layouts.kernel.trial import build_and_try
from sweep.engine.state import Batches, Runs, State, TakeSteps
from sweep.engine.training_rows import TrainingRows
from sweep.spec.program import Program


class KernelError(Exception):
    """A kernel could not be built or launched, or cannot be trusted. The text says why."""


def transform(take_steps: TakeSteps, program: Program) -> TakeSteps:
    return KernelTraining(take_steps, program.config.threads)


class KernelTraining:
    """Advances a tile, as a jitted function would. Like one, it builds a kernel on its first call."""

    def __init__(self, take_steps: Callable[..., State], threads: int) -> None:
        self._take_steps = take_steps
        self._threads = threads
        self._kernels: dict[Hashable, Kernel | str] = {}  # or why there is none
        self._building = threading.Lock()

    def __call__(self, state: State, runs: Runs, rows: TrainingRows, block: Batches, span: Any) -> State:
        arguments = state, runs, rows, block, span
        leaves, structure = jax.tree.flatten(arguments)
        device = rows.inputs.device
        with self._building:
            key = device, structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
            if key not in self._kernels:
                self._kernels[key] = self._build(arguments, device)
        kernel = self._kernels[key]
        if isinstance(kernel, str):
            raise KernelError(kernel)
        before, structure = jax.tree.flatten(state)
        try:
            return jax.tree.unflatten(structure, kernel(leaves, before))
        except RuntimeError as error:
            raise KernelError(_reason(error)) from error

    def _build(self, arguments: tuple[Any, ...], device: Any) -> Kernel | str:
        """Builds a kernel and tries it out. Returns the reason if it cannot be used."""
        traced, is_per_run = trace(self._take_steps, *arguments)
        try:
            source = generate(traced, is_per_run, self._threads)  # a refusal comes before any compile
            kernel = build_and_try(lambda: Kernel(source, device), traced, is_per_run, arguments)
        except Exception as error:  # another layout can do without whatever failed
            return _reason(error)
        return kernel or "its first steps differ from those of vmap"


def _reason(error: Exception) -> str:
    """Says why a kernel failed. A lack of memory is raised again, since a smaller tile may cure it."""
    if is_out_of_memory(error):
        raise error
    return str(error).partition("\n")[0]


def trace(take_steps: Callable[..., State], state: State, runs: Runs, *shared: Any) -> tuple[Any, list[bool]]:
    """Returns the jaxpr of one run, and which of its arguments have a value for each run."""

    def of_one_run(leaf: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype)

    traced = jax.make_jaxpr(take_steps)(*jax.tree.map(of_one_run, (state, runs)), *shared)
    is_per_run = [leaf.ndim > 0 for leaf in jax.tree.leaves((state, runs))]
    return traced, is_per_run + [False] * len(jax.tree.leaves(shared))
