"""Double descent: the task of double_descent.toml, and its figure."""

import functools

from mnist1d.data import get_dataset_args, make_dataset


@functools.cache
def mnist1d(n_signals):
    """Generates the data set. With 5,000 signals, of which 4,000 train, it is the published one."""
    recipe = get_dataset_args()
    recipe.num_samples = n_signals
    return make_dataset(recipe)


def noisy_digits(rng, n_signals=5000, noise=0.15):
    """MNIST-1D, with the share `noise` of its training labels redrawn."""
    data = mnist1d(n_signals)
    labels = data["y"].copy()
    is_redrawn = rng.random(len(labels)) < noise
    labels[is_redrawn] = rng.integers(10, size=is_redrawn.sum())
    return data["x"], labels, data["x_test"], data["y_test"]


if __name__ == "__main__":
    from matplotlib import pyplot

    import sweep

    runs = sweep.load("outputs/double_descent")
    figure, axes = pyplot.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    for ax, split in zip(axes, ["test", "train"], strict=True):
        runs[f"{split}_error"] = 1 - runs[f"{split}_accuracy"]
        sweep.plot.effect(runs, "width", metric=f"{split}_error", best="min", ax=ax)
    figure.savefig("outputs/double_descent.png")

    print(runs.groupby("width")[["test_error", "train_error"]].mean().round(3))
