"""Every layout takes the same steps as `vmap`, on random models, shapes, optimizers and losses."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweep.data.tasks.table import make_source_loader
from sweep.engine import compiling, objective
from sweep.engine.loop import prepare
from sweep.engine.pausing import LoopState, pause
from sweep.engine.xla_options import known
from sweep.grid import read_grid
from sweep.nn.mlp import Mlp
from sweep.planning.groups import Group, run_sets_of
from sweep.settings.registry import LOSSES, OPTIMIZERS
from sweep.spec.program import LayoutConfig, Program, StepSpec

N_RUNS = 3
N_STEPS = 4
N_TRAIN = 11


def residual(x, layer):
    """Normalises, and ties the weights of a residual branch to the layer's."""
    hidden = x @ layer["w"] + layer["b"]
    centred = hidden - hidden.mean()
    return hidden + jnp.tanh(layer["w"] @ centred) @ layer["w"] / jnp.sqrt(1 + centred @ centred)


def attention(x, layer):
    """Has products of three axes, which the serial layout leaves to XLA."""
    tokens = x[:, None] * layer["w"]
    return (jax.nn.softmax(tokens @ tokens.T) @ tokens).sum(axis=0) + layer["b"]


def recurrent(x, layer):
    """Has primitives that no layout has a rule for."""

    def advance(state, term):
        return jnp.tanh(state[::-1] + term), None

    last, _ = jax.lax.scan(advance, layer["b"], x[:, None] * layer["w"])
    return jnp.cumsum(last)


def model_of(layer_function):
    """Makes a model that has the MLP's weights, and another function for its layers."""

    class Other(Mlp):
        def bind(self, constants, options):
            def apply(params, x, key):
                for layer in params:
                    x = layer_function(x, layer)
                return x

            return apply

    return Other


@st.composite
def grids(draw):
    n_inputs = draw(st.sampled_from([2, 3, 17]))
    hidden = draw(st.lists(st.sampled_from([1, 2, 5, 33]), max_size=2))
    grid = {
        "hidden": hidden or 0,
        "optimizer": draw(st.sampled_from(list(OPTIMIZERS))),
        "loss": draw(st.sampled_from(LOSSES)),
        "batch_size": draw(st.sampled_from([4, 1, 8, "full"])),
        "clip_norm": draw(st.sampled_from([0, 0.5])),
        "weight_decay": 0.01,
        "learning_rate": 0.01,
        "seeds": N_RUNS,
    }
    if hidden:
        grid |= {
            "activation": draw(st.sampled_from(["tanh", "gelu"])),
            "dropout": draw(st.sampled_from([0, 0.2])),
        }
    if draw(st.booleans()):
        table = (np.random.default_rng(0).normal(size=(N_TRAIN, n_inputs)), np.arange(N_TRAIN) % 3)
        return grid | {"data": table, "problem": "classification", "test_fraction": 0, "val_fraction": 0}
    return grid | {"task": "multifrequency", "samples": n_inputs, "n_train": N_TRAIN, "n_test": 0, "noise": 1}


def states(grid, config):
    """Returns the arrays of a tile's state, with runs first, before and after a few steps."""
    run_sets = run_sets_of(grid.cells)
    spec = StepSpec.of(run_sets[0].cell, run_sets[0].shape)
    config = config._replace(chunk=config.chunk or spec.batch_size)
    program = Program(
        spec, "cpu", config, sources=N_RUNS, n_rows=N_TRAIN, n_splits=1, eval_runs=1, eval_rows=16
    )
    tile = Group(spec, run_sets).tile(program, run_sets[0].timeline, np.arange(N_RUNS), max_span=N_STEPS)
    tables = {
        source: make_source_loader(grid.data)(source) for source in tile.sources if isinstance(source, str)
    }
    trainer = prepare(tile, tables, ())

    def arrays(state):
        return {
            name: array.copy() for name, array in pause(tile, LoopState(0, state, [], []), 0).arrays.items()
        }

    state = trainer.start(None).state
    before = arrays(state)
    return before, arrays(trainer.advance(state, 0, N_STEPS)[0])


@pytest.mark.parametrize("layer_function", [None, residual, attention, recurrent])
@settings(max_examples=3)
@given(data=st.data())
def test_every_layout_agrees_with_vmap(layer_function, data):
    grid = read_grid(data.draw(grids()))
    chunk = data.draw(st.sampled_from([3, 0]))
    has_own_rows = "data" not in grid.cells[0].settings and data.draw(st.booleans())
    configs = [
        LayoutConfig("lanes", N_RUNS + 1, chunk, rows_per_run=has_own_rows),
        LayoutConfig("serial", N_RUNS + 1, chunk, transposed_from=data.draw(st.integers(0, 3))),
    ]
    if layer_function in (None, residual):  # the others have primitives for which a kernel is refused
        configs.append(LayoutConfig("kernel", N_RUNS, chunk, threads=data.draw(st.sampled_from([4, 32]))))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiling, "options_for", lambda *_: known([("xla_backend_optimization_level", 0)]))
        patch.setattr("sweep.engine.loop.compiled", compiling.compiled.__wrapped__)
        if layer_function:
            patch.setattr(objective, "build_model", model_of(layer_function))
        before, expected = states(grid, LayoutConfig("vmap", N_RUNS))
        for config in configs:
            _, found = states(grid, config)
            assert found.keys() == expected.keys()
            for name, array in expected.items():
                error = np.linalg.norm(found[name] - array)
                assert error <= 1e-3 * np.linalg.norm(array - before[name]) + 1e-7, (config, name)
    assert any((before[name] != array).any() for name, array in expected.items() if ".params" in name)
