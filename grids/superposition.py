"""Superposition: the task, model, objective and metric of superposition.toml, and its figure."""

import jax
import jax.numpy as jnp


def sparse_features(rng, n_features=5, density=1.0, n_train=4096, n_test=1024):
    """Each feature is uniform in [0, 1] with chance `density`, and otherwise 0. The target is the input."""
    shape = (n_train + n_test, n_features)
    X = rng.random(shape) * (rng.random(shape) < density)
    return X[:n_train], X[:n_train], X[n_train:], X[n_train:]


def bottleneck(key, n_inputs, n_outputs, hidden=2):
    """ReLU(x W Wᵀ + b): row i of W is the direction that stands for feature i."""
    params = {"W": jax.nn.initializers.glorot_normal()(key, (n_inputs, hidden)), "b": jnp.zeros(n_outputs)}

    def apply(params, x):
        return jax.nn.relu(x @ params["W"] @ params["W"].T + params["b"])

    return params, apply


def weighted_error(model, x, y, importance=0.9):
    """The squared error, in which feature i counts `importance` ** i times."""
    weights = importance ** jnp.arange(len(y))
    return jnp.mean(weights * (model(x) - y) ** 2)


def features_kept(model):
    """Counts the features whose direction is longer than 0.5."""
    return jnp.sum(jnp.linalg.norm(model.params["W"], axis=1) > 0.5)


if __name__ == "__main__":
    from matplotlib import pyplot

    import sweep

    folder = "outputs/superposition"
    runs = sweep.load(folder)
    shown = [0.05, 0.3, 1]
    figure, axes = pyplot.subplots(1, 4, figsize=(9, 2.8), width_ratios=[1.7, 1, 1, 1], layout="constrained")
    sweep.plot.effect(runs, "density", by=[], metric="features_kept", ax=axes[0])

    # The directions of the median seed, by loss.
    for ax, density in zip(axes[1:], shown, strict=True):
        run_ids = runs[runs["density"] == density].sort_values("test_loss")["run_id"]
        W = sweep.model(folder, run_ids.iloc[len(run_ids) // 2]).params["W"]
        for feature, (x, y) in enumerate(W):
            ax.plot([0, x], [0, y], marker="o", markevery=[1], label=feature)
        ax.set(title=f"density = {density}", xlim=(-1.4, 1.4), ylim=(-1.4, 1.4), aspect=1)
    figure.legend(*ax.get_legend_handles_labels(), title="feature", loc="outside right center")
    figure.savefig("outputs/superposition.png")

    print(runs.value_counts(["density", "features_kept"]).sort_index().unstack(fill_value=0))
