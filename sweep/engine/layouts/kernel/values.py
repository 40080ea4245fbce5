"""What a jaxpr's variable can stand for while it is translated.

It is one of four things: `InMemory`, `InRegisters`, a `LazyProduct`, or a plain array, which is one of the
jaxpr's constants.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn

from sweep.engine.layouts.kernel.code import blaming
from sweep.engine.layouts.kernel.keys import is_key
from sweep.engine.layouts.kernel.memory import InMemory
from sweep.engine.layouts.kernel.threads import Threads, ctype_of

if TYPE_CHECKING:
    from sweep.engine.layouts.kernel.threads import RegisterArray


@dataclass(frozen=True)
class InRegisters:
    """Wraps an array of handles, so that it is not mistaken for a constant array of integers."""

    array: RegisterArray


@dataclass
class LazyProduct:
    """A matrix product that is computed at its first use.

    If it is transposed before then, its factors are transposed instead, and no number has to change threads.
    """

    ctype: str
    left: RegisterArray  # both factors have the contracted axis first, and then the result's shape
    right: RegisterArray
    result: RegisterArray | None = None

    @classmethod
    def of(cls, equation: JaxprEqn, left: RegisterArray, right: RegisterArray) -> LazyProduct:
        """Broadcasts the factors of a `dot_general` to one shape.

        The result has the batch axes first, then the left factor's free axes, and then the right factor's.
        """
        (left_contracted, right_contracted), (left_batch, right_batch) = equation.params["dimension_numbers"]
        result: Any = equation.outvars[0].aval
        left = _contracted_axis_first(left, left_contracted, left_batch)
        right = _contracted_axis_first(right, right_contracted, right_batch)
        shape = (len(left), *result.shape)
        left_free_axes = tuple(range(1 + len(left_batch), left.ndim))
        right_free_axes = tuple(range(left.ndim, len(shape)))
        return cls(
            ctype_of(result.dtype),
            np.broadcast_to(np.expand_dims(left, right_free_axes), shape),
            np.broadcast_to(np.expand_dims(right, left_free_axes), shape),
        )

    def transpose(self, permutation: Sequence[int]) -> LazyProduct:
        axes = [0, *(axis + 1 for axis in permutation)]
        return replace(self, left=self.left.transpose(axes), right=self.right.transpose(axes))

    def compute(self, threads: Threads) -> RegisterArray:
        if self.result is None:
            with blaming("dot_general"):
                self.result = threads.fold(self.ctype, "{} * {}", "{} * {} + {}", self.left, self.right)
        return self.result


def materialize(threads: Threads, values: Sequence[Any], variables: Sequence[Any]) -> list[RegisterArray]:
    """Brings the values of a jaxpr's variables into registers."""
    pairs = zip(values, variables, strict=True)
    return [_materialize_one(threads, value, variable.aval) for value, variable in pairs]


def _materialize_one(threads: Threads, value: Any, aval: Any) -> RegisterArray:
    if isinstance(value, InRegisters):
        return value.array
    if isinstance(value, InMemory):
        return value.load(threads)
    if isinstance(value, LazyProduct):
        return value.compute(threads)
    threads.require_registers(aval.shape)
    if is_key(aval):
        return threads.constant(np.array(jax.random.key_data(value)))
    ctype_of(aval.dtype)  # refuses a type that NumPy might fail to convert to
    return threads.constant(np.array(value, aval.dtype))


def _contracted_axis_first(
    factor: RegisterArray, contracted: Sequence[int], batch: Sequence[int]
) -> RegisterArray:
    """Reorders a factor's axes: the contracted ones merged into one, the batch axes, and the free axes."""
    leading = [*contracted, *batch]
    factor = np.moveaxis(factor, leading, range(len(leading)))
    return factor.reshape(-1, *factor.shape[len(contracted) :])
