"""Users' functions: which changes retrain their runs, and which do not."""

import functools
import os
import subprocess
import sys
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import reference
from test_plugins import QUICK, ids, run, slanted

import sweep
from sweep.runtime import scheduler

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


def test_ids_are_those_that_the_first_release_gave(tmp_path):
    """An id hashes sweep's own trial of the function too. If that changes, users' runs all train again."""

    def snake(x, frequency=1.0):
        return x + jnp.sin(frequency * x) ** 2

    def overlap(outputs, targets):
        return (outputs * targets).sum(axis=1)

    def plain_descent(learning_rate):
        return optax.GradientTransformation(
            lambda params: (),
            lambda gradient, state, params: (jax.tree.map(lambda g: -learning_rate * g, gradient), state),
        )

    grid = {"task": "polynomial", "hidden": 3}
    assert ids(grid, tmp_path, activation=snake) == ["494109568229af4d"]
    assert ids(grid, tmp_path, optimizer=plain_descent) == ["af527ee6773b437f"]
    assert ids(grid, tmp_path, loss=overlap) in (["af0af26cdcdf2f24"], ["13b14b5aa8e2e5eb"])  # jax 0.12, 0.10


@pytest.fixture
def project(tmp_path):
    """Gives a function that edits one of its files, keeping the file's time."""
    for name, text in FILES.items():
        (tmp_path / name).write_text(textwrap.dedent(text))

    def edit(name, old, new):
        path = tmp_path / name
        before = path.stat()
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
    grid, train = tmp_path / "grid.toml", scheduler.train
    expected = run(grid, tmp_path / "calm")

    def train_after_edits(*arguments):
        project("helpers.py", "jnp.sin", "jnp.cos")
        project("late.py", "0.1", "0.7")
        sweep.runtime.workers.stop_workers()
        train(*arguments)

    monkeypatch.setattr(scheduler, "train", train_after_edits)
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
    assert runs["activation"].tolist() == ["test_plugin_ids:lambda", "test_plugin_ids:lambda.2"]
    model = sweep.model(tmp_path, runs["run_id"][1])
    assert reference.loss_and_gradient(
        "cross_entropy", model.outputs(model.rows("test")[0]), np.eye(3)[model.rows("test")[1] - 1]
    )[0] == pytest.approx(runs["test_loss"][1], rel=1e-5)


ANNOTATED = """
from typing import TYPE_CHECKING
import jax.numpy as jnp

if TYPE_CHECKING:
    from jax import Array

class Wave:
    size: Array

    def __call__(self, x: Array) -> Array:
        return jnp.sin(x)

def act(x: Array, gain: float = 1) -> Array:
    return Wave()(gain * x)

def task(rng) -> tuple[Array, ...]:
    x = rng.normal(size=(9, 1))
    return x, x * len(Wave.__name__), x, x
"""


def test_annotations_may_name_types_that_are_not_imported(tmp_path):
    grid, out = tmp_path / "grid.toml", tmp_path / "out"
    grid.write_text(FILES["grid.toml"])
    (tmp_path / "mine.py").write_text(ANNOTATED)
    found = run(grid, out)
    expected = run(grid, tmp_path / "built-in", activation="sin")
    np.testing.assert_allclose(found["train_loss"], expected["train_loss"], rtol=1e-5)
    assert len(sweep.plan(grid, {"gain": "1,2,3"}, out=out).compiles) == 1  # `float` is still read
    (tmp_path / "mine.py").write_text(f"\n\n{ANNOTATED}")
    assert sweep.plan(grid, out=out).n_missing == 0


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
