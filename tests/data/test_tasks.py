import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sweep.data.dataset import Scaler
from sweep.data.tasks.generated import generate
from sweep.engine.batches import batch_block, batch_rows
from sweep.grid import read_grid
from sweep.nn.initial import _draws


def rows(split="train", seed=0, **settings):
    data = generate(read_grid(settings).cells[0].settings, seed)
    return data.inputs[data.splits[split]], data.targets[data.splits[split]]


def test_signals_are_the_papers_sums_of_sines():
    x, y = rows("test", task="multifrequency")
    assert x.shape == (3600, 10)
    assert y.sum(0).tolist() == [1800, 1800]
    for label, hertz in enumerate([[1, 2, 3], [1.5, 2.5, 3.5]]):
        angles = 2 * np.pi * np.outer(0.1 * np.arange(1, 11), hertz)
        parts, residuals, *_ = np.linalg.lstsq(
            np.hstack([np.sin(angles), np.cos(angles)]), x[y[:, label] == 1].T
        )
        assert residuals.max() < 1e-20
        waves = (parts[:3] + 1j * parts[3:]).ravel()
        assert stats.kstest(abs(waves), "uniform").pvalue > 0.001
        assert stats.kstest(np.angle(waves), stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > 0.001


def test_noise_is_added_to_the_same_signals():
    noise = rows(task="multifrequency", noise=0.5)[0] - rows(task="multifrequency")[0]
    assert stats.kstest(noise.ravel(), stats.uniform(-0.5, 1).cdf).pvalue > 0.001
    only_test = {"task": "multifrequency", "test_noise": 0.5}
    np.testing.assert_array_equal(rows(**only_test)[0], rows(task="multifrequency")[0])
    np.testing.assert_array_equal(
        rows("test", **only_test)[0], rows("test", task="multifrequency", noise=0.5)[0]
    )


def test_seeds_do_not_share_an_order_of_classes():
    first, second = (rows(task="multifrequency", seed=seed)[1][:, 0] for seed in (0, 1))
    assert 0.35 < (first == second).mean() < 0.65


def test_polynomial():
    x, y = rows(task="polynomial", degree=4, x_std=2)
    coefficients = np.polyfit(x[:, 0], y[:, 0], 4)
    test_x, test_y = rows("test", task="polynomial", degree=4, x_std=2, noise=3)
    assert (len(x), len(test_x)) == (8000, 2000)
    assert stats.kstest(x[:, 0], stats.norm(0, 2).cdf).pvalue > 0.001
    assert (
        stats.kstest((test_y - np.polyval(coefficients, test_x))[:, 0], stats.norm(0, 3).cdf).pvalue > 0.001
    )
    assert not np.isin(test_x, x).any()


@pytest.mark.parametrize("task", ["polynomial", "multifrequency"])
def test_more_training_rows_extend_the_same_data(task):
    few, many = ({"task": task, "noise": 1, "n_train": count} for count in (11, 50))
    np.testing.assert_allclose(np.hstack(rows(**few)), np.hstack(rows(**many))[:11], atol=1e-14)
    np.testing.assert_array_equal(np.hstack(rows("test", **few)), np.hstack(rows("test", **many)))


def test_test_rows_do_not_choose_the_scaling():
    few, many = (
        generate(read_grid({"task": "polynomial", "n_test": n}).cells[0].settings, 0) for n in (0, 99)
    )
    np.testing.assert_array_equal(
        [*few.input_scaler, *few.target_scaler], [*many.input_scaler, *many.target_scaler]
    )


def test_scaling_survives_an_offset_and_a_constant():
    values = np.array([[1.7e9 - 1, 0.1], [1.7e9, 0.1], [1.7e9 + 1, 0.1]])
    np.testing.assert_array_equal(Scaler.fit("minmax", values).apply(values), [[0, 0], [0.5, 0], [1, 0]])
    np.testing.assert_allclose(Scaler.fit("standard", values).apply(values)[2], [1.5**0.5, 0], atol=1e-7)


def test_random_draws_are_pinned():
    """If one of these changes, so do results: raise `identity.REVISION`."""
    found = [
        *rows(task="multifrequency", noise=0.5)[0][0, :2],
        *np.hstack(rows(task="polynomial", noise=1))[0],
    ]
    assert [*found, *_draws(0, (1, 1), is_normal=False)] == pytest.approx(
        [0.536573, -0.093033, 1.446242, -6.17139, 0.170614, -0.322532], abs=1e-6
    )
    assert batch_rows(8, 4, 2 * 5000, 2).ravel().tolist() == [5, 3, 2, 4, 6, 0, 1, 7]


@given(st.integers(2, 300), st.integers(1, 300))
def test_every_row_is_used_once_an_epoch(n_rows, batch_size):
    batch_size = min(batch_size, n_rows - 1)
    steps = -(-n_rows // batch_size)
    for epoch in np.asarray(batch_block(n_rows, batch_size, batch_size + 3, None, 0).rows)[
        : 2 * steps, :-3
    ].reshape(2, -1):
        assert sorted(epoch[:n_rows]) == list(range(n_rows))
        assert (epoch[n_rows:] == epoch[n_rows - 1]).all()


def test_values_whose_squares_underflow_are_scaled_like_a_constant():
    rows = np.array([[1e-300], [3e-300]])
    assert Scaler.fit("standard", rows).apply(rows).tolist() == [[0], [0]]
