"""One network trained by a plain NumPy loop in float64, with explicit gradients and none of sweep's code."""

import zlib

import numpy as np
from scipy.special import expit, log_softmax, ndtr, softmax

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def softplus(z):
    return np.logaddexp(0, z)


def elu(z, alpha):
    return np.where(z > 0, z, alpha * np.expm1(np.minimum(z, 0)))


def elu_derivative(z, alpha):
    return np.where(z > 0, 1, alpha * np.exp(np.minimum(z, 0)))


# name: (function, derivative)
ACTIVATIONS = {
    "relu": (lambda z: np.maximum(z, 0), lambda z: 1.0 * (z > 0)),
    "sigmoid": (expit, lambda z: expit(z) * expit(-z)),
    "tanh": (np.tanh, lambda z: 1 - np.tanh(z) ** 2),
    "sinpi": (lambda z: np.sin(np.pi * z), lambda z: np.pi * np.cos(np.pi * z)),
    "gaussian": (lambda z: np.exp(-(z**2)), lambda z: -2 * z * np.exp(-(z**2))),
    "sin": (np.sin, np.cos),
    "identity": (lambda z: z, np.ones_like),
    "leaky_relu": (lambda z: np.where(z >= 0, z, 0.01 * z), lambda z: np.where(z >= 0, 1, 0.01)),
    "elu": (lambda z: elu(z, 1), lambda z: elu_derivative(z, 1)),
    "selu": (lambda z: SELU_SCALE * elu(z, SELU_ALPHA), lambda z: SELU_SCALE * elu_derivative(z, SELU_ALPHA)),
    "gelu": (lambda z: z * ndtr(z), lambda z: ndtr(z) + z * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)),
    "silu": (lambda z: z * expit(z), lambda z: expit(z) * (1 + z * expit(-z))),
    "softplus": (softplus, expit),
    "mish": (
        lambda z: z * np.tanh(softplus(z)),
        lambda z: np.tanh(softplus(z)) + z * expit(z) * (1 - np.tanh(softplus(z)) ** 2),
    ),
    "prelu": (
        lambda z, slope=0.25: np.where(z > 0, z, slope * z),
        lambda z, slope=0.25: np.where(z > 0, 1, slope),
    ),
}


def loss_and_gradient(name, outputs, targets):
    """Returns the mean loss, and its gradient with respect to the outputs."""
    if name == "cross_entropy":
        rows = len(outputs)
        return -(targets * log_softmax(outputs, 1)).sum() / rows, (softmax(outputs, 1) - targets) / rows
    error = outputs - targets
    value, derivative = {
        "mse": (error**2, 2 * error),
        "mae": (abs(error), np.sign(error)),
        "huber": (np.where(abs(error) <= 1, error**2 / 2, abs(error) - 0.5), np.clip(error, -1, 1)),
    }[name]
    return value.mean(), derivative / error.size


def row_order(n_rows, epoch):
    """Returns an epoch's order of the rows, as docs/architecture.md defines it."""
    stream, offset = divmod(epoch, max(1, 16384 // n_rows))
    words = np.random.PCG64([zlib.crc32(b"epochs"), n_rows, stream]).random_raw((offset + 1) * n_rows)
    return np.argsort(words[-n_rows:] % 2**32, kind="stable")


def scaled_rows(model):
    """Returns the inputs and targets of the training and the test rows, as the network sees them."""
    splits = [model.rows("train"), model.rows("test")]
    inputs = [x for x, _ in splits]
    targets = [y[:, None] for _, y in splits]

    def scale(train, test):
        center, spread = {
            "none": (0, 1),
            "standard": (train.mean(0), train.std(0)),
            "minmax": (train.min(0), train.max(0) - train.min(0)),
        }[model.settings["scale"]]
        return (train - center) / spread, (test - center) / spread

    if model.settings["task"] == "multifrequency":
        return zip(scale(*inputs), [1.0 * (y == np.unique(targets[0])) for y in targets], strict=True)
    return zip(scale(*inputs), scale(*targets), strict=True)


class Network:
    """An MLP. `arrays` has each layer's weights and then its biases, and `units` each unit's activation."""

    def __init__(self, settings, params):
        self.settings = settings
        self.arrays = [np.array(layer[part], np.float64) for layer in params for part in "wb"]
        self.slopes = {
            index: np.float64(layer["slope"]) for index, layer in enumerate(params) if "slope" in layer
        }
        layers = settings.get("activation", "identity").split("/")
        self.units = []
        for index, layer in enumerate(params[:-1]):
            terms = [term.rpartition("*") for term in layers[index % len(layers)].split("+")]
            pattern = [name for count, _, name in terms for _ in range(int(count or 1))]
            self.units.append([pattern[unit % len(pattern)] for unit in range(len(layer["b"]))])
        self.units.append([settings["output_activation"]] * len(params[-1]["b"]))

    def forward(self, x):
        """Returns the inputs and each layer's outputs, and each layer's sums with their derivatives."""
        values = [x]
        derivatives = []
        for layer, (w, b) in enumerate(zip(self.arrays[::2], self.arrays[1::2], strict=True)):
            z = values[-1] @ w + b
            values.append(self.activate(layer, z, order=0))
            derivatives.append((z, self.activate(layer, z, order=1)))
        return values, derivatives

    def activate(self, layer, z, order):
        columns = []
        for unit, name in enumerate(self.units[layer]):
            learned = [self.slopes[layer][unit]] if name == "prelu" else []
            columns.append(ACTIVATIONS[name][order](z[:, unit], *learned))
        return np.stack(columns, 1)

    def loss(self, x, y):
        return loss_and_gradient(self.settings["loss"], self.forward(x)[0][-1], y)[0]

    def gradients(self, x, y):
        values, derivatives = self.forward(x)
        _, cotangent = loss_and_gradient(self.settings["loss"], values[-1], y)
        gradients = []
        of_slopes = []
        for layer in reversed(range(len(derivatives))):
            z, derivative = derivatives[layer]
            if layer in self.slopes:
                is_prelu = np.equal(self.units[layer], "prelu")
                of_slopes.insert(0, (cotangent * np.minimum(z, 0)).sum(0) * is_prelu)
            delta = cotangent * derivative
            gradients = [values[layer].T @ delta, delta.sum(0), *gradients]
            cotangent = delta @ self.arrays[2 * layer].T
        return gradients + of_slopes

    def train(self, x, y, update):
        size = self.settings["batch_size"]
        step = 0
        for epoch in range(self.settings["epochs"]):
            order = row_order(len(x), epoch)
            for start in range(0, len(x), size):
                rows = order[start : start + size]
                step += 1
                arrays = update([*self.arrays, *self.slopes.values()], self.gradients(x[rows], y[rows]), step)
                self.slopes = dict(zip(self.slopes, arrays[len(self.arrays) :], strict=True))
                self.arrays = arrays[: len(self.arrays)]


def plain_update(settings):
    """Returns the update function of SGD, RMSprop or Adam, which first clips and adds an L2 term."""
    first_moments = {}
    second_moments = {}

    def direction(index, g, step):
        m = first_moments.get(index, 0)
        v = second_moments.get(index, 0)
        if settings["optimizer"] == "adam":
            b1, b2 = settings["b1"], settings["b2"]
            first_moments[index] = m = b1 * m + (1 - b1) * g
            second_moments[index] = v = b2 * v + (1 - b2) * g**2
            return m / (1 - b1**step) / (np.sqrt(v / (1 - b2**step)) + settings["eps"])
        if settings["optimizer"] == "rmsprop":
            second_moments[index] = v = settings["decay"] * v + (1 - settings["decay"]) * g**2
            g = g / np.sqrt(v + settings["eps"])
        first_moments[index] = m = settings["momentum"] * m + g
        return g + settings["momentum"] * m if settings.get("nesterov") else m

    def update(arrays, gradients, step):
        norm = np.sqrt(sum((g**2).sum() for g in gradients))
        shrink = min(1, settings["clip_norm"] / norm) if settings["clip_norm"] else 1
        updated = []
        for index, (array, g) in enumerate(zip(arrays, gradients, strict=True)):
            decay = settings["weight_decay"] if array.ndim == 2 else 0  # biases do not decay
            g = shrink * g + decay * array
            updated.append(array - settings["learning_rate"] * direction(index, g, step))
        return updated

    return update
