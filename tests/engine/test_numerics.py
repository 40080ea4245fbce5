"""Whole sweeps, in real workers, against references that share no code with the engine."""

import numpy as np
import optax
import pytest
import reference
from sklearn import metrics

import sweep
from sweep.settings.registry import ACTIVATIONS, LOSSES
from sweep.spec.model import PADDING

# 23 rows in batches of 5 end each epoch with a short batch.
SIGNALS = {"task": "multifrequency", "frequencies": [[1], [2], [3, 4]], "samples": 4, "noise": 0.3}
SHORT = {"n_train": 23, "n_test": 17, "batch_size": 5, "epochs": 3, "seeds": 2, "learning_rate": 0.02}
LAYOUTS = pytest.mark.parametrize("layout", ["lanes", "vmap", "serial", "kernel"])
PADDED = pytest.mark.parametrize("padded", [False, True], ids=["exact", "padded"])


def check_against(update_for, grid, out, padded=None):
    """Trains the grid, then trains each run again from its initial weights with `update_for(settings)`."""
    if padded is not None:
        for program in sweep.plan(grid, out=out).compiles:
            is_aligned = program.layout == "serial" and not program.spec.has_plugged_optimizer
            assert any(PADDING in names for names in program.spec.model.activations) == (padded or is_aligned)
    initial = sweep.run(grid, {"epochs": 0}, out=out, progress=False)
    runs = sweep.run(grid, out=out, progress=False)
    assert len(runs) and (runs["status"] == "ok").all()
    for before, run in zip(initial["run_id"], runs.itertuples(), strict=True):
        model = sweep.model(out, run.run_id)
        network = reference.Network(model.settings, sweep.model(out, before).params)
        train, test = reference.scaled_rows(model)
        network.train(*train, update_for(model.settings))
        for stored, expected in zip(
            reference.Network(model.settings, model.params).arrays, network.arrays, strict=True
        ):
            np.testing.assert_allclose(stored, expected, rtol=1e-4, atol=2e-5, err_msg=str(model.settings))
        assert (run.train_loss, run.test_loss) == pytest.approx(
            (network.loss(*train), network.loss(*test)), rel=1e-4
        )


@LAYOUTS
@PADDED
def test_every_activation(layout, padded, force_plan, tmp_path):
    force_plan(layout, merged=padded)
    names = list(ACTIVATIONS)
    # Without padding each cell is a program, so each has two activations, one to a layer.
    pairs = [f"{names[index]}/{names[index - 1]}" for index in range(0, len(names), 2)]
    axes = {"activation": names if padded else pairs, "hidden": ["3x2", "2x5"] if padded else ["3x2"]}
    grid = {**SIGNALS, **SHORT, "optimizer": "sgd", "learning_rate": 0.05, "bias_scale": 0.5, "axes": axes}
    check_against(reference.plain_update, grid, tmp_path, padded)


@LAYOUTS
@PADDED
def test_every_loss_with_sgd_rmsprop_and_adam(layout, padded, force_plan, tmp_path):
    force_plan(layout, merged=padded)
    axes = {
        "loss": list(LOSSES),
        "optimizer": ["sgd", "rmsprop", "adam"],
        "hidden": [3, 6] if padded else [3],
    }
    grid = {**SIGNALS, **SHORT, "activation": "sigmoid", "init_scale": 3, "eps": 1e-5, "axes": axes}
    check_against(reference.plain_update, grid, tmp_path, padded)


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ("lanes", {"runs": 48}),
        ("lanes", {"rows_per_run": True}),
        ("lanes", {"unroll": 2}),
        ("vmap", {}),
        ("kernel", {"threads": 1}),
        ("kernel", {"threads": 64}),
    ],
    ids=["vectorised", "own rows", "unrolled", "vmap", "a thread for a run", "a block for a run"],
)
def test_mixes_and_options_in_one_program(layout, options, force_plan, tmp_path):
    force_plan(layout, merged=True, **options)
    cases = {
        "plain": {},
        "mixed": {"activation": "2*sigmoid+sinpi", "hidden": "5x3", "scale": "minmax"},
        "per layer": {"activation": "gaussian/relu+tanh", "output_activation": "tanh", "scale": "none"},
        "momentum": {"momentum": 0.8, "degree": 1},
        "decayed": {"weight_decay": 0.3},
        "clipped": {"axes": {"clip_norm": [0.05, 100]}, "weight_decay": 0.3},
        "nesterov": {"optimizer": "rmsprop", "momentum": 0.5, "nesterov": True, "decay": 0.8},
        "betas": {"optimizer": "adam", "axes": {"b1": [0, 0.8], "b2": [0.9, 0.99]}},
    }
    grid = {"task": "polynomial", **SHORT, "hidden": "4x4", "activation": "tanh", "optimizer": "sgd"}
    check_against(reference.plain_update, {**grid, "axes": {"case": cases}}, tmp_path)


@LAYOUTS
def test_batch_sizes_and_depths(layout, force_plan, tmp_path):
    force_plan(layout)
    cases = {
        "one row": {"batch_size": 1, "hidden": 0},
        "even": {"batch_size": 6, "n_train": 24, "hidden": "3x3x3x3"},
        "full": {"batch_size": "full", "hidden": 2},
        "more than there are": {"batch_size": 99, "hidden": 2},
    }
    grid = {**SIGNALS, **SHORT, "optimizer": "sgd", "activation": "tanh", "axes": {"case": cases}}
    check_against(reference.plain_update, grid, tmp_path)


@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ("lanes", {"chunk": 4}),
        ("kernel", {"chunk": 4, "threads": 32}),
        *(("serial", {"chunk": 32, "transposed_from": transposed_from}) for transposed_from in range(4)),
    ],
    ids=str,
)
def test_chunks_of_a_batch_add_up_whichever_layers_are_transposed(layout, options, force_plan, tmp_path):
    """Between them, these widths take every way to a gradient. The last batch leaves whole chunks empty."""
    force_plan(layout, **options)
    cases = {
        "wide": {"samples": 16, "hidden": "40x3", "batch_size": 70},
        "full": {"samples": 9, "hidden": "2x18", "batch_size": "full", "activation": "sigmoid"},
        "one output": {"task": "polynomial", "hidden": "5x33", "batch_size": 7},
    }
    cases = {name: case if "task" in case else SIGNALS | case for name, case in cases.items()}
    grid = {**SHORT, "n_train": 75, "optimizer": "sgd", "activation": "tanh", "axes": {"case": cases}}
    check_against(reference.plain_update, grid, tmp_path)


def test_order_across_blocks_of_batches(tmp_path):
    """Over 65,536 rows are read, in several random streams, and a block ends within an epoch."""
    grid = {
        "task": "polynomial",
        "n_train": 5003,
        "n_test": 9000,
        "batch_size": 700,
        "epochs": 15,
        "record": 2,
    }
    check_against(reference.plain_update, {**grid, "hidden": 2, "activation": "tanh"}, tmp_path)


def optax_update(optimizer):
    state = None

    def update(arrays, gradients, step):
        nonlocal state
        arrays, gradients = ([array.astype(np.float32) for array in group] for group in (arrays, gradients))
        changes, state = optimizer.update(gradients, optimizer.init(arrays) if step == 1 else state, arrays)
        return [np.asarray(array, np.float64) for array in optax.apply_updates(arrays, changes)]

    return update


@LAYOUTS
def test_other_optimizers_match_plain_optax_with_its_defaults(layout, force_plan, tmp_path):
    force_plan(layout, merged=True)
    weights = [True, False, True, False]
    expected = {
        "adamw": optax.adamw(0.02, mask=weights),
        "adagrad": optax.adagrad(0.02),
        "adadelta": optax.adadelta(0.02),
        "nadam": optax.nadam(0.02),
        "lion": optax.lion(0.02, mask=weights),
        "rmsprop": optax.rmsprop(0.02),
        "adam": optax.adam(0.02),
    }
    axes = {"optimizer": list(expected), "hidden": [3, 4]}
    grid = {**SIGNALS, **SHORT, "seeds": 1, "activation": "gaussian", "bias_scale": 0.5, "axes": axes}
    check_against(lambda settings: optax_update(expected[settings["optimizer"]]), grid, tmp_path, padded=True)


def test_decoupled_decay_spares_biases(tmp_path):
    def update_for(settings):
        rule = getattr(optax, settings["optimizer"])
        return optax_update(rule(0.02, weight_decay=0.5, mask=[True, False, True, False]))

    grid = {**SIGNALS, **SHORT, "hidden": 3, "activation": "tanh", "weight_decay": 0.5, "bias_scale": 1}
    check_against(update_for, {**grid, "axes": {"optimizer": ["adamw", "lion"]}}, tmp_path)


@LAYOUTS
def test_schedules_match_optax(layout, force_plan, tmp_path):
    force_plan(layout, merged=True)

    def update_for(settings):
        warm, rate = round(15 * settings.get("warmup", 0)), 0.2
        after = {
            "constant": optax.constant_schedule(rate),
            "cosine": optax.cosine_decay_schedule(rate, 15 - warm),
            "linear": optax.linear_schedule(rate, 0, 15 - warm),
        }[settings["schedule"]]
        return optax_update(
            optax.sgd(optax.join_schedules([optax.linear_schedule(0, rate, warm), after], [warm]))
        )

    axes = {"schedule": ["constant", "cosine", "linear"], "warmup": [0, 0.2]}
    grid = {**SIGNALS, **SHORT, "hidden": 3, "optimizer": "sgd", "learning_rate": 0.2, "axes": axes}
    check_against(update_for, grid, tmp_path)


def test_linear_model_reaches_least_squares(tmp_path):
    grid = {"task": "polynomial", "hidden": 0, "noise": 1, "n_train": 200, "x_std": 3, "batch_size": "full"}
    runs = sweep.run({**grid, "optimizer": "sgd", "learning_rate": 0.3}, out=tmp_path, progress=False)
    model = sweep.model(tmp_path, runs["run_id"][0])
    x, y = model.rows("train")
    np.testing.assert_allclose(model.predict(x), np.polyval(np.polyfit(x[:, 0], y, 1), x[:, 0]), atol=1e-3)


def test_metrics_match_scikit_learn(tmp_path):
    tasks = {
        "classes": {**SIGNALS, "n_test": 5000},
        "numbers": {"task": "polynomial", "noise": 1, "x_std": 2},
    }
    grid = {**SHORT, "hidden": 4, "axes": {"kind": tasks, "scale": ["standard", "minmax"]}}
    for run in sweep.run(grid, out=tmp_path, progress=False).to_dict("records"):
        model = sweep.model(tmp_path, run["run_id"])
        for split in ("train", "test"):
            x, y = model.rows(split)
            predicted = model.predict(x)
            if run["kind"] == "classes":
                recalls = metrics.recall_score(y, predicted, average=None)
                expected = {f"accuracy_{label}": recall for label, recall in enumerate(recalls, 1)}
                expected["accuracy"] = metrics.accuracy_score(y, predicted)
                expected["balanced_accuracy"] = metrics.balanced_accuracy_score(y, predicted)
            else:
                expected = {
                    "rmse": metrics.root_mean_squared_error(y, predicted),
                    "mae": metrics.mean_absolute_error(y, predicted),
                    "r2": metrics.r2_score(y, predicted),
                }
            assert {name: run[f"{split}_{name}"] for name in expected} == pytest.approx(
                expected, rel=1e-4, abs=1e-5
            )


def test_equal_outputs_choose_the_first_class(tmp_path):
    run = sweep.run({**SIGNALS, "init": "midpoint", "epochs": 0}, out=tmp_path, progress=False).iloc[0]
    assert [run[f"test_accuracy_{label}"] for label in (1, 2, 3)] == [1, 0, 0]
    assert run["test_loss"] == pytest.approx(np.log(3))
