"""Users' models in a kernel. test_own_models.py holds one, with an objective, to a plain loop."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from engine.test_accelerators import BASE, run
from jax import lax
from kernels import run_as_kernel, run_under_vmap

from sweep.engine.layouts.kernel.source import generate

N_RUNS = 5
SHAPES = {
    "filter": (2, 1, 3),
    "attention": (3, 2, 2),
    "embedding": (3, 2),
    "recurrent": (2, 2),
    "spline": (2, 3, 2),
    "gain": (),
}


def assortment(params, x, key):
    """A little of every kind of layer, for one row."""
    signal = lax.conv_general_dilated(x[None, None], params["filter"], (1,), "SAME")[0]
    tokens = lax.reduce_window(signal, -jnp.inf, lax.max, (1, 2), (1, 2), "VALID").T
    queries, keys, values = tokens @ params["attention"]
    tokens += jax.nn.softmax(queries @ keys.T) @ values

    def advance(state, token):
        return jnp.tanh(state @ params["recurrent"] + token), None

    state, _ = lax.scan(advance, params["embedding"][(x[0] > 0).astype(int)], tokens)
    basis = jnp.exp(-jnp.square(state[:, None] - np.float32([-1, 0, 1])))
    hidden = jax.nn.silu(state) * jnp.einsum("ik,iko->o", basis, params["spline"])
    hidden = lax.cond(params["gain"] > 0, lambda: params["gain"] * hidden, lambda: jnp.sin(hidden))
    return (hidden + jax.random.normal(key, hidden.shape) / 10) @ params["embedding"].T  # tied weights


def train(rows, *weights):
    """Takes a step on each batch of rows."""
    optimizer = optax.contrib.muon(0.02)

    def step(carry, batch):
        params, state, key = carry
        key, used = jax.random.split(key)

        def loss(params):
            outputs = jax.vmap(assortment, (None, 0, None))(params, batch, used)
            return jnp.square(outputs - batch[:, :3]).mean()

        updates, state = optimizer.update(jax.grad(loss)(params), state, params)
        return (optax.apply_updates(params, updates), state, key), None

    params = dict(zip(SHAPES, weights, strict=True))
    (params, _, _), _ = lax.scan(step, (params, optimizer.init(params), jax.random.key(0)), rows)
    return params


def arguments():
    draw = np.random.default_rng(0).standard_normal
    return [draw((N_RUNS, *shape), np.float32) / 2 for shape in [(4, 2, 6), *SHAPES.values()]]


def test_every_kind_of_layer_trains_under_muon_as_in_vmap():
    expected = run_under_vmap(train, arguments())
    for threads in (1, 8):
        for ours, theirs in zip(run_as_kernel(train, arguments(), threads=threads), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=2e-5)


def test_every_kind_of_layer_compiles_for_an_h100():
    cuda = pytest.importorskip(
        "sweep.engine.layouts.kernel.cuda", reason="NVRTC is for Linux", exc_type=ImportError
    )
    traced = jax.make_jaxpr(train)(*(array[0] for array in arguments()))
    source = generate(traced, [True] * len(traced.in_avals), 32)
    assert cuda.compile_cubin(source, "sm_90").startswith(b"\x7fELF")


def test_a_weight_whose_gradient_is_only_rounding_does_not_fail_the_trial(force_plan, tmp_path):
    def attention(key, n_inputs, n_outputs):
        def apply(params, x):
            scores = x[:3] * params["keys"] + params["bias"]  # softmax cancels the bias
            return jax.nn.softmax(scores) @ params["values"]

        return {"keys": jnp.arange(3.0), "values": jnp.eye(3, n_outputs), "bias": 0.0}, apply

    force_plan("kernel")  # which fails the test if the sweep goes on in another layout
    runs = run({**BASE, "model": attention, "optimizer": "adam", "epochs": 1, "seeds": 4}, tmp_path)
    assert list(runs.status) == ["ok"] * 4
