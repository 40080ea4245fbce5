import pytest
from frames import of_cells

import sweep
from sweep.reporting import answers
from sweep.stats.design import axes_of
from sweep.stats.ranking import Ranking

SHAPES = [("2", 2, 1), ("2x2", 2, 2), ("4", 4, 1), ("4x4", 4, 2)]


def runs_of(cells, axes):
    def score(depth, seed, **_):
        return 0.5 + depth / 10 + seed / 100

    runs = of_cells(score, [{"task": "multifrequency"} | cell for cell in cells])
    runs.attrs = {"axes": axes, "nested": {}, "columns": list(runs)}
    return runs


@pytest.mark.parametrize("has_option", [False, True])
def test_a_depth_is_compared_in_every_model_that_has_one(has_option):
    cells = [
        {"model": "mlp", "hidden": hidden, "width": None if has_option else width, "depth": depth}
        for hidden, width, depth in SHAPES
    ]
    cells += [{"model": "mine:net", "width": 16 if has_option else None, "depth": depth} for depth in (1, 2)]
    runs = runs_of(cells, ["model", "hidden", "depth"])
    assert axes_of(runs) == ["model", "depth", "hidden" if has_option else "width"]
    table = sweep.compare(runs, "depth")
    assert table["difference"][0] == pytest.approx(0.1) and "Left out" not in str(table.attrs["notes"])


def test_an_option_named_width_is_an_axis_and_no_case():
    cells = [{"model": "mlp", "hidden": "8", "init": "he", "depth": 2}]
    cells += [{"model": "mine:net", "width": width, "depth": 1} for width in (4, 16)]
    runs = runs_of(cells, ["model", "width"])
    assert sweep.summarize(runs)["width"].fillna(0).tolist() == [0, 4, 16]
    lead, _ = answers.best_cell(Ranking.of_cells(runs, ["model", "width"], "test_accuracy"), "")
    assert lead.text.startswith("model = mlp. Its mean")
    runs.attrs = {}
    assert axes_of(runs) == ["model", "width"]


def test_the_options_of_one_objective_are_no_data_sets_of_another():
    cells = [{"objective": "mse", "depth": 1}]
    cells += [{"objective": "mine:pinn", "weight": weight, "depth": 1} for weight in (1, 2)]
    runs = runs_of(cells, ["objective", "weight"]).rename(columns={"test_accuracy": "test_loss"})
    runs.attrs |= {"loss_options": ["weight"], "columns": list(runs)}
    table = sweep.compare(runs, "objective", metric="test_loss")
    assert "weight" not in table and "Averaged over weight." in table.attrs["notes"]
    assert "no ranking" in table.attrs["notes"][-1]
