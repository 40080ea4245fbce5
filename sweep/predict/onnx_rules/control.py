"""Rules for loops, branches and calls. Loops are unrolled, so their counters are constants."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr

from sweep.engine.interpreter import split_while_operands
from sweep.predict.onnx_graph import Rows
from sweep.predict.onnx_rules.operation import NoOnnxForm, Operation, Rule, Value

# The primitives that return their operands.
_IDENTITIES = "copy device_put name optimization_barrier sharding_constraint stage stop_gradient"


def _scan(op: Operation, *operands: Value) -> list[Value]:
    """Unrolls a scan. Its body sees the scanned inputs and the stacked outputs with one axis fewer."""
    body, length = op.params["jaxpr"], op.params["length"]
    n_whole = sum(x.shape == aval.shape for x, aval in zip(operands, body.in_avals, strict=True))
    results: list[Any] = [variable.aval for variable in op.equation.outvars]
    n_carried = sum(result.shape == aval.shape for result, aval in zip(results, body.out_avals, strict=True))
    constants = operands[: n_whole - n_carried]
    carry = list(operands[n_whole - n_carried : n_whole])
    scanned = [op.call(jnp.unstack, x) if isinstance(x, Rows) else x for x in operands[n_whole:]]

    outputs: list[list[Value]] = [[]] * length
    for step in reversed(range(length)) if op.params["reverse"] else range(length):
        values = op.run(body, [*constants, *carry, *(x[step] for x in scanned)])
        carry, outputs[step] = values[:n_carried], values[n_carried:]
    if not length:
        return [*carry, *(np.zeros(result.shape, result.dtype) for result in results[n_carried:])]
    return [*carry, *(op.call(jnp.stack, steps) for steps in zip(*outputs, strict=True))]


def _while(op: Operation, *operands: Value) -> list[Value]:
    test_constants, constants, carry = split_while_operands(op.equation, list(operands))
    while True:
        [goes_on] = op.run(op.params["cond_jaxpr"], [*test_constants, *carry])
        if isinstance(goes_on, Rows):
            raise NoOnnxForm('a "while" loop whose length depends on the row')
        if not goes_on:
            return carry
        carry = op.run(op.params["body_jaxpr"], [*constants, *carry])


def _cond(op: Operation, index: Value, *operands: Value) -> list[Value]:
    """Takes the one branch of a constant index. Otherwise every row goes through all, and picks its own."""
    branches = op.params["branches"]
    if not isinstance(index, Rows):
        return op.run(branches[int(index)], operands)
    results = [op.run(branch, operands) for branch in branches]
    return [op.call(lax.select_n, index, *cases) for cases in zip(*results, strict=True)]


def _checkpoint(op: Operation, *operands: Value) -> list[Value]:
    return op.run(ClosedJaxpr(op.params["jaxpr"], []), operands)


def _expand(op: Operation, *operands: Value) -> list[Value]:
    """Translates what a high-level primitive, such as `einsum` or `searchsorted`, says that it stands for."""
    primitive = op.params["_prim"]
    return op.call(lambda flat: primitive.expand(*jax.tree.unflatten(primitive.in_tree, flat)), operands)


RULES: dict[str, Rule] = {
    **dict.fromkeys(_IDENTITIES.split(), lambda op, *operands: operands),
    "call_hi_primitive": _expand,
    "composite": lambda op, *operands: op.run(op.params["jaxpr"], operands),
    "cond": _cond,
    "custom_vmap_call": lambda op, *operands: op.run(op.params["call"], operands),
    "remat2": _checkpoint,
    "scan": _scan,
    "while": _while,
}
