"""Hara and Nakayama: activation functions for noisy multi-frequency classification."""

from functools import partial

from sweep.studies.hara import figures, tables
from sweep.studies.hara.claims import CLAIMS
from sweep.studies.study import Study

HARA = Study(
    grid_name="hara",
    task="multifrequency",
    case_axes=("condition", "combination"),
    authors="Hara and Nakayama",
    title="Effects of activation functions in multilayer neural network for noisy pattern classification",
    unstated="The paper gives no learning rate, number of epochs or initial weights. The shipped grid uses "
    "one recipe for every network: SGD at 0.01 on single rows for 3,000 epochs, with weights within ±0.1 "
    "and hidden biases within ±0.5. Another recipe may order the networks differently. Nor does it say how "
    "it measures convergence: claim 3 is about the first half of the fall in loss, and Figure 1 shows the "
    "rest.",
    claims=CLAIMS,
    exhibits={
        "Published rates beside ours": tables.agreement,
        "Table 1: without noise": partial(tables.table, 1),
        "Table 2: on noisy signals, after training without (A) and with (B) noise": partial(tables.table, 2),
        "Table 3: all combinations, without noise": partial(tables.table, 3),
        "Table 4: all combinations, with noise": partial(tables.table, 4),
        "Figure 1: learning curves": figures.learning_curves,
        "Figure 2: a single hidden unit": figures.single_units,
        "Figures 3 and 4: three sigmoid units": partial(figures.three_units, "A", 3),
        "Figures 5 and 6: three sine units": partial(figures.three_units, "B", 5),
        "Figures 7 and 8: three Gaussian units": partial(figures.three_units, "C", 7),
    },
)
