"""The paper's networks and classification rates, in percent, as printed."""

CLASSES = (1, 2)

# The networks whose hidden units are all of one kind, and their activation functions.
SINGLE_UNIT = ("sigmoid1", "sinpi1", "gaussian1")
THREE_UNITS = ("A", "B", "C")
FUNCTION_OF = {
    "sigmoid1": "sigmoid",
    "sinpi1": "sine",
    "gaussian1": "Gaussian",
    "A": "sigmoid",
    "B": "sine",
    "C": "Gaussian",
}

# How many sigmoid, sine and Gaussian units each network has.
UNITS = {
    "A": (3, 0, 0),
    "B": (0, 3, 0),
    "C": (0, 0, 3),
    "D": (1, 1, 1),
    "E": (2, 1, 0),
    "F": (2, 0, 1),
    "G": (1, 2, 0),
    "H": (0, 2, 1),
    "I": (1, 0, 2),
    "J": (0, 1, 2),
    "K": (2, 0, 0),
    "L": (0, 2, 0),
    "M": (0, 0, 2),
    "sigmoid1": (1, 0, 0),
    "sinpi1": (0, 1, 0),
    "gaussian1": (0, 0, 1),
}

Rates = dict[str, tuple[float, ...]]  # a row of a table for each network

# Training classes 1 and 2, then test classes 1 and 2.
TABLE_1: Rates = {
    "sigmoid1": (44.5, 100, 47.9, 100),
    "A": (100, 100, 97.4, 100),
    "sinpi1": (86.0, 99.0, 79.8, 99.0),
    "B": (100, 100, 92.6, 100),
    "gaussian1": (99.5, 100, 98.1, 100),
    "C": (100, 100, 99.1, 99.9),
}

# Noisy test classes 1 and 2 after training without noise, then after training with it.
TABLE_2: Rates = {
    "sigmoid1": (47.0, 52.9, 92.8, 28.5),
    "A": (97.3, 8.4, 82.6, 78.0),
    "sinpi1": (80.2, 20.9, 61.7, 87.7),
    "B": (65.9, 36.2, 79.9, 82.7),
    "gaussian1": (98.2, 4.8, 71.7, 65.9),
    "C": (85.3, 46.3, 79.8, 70.2),
}

# As Table 1, then the test average.
TABLE_3: Rates = {
    "A": (100, 100, 97.4, 100, 98.7),
    "B": (100, 100, 92.8, 100, 96.3),
    "C": (100, 100, 99.1, 99.9, 99.5),
    "D": (100, 100, 100, 98.3, 99.1),
    "E": (99.5, 100, 96.6, 98.4, 97.5),
    "F": (100, 100, 97.4, 100, 98.7),
    "G": (93.5, 98.5, 83.8, 97.3, 90.6),
    "H": (100, 100, 99.9, 97.8, 98.9),
    "I": (100, 100, 96.2, 99.6, 97.9),
    "J": (100, 100, 97.3, 98.9, 98.1),
    "K": (99.0, 100, 94.0, 100, 97.2),
    "L": (86.0, 95.5, 86.8, 97.3, 92.1),
    "M": (99.5, 98.5, 99.4, 98.8, 99.1),
}

# As Table 3, with noise.
TABLE_4: Rates = {
    "A": (83.5, 86.0, 82.6, 78.9, 80.8),
    "B": (84.5, 89.0, 79.9, 82.7, 81.3),
    "C": (87.0, 81.5, 79.8, 70.2, 75.0),
    "D": (77.0, 92.5, 69.1, 84.3, 77.6),
    "E": (88.5, 77.0, 80.9, 67.8, 74.4),
    "F": (78.5, 98.5, 63.8, 85.9, 74.9),
    "G": (74.0, 92.5, 69.4, 87.0, 78.2),
    "H": (79.0, 92.5, 72.3, 84.3, 78.3),
    "I": (84.0, 87.5, 73.5, 75.9, 74.7),
    "J": (84.5, 82.0, 81.0, 78.5, 79.8),
    "K": (91.5, 70.5, 81.3, 69.3, 75.3),
    "L": (80.3, 83.0, 79.1, 73.6, 76.4),
    "M": (75.5, 85.0, 74.6, 76.1, 75.4),
}
