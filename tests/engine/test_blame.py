"""A user's function is named as the cause of divergence where the evidence shows it, and only there."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import sweep
from sweep.engine.origins import Tracker
from sweep.planning import jobs
from sweep.runtime import scheduler

GRID = {"task": "polynomial", "n_train": 16, "n_test": 8, "epochs": 30, "record": 2, "seeds": 2, "hidden": 4}
GRID |= {"optimizer": "sgd", "batch_size": 8}


def place(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"(test_blame.py, line {first + next(i for i, line in enumerate(lines) if text in line)})"


def causes(out, **settings):
    runs = sweep.run(GRID | settings, out=out, progress=False)
    assert runs.query("status == 'ok'").get("diverged_cause", np.nan * runs["seed"]).isna().all()
    return runs


def telu(x, shift=0.0):
    harmless = jnp.where(x > 1e30, jax.lax.stop_gradient(jnp.log(-jnp.abs(x) - 1)), 0)
    return x * jnp.tanh(jnp.exp(x + shift)) + harmless


def late_fault(progress, at=2.0):
    return jnp.sqrt(at - progress)


@pytest.mark.parametrize("layout", ["lanes", "serial"])
def test_each_cell_gets_its_own_cause(layout, force_plan, monkeypatch, tmp_path):
    force_plan(layout, 16, merged=True)
    if layout == "serial":  # it pauses at every step, and so before any record shows the divergence
        monkeypatch.setattr(scheduler, "_SLICE_SECONDS", 0)
        monkeypatch.setattr(jobs, "_SPAN_SECONDS", 0)
    cases = {
        "sound": {},
        "steep": {"shift": 100},
        "late": {"at": 0.41},
        "fast": {"learning_rate": 1e12, "shift": -1e25},
    }
    runs = causes(tmp_path, activation=telu, schedule=late_fault, axes={"case": cases}).set_index("case")
    assert runs["status"].tolist() == ["ok"] * 2 + ["diverged"] * 6
    found = runs["diverged_cause"].groupby("case").first().dropna().to_dict()
    assert found.keys() == {"steep", "late"}
    assert found["late"] == f"test_blame:late_fault gives NaN at 0.417 {place(late_fault, 'sqrt')}"
    assert found["steep"].startswith("test_blame:telu has a NaN gradient at ")
    assert found["steep"].endswith(place(telu, "exp")) and abs(float(found["steep"].split()[6])) < 5


def shifted_log(outputs, targets, floor=1.0, rate=0.0):
    logarithm = jnp.log(floor)
    return (jnp.square(outputs - targets) + logarithm + jnp.exp(rate + 1e-3 * outputs)).mean(axis=1)


def test_a_loss_is_blamed_for_its_domain_and_not_for_a_true_overflow(tmp_path):
    runs = causes(
        tmp_path, loss=shifted_log, axes={"case": {"large": {"rate": 100}, "negative": {"floor": -2}}}
    )
    assert (runs["status"] == "diverged").all()
    expected = f"test_blame:shifted_log gives NaN at -2 {place(shifted_log, 'jnp.log')}"
    assert runs["diverged_cause"].fillna("").tolist() == ["", "", expected, ""]
    assert "diverged_cause" not in causes(tmp_path, loss=shifted_log, rate=100)


def recurrent(key, n_inputs, n_outputs, start=1.0):
    def apply(params, x):
        def turn(state, _):
            return state * jnp.linalg.norm(params["gate"]), None

        return jax.lax.scan(turn, x * params["w"], length=2)[0]

    return {"w": jnp.ones(n_outputs), "gate": jnp.full(2, start)}, apply


def penalised(model, x, y, weight=1.0):
    penalty = jnp.sqrt(weight * jnp.square(model.params["w"]).sum())
    return jnp.square(model(x) - y).sum() + penalty


def normalised(learning_rate, floor=1.0):
    def update(gradient, state, params=None):
        return jax.tree.map(lambda array: -learning_rate * array / floor, gradient), state

    return optax.GradientTransformation(optax.identity().init, update)


def test_a_model_an_objective_and_an_optimizer_are_told_apart(force_plan, tmp_path):
    force_plan("vmap", 4)
    grid = {name: value for name, value in GRID.items() if name != "hidden"}
    grid |= {"seeds": 1, "model": recurrent, "objective": penalised, "optimizer": normalised}
    grid["axes"] = {"case": {"a": {"start": 0}, "b": {"weight": 0}, "c": {"floor": 0}}}
    assert sweep.run(grid, out=tmp_path, progress=False)["diverged_cause"].tolist() == [
        f"test_blame:recurrent has a NaN gradient at 0 {place(recurrent, 'norm(')}",
        f"test_blame:penalised has a NaN gradient at 0 {place(penalised, 'sqrt')}",
        f"test_blame:normalised gives infinity at 0 {place(normalised, '/ floor')}",
    ]


def test_only_an_origin_that_reaches_the_result_counts():
    def function(x):
        guarded = jnp.where(x > 0, jnp.log(x), -jnp.inf)
        return jax.lax.cond(x[0] < 0, lambda: jnp.exp(guarded) + jnp.sqrt(1 - x), lambda: x)

    x = np.float32([-1, 0.5, 3])
    tracker = Tracker()
    origin = tracker.first_origin(tracker.evaluate(jax.make_jaxpr(function)(x), [x]))
    assert (origin.path[-1].primitive.name, origin.at, origin.is_nan) == ("sqrt", -2, True)
