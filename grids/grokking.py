"""Grokking: the task and activation of grokking.toml, and its figure."""

import numpy as np


def modular_addition(rng, modulus=53, fraction=0.5):
    """All pairs (a, b), as two one-hot vectors side by side, labelled with a + b mod `modulus`."""
    a, b = np.divmod(rng.permutation(modulus**2), modulus)
    one_hot = np.eye(modulus)
    X = np.hstack([one_hot[a], one_hot[b]])
    y = (a + b) % modulus
    n_train = round(fraction * len(y))
    return X[:n_train], y[:n_train], X[n_train:], y[n_train:]


def square(x):
    return x**2


if __name__ == "__main__":
    from matplotlib import pyplot

    import sweep

    curves = sweep.load("outputs/grokking", "curves")
    figure, axes = pyplot.subplots(2, sharex=True, sharey=True, figsize=(7, 4.4), layout="constrained")
    for ax, metric in zip(axes, ["train_accuracy", "test_accuracy"], strict=True):
        sweep.plot.curves(curves, by="fraction", metric=metric, ax=ax)
        ax.set_xscale("log")
        ax.label_outer()
    axes[1].get_legend().remove()
    figure.savefig("outputs/grokking.png")

    for condition in ["train_accuracy > 0.99", "test_accuracy > 0.99"]:
        reached = sweep.first_epoch(curves, condition)
        print(f"First epoch with {condition}")
        print(sweep.summarize(reached, by="fraction")[["fraction", "median"]].to_string(index=False))
