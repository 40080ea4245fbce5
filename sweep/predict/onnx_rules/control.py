"""Rules for loops, branches and calls. Loops are unrolled, so their counters are constants."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from sweep.engine.interpreter import split_scan_operands, split_while_operands
from sweep.predict.onnx_graph import Rows
from sweep.predict.onnx_rules.operation import NoOnnxForm, Operation, Rule, Value

# The primitives that return their operands.
_IDENTITIES = "copy device_put name optimization_barrier sharding_constraint stage stop_gradient"


def _scan(op: Operation, *operands: Value) -> list[Value]:
    body, length = op.params["jaxpr"], op.params["length"]
    constants, carry, scanned = split_scan_operands(op.equation, list(operands))
    scanned = [op.call(jnp.unstack, x) if isinstance(x, Rows) else x for x in scanned]
    n_carried = len(carry)
    outputs: list[list[Value]] = [[]] * length
    for step in reversed(range(length)) if op.params["reverse"] else range(length):
        values = op.run(body, [*constants, *carry, *(x[step] for x in scanned)])
        carry, outputs[step] = values[:n_carried], values[n_carried:]
    if not length:
        return [*carry, *(np.empty(0) for _ in op.equation.outvars[n_carried:])]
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


def _high_level(op: Operation, *operands: Value) -> list[Value]:
    """Translates what a high-level primitive, such as `einsum` or `searchsorted`, says that it stands for."""
    primitive = op.params["_prim"]
    return op.call(lambda flat: primitive.expand(*jax.tree.unflatten(primitive.in_tree, flat)), operands)


RULES: dict[str, Rule] = {
    **dict.fromkeys(_IDENTITIES.split(), lambda op, *operands: operands),
    "call_hi_primitive": _high_level,
    "composite": lambda op, *operands: op.run(op.params["jaxpr"], operands),
    "cond": _cond,
    "custom_vmap_call": lambda op, *operands: op.run(op.params["call"], operands),
    "scan": _scan,
    "while": _while,
}
