"""Users' functions: what they compute, when they retrain, and how their faults are told."""

import dataclasses
import functools
import os
import re
import subprocess
import sys
import textwrap
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import reference
from test_numerics import LAYOUTS, SHORT, SIGNALS, check_against, optax_update

import sweep
from sweep import schedule
from sweep.planning import planner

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
    for each in runs.itertuples():
        model = sweep.model(tmp_path, each.run_id)
        first = model.layers(model.rows("train")[0])[0]
        expected = bent(first["inputs"], int(each.times), "tanh", each.gain, each.cut)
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
    force_plan(layout, merged=True)
    monkeypatch.setattr(schedule, "_SLICE_SECONDS", 0)  # so that their states are paused too
    monkeypatch.setattr(planner, "_SPAN_SECONDS", 1e-5)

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


def test_a_line_search_gets_the_loss(tmp_path):
    grid = {"task": "polynomial", "hidden": 0, "noise": 1, "n_train": 50, "batch_size": "full", "epochs": 6}
    model = sweep.model(tmp_path, run(grid, tmp_path, optimizer="optax:lbfgs")["run_id"][0])
    x, y = model.rows("train")
    np.testing.assert_allclose(model.predict(x), np.polyval(np.polyfit(x[:, 0], y, 1), x[:, 0]), atol=1e-3)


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


FILES = {
    "mine.py": """
        import jax.numpy as jnp
        import helpers

        LEVEL = 1.0

        def unused():
            return 1

        def act(x, gain=1.0):
            import late
            return helpers.bend(gain * x) * LEVEL + late.SHIFT  # a comment

        def rare(rng):
            return rng.normal(size=(9, 1)) * helpers.FAR

        def task(rng):
            x = rare(rng) if rng.random() < 1e-9 else rng.normal(size=(9, 1))
            return x, x**2, x, x**2
    """,
    "helpers.py": "import jax.numpy as jnp\nFAR = 7\ndef bend(x):\n    return jnp.sin(x)\n",
    "late.py": "SHIFT = 0.1\n",
    "grid.toml": 'task = "mine:task"\nactivation = "mine:act"\nepochs = 2\nhidden = 3\n',
}


@pytest.fixture
def project(tmp_path):
    """Gives a function that edits one of its files, keeping the file's time."""
    for name, text in FILES.items():
        (tmp_path / name).write_text(textwrap.dedent(text))

    def edit(name, old, new):
        before = (path := tmp_path / name).stat()
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    return edit


def test_edits_retrain_in_warm_workers_if_they_change_what_is_computed(project, tmp_path):
    grid, out = tmp_path / "grid.toml", tmp_path / "out"
    losses = [run(grid, out)["train_loss"][0]]
    for change in [
        ("# a comment", "# another\n\n"),
        ("return 1", "return 2"),
        ("import helpers", "\nimport helpers\nnormal = 3"),
        ("def task(rng):", "def task(rng):\n    'A docstring.'"),
    ]:
        project("mine.py", *change)
        assert sweep.plan(grid, out=out).n_missing == 0
    for change in [
        ("mine.py", "gain * x", "gain + x"),
        ("mine.py", "LEVEL = 1.0", "LEVEL = 2.0"),
        ("mine.py", "gain=1.0", "gain=3.0"),
        ("helpers.py", "jnp.sin", "jnp.cos"),
        ("late.py", "0.1", "0.7"),
        ("mine.py", "x**2, x,", "x**3, x,"),
    ]:
        project(*change)
        losses.append(run(grid, out)["train_loss"][0])
    assert len({*losses}) == 7
    project("helpers.py", "FAR = 7", "FAR = 8")  # which only a rare seed would show
    assert sweep.plan(grid, out=out).n_missing == 1
    assert not {"mine", "helpers", "late"} & sys.modules.keys()


def test_workers_run_the_code_that_was_hashed(project, tmp_path, monkeypatch):
    grid, train = tmp_path / "grid.toml", schedule.train
    expected = run(grid, tmp_path / "calm")

    def train_after_edits(*arguments):
        project("helpers.py", "jnp.sin", "jnp.cos")
        project("late.py", "0.1", "0.7")
        sweep.workers.stop_workers()
        train(arguments[0], sweep.workers.warm_pool(None).executors(1), *arguments[2:])

    monkeypatch.setattr(schedule, "train", train_after_edits)
    assert run(grid, tmp_path / "edited").equals(expected)


def test_a_model_needs_its_activation_unchanged(project, command, tmp_path):
    command("run", "grid.toml")
    assert sweep.plan(tmp_path / "grid.toml", out=tmp_path / "outputs/grid").n_missing == 0  # in any process
    moved = tmp_path.rename(tmp_path.with_name(tmp_path.name + "-moved"))
    expected = sweep.model(moved / "outputs/grid").predict([0.5])
    moved.rename(tmp_path)
    project("mine.py", "# a comment", "")
    assert sweep.model(tmp_path / "outputs/grid").predict([0.5]) == expected
    project("mine.py", "gain * x", "jnp.minimum(gain, 2) * x")  # the same at the default
    with pytest.raises(sweep.InputError, match="mine:act has changed"):
        sweep.model(tmp_path / "outputs/grid")
    (tmp_path / "mine.py").unlink()
    with pytest.raises(sweep.InputError, match="needs the activation mine:act"):
        sweep.model(tmp_path / "outputs/grid")
    given = sweep.model(tmp_path / "outputs/grid", activation=lambda x, gain=1.0: jnp.sin(gain * x) + 0.1)
    assert given.predict([0.5]) == pytest.approx(expected)


def test_closures_partials_and_objects_are_told_apart_by_what_they_compute(tmp_path):
    class Scaled:
        def __init__(self, factors):
            self.factors = factors

        def __call__(self, x):
            return jnp.polyval(self.factors, jnp.tanh(x))

    def scaled(factor):
        return lambda x: factor * jnp.tanh(x)

    long = np.zeros(3000)
    functions = [
        scaled(1),
        scaled(2),
        functools.partial(slanted, slope=0.5),
        jax.jit(scaled(3)),
        Scaled(long),
    ]
    first = ids(QUICK, tmp_path, activation=functions)
    assert len({*first}) == 5 and ids(QUICK, tmp_path, activation=[scaled(2), scaled(2)]) == first[1:2]
    long[1500] = 1
    assert ids(QUICK, tmp_path, activation=functions[-1]) != first[-1:]
    runs = run(QUICK, tmp_path, activation=functions[:2])
    assert runs["activation"].tolist() == ["test_plugins:lambda", "test_plugins:lambda.2"]
    model = sweep.model(tmp_path, runs["run_id"][1])
    assert reference.loss_and_slope(
        "cross_entropy", model.outputs(model.rows("test")[0]), np.eye(3)[model.rows("test")[1] - 1]
    )[0] == pytest.approx(runs["test_loss"][1], rel=1e-5)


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


def test_an_id_does_not_depend_on_the_order_of_an_axis(tmp_path):
    grid = QUICK | {"activation": lambda x, k=1: jnp.sin(k * x)}
    assert ids(grid, tmp_path, k=[0.5, 1]) == ids(grid, tmp_path, k=[1, 0.5])[::-1]
    for run_id, k in run(grid, tmp_path, k=[0.5, 1, 1.5])[["run_id", "k"]].to_numpy():
        first = sweep.model(tmp_path, run_id).layers(np.eye(4))[0]
        np.testing.assert_allclose(first["outputs"], np.sin(k * first["inputs"]), atol=1e-6)


def test_a_task_sees_the_callers_folder_and_variables_and_its_files_are_hashed(tmp_path, monkeypatch):
    def subsample(rng):
        x = np.load("x.npy")[: 50 + rng.integers(9)][-9:] * float(os.environ.get("FACTOR", 1))
        return x, x**2, x, x**2

    grid, values, found = {"task": subsample, "epochs": 0}, np.linspace(0, 1, 99), []
    for folder, x in [("a", values), ("b", values), ("c", -values), ("d", [5, *values[1:]])]:
        (tmp_path / folder).mkdir()
        monkeypatch.chdir(tmp_path / folder)
        np.save("x.npy", x)
        found += ids(grid, tmp_path)
    monkeypatch.setenv("FACTOR", "2")
    assert found[0] == found[1] and len({*found, *ids(grid, tmp_path)}) == 4


NOTEBOOK = """
import jax, jax.numpy as jnp, sweep

def helper(x): return jnp.tanh(GAIN * x)
def act(x): return helper(x)
grid = {"task": "polynomial", "n_train": 20, "epochs": 2, "activation": act}
losses = []
for GAIN in (1, 2, 1):
    losses.append(sweep.run(grid, progress=False)["train_loss"][0])
def helper(x): return jnp.sin(x)
losses.append(sweep.run(grid, progress=False)["train_loss"][0])
assert losses[0] == losses[2] and len({*losses}) == 3 and len(sweep.load("outputs/grid", all=True)) == 3
assert not jax._src.xla_bridge.backends_are_initialized()
assert sweep.model("outputs/grid").predict([1.0]).shape == (1,)
"""


def test_functions_of_a_live_session(tmp_path):
    subprocess.run([sys.executable, "-c", NOTEBOOK], cwd=tmp_path, check=True, timeout=600)


@pytest.mark.parametrize(
    ("key", "source", "message", "line"),
    [
        ("activation", "def f(x):\n    return x +", "SyntaxError", "return x +"),
        ("activation", "import absent_module", "ModuleNotFoundError", "import absent_module"),
        ("activation", "def g(x): pass", "has no function f", None),
        ("activation", "def f(x):\n    return gain * x", "NameError", "return gain * x"),
        ("activation", "def f(x):\n    return np.tanh(x)", "Use jax.numpy", "return np.tanh(x)"),
        ("activation", "def f(x):\n    return x if x > 0 else 0", "jnp.where", "return x if x > 0 else 0"),
        ("activation", "def f(x):\n    x * 2", "gave NoneType", "def f(x):"),
        ("activation", "def f(x):\n    return x - x.mean()", "each number by itself", "def f(x):"),
        ("activation", "def f(x):\n    return x / x.sum(axis=-1, keepdims=True)", "by itself", "def f(x):"),
        ("activation", "def f():\n    pass", "must take (x) first", "def f():"),
        (
            "activation",
            "def f(x, epochs=2):\n    return x",
            '"epochs" would become a setting',
            "def f(x, epochs=2):",
        ),
        ("activation", "def f(x, gain):\n    return x", "gain: it is missing", None),
        ("loss", "def f(o, t):\n    return (o - t).mean()", "one value for each row", "def f(o, t):"),
        ("loss", "def f(o, t):\n    return (o - o.mean(0)).sum(1)", "that row alone", "def f(o, t):"),
        (
            "optimizer",
            "def f(learning_rate):\n    return 3",
            "an Optax transformation",
            "def f(learning_rate):",
        ),
        ("task", "def f(rng):\n    return 1, 2", "X_train, y_train", "def f(rng):"),
        ("task", "def f(rng):\n    return [np.random.rand(9)] * 4", "from its rng", "def f(rng):"),
        (
            "task",
            "def f(rng):\n    return [rng.random(rng.integers(9, 99))] * 4",
            "other shapes",
            "def f(rng):",
        ),
        ("task", "def f(rng):\n    return [rng.poisson(9, 20)] * 4", 'problem = "regression"', "def f(rng):"),
        ("task", "def f(rng):\n    raise SystemExit('no')", "SystemExit: no", "raise SystemExit('no')"),
    ],
    ids=lambda value: value if value and "\n" not in value and " f" not in value else "",
)
def test_a_faulty_one_fails_before_training_with_its_own_line(key, source, message, line, tmp_path):
    (tmp_path / "bad.py").write_text(f"import numpy as np\n{source}\n")
    settings = {"task": "polynomial", key: "bad:f"}
    (tmp_path / "grid.toml").write_text("".join(f'{name} = "{value}"\n' for name, value in settings.items()))
    with pytest.raises(sweep.InputError, match=re.escape(message)) as caught:
        sweep.run(tmp_path / "grid.toml", out=tmp_path / "out")
    assert line is None or re.search(rf'bad\.py", line [23]\n +{re.escape(line)}$', str(caught.value))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"optimizer": optax.adam(0.1)}, "optax.adam, not"),
        ({"activation": "nowhere:f"}, "there is no nowhere.py"),
        ({"activation": slanted, "slop": 0.1}, 'Did you mean "slope"?'),
        ({"activation": slanted, "slope": "steep"}, "slope: expected a number"),
        ({"activation": slanted, "loss": lambda o, t, slope=1.0: o.sum(1)}, "already means something else"),
        ({"activation": slanted, "output_activation": lambda x, slope=1.0: x}, "different defaults"),
        ({"activation": lambda x, n=1: x**n, "axes": {"n": [1, 2]}}, "cannot vary"),
    ],
)
def test_bad_options(grid, message, tmp_path):
    with pytest.raises(sweep.InputError, match=re.escape(message)):
        sweep.plan({**QUICK, **grid}, out=tmp_path)
