"""A user's model, objective and schedule train as they do in a plain JAX loop."""

import functools
import textwrap

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from own_functions import (
    features,
    flat,
    mean_loss,
    rows_of,
    smooth,
    squared_error,
    step_decay,
    stored_weights,
    train_full_batch,
)

import sweep

EPOCHS = 6
TASK = {"task": "polynomial", "n_train": 12, "n_test": 5, "scale": "none", "x_std": 0.5}
GRID = TASK | {"batch_size": "full", "epochs": EPOCHS, "seeds": 2, "learning_rate": 0.05}


def run(grid, out, **options):
    return sweep.run(GRID | grid, out=out, workers=1, progress=False, **options)


def cells(grid):
    return sweep.plan(GRID | grid, workers=1).grid.cells


def settings_of(row):
    return row.dropna().to_dict()


def assert_trained_like(out, row, params, apply, objective, optimizer):
    rows = rows_of(settings_of(row))
    expected = train_full_batch(params, apply, objective, optimizer, *rows["train"], EPOCHS)
    np.testing.assert_allclose(stored_weights(out, row.run_id), flat(expected), rtol=1e-3, atol=2e-5)
    assert row.test_loss == pytest.approx(
        float(mean_loss(objective, apply, expected, *rows["test"])), rel=1e-3
    )
    assert row.n_params == len(flat(expected))


@functools.cache
def plain_loop():
    """Returns a compiled function from one run's seed, options and rows to its weights and test loss."""

    def train(seed, gain, at, rows):
        params, apply = features(jax.random.key(seed), 1, 1, width=4, gain=gain)
        objective = functools.partial(smooth, weight=0.2)
        decay = optax.add_decayed_weights(0.1, mask=lambda tree: jax.tree.map(lambda a: a.ndim > 1, tree))
        optimizer = optax.chain(decay, optax.sgd(lambda step: 0.05 * step_decay(step / EPOCHS, at), 0.5))
        params = train_full_batch(params, apply, objective, optimizer, *rows["train"], EPOCHS)
        return params, mean_loss(objective, apply, params, *rows["test"])

    return jax.jit(train)


@pytest.mark.parametrize("layout", ["vmap", "lanes", "serial", "kernel"])
def test_a_model_an_objective_and_a_schedule_match_a_plain_loop(layout, force_plan, tmp_path):
    force_plan(layout, runs=8, chunk=6)
    grid = {"model": features, "width": 4, "objective": smooth, "weight": 0.2, "schedule": step_decay}
    grid |= {"optimizer": "sgd", "momentum": 0.5, "weight_decay": 0.1}
    grid |= {"axes": {"gain": [0.7, 1.5], "at": [0.25, 0.75]}}
    assert sweep.plan(GRID | grid, workers=1).n_compiles == 1  # floats are data
    runs = run(grid, tmp_path)
    assert len(runs) == 8
    for _, row in runs.iterrows():
        params, loss = plain_loop()(row.seed, row.gain, row["at"], rows_of(settings_of(row)))
        np.testing.assert_allclose(stored_weights(tmp_path, row.run_id), flat(params), rtol=1e-4, atol=1e-5)
        assert row.test_loss == pytest.approx(float(loss), rel=1e-4)


class Gate(eqx.Module):
    inner: eqx.nn.Linear
    power: int = eqx.field(static=True, default=2)


class EquinoxNet(Gate):
    layers: list = eqx.field(default_factory=list)
    gain: float = 1.0  # which is not trained

    def __init__(self, key, n_inputs, n_outputs, hidden=3, activation=jnp.tanh, gain=1.5):
        first, second = jax.random.split(key)
        super().__init__(eqx.nn.Linear(n_inputs, hidden, key=first))
        self.gain = gain
        self.layers = [activation, eqx.nn.Linear(hidden, n_outputs, key=second)]

    def __call__(self, x):
        return self.layers[1](self.layers[0](self.gain * self.inner(x)) ** self.power)


class FlaxNet(nnx.Module):
    def __init__(self, key, n_inputs, n_outputs):
        rngs = nnx.Rngs(key)
        self.first = nnx.Linear(n_inputs, 3, rngs=rngs)
        self.second = nnx.Linear(3, n_outputs, rngs=rngs)

    def __call__(self, x):
        return self.second(jnp.tanh(self.first(x)))


def flax_net(key, n_inputs, n_outputs):
    return FlaxNet(key, n_inputs, n_outputs)


def ripple(x, frequency=1.0):
    return x + jnp.cos(frequency * x)


def test_an_equinox_module_takes_the_mlps_settings_and_a_users_optimizer(tmp_path):
    def by_name(learning_rate):
        def labels(model):
            return eqx.tree_at(lambda tree: tree.inner.bias, jax.tree.map(lambda _: "on", model), "off")

        return optax.partition({"on": optax.sgd(learning_rate), "off": optax.set_to_zero()}, labels)

    grid = {"model": EquinoxNet, "hidden": 2, "activation": ripple, "frequency": 2.0, "optimizer": by_name}
    row = run(grid | {"seeds": [3]}, tmp_path).iloc[0]
    module = EquinoxNet(jax.random.key(3), 1, 1, 2, functools.partial(ripple, frequency=2.0))
    params, static = eqx.partition(module, eqx.is_array)
    assert_trained_like(
        tmp_path, row, params, lambda params, x: eqx.combine(params, static)(x), squared_error, by_name(0.05)
    )


def test_a_flax_module_trains_under_muon(tmp_path):
    row = run({"model": flax_net, "optimizer": "muon", "momentum": 0.9, "seeds": 1}, tmp_path).iloc[0]
    graph, params = nnx.split(flax_net(jax.random.key(0), 1, 1))
    optimizer = optax.contrib.muon(0.05, beta=0.9)
    assert_trained_like(
        tmp_path, row, params, lambda params, x: nnx.merge(graph, params)(x), squared_error, optimizer
    )


def spiking(key, n_inputs, n_outputs, beta=2.0):
    """Its custom derivatives close over an option, and over random feedback weights."""
    feedback, first = jax.random.normal(key, (2, 3))

    @jax.custom_jvp
    def spike(x):
        return jnp.where(x > 0, 1.0, 0.0)

    @jax.custom_vjp
    def read_out(x, weights):
        return x @ weights

    spike.defjvps(lambda tangent, _, x: tangent / (1 + beta * jnp.abs(x)))
    read_out.defvjp(lambda x, weights: (x @ weights, x), lambda x, error: (feedback * error, x * error))
    return [first, jnp.ones(3)], lambda params, x: read_out(spike(x * params[0] + 0.1), params[1])


def test_custom_derivatives_may_close_over_a_runs_constants(tmp_path):
    runs = run({"model": spiking, "optimizer": "sgd", "axes": {"beta": [0.5, 4.0]}}, tmp_path)
    row = runs.iloc[-1]
    params, apply = spiking(jax.random.key(row.seed), 1, 1, row.beta)
    assert_trained_like(tmp_path, row, params, apply, squared_error, optax.sgd(0.05))


def test_muon_decays_arrays_of_two_axes_or_more(tmp_path):
    def idle(key, n_inputs, n_outputs):
        return [jnp.ones([2] * n_axes) for n_axes in (1, 2, 3)], lambda params, x: x

    row = run({"model": idle, "optimizer": "muon", "weight_decay": 1, "seeds": 1}, tmp_path).iloc[0]
    np.testing.assert_allclose(stored_weights(tmp_path, row.run_id), [1] * 2 + [0.95**EPOCHS] * 12, rtol=1e-5)


def test_a_metric_with_and_without_rows_are_two_versions():
    metrics = (lambda model, X, y: model.params[0]["w"].sum()), (lambda model: model.params[0]["w"].sum())
    by_split, alone = (cells({"metrics": [metric]})[0].metrics[0] for metric in metrics)
    assert by_split.plugin.fingerprint != alone.plugin.fingerprint


def noisy(key, n_inputs, n_outputs):
    def apply(params, x, key):
        return params + (100 if key is None else jax.random.normal(key))

    return jnp.zeros(n_outputs), apply


def test_apply_gets_a_new_key_for_each_row_and_step_and_none_in_evaluation(tmp_path):
    grid = {"model": noisy, "objective": lambda model, x, y: model(x) ** 2 / 2, "optimizer": "sgd"}
    runs = run(grid | {"learning_rate": 0.5, "epochs": 20, "seeds": 400}, tmp_path)
    weights = np.sqrt(2 * runs.test_loss) - 100
    # Each step halves the weight, and adds half the mean of 12 independent draws.
    assert weights.var() == pytest.approx(1 / 12 / 3, rel=0.2)
    assert abs(weights.mean()) < 0.03


def reports(key, n_inputs, n_outputs, hidden=(2, 3), activation="swish", depth=5, init="eye", bias=True):
    """Has as many weights as its options say."""
    count = sum(hidden) + 10 * len(activation) + 100 * depth + 1000 * len(init) + 10000 * bias
    return jnp.zeros(count), lambda params, x: params[:1]


def test_a_models_options_share_the_mlps_names():
    axes = {"model": ["mlp", reports], "hidden": ["4"], "depth": [2], "bias": [False], "activation": ["tanh"]}
    mlp, own = cells({"axes": axes})
    assert mlp.model.widths == (1, 4, 4, 1)
    assert own.model.n_params == 4 + 40 + 200 + 3000
    assert not {"output_activation", "init_scale", "dropout"} & own.settings.keys()

    [alone] = cells({"model": reports, "init": "orthogonal"})
    assert alone.model.n_params == 5 + 50 + 500 + 10000 + 10000
    with pytest.raises(sweep.InputError, match=r'init: .*"orthogonal".*model=mlp'):
        cells({"init": "orthogonal", "axes": {"model": [reports, "mlp"]}})
    with pytest.raises(sweep.InputError, match="dropout: it applies to no cell"):
        cells({"model": reports, "dropout": 0.1})


def test_new_settings_give_way_to_labels_and_options():
    [plain] = cells({"hidden": 2})
    assert cells({"hidden": 2, "model": "mlp", "bias": True, "metrics": ["sharpness"]})[0].id == plain.id
    assert cells({"hidden": 2, "objective": "mse"})[0].id == plain.id
    for name in ("model", "objective", "metrics", "bias"):
        labelled, _ = cells({"axes": {name: {"mlp": {"hidden": 2}, "linear": {"hidden": 0}}}})
        assert (labelled.id, labelled.labels) == (plain.id, {name: "mlp"})
    with pytest.raises(sweep.InputError, match=r"axes\.model only labels its cases"):
        cells({"axes": {"model": {"mine": {"model": features}, "linear": {"hidden": 0}}}})

    def shifted(x, bias=False, model="a", objective=1.0):
        return x + bias + objective

    [cell] = cells({"hidden": 2, "activation": shifted, "model": "b"})
    assert cell.model.has_bias
    assert (cell.settings["model"], cell.training["loss"]) == ("b", "mse")


MODULE = """
import jax
import jax.numpy as jnp
import numpy as np

TOKEN = "hunter2"
SHIFT = {shift}
POWERS = (1, 2)
WEIGHTS = np.array([0.5, 2.0])
GAIN = 3.0
twice = lambda x: 2 * x


class Config:
    password = "swordfish"
    scale = 2

    class Account:
        key = "opensesame"


@jax.custom_jvp
def through(x):
    return jnp.round(x)


@through.defjvp
def through_jvp(primals, tangents):
    return through(*primals), tangents[0]


def helper(x, gain=GAIN):
    return twice(through(x)) ** POWERS[1] * Config.scale * gain * WEIGHTS[0] + SHIFT


def edited(key, n_inputs, n_outputs):
    def apply(w, x):
# a comment at the margin
        return helper(x) @ w

    return jax.random.normal(key, (n_inputs, n_outputs)), apply


def untouched(key, n_inputs, n_outputs):
    return jnp.ones((n_inputs, n_outputs)), lambda w, x: x @ w
"""


def test_an_edit_changes_only_its_models_ids_and_the_source_has_no_secret(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grids = []
    for shift in (1, 2):
        (tmp_path / "mine.py").write_text(MODULE.format(shift=shift))
        axes = {"model": ["mine:edited", "mine:untouched", "mlp"]}
        grids.append(sweep.plan(GRID | {"axes": axes}, workers=1).grid)
    assert [old.id == new.id for old, new in zip(*(grid.cells for grid in grids))] == [False, True, True]  # noqa: B905

    source = grids[0].sources["mine:edited"]
    assert not any(word in source for word in ("hunter2", "swordfish", "opensesame", "untouched"))
    (tmp_path / "mine.py").write_text(source)
    assert cells({"model": "mine:edited"})[0].id == grids[0].cells[0].id  # it undoes the edit


def test_the_source_of_a_lambda_leaves_out_its_line_and_a_stale_file_is_not_believed(tmp_path):
    from sweep.plugins.source import source_of

    functions = {"url": "secret", "first": lambda x: x + 1, "second": lambda x: x * 2}
    assert source_of(functions["first"]) == "lambda x: x + 1\n"
    assert source_of(functions["second"]) == "lambda x: x * 2\n"

    gain = 0.7
    assert source_of(lambda x: gain * x) == "gain = 0.7\n\n\nlambda x: gain * x\n"
    assert "# argument frequency = 3" in source_of(functools.partial(ripple, frequency=3))

    file = tmp_path / "edited.py"
    file.write_text("def f(x):\n    return x + 1\n")
    names = {"__name__": "edited"}
    exec(compile(file.read_text(), file, "exec"), names)
    assert source_of(names["f"]) == file.read_text()
    file.write_text("def f(x):\n    return x - 1  # edited\n")
    assert source_of(names["f"]) == ""


FAULTS = {
    "typo": ("model", "return jnp.ones(1), lambda p, x: p * y", "NameError: name 'y'", 8),
    "shape": ("model", "return jnp.ones(3), lambda p, x: p", r"n_outputs numbers.*\(3,\)", 7),
    "no pair": ("model", "return jnp.ones(3)", r"must return \(params, apply\)", 7),
    "nothing": ("model", "return {}, lambda p, x: x", "no array of floats", 7),
    "unseeded": ("model", "return __import__('random').random(), jnp.multiply", "from its key", 7),
    "half": ("model", "return jnp.ones(1, 'bfloat16'), lambda p, x: p", "must be float32", 7),
    "new state": ("model", "return jnp.ones(1), lambda p, x: (p, p)", "State, such as batch", 7),
    "equinox": ("model", "return eqx.nn.BatchNorm(1, 'row', mode='batch')", "batch statistics", 7),
    "flax": ("model", "return nnx.BatchNorm(1, rngs=nnx.Rngs(a))", "batch statistics", 7),
    "no key": (
        "model",
        "return nnx.Sequential(nnx.Linear(1, 1, rngs=nnx.Rngs(a)), nnx.Dropout(0.5))",
        "rngs",
        7,
    ),
    "vector": ("objective", "return jnp.ones(2) * a(b)", "one number for one row", 7),
    "row": ("objective", "return a(jnp.ones(4)).sum()", "a row of 1 inputs", 8),
    "metric": ("metrics", "return a(b)", "must return one number", 7),
    "if": ("schedule", "return 1 if a < 0.5 else 0.1", "jnp.where instead of `if`", 8),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_names_its_file_and_line_before_anything_trains(fault, tmp_path, monkeypatch):
    key, body, message, line = FAULTS[fault]
    monkeypatch.chdir(tmp_path)
    module = f"""
        import equinox as eqx
        import jax.numpy as jnp
        from flax import nnx


        def broken({"a" if key == "schedule" else "a, b, c"}):
            {body}
    """
    (tmp_path / "faulty.py").write_text(textwrap.dedent(module))
    with pytest.raises(sweep.InputError, match=rf'(?s)faulty:broken: .*{message}.*faulty\.py", line {line}'):
        run({key: "faulty:broken"}, tmp_path / "out")
    assert not (tmp_path / "out").exists()
