"""Writes a reduction out term by term, so that a CPU's vectors run along the result's last axis.

LLVM vectorises only an innermost loop. That is the loop over the result's last axis if the reduction's own
loop has been unrolled, which LLVM does for one short loop. Where loops are nested, as in a sum over rows and
tokens, it vectorises the reduction instead. Its terms lie far apart, so that is about ten times slower.
"""

import functools
import itertools
from dataclasses import replace

import jax.numpy as jnp
from jax import Array, lax

from sweep.engine.layouts.ordering import Reduction
from sweep.engine.layouts.subscripts import size_of
from sweep.engine.layouts.views import View
from sweep.spec.products import MOST_TERMS


def unrolled(reduction: Reduction) -> View:
    """Reduces without a loop, unless an axis is too long for that. Many terms take several stages."""
    if reduction.reduced and len(reduction.factors) > 1:  # or XLA computes a factor anew for each of its uses
        stored = [
            replace(factor, array=lax.optimization_barrier(factor.array)) for factor in reduction.factors
        ]
        reduction = reduction._replace(factors=stored)
    while _next_axes(reduction):
        reduction = _stage(reduction, _next_axes(reduction))
    return reduction.at_once()


def _next_axes(reduction: Reduction) -> tuple[int, ...]:
    """Picks the axes that have the most terms between them, within the limit."""
    size = functools.partial(size_of, reduction.factors[0].shape)
    axes = reduction.reduced
    subsets = [some for count in range(len(axes) + 1) for some in itertools.combinations(axes, count)]
    return max((some for some in subsets if size(some) <= MOST_TERMS), key=size)


def _stage(reduction: Reduction, axes: tuple[int, ...]) -> Reduction:
    """Reduces along some axes, and returns what is left to do."""
    lengths = reduction.factors[0].shape
    order = [axis for axis in reduction.order if axis not in axes]
    terms = []
    for place in itertools.product(*(range(lengths[axis]) for axis in axes)):
        ranges = {axis: range(index, index + 1) for axis, index in zip(axes, place, strict=True)}
        factors = [factor.sliced(ranges).materialize(order) for factor in reduction.factors]
        terms.append(functools.reduce(lax.mul, factors))
    total = _computed_once(functools.reduce(reduction.combine, terms))
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(lengths))
    return reduction._replace(factors=[View(total, tuple(order), shape)], order=order)


def _computed_once(array: Array) -> Array:
    """Returns the array as the result of a reduction, which XLA takes for too costly to repeat.

    LLVM removes this one. Unlike a barrier, it lets XLA fuse what follows, and it works in jax 0.10.
    """
    twice = lax.broadcast(array, (2,))
    is_first = lax.broadcasted_iota(jnp.int32, twice.shape, 0) == 0
    return jnp.where(is_first, twice, jnp.zeros_like(twice)).sum(0, dtype=array.dtype)
