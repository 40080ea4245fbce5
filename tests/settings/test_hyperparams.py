"""A setting's declaration alone decides how it reaches the training step."""

from sweep.grid import read_grid
from sweep.settings.hyperparams import features_of, hyperparams_of


def cells(**settings):
    return [cell.training for cell in read_grid({"task": "multifrequency", **settings}).cells]


def test_only_settings_that_are_on_are_features():
    [plain] = cells()
    [rich] = cells(optimizer="sgd", momentum=0.5, dropout=0.1, schedule="linear", class_weight="balanced")
    assert features_of(plain) == ()
    assert features_of(rich) == ("class_weight", "dropout", "momentum", "schedule")


def test_a_shareable_setting_is_a_scalar_unless_cells_differ_in_it():
    hyperparams = hyperparams_of(cells(learning_rate=0.5, axes={"b1": [0.5, 0.75]}))
    found = {name: hyperparams[name].tolist() for name in ("learning_rate", "b1", "b2")}
    assert found == {"learning_rate": [0.5, 0.5], "b1": [0.5, 0.75], "b2": 0.999}


def test_a_choice_is_its_index():
    assert hyperparams_of(cells(axes={"schedule": ["linear", "constant"]}))["schedule"].tolist() == [2, 0]
