"""A random run alone equals the same run in a random grid, whatever programs the planner chooses for each.

SWEEP_EXAMPLES=300 makes it a long search.
"""

import os

import numpy as np
import pandas as pd
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from tables import amounts, customers
from test_promises import run, weights

import sweep
from sweep.settings.columns import is_metric
from sweep.settings.registry import ACTIVATIONS, INITS, OPTIMIZERS, SCALES

TABLES = {"churn": customers()[:90], "spend": amounts()[:70]}


def pick(rng, *values):
    return values[rng.integers(len(values))]


def random_data(rng, kind):
    if kind in TABLES:
        return {"split_seed": pick(rng, 0, 1), **pick(rng, {}, {}, {"folds": 3}, {"keep": "best"})}
    sizes = {"n_train": pick(rng, 16, 23, 40, 150), "n_test": pick(rng, 9, 300), "noise": pick(rng, 0, 0.3)}
    return sizes | (
        {"degree": pick(rng, 1, 2)} if kind == "polynomial" else {"samples": pick(rng, 1, 4, 10, 17)}
    )


def random_case(rng, kind):
    """Few and small steps, which do not amplify rounding."""
    hidden = [pick(rng, 1, 2, 3, 4, 5, 8, 13, 16, 33, 70) for _ in range(pick(rng, 1, 1, 2, 2, 3))]
    layers = ["+".join(rng.choice([*ACTIVATIONS], pick(rng, 1, 1, min(width, 2)))) for width in hidden]
    schedule = pick(rng, "constant", "constant", "cosine", "linear")
    return random_data(rng, kind) | {
        "hidden": hidden,
        "activation": pick(rng, "/".join(layers), pick(rng, *ACTIVATIONS)),
        "output_activation": pick(rng, "identity", "identity", "identity", "tanh", "softplus"),
        "init": pick(rng, *(name for name in INITS if name not in ("midpoint", "uniform"))),
        "bias_scale": pick(rng, 0, 0.3),
        "scale": pick(rng, *(name for name in SCALES if name != ("none" if kind in TABLES else "robust"))),
        "learning_rate": pick(rng, 0.001, 0.003),
        "weight_decay": pick(rng, 0, 0, 0.1),
        "dropout": pick(rng, 0, 0, 0.2),
        "epochs": pick(rng, 1, 2, 3),
        "schedule": schedule,
        **({} if schedule == "constant" else {"warmup": pick(rng, 0, 0.3)}),
    }


def random_grid(rng):
    """Its cases agree in what lets them share a program, so that runs are padded and mixed."""
    kind, optimizer = pick(rng, "multifrequency", "polynomial", *TABLES), pick(rng, *OPTIMIZERS)
    has_classes, own = kind in ("multifrequency", "churn"), OPTIMIZERS[optimizer].defaults
    shared = {"data": TABLES[kind], "target": kind} if kind in TABLES else {"task": kind}
    shared |= {
        "optimizer": optimizer,
        "loss": pick(rng, "mse", "huber", "mae", *["cross_entropy"] * 3 * has_classes),
        "batch_size": pick(rng, 1, 3, 8, 20, 32, 140, "full"),
        "clip_norm": pick(rng, 0, 0, 0.5),
    }
    choices = {"momentum": (0, 0.8), "b1": (0.5, 0.9), "rho": (0.5, 0.9), "eps": (1e-4, 1e-3)}
    choices = {name: values for name, values in choices.items() if name in own}
    choices |= {"class_weight": ("none", "balanced")} if has_classes else {}
    cases = [
        random_case(rng, kind) | {name: pick(rng, *values) for name, values in choices.items()}
        for _ in range(pick(rng, 2, 4, 6))
    ]
    return shared, cases, pick(rng, 2, 7, 70, 200)


@settings(max_examples=int(os.environ.get("SWEEP_EXAMPLES", 3)), phases=[Phase.generate])
@given(st.integers(0, 2**32 - 1))
def test_a_random_run_alone_equals_the_same_run_in_a_random_grid(tmp_path_factory, entropy):
    rng = np.random.default_rng(entropy)
    shared, cases, seeds = random_grid(rng)
    outs = tmp_path_factory.mktemp("alone"), tmp_path_factory.mktemp("among")
    alone = run(shared | cases[0] | {"seeds": [int(rng.integers(seeds))]}, outs[0]).set_index("run_id")
    axes = {"case": {f"case {index}": case for index, case in enumerate(cases)}}
    among = run(shared | {"seeds": seeds, "axes": axes}, outs[1]).set_index("run_id").loc[alone.index]
    columns = ["status", *filter(is_metric, alone.columns)]
    pd.testing.assert_frame_equal(alone[columns], among[columns], rtol=1e-4, atol=1e-5)
    for run_id in alone.query("status == 'ok'").index:
        np.testing.assert_allclose(*(weights(out, run_id) for out in outs), rtol=1e-4, atol=1e-5)
    curves = [sweep.load(out, "curves").set_index("run_id")["train_loss"][alone.index] for out in outs]
    np.testing.assert_allclose(*curves, rtol=1e-4)
