import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import reference
from scipy import stats

from sweep.engine import xla_options
from sweep.engine.batches import seed_order
from sweep.engine.corrections import with_quick_corrections
from sweep.nn import activations, losses
from sweep.nn.dropout import RowKey, dropout
from sweep.nn.initial import initial_params
from sweep.settings import registry
from sweep.settings.model import ModelSpec
from sweep.spec.model import PADDING


def test_registries_agree():
    assert activations.ACTIVATIONS.keys() == registry.ACTIVATIONS.keys()
    assert list(registry.ACTIVATIONS) == list(reference.ACTIVATIONS)
    assert tuple(losses.LOSSES) == registry.LOSSES


@pytest.mark.parametrize("name", registry.ACTIVATIONS)
def test_activation_values_and_slopes(name):
    x = np.concatenate([np.linspace(-12, 12, 4801), [-90, -30, 1e-20, 30, 90]]).astype(np.float32)
    found = jax.jit(jax.vmap(jax.value_and_grad(activations.ACTIVATIONS[name])))(x)
    # `sin` divides by π first, which rounds x once more.
    tolerance = 1.5e-6 + (1.2e-7 * abs(x) if name == "sin" else 0)
    for values, exact in zip(found, reference.ACTIVATIONS[name], strict=True):
        expected = exact(x.astype(np.float64))
        np.testing.assert_array_less(abs(values - expected), tolerance + 1e-6 * abs(expected))


@pytest.mark.parametrize("name", ["gelu", "softplus", "mish", "silu", "elu", "selu", "sinpi", "gaussian"])
def test_second_derivatives(name):
    """Objectives and the sharpness need them, also at exactly 0."""
    x = np.array([-100, -3, -0.2, 0.3, 3, 100] + ([] if name in ("elu", "selu") else [0]), np.float32)
    _, slope = reference.ACTIVATIONS[name]
    expected = (slope(np.float64(x) + 1e-6) - slope(np.float64(x) - 1e-6)) / 2e-6
    found = jax.jit(jax.vmap(jax.grad(jax.grad(activations.ACTIVATIONS[name]))))(x)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["gelu", "elu", "selu", "softplus", "mish"])
def test_small_values_keep_their_digits(name):
    x = np.concatenate([np.linspace(-4, 4, 1600), np.geomspace(-1e-12, -1, 200)]).astype(np.float32)
    expected = reference.ACTIVATIONS[name][0](x.astype(np.float64))
    np.testing.assert_allclose(jax.jit(activations.ACTIVATIONS[name])(x), expected, rtol=1.5e-6)


@pytest.mark.parametrize("name", registry.ACTIVATIONS)
def test_a_padded_unit_gives_nothing(name):
    assert (
        activations.activate(
            activations.without_needless_padding((PADDING, name)), jnp.zeros(1, int), jnp.zeros(1)
        )
        == 0
    )


def test_sinpi_is_zero_at_integers_however_large():
    assert not activations.sinpi(jnp.array([0, 1, -7, 2**23 + 1, 1e30], jnp.float32)).any()


def test_unchosen_activation_lets_no_overflow_through():
    names = (*registry.ACTIVATIONS, PADDING)
    choice = jnp.array([names.index("tanh"), names.index(PADDING)])
    value, slope = jax.value_and_grad(lambda x: activations.activate(names, choice, x).sum())(
        jnp.full(2, 3e38)
    )
    assert (value, *slope) == (1, 0, 0)


def start(init, activation="tanh", widths=(300, 200, 100), seed=0, init_scale=1.0, bias_scale=0.0):
    spec = ModelSpec(widths, activation, "identity", init)
    layers = initial_params(spec, np.array([seed]), np.array([init_scale]), np.array([bias_scale]))
    return jax.tree.map(lambda leaf: leaf[0], layers)


@pytest.mark.parametrize(
    ("init", "variance"), [("glorot", 2 / 500), ("he", 2 / 300), ("lecun", 1 / 300), ("uniform", 1 / 3)]
)
def test_initial_weights_are_uniform_with_the_stated_variance(init, variance):
    first, bound = start(init, init_scale=0.5)[0], 0.5 * np.sqrt(3 * variance)
    assert stats.kstest(first["w"].ravel(), stats.uniform(-bound, 2 * bound).cdf).pvalue > 0.01
    assert not first["b"].any()


def test_bias_scale_is_for_hidden_layers_only():
    hidden, output = start("glorot", bias_scale=0.5)
    assert stats.kstest(hidden["b"], stats.uniform(-0.5, 1).cdf).pvalue > 0.01
    assert not output["b"].any()


def test_one_seed_starts_from_the_same_draws():
    glorot, uniform = start("glorot", "relu")[0]["w"], start("uniform", "sigmoid")[0]["w"]
    np.testing.assert_allclose(glorot, uniform * np.sqrt(6 / 500), rtol=1e-6)
    assert abs(np.corrcoef(glorot.ravel(), start("glorot", seed=1)[0]["w"].ravel())[0, 1]) < 0.02


@pytest.mark.parametrize(
    ("activation", "middle"), [("sigmoid", 0.5), ("gaussian", 0.5), ("tanh", 0), ("relu", 0)]
)
def test_midpoint(activation, middle):
    assert all(
        (leaf == middle).all() for leaf in jax.tree.leaves(start("midpoint", activation, (2, 3, 3, 2)))
    )


def test_midpoint_of_a_mix():
    hidden, output = start("midpoint", "sigmoid+tanh", (1, 2, 1))
    assert [leaf.tolist() for leaf in (hidden["w"], hidden["b"], output["w"], output["b"])] == [
        [[0.5, 0]],
        [0.5, 0],
        [[0.5], [0]],
        [0.25],
    ]


def dropped(seed=0, step=0, layer=1, shape=(400, 300)):
    def of_row(row, x):
        return dropout(jnp.float32(0.3), RowKey(jnp.uint32(seed), jnp.uint32(step), row), layer, x)

    return np.asarray(jax.vmap(of_row)(jnp.arange(shape[0], dtype=jnp.uint32), jnp.ones(shape)))


def test_dropout_keeps_the_mean():
    np.testing.assert_allclose(np.unique(dropped()), [0, 1 / 0.7], rtol=1e-6)
    assert dropped().mean() == pytest.approx(1, abs=0.006)


def test_dropout_draws_are_independent():
    mask = dropped()
    shifted = [np.roll(mask, 1, axis) for axis in (0, 1)]
    others = [dropped(seed=1), dropped(step=1), dropped(layer=2), *shifted]
    correlations = np.corrcoef([draws.ravel() for draws in (mask, *others)])
    assert abs(correlations - np.eye(6)).max() < 0.012


def test_dropout_and_a_seeds_order_of_rows_are_pinned():
    """If one of these changes, so do results: raise `identity.REVISION`."""
    assert np.flatnonzero(dropped(seed=3, step=5, shape=(4, 6)) == 0).tolist() == [0, 3, 5, 19]
    assert seed_order(8, 3).tolist() == [3, 6, 7, 1, 0, 2, 5, 4]


def test_dropout_ignores_padding():
    np.testing.assert_array_equal(dropped(shape=(5, 3)), dropped()[:5, :3])


@pytest.mark.parametrize("count", [0, 1, 9, 999, 10**6])
@pytest.mark.parametrize("nesterov", [False, True])
def test_quick_corrections_are_those_of_optax(count, nesterov):
    gradients, mu, nu = np.random.default_rng(0).uniform(0.1, 1, (3, 50)).astype(np.float32)
    adam = optax.scale_by_adam(jnp.float32(0.9), jnp.float32(0.999), nesterov=nesterov)
    state = optax.ScaleByAdamState(jnp.int32(count), mu, nu)
    quick = with_quick_corrections(adam).update
    assert " pow " not in str(jax.make_jaxpr(quick)(gradients, state))
    found, expected = (jax.jit(update)(gradients, state) for update in (quick, adam.update))
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-6), found, expected)


def test_an_unknown_compiler_option_is_left_out(monkeypatch):
    options = [("xla_cpu_no_such_option", True), ("xla_cpu_enable_fast_math", False)]
    monkeypatch.setitem(xla_options._OPTIONS, ("cpu", "lanes"), options)
    assert xla_options.options_for("cpu", "lanes") == {"xla_cpu_enable_fast_math": False}
