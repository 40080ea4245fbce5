"""Learned activations, layers without biases and normal weights, against plain JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.stats
from own_functions import mean_loss, rows_of, squared_error, stored_weights, train_full_batch

import sweep
from sweep.nn.initial import initial_params
from sweep.settings.model import ModelSpec

EPOCHS = 5
GRID = {"task": "polynomial", "n_train": 12, "n_test": 5, "scale": "none", "batch_size": "full"}
GRID |= {"epochs": EPOCHS, "optimizer": "adamw", "learning_rate": 0.05, "weight_decay": 0.5}


def swish(x, b=sweep.learned(1.0, per="layer"), lift=sweep.learned(0.1)):  # noqa: B008
    return x * jax.nn.sigmoid(b * x) + lift


def initial(widths, seed, **fields):
    layers = initial_params(ModelSpec(widths, **fields), np.array([seed]), np.ones(1), np.zeros(1))
    return jax.tree.map(lambda array: array[0], layers)


def apply(params, x):
    first, second, last = params
    x = x @ first["w"]
    is_prelu = np.arange(len(x)) % 2 == 0
    x = jnp.where(is_prelu, jnp.where(x > 0, x, first["slope"] * x), jnp.tanh(x))
    return swish(x @ second["w"], second["learned_b"], second["lift"]) @ last["w"]


@pytest.mark.parametrize("layout", ["lanes", "serial", "kernel"])
def test_learned_activations_without_biases_match_a_plain_loop(layout, force_plan, tmp_path):
    force_plan(layout, merged=True)
    activation = f"prelu+tanh/{__name__}:swish"
    grid = GRID | {"activation": activation, "bias": False, "axes": {"hidden": ["3x2", "2x4"], "b": [1, 2]}}
    assert sweep.plan(grid, workers=1).n_compiles == 1  # padded into one
    runs = sweep.run(grid, out=tmp_path, workers=1, progress=False)
    for _, row in runs.iloc[[0, 3]].iterrows():
        first, second = map(int, row.hidden.split("x"))
        params = [{"w": layer["w"]} for layer in initial((1, first, second, 1), 0)]  # as drawn with biases
        params[0]["slope"] = np.where(np.arange(first) % 2, 0, 0.25)
        params[1] |= {"learned_b": row.b, "lift": np.full(second, 0.1)}
        mask = [{name: name == "w" for name in layer} for layer in params]
        optimizer = optax.adamw(0.05, weight_decay=0.5, mask=mask)
        rows = rows_of(row.dropna().to_dict())
        params = train_full_batch(params, apply, squared_error, optimizer, *rows["train"], EPOCHS)

        expected = np.concatenate(
            [
                np.ravel(layer[name])
                for layer in params
                for name in sorted(layer, key=lambda name: name != "w")
            ]
        )
        np.testing.assert_allclose(stored_weights(tmp_path, row.run_id), expected, rtol=1e-3, atol=1e-5)
        assert row.test_loss == pytest.approx(
            float(mean_loss(squared_error, apply, params, *rows["test"])), rel=1e-3
        )
        assert row.n_params == len(expected) - first // 2  # the tanh units learn nothing


def test_an_objective_sees_the_mlps_real_layers(force_plan, tmp_path):
    def sparse(model, x, y):
        (before, after), last = model.layers(x)
        assert before.shape == model.params[0]["b"].shape
        return jnp.square(last["outputs"] - y).sum() + jnp.abs(after).mean()

    force_plan("serial", merged=True)  # which would pad the layer, and so change the mean
    grid = GRID | {"objective": sparse, "hidden": 3, "activation": "tanh", "epochs": 0}
    row = sweep.run(grid, out=tmp_path, workers=1, progress=False).iloc[0]
    first, last = initial((1, 3, 1), 0)
    X, y = rows_of(row.dropna().to_dict())["test"]
    hidden = np.tanh(X @ first["w"])
    assert row.test_loss == pytest.approx(
        np.mean((hidden @ last["w"] - y) ** 2) + np.abs(hidden).mean(), 1e-5
    )


def test_normal_weights_have_the_deviation_of_init_scale():
    spec = ModelSpec((60, 70, 1), init="normal")
    first, _ = initial_params(spec, np.array([5]), np.array([0.05]), np.zeros(1))
    assert scipy.stats.kstest(first["w"].ravel(), scipy.stats.norm(0, 0.05).cdf).pvalue > 0.01
    assert not first["b"].any()


def test_learned_is_a_number_and_only_for_activations():
    assert swish(0.0) == pytest.approx(0.1)
    with pytest.raises(sweep.InputError, match='per is "unit" or "layer"'):
        sweep.learned(1, per="row")
    with pytest.raises(sweep.InputError, match="is for activations"):
        sweep.plan(GRID | {"schedule": lambda progress, top=sweep.learned(1): top})  # noqa: B008


def test_what_is_learned_is_part_of_the_id():
    def with_defaults(first, second):
        return lambda x, a=first, c=second: a * x + c

    per_unit, per_layer = sweep.learned(1.0), sweep.learned(1.0, per="layer")
    pairs = [(1.0, 1.0), (per_unit, 1.0), (per_layer, 1.0), (1.0, per_unit), (per_unit, per_unit)]
    assert sweep.plan(GRID | {"axes": {"activation": [with_defaults(*pair) for pair in pairs]}}).n_cells == 5
