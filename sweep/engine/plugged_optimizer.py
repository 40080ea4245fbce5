"""A user's Optax transformation, for one run's weights."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from sweep.nn.network import Params
from sweep.nn.plugged import Options
from sweep.plugins.faults import ContractError
from sweep.plugins.packing import Bound
from sweep.plugins.plugin import Function, call_with_rate


class _Slow(NamedTuple):
    """The state under lookahead. The network has the fast weights."""

    weights: Params
    inner: Any


class PluggedOptimizer(NamedTuple):
    """Its state is a list of plain arrays, so that no class of the user's ever leaves the worker."""

    plugin: Bound
    options: Options
    factor: Array | float = 1.0  # the schedule's, at this step

    def init(self, params: Any) -> list[Array]:
        with self.plugin.packed.opened() as function:
            return _flattened(self._made_by(function).init(params))

    def update(
        self, gradients: Any, leaves: list[Array], params: Any, **extra: Any
    ) -> tuple[Params, list[Array]]:
        """A schedule scales the changes, since the rate may be kept in the state.

        That would pull two sets of weights apart, so there it scales the rate.
        """
        with self.plugin.packed.opened() as function:
            made, factor = self._made_by(function), self.factor
            state = _unflattened(leaves, like=made.init(params))
            if _with_own_weights(state):
                made, factor = self._made_by(function, factor), 1.0
                state = _with_numbers_of(made.init(params), state)
            changes, after = _called(functools.partial(made.update, gradients, state, params), extra)
            after = _flattened(after)
            if _form(changes) != _form(params) or _form(after) != _form(leaves):
                raise ContractError(
                    "its update must return changes shaped like the weights, and a state like init's."
                )
            after = [new.astype(old.dtype) for new, old in zip(after, leaves, strict=True)]
            return optax.tree.scale(factor, changes), after

    def has_own_weights(self, params: Any) -> bool:
        with self.plugin.packed.opened() as function:
            state = jax.eval_shape(lambda params: self._made_by(function).init(params), params)
            return bool(_with_own_weights(state))

    def evaluated(self, leaves: list[Array], params: Params) -> Params:
        """The weights to score and keep."""
        with self.plugin.packed.opened() as function:
            state = _unflattened(leaves, like=self._made_by(function).init(params))
            for part in _with_own_weights(state):
                params = _EVALUATED[type(part)](part, params)
            return params

    def _made_by(self, function: Function, factor: Array | float | None = None) -> Any:
        arguments = self.plugin.fixed | {name: self.options[name] for name in self.plugin.traced}
        rate = arguments.pop("learning_rate")
        made = call_with_rate(function, function, rate if factor is None else rate * factor, **arguments)
        if not (hasattr(made, "init") and hasattr(made, "update")):
            raise ContractError(f"it must return an Optax transformation, not {type(made).__name__}.")
        is_lookahead = getattr(made.init, "__qualname__", "").startswith("lookahead.")
        return _on_plain_weights(made) if is_lookahead else made


def _called(update: Callable[..., Any], extra: dict[str, Any]) -> Any:
    try:
        return update(**extra)
    except TypeError as error:
        if "unexpected keyword argument" not in str(error):
            raise
        return update()


def _on_plain_weights(lookahead: Any) -> optax.GradientTransformation:
    def update(gradients: Any, state: _Slow, fast: Any) -> tuple[Any, _Slow]:
        changes, inner = lookahead.update(gradients, state.inner, optax.LookaheadParams(fast, state.weights))
        return changes.fast, _Slow(optax.apply_updates(state.weights, changes.slow), inner)

    return optax.GradientTransformation(
        lambda params: _Slow(params, lookahead.init(optax.LookaheadParams.init_synced(params))), update
    )


def _averaged(state: Any, params: Params) -> Params:
    """Under a mask, the state has only some of the weights."""

    def of_array(trained: Array, z: Any) -> Array:
        if isinstance(z, optax.MaskedNode):
            return trained
        return optax.contrib.schedule_free_eval_params(state._replace(z=z), trained)

    return jax.tree.map(of_array, params, state.z)


def _unperturbed(state: Any, params: Params) -> Params:
    """Between two of SAM's outer steps, the network is at an adversarial point."""
    return optax.tree.where(state.steps_since_sync == 0, params, state.cache)


# By its state, each optimizer that takes gradients at one set of weights and has another for evaluation.
_EVALUATED: dict[type, Callable[[Any, Params], Params]] = {
    _Slow: lambda state, _: state.weights,
    optax.contrib.ScheduleFreeState: _averaged,
    optax.contrib.SAMState: _unperturbed,
}


def _with_numbers_of(fresh: Any, state: Any) -> Any:
    """`optax.inject_hyperparams` reads its numbers from the state, and not from its arguments."""

    def is_injected(part: Any) -> bool:
        return isinstance(part, optax.InjectStatefulHyperparamsState)

    def renewed(old: Any, new: Any) -> Any:
        return old._replace(hyperparams=new.hyperparams) if is_injected(old) else old

    return jax.tree.map(renewed, state, fresh, is_leaf=is_injected)


def _with_own_weights(state: Any) -> list[Any]:
    parts = jax.tree.leaves(state, is_leaf=lambda part: type(part) in _EVALUATED)
    return [part for part in parts if type(part) in _EVALUATED]


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(jnp.asarray(leaf).dtype, jax.dtypes.prng_key)


def _flattened(state: Any) -> list[Array]:
    """A Python number in a state becomes a float, since it may not stay whole."""
    leaves = (jax.random.key_data(leaf) if _is_key(leaf) else leaf for leaf in jax.tree.leaves(state))
    return [jnp.asarray(leaf, jnp.float32 if type(leaf) is int else jnp.result_type(leaf)) for leaf in leaves]


def _unflattened(leaves: list[Array], like: Any) -> Any:
    examples, structure = jax.tree.flatten(like)
    restored = (
        jax.random.wrap_key_data(leaf, impl=jax.random.key_impl(example)) if _is_key(example) else leaf
        for leaf, example in zip(leaves, examples, strict=True)
    )
    return jax.tree.unflatten(structure, restored)


def _form(tree: Any) -> Any:
    return jax.tree.map(jnp.shape, tree)
