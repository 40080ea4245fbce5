"""Users' functions: what they compute."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from engine.test_numerics import LAYOUTS, SHORT, SIGNALS, check_against, optax_update

import sweep
from sweep.planning import jobs
from sweep.runtime import scheduler

QUICK = {**SIGNALS, **SHORT, "hidden": 3, "seeds": 1}


def run(grid, out, **overrides):
    return sweep.run(grid, overrides, out=out, progress=False)


def ids(grid, out, **overrides):
    return [cell.id for cell in sweep.plan(grid, overrides, out=out).grid.cells]


def slanted(x, slope=0.01):
    return jnp.where(x >= 0, x, slope * x)


def own_huber(outputs, targets, delta=1.0):
    return optax.huber_loss(outputs, targets, delta=delta).mean(axis=-1)


@LAYOUTS
def test_plugged_twins_of_built_ins_give_their_results(layout, force_plan, tmp_path):
    force_plan(layout, merged=True)
    grid = {**QUICK, "dropout": 0.2, "class_weight": "balanced", "axes": {"hidden": [3, 5]}}
    expected = run(grid, tmp_path, activation="leaky_relu+tanh", output_activation="leaky_relu", loss="huber")
    mixed = "test_plugins:slanted+tanh"
    found = run(
        grid, tmp_path, activation=mixed, output_activation="jax.nn:identity", loss=own_huber, slope="0.01,1"
    )
    assert found["slope"].tolist() == [0.01, 1, 0.01, 1] and {*found["delta"]} == {1}
    found = run(grid, tmp_path, activation=mixed, output_activation=slanted, loss=own_huber, slope="0.01,1")
    columns = ["train_loss", "test_loss", "test_accuracy"]
    np.testing.assert_allclose(found[columns][::2], expected[columns], rtol=1e-5)
    assert (abs(found["train_loss"][1::2].to_numpy() - expected["train_loss"]) > 1e-4).all()


@pytest.mark.parametrize("layout", ["lanes", "serial"])
def test_a_loss_sees_one_row_at_a_time(layout, force_plan, tmp_path):
    """Shifted by the largest output of many rows, the softmax of the others would underflow."""

    def shifted(outputs, targets):
        logits = outputs - outputs.max()
        return ((jnp.log(jnp.exp(logits).sum(axis=1, keepdims=True)) - logits) * targets).sum(axis=1)

    force_plan(layout)
    grid = {**QUICK, "activation": "relu", "init_scale": 30}
    found = run(grid, tmp_path, loss=shifted)
    assert (found["status"] == "ok").all()
    np.testing.assert_allclose(found["train_loss"], run(grid, tmp_path)["train_loss"], rtol=1e-3)


def test_float_options_are_data_and_the_fast_layout_is_kept(tmp_path):
    grid = {"task": "polynomial", "hidden": "8x8", "batch_size": 5, "activation": slanted, "seeds": 8}
    plan = sweep.plan(grid, {"slope": "linspace(0, 1, 32)"}, out=tmp_path, device="cpu")
    assert [program.layout for program in plan.compiles] == ["lanes"]


def test_options_that_python_needs_are_fixed(tmp_path):
    def bent(x, times=1, kind="sin", gain=1.0, cut=0.0, shift=None):
        for _ in range(times):
            x = getattr(jnp, kind)(gain * x)
        return x + (shift or 0) if cut > 0 else -x

    runs = run({**QUICK, "activation": bent}, tmp_path, times="1,2", kind="tanh", gain="0.5,2", cut="0,1")
    assert len({*runs["train_loss"]}) == 8 and "shift" not in runs
    for row in runs.itertuples():
        model = sweep.model(tmp_path, row.run_id)
        first = model.layers(model.rows("train")[0])[0]
        expected = bent(first["inputs"], int(row.times), "tanh", row.gain, row.cut)
        np.testing.assert_allclose(first["outputs"], expected, atol=1e-5)


class Steps(NamedTuple):
    small: jax.Array
    key: jax.Array


def shape_aware(learning_rate, b1=0.5):
    """Looks at shapes and norms, counts per run, and keeps a key."""

    def update(gradients, state, params):
        small = state.small + (optax.tree.norm(gradients) < 0.8)
        changes = jax.tree.map(
            lambda g: -learning_rate * (g - b1 * g.mean()) / len(g) / (1 + small), gradients
        )
        return changes, Steps(small, jax.random.split(state.key)[0])

    return optax.GradientTransformation(lambda _: Steps(jnp.int32(0), jax.random.key(0)), update)


@LAYOUTS
def test_any_optax_transformation_sees_one_run_at_its_real_shape(layout, force_plan, tmp_path, monkeypatch):
    force_plan(layout, merged=True, may_fall_back=True)  # a kernel has no rule for splitting a key
    monkeypatch.setattr(scheduler, "_SLICE_SECONDS", 0)  # so that their states are paused too
    monkeypatch.setattr(jobs, "_SPAN_SECONDS", 1e-5)

    def update_for(settings):
        if settings["optimizer"] == "optax:lamb":
            return optax_update(optax.lamb(0.02, b1=settings["b1"], weight_decay=0.1))
        decay = optax.add_decayed_weights(0.1, [True, False, True, False])
        return optax_update(optax.chain(decay, shape_aware(0.02, settings["b1"])))

    axes = {"optimizer": ["optax:lamb", shape_aware], "hidden": [2, 5], "b1": [0.3, 0.8]}
    grid = {**QUICK, "activation": "tanh", "weight_decay": 0.1, "bias_scale": 0.5, "axes": axes}
    check_against(update_for, grid, tmp_path, padded=False)


def test_a_schedule_reaches_an_optimizer_that_keeps_its_rate(tmp_path):
    def injected(learning_rate=0.5):
        return optax.inject_hyperparams(optax.sgd)(learning_rate)

    grid = {**QUICK, "schedule": "cosine", "warmup": 0.3, "clip_norm": 0.5, "learning_rate": 0.3}
    plain, plugged = run(grid, tmp_path, optimizer=["sgd", injected])["train_loss"]
    assert plugged == pytest.approx(plain, rel=1e-5)


def ranger(learning_rate):
    inner = optax.inject_hyperparams(optax.sgd)(learning_rate)
    return optax.lookahead(inner, sync_period=4, slow_step_size=0.5)


def free_weights(learning_rate):
    rules = {"w": optax.contrib.schedule_free_sgd(learning_rate), "b": optax.sgd(learning_rate)}
    return optax.partition(rules, lambda tree: [{"w": "w", "b": "b"}] * len(tree))


@pytest.mark.parametrize(
    ("layout", "optimizer"),
    [("lanes", optax.contrib.schedule_free_sgd), ("serial", ranger), ("vmap", free_weights)],
)
def test_an_optimizer_with_two_sets_of_weights_is_scored_on_those_for_evaluation(
    layout, optimizer, force_plan, tmp_path
):
    force_plan(layout)
    grid = {"task": "polynomial", "n_train": 20, "hidden": 0, "batch_size": "full", "optimizer": optimizer}
    grid |= {"learning_rate": 0.2, "schedule": "linear", "epochs": 7, "scale": "none"}
    first = sweep.model(tmp_path, run(grid, tmp_path, epochs=0)["run_id"][0])
    x, y = (array.astype(np.float32) for array in first.rows("train"))

    def loss(params):
        return jnp.mean(((x @ params[0]["w"] + params[0]["b"])[:, 0] - y) ** 2)

    params = optax.LookaheadParams.init_synced(first.params) if optimizer is ranger else first.params
    state = optimizer(0.2).init(params)
    for step in range(7):
        rate = 0.2 * (1 - step / 7)
        rule = optimizer(rate)
        state = optax.tree.set(state, learning_rate=rate) if optimizer is ranger else state
        slopes = jax.grad(loss)(getattr(params, "fast", params))
        changes, state = rule.update(slopes, state, params)
        params = optax.apply_updates(params, changes)
    if optimizer is ranger:
        expected = params.slow
    elif optimizer is free_weights:
        own = state.inner_states["w"].inner_state
        expected = [params[0] | {"w": (params[0]["w"] - 0.1 * own.z[0]["w"]) / 0.9}]
    else:
        expected = optax.contrib.schedule_free_eval_params(state, params)
    [found] = run(grid, tmp_path).itertuples()
    stored = sweep.model(tmp_path, found.run_id).params
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-4), stored, expected)
    assert found.train_loss == pytest.approx(float(loss(expected)), rel=1e-5)


def test_sam_is_not_scored_at_its_adversarial_point(tmp_path):
    def sam(learning_rate):
        return optax.contrib.sam(optax.sgd(learning_rate), optax.sgd(0.1))

    losses = run(QUICK | {"batch_size": "full", "optimizer": sam}, tmp_path, epochs="0,1,2,3")["train_loss"]
    assert losses[0] == losses[1] > losses[2] == losses[3]


def test_a_line_search_gets_the_loss(tmp_path):
    grid = {"task": "polynomial", "hidden": 0, "noise": 1, "n_train": 50, "batch_size": "full", "epochs": 6}
    model = sweep.model(tmp_path, run(grid, tmp_path, optimizer="optax:lbfgs")["run_id"][0])
    x, y = model.rows("train")
    np.testing.assert_allclose(model.predict(x), np.polyval(np.polyfit(x[:, 0], y, 1), x[:, 0]), atol=1e-3)


def test_only_optimizers_with_matrix_products_need_the_library_for_them(tmp_path):
    layouts = {"optax:lamb": "serial", "optax:lbfgs": "vmap", "optax.contrib:muon": "vmap"}
    for optimizer, layout in layouts.items():
        grid = {"task": "polynomial", "hidden": "64x64", "optimizer": optimizer, "learning_rate": 0.01}
        assert [program.layout for program in sweep.plan(grid, out=tmp_path, device="cpu").compiles] == [
            layout
        ]


def blobs(rng, n_train=90, spread=0.3):
    y = np.repeat([3, 5, 8], n_train // 3)  # sorted by class
    train, test = (rng.normal(np.stack([y, -y], 1), spread) for _ in range(2))
    return train, y, test, y


def test_a_plugged_task(tmp_path):
    grid = {"task": blobs, "seeds": 2, "epochs": 40, "learning_rate": 0.03, "axes": {"spread": [0.1, 5]}}
    runs = run(grid, tmp_path, n_train=60)
    assert runs["test_accuracy_5"].tolist()[:2] == [1, 1] and runs["test_accuracy"][2:].max() < 0.8
    assert runs["train_loss"].is_unique and sweep.summarize(runs)["rank"].tolist() == [1, 1]
    assert sweep.model(tmp_path, where="spread < 1").predict([[8, -8], [3, -3]]).tolist() == [8, 3]
    assert "test_rmse" in run(grid, tmp_path, problem="regression")


def test_what_jax_code_is_made_of_reaches_the_workers(tmp_path):
    @jax.custom_vjp
    def straight_through(x):
        return jnp.sign(x)

    straight_through.defvjp(lambda x: (straight_through(x), None), lambda _, slope: (slope,))

    @functools.cache
    def half():
        return 0.5

    class Halved:
        @functools.cached_property
        def factor(self):
            return half()

        def __call__(self, x):
            return self.factor * jnp.tanh(x)

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Velocity:
        of: list

    def heavy_ball(b1=0.5, learning_rate=0.1):
        def update(gradients, state, params=None):
            velocity = jax.tree.map(lambda v, g: b1 * v + g, state.of, gradients)
            return optax.tree.scale(-learning_rate, velocity), Velocity(velocity)

        return optax.GradientTransformation(lambda params: Velocity(optax.tree.zeros_like(params)), update)

    def each_step(learning_rate):
        return optax.lookahead(optax.sgd(2 * learning_rate, 0.5), sync_period=1, slow_step_size=0.5)

    activations = [straight_through, Halved(), jax.checkpoint(lambda x: jnp.tanh(x) / 2)]
    losses = run(QUICK, tmp_path, activation=activations)["train_loss"]
    assert len(losses) == 3 and losses[1] == pytest.approx(losses[2])
    losses = run(QUICK | {"momentum": 0.5}, tmp_path, optimizer=["sgd", heavy_ball, each_step])["train_loss"]
    assert losses.tolist() == pytest.approx([losses[0]] * 3, rel=1e-5)
