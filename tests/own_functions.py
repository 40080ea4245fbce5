"""Models, objectives and schedules as users write them, and a plain JAX loop that trains one run."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sweep.data.tasks.generated import generate


def features(key, n_inputs, n_outputs, width=6, gain=1.0):
    """Fixed random features, a residual block with LayerNorm, and a scalar weight."""
    keys = jax.random.split(key, 3)
    projection = jax.random.normal(keys[0], (n_inputs, width)) * gain
    params = {
        "block": jax.random.normal(keys[1], (width, width)) / width,
        "head": (jax.random.normal(keys[2], (width, n_outputs)) / width, np.zeros(n_outputs)),
        "mix": 0.5,
    }

    def apply(params, x):
        hidden = jnp.tanh(x @ projection)
        normal = (hidden - hidden.mean()) * jax.lax.rsqrt(hidden.var() + 0.1)
        hidden += params["mix"] * jnp.tanh(gain * normal @ params["block"])
        return hidden @ params["head"][0] + params["head"][1]

    return params, apply


def smooth(model, x, y, weight=0.1):
    slopes = jax.grad(lambda x: model(x).sum())(x)
    squares = sum(jnp.square(array).mean() for array in jax.tree.leaves(model.params))
    return jnp.square(model(x) - y).sum() + weight * (jnp.square(slopes).sum() + squares)


def step_decay(progress, at=0.5):
    return jnp.where(progress < at, 1.0, 0.1)


class Plain:
    """What an objective gets."""

    def __init__(self, params, apply):
        self.params = params
        self._apply = apply

    def __call__(self, x):
        return self._apply(self.params, x)


def squared_error(model, x, y):
    return jnp.square(model(x) - y).mean()


def rows_of(run):
    """Returns the inputs and targets of each split of a run on a generated task with `scale = "none"`."""
    dataset = generate(run, int(run["seed"]))
    return {
        split: (np.float32(dataset.inputs[rows]), np.float32(dataset.targets[rows]))
        for split, rows in dataset.splits.items()
    }


def mean_loss(objective, apply, params, X, y):
    return jax.vmap(lambda x, y: objective(Plain(params, apply), x, y))(X, y).mean()


def train_full_batch(params, apply, objective, optimizer, X, y, steps):
    """Returns the weights after so many steps on all rows."""

    def step(carry, _):
        params, state = carry
        gradient = jax.grad(mean_loss, 2)(objective, apply, params, X, y)
        updates, state = optimizer.update(gradient, state, params)
        return (optax.apply_updates(params, updates), state), None

    params = jax.tree.map(jnp.float32, params)
    (params, _), _ = jax.lax.scan(step, (params, optimizer.init(params)), length=steps)
    return params


def stored_weights(out, run_id):
    from sweep.store import Folder

    return np.array(Folder(out).stored_runs([run_id])[run_id]["model.weights"])


def flat(params):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(params)])
