"""Pomerat, Segev and Datta: activations and optimizers for polynomial regression."""

from sweep.studies.pomerat import exhibits
from sweep.studies.pomerat.claims import CLAIMS
from sweep.studies.pomerat.published import READINGS
from sweep.studies.study import Study

POMERAT = Study(
    grid_name="pomerat",
    task="polynomial",
    case_axes=("reading",),
    authors="Pomerat, Segev and Datta",
    title="On Neural Network Activation Functions and Optimizers in Relation to Polynomial Regression",
    unstated="The paper gives no degrees, layouts, noise or spread of x, no rates for SGD and RMSprop, and "
    "does not say how data were normalized. It starts weights at the middle of the activation's range, and "
    "ReLU's range has none. So it is read in three ways. The reading 'written' scales data from 0 to 1 and "
    "starts sigmoid networks at 0.5 and the others at 0, from where tanh and ReLU can learn only the mean: "
    "its verdicts rest on that assumption. The reading 'keras' has the same scaling and Glorot weights. "
    "The reading 'standard' has standardized data and Glorot weights. MSE is on scaled test targets, "
    "averaged over degrees and layouts, and a difference under 5% counts as none.",
    claims=CLAIMS,
    exhibits={
        "The data": exhibits.data,
        "Activations, under Adam": exhibits.activations,
        "Optimizers, with ReLU, after 3 epochs": exhibits.optimizers,
        "Table I: MSE of Adam with sigmoid, and of SGD with ReLU": exhibits.table_1,
    },
    readings=READINGS,
)
