"""The edge of stability: the task and objective of edge_of_stability.toml, and its figure."""

import numpy as np


def chebyshev(rng, degree=5, n_train=20):
    """A Chebyshev polynomial at evenly spaced points in [-1, 1]. The test points lie halfway between them."""
    X = np.linspace(-1, 1, 2 * n_train - 1)[:, None]
    y = np.polynomial.Chebyshev.basis(degree)(X[:, 0])
    return X[::2], y[::2], X[1::2], y[1::2]


def half_squared_error(model, x, y):
    return 0.5 * ((model(x) - y) ** 2).sum()


if __name__ == "__main__":
    from matplotlib import pyplot

    import sweep

    curves = sweep.load("outputs/edge_of_stability", "curves")
    figure, axes = pyplot.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    for ax, metric in zip(axes, ["train_sharpness", "train_loss"], strict=True):
        sweep.plot.curves(curves, by="learning_rate", metric=metric, ax=ax)
        ax.set(xscale="linear", xlim=(0, None))
        ax.locator_params("x", nbins=5)
    axes[0].set_yscale("linear")
    for rate in curves["learning_rate"].unique():
        axes[0].axhline(2 / rate, color="gray", linestyle="--", linewidth=1)
        axes[0].annotate(f"2 / {rate}", (0, 2 / rate), (4, -12), textcoords="offset points")
    figure.savefig("outputs/edge_of_stability.png")

    runs = sweep.load("outputs/edge_of_stability")
    print(runs.groupby("learning_rate")["train_sharpness"].agg(["min", "median", "max"]).round(1))
