"""Users' functions: how their faults are told."""

import re

import optax
import pytest
from test_plugins import QUICK, slanted

import sweep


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
        ({"activation": lambda x, option_n=1: x**option_n}, "Rename the function's argument"),
    ],
)
def test_bad_options(grid, message, tmp_path):
    with pytest.raises(sweep.InputError, match=re.escape(message)):
        sweep.plan({**QUICK, **grid}, out=tmp_path)
