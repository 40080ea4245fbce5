"""A user's Optax transformation, for one run's weights."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from sweep.nn.model import Params
from sweep.nn.plugged import Options
from sweep.plugins.faults import ContractError
from sweep.plugins.packing import Bound
from sweep.plugins.plugin import Function, call_with_rate


class _LookaheadState(NamedTuple):
    """The state under lookahead. The network has the fast weights."""

    weights: Params
    inner: Any


class PluggedOptimizer(NamedTuple):
    """Wraps a user's optimizer.

    Its state is a list of plain arrays, so that no class of the user's ever leaves the worker.
    """

    plugin: Bound
    options: Options
    to_users_tree: Callable[[Params], Any]  # the user's optimizer sees the user's model's own pytree
    factor: Array | float = 1.0  # the schedule's, at this step

    def init(self, params: Any) -> list[Array]:
        with self.plugin.packed.opened() as function:
            return _to_arrays(self._build(function).init(self.to_users_tree(params)))

    def update(
        self,
        gradients: Any,
        leaves: list[Array],
        params: Any,
        value: Array,
        value_fn: Callable[[Params], Array],
    ) -> tuple[Params, list[Array]]:
        """Takes one step.

        A schedule scales the updates, since the rate may be kept in the state.
        That would pull two sets of weights apart, so there it scales the rate.
        """
        structure = jax.tree.structure(params)
        gradients, params = self.to_users_tree(gradients), self.to_users_tree(params)
        extra = {"value": value, "grad": gradients, "value_fn": lambda tree: value_fn(_as(structure, tree))}
        with self.plugin.packed.opened() as function:
            optimizer = self._build(function)
            state = _from_arrays(leaves, like=optimizer.init(params))
            factor = self.factor
            if _parts_with_own_weights(state):
                optimizer = self._build(function, factor)
                state = _with_hyperparams_of(optimizer.init(params), state)
                factor = 1.0
            updates, state = _call_update(
                functools.partial(optimizer.update, gradients, state, params), extra
            )
            new_leaves = _to_arrays(state)
            if _shapes(updates) != _shapes(params) or _shapes(new_leaves) != _shapes(leaves):
                raise ContractError(
                    "its update must return changes shaped like the weights, and a state like init's."
                )
            new_leaves = [new.astype(old.dtype) for new, old in zip(new_leaves, leaves, strict=True)]
            return _as(structure, optax.tree.scale(factor, updates)), new_leaves

    def has_own_weights(self, params: Any) -> bool:
        """Whether it takes gradients at one set of weights, and has another for evaluation."""
        with self.plugin.packed.opened() as function:
            state = jax.eval_shape(
                lambda params: self._build(function).init(self.to_users_tree(params)), params
            )
            return bool(_parts_with_own_weights(state))

    def evaluated(self, leaves: list[Array], params: Params) -> Params:
        """Returns the weights to score and keep."""
        structure = jax.tree.structure(params)
        params = self.to_users_tree(params)
        with self.plugin.packed.opened() as function:
            state = _from_arrays(leaves, like=self._build(function).init(params))
            for part in _parts_with_own_weights(state):
                params = _EVALUATED[type(part)](part, params)
            return _as(structure, params)

    def _build(self, function: Function, factor: Array | float | None = None) -> Any:
        """Calls the user's function, with the rate scaled by `factor`, and returns its transformation."""
        arguments = self.plugin.arguments(self.options)
        rate = arguments.pop("learning_rate")
        optimizer = call_with_rate(function, function, rate if factor is None else rate * factor, **arguments)
        if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise ContractError(f"it must return an Optax transformation, not {type(optimizer).__name__}.")
        is_lookahead = getattr(optimizer.init, "__qualname__", "").startswith("lookahead.")
        return _on_plain_weights(optimizer) if is_lookahead else optimizer


def _as(structure: Any, tree: Any) -> Params:
    """Puts the arrays of the user's pytree back into the engine's."""
    return jax.tree.unflatten(structure, jax.tree.leaves(tree))


def _call_update(update: Callable[..., Any], extra: dict[str, Any]) -> Any:
    """Calls `update` with a line search's arguments, or without them if it takes none."""
    try:
        return update(**extra)
    except TypeError as error:
        if "unexpected keyword argument" not in str(error):
            raise
        return update()


def _on_plain_weights(lookahead: Any) -> optax.GradientTransformation:
    """Adapts Optax's lookahead, which wants a pair of weights, by keeping the slow ones in its state."""

    def update(gradients: Any, state: _LookaheadState, fast: Any) -> tuple[Any, _LookaheadState]:
        updates, inner = lookahead.update(gradients, state.inner, optax.LookaheadParams(fast, state.weights))
        return updates.fast, _LookaheadState(optax.apply_updates(state.weights, updates.slow), inner)

    return optax.GradientTransformation(
        lambda params: _LookaheadState(params, lookahead.init(optax.LookaheadParams.init_synced(params))),
        update,
    )


def _averaged(state: Any, params: Params) -> Params:
    """Returns a schedule-free optimizer's averaged weights. Under a mask, its state has only some of them."""

    def of_array(trained: Array, z: Any) -> Array:
        if isinstance(z, optax.MaskedNode):
            return trained
        return optax.contrib.schedule_free_eval_params(state._replace(z=z), trained)

    return jax.tree.map(of_array, params, state.z)


def _unperturbed(state: Any, params: Params) -> Params:
    """Returns SAM's true weights. Between two of its outer steps, the network is at an adversarial point."""
    return optax.tree.where(state.steps_since_sync == 0, params, state.cache)


# By its state, each optimizer that takes gradients at one set of weights and has another for evaluation.
_EVALUATED: dict[type, Callable[[Any, Params], Params]] = {
    _LookaheadState: lambda state, _: state.weights,
    optax.contrib.ScheduleFreeState: _averaged,
    optax.contrib.SAMState: _unperturbed,
}


def _with_hyperparams_of(fresh: Any, state: Any) -> Any:
    """Copies a fresh state's hyperparameters, since `optax.inject_hyperparams` reads them from the state."""

    def is_injected(part: Any) -> bool:
        return isinstance(part, optax.InjectStatefulHyperparamsState)

    def renewed(old: Any, new: Any) -> Any:
        return old._replace(hyperparams=new.hyperparams) if is_injected(old) else old

    return jax.tree.map(renewed, state, fresh, is_leaf=is_injected)


def _parts_with_own_weights(state: Any) -> list[Any]:
    parts = jax.tree.leaves(state, is_leaf=lambda part: type(part) in _EVALUATED)
    return [part for part in parts if type(part) in _EVALUATED]


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(jnp.asarray(leaf).dtype, jax.dtypes.prng_key)


def _to_arrays(state: Any) -> list[Array]:
    """Turns a state into plain arrays. A Python integer becomes a float, since it may not stay whole."""
    leaves = (jax.random.key_data(leaf) if _is_key(leaf) else leaf for leaf in jax.tree.leaves(state))
    return [jnp.asarray(leaf, jnp.float32 if type(leaf) is int else jnp.result_type(leaf)) for leaf in leaves]


def _from_arrays(leaves: list[Array], like: Any) -> Any:
    examples, structure = jax.tree.flatten(like)
    restored = (
        jax.random.wrap_key_data(leaf, impl=jax.random.key_impl(example)) if _is_key(example) else leaf
        for leaf, example in zip(leaves, examples, strict=True)
    )
    return jax.tree.unflatten(structure, restored)


def _shapes(tree: Any) -> Any:
    return jax.tree.map(jnp.shape, tree)
