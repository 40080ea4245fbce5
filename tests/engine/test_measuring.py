"""Extra metrics have the values of plain JAX and dense solvers, whatever the layout and the padding."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from jax.flatten_util import ravel_pytree
from own_functions import Plain, features, mean_loss, rows_of, smooth, stored_weights
from tables import customers

import sweep
from sweep.engine.lanczos import largest_eigenvalue
from sweep.engine.metrics import BUILT_IN
from sweep.planning.cpu import Cpu
from sweep.runtime import scheduler
from sweep.settings.registry import EXTRA_METRICS

POLYNOMIAL = {"task": "polynomial", "scale": "none", "n_train": 20, "n_test": 20, "epochs": 4, "seeds": 3}


def median_error(model, X, y):
    return jnp.median(jnp.abs(model(X) - y).sum(axis=1))


def n_numbers(model):
    return sum(array.size for array in jax.tree.leaves(model.params))


def references(loss, params):
    """Returns the built-in metrics, from a dense Hessian."""
    weights, unravel = ravel_pytree(params)
    gradient_of = jax.grad(lambda weights: loss(unravel(weights)))
    hessian, gradient = jax.jit(jax.jacfwd(lambda weights: (gradient_of(weights),) * 2, has_aux=True))(
        weights
    )
    return np.linalg.norm(weights), np.linalg.norm(gradient), np.linalg.eigvalsh(np.float64(hessian))[-1]


def test_every_listed_metric_is_built_in():
    assert BUILT_IN.keys() == EXTRA_METRICS.keys()


def test_lanczos_finds_the_most_positive_eigenvalue():
    rng = np.random.default_rng(0)
    size = 200
    bulk = rng.uniform(-1, 0.5, size - 2)
    spectra = [
        [1, -1000, *bulk],
        [1, 0.99, *bulk],
        [1e-12, 0, *1e-12 * bulk],
        np.linspace(0, 1, size),
        np.linspace(-50, 1, size),
        np.linspace(-3, -2, size),
        np.full(size, -2.0),
        np.eye(size)[0] * 7,
        np.zeros(size),
    ]
    basis, _ = np.linalg.qr(rng.normal(size=(size, size)))
    matrices = np.float32([basis * spectrum @ basis.T for spectrum in spectra])

    @jax.jit
    @jax.vmap
    def largest(matrix):
        return largest_eigenvalue(lambda vector: matrix @ vector, jnp.cos(jnp.arange(len(matrix))))

    np.testing.assert_allclose(largest(matrices), np.max(spectra, axis=1), rtol=1e-3)
    np.testing.assert_allclose(largest(np.float32([[[-3]], [[2]], [[0]]])), [-3, 2, 0], rtol=1e-5)


def test_metrics_see_the_real_shape_and_change_no_weight(force_plan, tmp_path):
    force_plan("lanes", 16, merged=True)
    cases = {
        "narrow": {"hidden": 2, "activation": "sigmoid"},
        "dropped": {"hidden": 2, "activation": "tanh", "dropout": 0.3},
        "diverging": {"hidden": 2, "activation": "tanh", "learning_rate": 1e25},
        "unmeasured": {"hidden": 5, "activation": "tanh"},
    }
    grid = {**POLYNOMIAL, "optimizer": "sgd", "axes": {"case": cases}}
    plain = sweep.run(grid, out=tmp_path / "plain", progress=False)
    for name in ("narrow", "dropped", "diverging"):
        cases[name]["metrics"] = ["weight_norm", "grad_norm", "sharpness", median_error, n_numbers]
    runs = sweep.run(grid, out=tmp_path, progress=False)

    pd.testing.assert_frame_equal(runs[plain.columns], plain, check_exact=True)
    for run_id in runs["run_id"]:
        np.testing.assert_equal(stored_weights(tmp_path, run_id), stored_weights(tmp_path / "plain", run_id))
    columns = runs.attrs["metrics"]
    assert set(columns) == set(runs) - set(plain) and len(columns) == 8
    assert runs.query("case in ['diverging', 'unmeasured']")[columns].isna().all(axis=None)
    curves = pd.read_parquet(tmp_path / "curves.parquet")
    assert curves.attrs["metrics"] == columns == sweep.load(tmp_path, "curves").attrs["metrics"]
    np.testing.assert_equal(curves.query("epoch == 4")[columns].to_numpy(), runs[columns].to_numpy())

    for _, run in runs.query(
        "(case == 'narrow' and seed == 2) or (case == 'dropped' and seed == 1)"
    ).iterrows():
        params = sweep.model(tmp_path, run["run_id"]).params
        activation = getattr(jax.nn, run["activation"])

        def apply(params, x, activation=activation):
            return activation(x @ params[0]["w"] + params[0]["b"]) @ params[1]["w"] + params[1]["b"]

        assert run["n_numbers"] == run["n_params"]
        for split, (X, y) in rows_of(run.dropna().to_dict()).items():
            expected = references(lambda params, X=X, y=y: jnp.square(apply(params, X) - y).mean(), params)
            found = run[["weight_norm", f"{split}_grad_norm", f"{split}_sharpness", f"{split}_median_error"]]
            np.testing.assert_allclose(
                list(found), [*expected, median_error(Plain(params, apply), X, y)], 1e-4
            )


def averaging(learning_rate):
    return optax.contrib.schedule_free_sgd(learning_rate)


def test_an_own_model_and_objective_with_an_optimizers_own_weights(force_plan, tmp_path):
    force_plan("vmap", 2)
    grid = {"model": features, "width": 3, "objective": smooth, "optimizer": averaging, "learning_rate": 0.05}
    runs = sweep.run({**POLYNOMIAL, **grid, "metrics": list(BUILT_IN)}, out=tmp_path, progress=False)
    run = runs.iloc[-1]
    initial, apply = features(jax.random.key(run["seed"]), 1, 1, width=3)
    params = ravel_pytree(jax.tree.map(jnp.float32, initial))[1](stored_weights(tmp_path, run["run_id"]))
    X, y = rows_of(run.dropna().to_dict())["test"]
    expected = references(lambda params: mean_loss(smooth, apply, params, X, y), params)
    np.testing.assert_allclose(list(run[["weight_norm", "test_grad_norm", "test_sharpness"]]), expected, 1e-4)


def cross_entropy(model, X, y):
    return optax.softmax_cross_entropy(model(X), y).mean()


def by_hand(model, X, y):
    """What `grad_norm` is for a linear model."""
    errors = jax.nn.softmax(model(X)) - y
    return jnp.sqrt(jnp.square(X.T @ errors).sum() + jnp.square(errors.sum(axis=0)).sum()) / len(X)


def test_a_large_table_is_read_in_chunks_and_the_best_epoch_counts(monkeypatch, tmp_path):
    monkeypatch.setattr(Cpu, "eval_rows", 256)
    monkeypatch.setattr(scheduler, "_SLICE_SECONDS", 0)  # so it pauses at every record
    grid = {"data": customers(900), "target": "churn", "folds": 3, "hidden": 0, "seeds": 2, "epochs": 6}
    grid |= {"keep": "best", "learning_rate": 0.5, "metrics": ["grad_norm", cross_entropy, by_hand]}
    runs = sweep.run(grid, out=tmp_path, progress=False)
    assert (runs["best_epoch"] < 6).any()
    for table in (runs, sweep.load(tmp_path, "curves")):
        for split in ("train", "val", "test"):
            np.testing.assert_allclose(table[f"{split}_cross_entropy"], table[f"{split}_loss"], 1e-5)
            np.testing.assert_allclose(table[f"{split}_grad_norm"], table[f"{split}_by_hand"], 1e-4)


def test_a_fault_on_another_split_names_its_line(tmp_path):
    def first_rows(model, X, y):
        return model(X).reshape(20).sum()

    with pytest.raises(sweep.InputError, match=r"(?s)first_rows.*test_measuring.py.*reshape\(20\)"):
        sweep.run({**POLYNOMIAL, "n_test": 7, "metrics": [first_rows]}, out=tmp_path, progress=False)
