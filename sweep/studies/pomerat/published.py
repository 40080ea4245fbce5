"""The paper's numbers, and the grid's names for its terms."""

MSE = "test_loss"
READINGS = ("written", "keras", "standard")

SIGMOID_GAIN = 10.1  # percent less MSE than ReLU
SGD_GAIN = 86.8  # percent less MSE than Adam or RMSprop

# The two networks of Table I, and the settings that pick their cells.
PAIRINGS = {
    "Adam/sigmoid": {"optimizer": "adam", "activation": "sigmoid"},
    "SGD/ReLU": {"optimizer": "sgd", "activation": "relu"},
}

# MSE after each number of epochs.
TABLE_1 = {
    "Adam/sigmoid": {1: 0.0356, 2: 0.0109, 3: 0.0090, 5: 0.0105},
    "SGD/ReLU": {1: 0.0112, 2: 0.0099, 3: 0.0091, 5: 0.0106},
}
