"""Users' models and the MLP's variants back out: loaded, applied in the caller's JAX, and exported."""

import pickle
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from flax import nnx
from scipy.special import softmax

import sweep
from sweep.sklearn import SweepRegressor

MINE = """
from typing import NamedTuple

import jax
import jax.numpy as jnp


class Weights(NamedTuple):
    head: jax.Array
    mix: jax.Array


def wave(x, height=1.0):
    return height * jnp.sin(x)


def fourier(key, n_inputs, n_outputs, width=5, gain=1.0, activation=jnp.tanh):
    frequencies = gain * jax.random.normal(key, (n_inputs, width))

    def apply(params, x):
        return activation(x @ frequencies) @ params.head * params.mix

    return Weights(jnp.zeros((width, n_outputs)), 0.5), apply


def surprise(model, x, y):
    return -(jax.nn.log_softmax(model(x)) * y).sum()
"""
IN_A_NEW_PROCESS = """
import sys, sweep, sweep.cli

out, run_id = sys.argv[1:]
sweep.cli.app(["predict", out, "new.csv", "--run", run_id, "--out", "p.csv"], standalone_mode=False)
model = sweep.model(out, run_id)
assert "jax" not in sys.modules and model.params.head.shape == (4, 2)

import jax
jax.config.update("jax_num_cpu_devices", 3)  # an error once JAX has started
"""
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"a": RNG.normal(size=60), "b": RNG.normal(size=60), "kind": ["rare", *["p"] * 29, *["q"] * 30]}
)
TABLE["label"] = np.where(TABLE["a"] + RNG.normal(size=60) > 0, "up", "down")
TASK = {"task": "polynomial", "n_train": 16, "n_test": 9, "epochs": 5, "record": 1, "batch_size": "full"}
TASK |= {"learning_rate": 0.05, "seeds": [3]}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder with a model in a file, trained on two folds that differ in their number of inputs."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "mine.py").write_text(MINE)
    (folder / "grid.toml").write_text(
        'model = "mine:fourier"\nobjective = "mine:surprise"\nactivation = "mine:wave"\nheight = 2.0\n'
        'target = "label"\nfolds = 2\ntest_fraction = 0\nseeds = [7]\nepochs = 5\nrecord = 1\n'
        "learning_rate = 0.05\nwidth = 4\n[axes]\ngain = [0.5, 1.5]\n"
    )
    sweep.run(folder / "grid.toml", data=TABLE, out=folder / "out", progress=False)
    return folder


def run_onnx(file, **feeds):
    return onnxruntime.InferenceSession(file).run(None, feeds)[-1]


def test_every_predictor_gives_what_the_users_function_computes(project, tmp_path):
    out = project / "out"
    runs = sweep.load(out).query("gain == 1.5")
    average = pickle.loads(pickle.dumps(sweep.model(out, where="gain == 1.5")))
    assert sorted(model.inputs(TABLE).shape[1] for model in average.models) == [4, 5]
    expected = {}
    for model in average.models:
        inputs, params = model.inputs(TABLE), model.params
        frequencies = 1.5 * np.array(jax.random.normal(jax.random.key(7), (inputs.shape[1], 4)))
        features = 2 * np.sin(inputs @ frequencies)
        expected[model.run_id] = softmax(features @ params.head * params.mix, axis=1)
        X, y = model.rows("val", TABLE)
        losses = -np.log(model.predict_proba(X)[y[:, None] == model.classes])
        assert losses.mean() == pytest.approx(runs.set_index("run_id")["val_loss"][model.run_id], rel=1e-5)

    # `apply` is first touched within a trace here, and must work outside it too.
    gradient = jax.jit(jax.grad(lambda params: jax.vmap(model.apply, (None, 0))(params, inputs).sum()))(
        params
    )
    np.testing.assert_allclose(gradient.head[:, 0], features.sum(axis=0) * params.mix, rtol=1e-4)
    np.testing.assert_allclose(model.apply(params, inputs[0]), model.outputs(TABLE)[0], atol=1e-6)
    assert (pickle.loads(pickle.dumps(model)).predict(TABLE) == model.predict(TABLE)).all()

    mean = np.mean(list(expected.values()), axis=0)
    np.testing.assert_allclose(average.predict_proba(TABLE), mean, atol=1e-6)
    TABLE.to_csv(tmp_path / "new.csv", index=False)
    subprocess.run([sys.executable, "-c", IN_A_NEW_PROCESS, out, model.run_id], cwd=tmp_path, check=True)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "p.csv").iloc[:, 1:], expected[model.run_id], atol=1e-6)
    sweep.export(out, tmp_path / "m.onnx", model.run_id)
    found = run_onnx(tmp_path / "m.onnx", X=TABLE[["a", "b"]].to_numpy("f"), text=TABLE[["kind"]].to_numpy())
    np.testing.assert_allclose(found, expected[model.run_id], atol=1e-6)

    for mistake, message in [
        (lambda: model.layers(TABLE), 'only for model = "mlp"'),
        (model.module, "no Equinox or Flax NNX module"),
        (lambda: model.apply(params, inputs), "takes one scaled row"),
        (lambda: model.apply(params[:1], inputs[0]), "arrays of the shapes"),
        (lambda: sweep.model(out, model="mine:fourier"), "takes the function itself"),
    ]:
        with pytest.raises(sweep.InputError, match=message):
            mistake()


def test_a_model_must_be_unchanged_and_can_be_passed(project, tmp_path):
    out = project / "out"
    run_id = sweep.load(out)["run_id"][0]
    try:
        for old, new in [
            ("= gain *", "= jnp.minimum(gain, 1) *"),  # which changes only the second cell
            ("0.5), apply", "[0.5, 1.0]), apply"),
            ("x @ f", "y @ f"),
        ]:
            (project / "mine.py").write_text(MINE.replace(old, new))
            with pytest.raises(sweep.InputError, match="The model mine:fourier has changed"):
                sweep.model(out, run_id)
        (project / "mine.py").write_text(MINE.replace("def fourier", "def renamed"))
        with pytest.raises(sweep.InputError, match=r"needs the model mine:fourier.*model=function"):
            sweep.export(out, tmp_path / "m.onnx", run_id)
        names = {"__name__": "notebook"}
        exec(MINE.replace("jnp.zeros", "jnp.ones"), names)  # initial weights no longer matter
        assert sweep.export(out, tmp_path / "m.onnx", run_id, model=names["fourier"]).path.exists()
    finally:
        (project / "mine.py").write_text(MINE)


def stacked(key, n_inputs, n_outputs):
    layers = [eqx.nn.Linear(n_inputs, 3, key=key), eqx.nn.Lambda(jnp.tanh), eqx.nn.Dropout()]
    return eqx.nn.Sequential([*layers, eqx.nn.Linear(3, n_outputs, key=key)])


class Normed(nnx.Module):
    def __init__(self, key, n_inputs, n_outputs):
        rngs = nnx.Rngs(key)
        self.first = nnx.Linear(n_inputs, 3, rngs=rngs)
        self.norm = nnx.RMSNorm(3, epsilon=0.1, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)
        self.last = nnx.Linear(3, n_outputs, rngs=rngs)

    def __call__(self, x):
        return self.last(self.dropout(self.norm(self.first(x))))


TILT = sweep.learned(0.5, per="layer")


def tilted(x, tilt=TILT):
    return jnp.tanh(x) + tilt * x


@pytest.mark.parametrize(
    "grid",
    [
        {"model": stacked},
        {"model": Normed},
        {"hidden": 4, "bias": False, "activation": "prelu", "output_activation": tilted},
    ],
    ids=["equinox", "flax", "learned activations"],
)
def test_other_networks_give_their_stored_score_everywhere(grid, tmp_path):
    [run] = sweep.run(TASK | grid, out=tmp_path, progress=False).itertuples()
    model = sweep.model(tmp_path, run.run_id)
    X, y = model.rows("test")
    inputs = model.inputs(X)
    sweep.export(tmp_path, tmp_path / "m.onnx")
    outputs = [jax.jit(jax.vmap(model.apply, (None, 0)))(model.params, inputs)]
    if "model" in grid:
        module = model.module()
        assert isinstance(module, eqx.nn.Sequential | Normed)
        outputs.append(jax.jit(jax.vmap(lambda x: module(x)))(inputs))
    else:
        hidden, last = model.params
        assert (hidden.keys(), last.keys()) == ({"w", "slope"}, {"w", "tilt"}) and last["tilt"] != 0.5
        sums = inputs @ hidden["w"]
        outputs.append(tilted(np.where(sums > 0, sums, hidden["slope"] * sums) @ last["w"], last["tilt"]))
    assert sum(leaf.size for leaf in jax.tree.leaves(model.params)) == run.n_params
    predicted = model.predict(X)
    assert np.sqrt(np.mean((predicted - y) ** 2)) == pytest.approx(run.test_rmse, rel=1e-5)
    for found in [*map(model.target_scaler.undo, outputs), run_onnx(tmp_path / "m.onnx", X=X.astype("f"))]:
        np.testing.assert_allclose(found[:, 0], predicted, rtol=1e-5, atol=1e-5)


def test_an_estimator_takes_a_model_an_objective_and_their_options():
    def linear(key, n_inputs, n_outputs):
        return jnp.zeros((n_inputs, n_outputs)), lambda w, x: x @ w

    def ridge(model, x, y, penalty=0.0):
        return jnp.square(model(x) - y).sum() + penalty * jnp.square(model.params).sum()

    X = np.random.default_rng(0).normal(size=(40, 2))
    grid = {"model": linear, "objective": ridge, "axes": {"penalty": [0.5, 5.0]}, "folds": 2, "scale": "none"}
    grid |= {"optimizer": "sgd", "learning_rate": 0.1, "batch_size": "full", "record": 1}
    y = X @ [1.0, -2.0]
    search = SweepRegressor(grid).fit(X, y)
    assert search.best_params_ == {"penalty": 0.5}
    solutions = []
    for model in search.model_.models:
        rows, targets = model.rows("train", (X, y))
        rows = rows.to_numpy()
        solutions.append(np.linalg.solve(rows.T @ rows + 0.5 * len(rows) * np.eye(2), rows.T @ targets))
    np.testing.assert_allclose(search.predict(X), X @ np.mean(solutions, axis=0), atol=1e-4)
