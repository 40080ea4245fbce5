"""Networks back out: `sweep.model`, `sweep predict` and `sweep export`."""

import json
import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from tables import amounts, customers

import sweep
from sweep.predict import predictions
from sweep.settings.registry import ACTIVATIONS

NEW = customers(90, 5).drop(columns="churn")


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """Its table is gone, and one of its classes looks like a formula."""
    folder = tmp_path_factory.mktemp("models")
    file = folder / "t.csv"
    customers().replace({"yes": "=yes"}).assign(same=1).to_csv(file, index=False)
    axes = {"learning_rate": [0, 0.03], "loss": ["cross_entropy", "mse"]}
    grid = {"target": "churn", "folds": 3, "seeds": 2, "hidden": 4, "epochs": 20, "axes": axes}
    sweep.run(grid, data=file, out=folder / "out", progress=False)
    file.unlink()
    return folder / "out"


def test_the_default_is_the_best_cell_on_validation_rows_averaged(out):
    runs = sweep.load(out)
    best = runs[runs["cell_id"] == runs.groupby("cell_id")["val_accuracy"].mean().idxmax()]
    expected = np.mean([sweep.model(out, run_id).predict_proba(NEW) for run_id in best["run_id"]], axis=0)
    model = pickle.loads(pickle.dumps(sweep.model(out)))
    np.testing.assert_allclose(model.predict_proba(NEW), expected, atol=1e-12)
    assert (model.predict(NEW) == model.classes[expected.argmax(1)]).all() and len(best) == 6
    assert sweep.model(out, where="learning_rate == 0").settings["learning_rate"] == 0


def test_probabilities_under_mse_are_the_nearest_ones(out):
    model = sweep.model(out, where="loss == 'mse'").models[0]
    outputs = model.outputs(NEW)
    np.testing.assert_allclose(
        model.predict_proba(NEW)[:, 1], np.clip((1 + np.diff(outputs)[:, 0]) / 2, 0, 1), atol=1e-6
    )


def test_columns_are_matched_by_name_or_else_by_position(out, tmp_path):
    model = sweep.model(out)
    shuffled = (
        NEW.assign(extra="x", churn="?", plan=NEW["plan"].str.upper()).iloc[:, ::-1].rename(columns=str.title)
    )
    shuffled.to_csv(tmp_path / "new.csv", sep=";", decimal=",", index=False)
    forms = [
        shuffled,
        tmp_path / "new.csv",
        NEW.to_dict("records"),
        NEW.assign(same=1, member=1.0 * NEW["member"]).to_numpy(),
    ]
    for X in forms:
        assert (model.predict_proba(X) == model.predict_proba(NEW)).all()
    assert (model.predict_proba(NEW[7:8]) == model.predict_proba(NEW)[7:8]).all()
    assert model.predict_proba(NEW[:0]).shape == (0, 2)


def test_gaps_and_unseen_categories(out):
    model = sweep.model(out).models[0]
    [inputs] = model.inputs([{"age": None, "income": "NA", "plan": "unseen", "member": True}])
    medians = [column.median for column in model.preprocessing.inputs[:2]]
    np.testing.assert_allclose(
        model.input_scaler.undo(inputs), [medians[0], 1, medians[1], 0, 0, 0, 0, 1], atol=1e-3
    )


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (NEW.drop(columns="income"), 'no column "income"'),
        (NEW.assign(income="much"), 'row 0, column "income": "much"'),
        (NEW.assign(income=np.inf), "too large"),
        (np.zeros((3, 2)), "expected the shape (rows, 5)"),
    ],
    ids=range(4),
)
def test_rows_that_are_refused(out, X, message):
    with pytest.raises(sweep.InputError, match=re.escape(message)):
        sweep.model(out).predict(X)


def test_the_predict_command(out, command, tmp_path):
    NEW.assign(id=[f"{row:03}" for row in range(90)]).to_csv(tmp_path / "new.csv", index=False)
    said = command("predict", out, "new.csv", "--out", "p.csv", "--keep", "id").stdout
    assert "best cell on validation rows" in said and "90 predictions by the average of its 6 runs" in said
    written, model = pd.read_csv(tmp_path / "p.csv", dtype={"id": str}), sweep.model(out)
    assert list(written) == ["id", "prediction", "probability_=yes", "probability_no"]
    assert written["id"][7] == "007"
    assert written["prediction"].tolist() == [label.replace("=", "'=") for label in model.predict(NEW)]
    np.testing.assert_allclose(written.iloc[:, 2:], model.predict_proba(NEW))

    run_id = sweep.load(out)["run_id"][0]
    ids = pd.array([None, *range(2**60, 2**60 + 89)], "Int64")
    NEW.assign(plan="other", **{"id, long": ids}).to_parquet(tmp_path / "new.parquet")
    assert (
        "category in 90 cells of plan"
        in command("predict", out, "new.parquet", "--out", "p.tsv", "--keep", "id, long").stdout
    )
    assert f"\n{2**60 + 88}\t" in (tmp_path / "p.tsv").read_text()
    command("predict", out, "new.csv", "--run", run_id, "--out", "p.parquet")
    assert (
        pd.read_parquet(tmp_path / "p.parquet")["prediction"] == sweep.model(out, run_id).predict(NEW)
    ).all()


def predict(out, file, to):
    return predictions.write_predictions(str(out), str(file), str(to), None, None, None, "")


def test_predictions_replace_no_data_and_no_results(out, tmp_path):
    file = tmp_path / "new.csv"
    NEW.to_csv(file, index=False)
    link = tmp_path / "link.csv"
    link.hardlink_to(file)
    trained_on = tmp_path / "T.csv"
    trained_on.write_text("mine")
    part = next((out / "parts").glob("runs*.parquet"))
    for to in (file, link, tmp_path / "absent/../new.csv", trained_on, out / "runs.parquet", part):
        before = to.resolve().read_bytes()
        with pytest.raises(sweep.InputError, match="would be lost"):
            predict(out, file, to)
        assert to.resolve().read_bytes() == before


def test_predictions_appear_whole_or_not_at_all(out, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    file = tmp_path / "new.csv"
    NEW.to_csv(file, index=False)
    to = tmp_path / "p.csv"
    to.write_text("earlier")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(sweep.SweepError, match="No space"):
        predict(out, file, to)
    assert to.read_text() == "earlier" and set(tmp_path.iterdir()) == {file, to}


def test_a_long_file_is_predicted_in_blocks(out, tmp_path, monkeypatch):
    file = tmp_path / "new.csv"
    file.write_text(NEW.to_csv(index=False, lineterminator="\n\n"), encoding="utf-8")
    at_once = sweep.model(out).predict_proba(NEW)
    monkeypatch.setattr("sweep.predict.networks._MAX_BLOCK_VALUES", 200)
    assert "median stands in for 5 cells of age" in predict(out, file, tmp_path / "p.parquet")
    found = pd.read_parquet(tmp_path / "p.parquet").iloc[:, 1:]
    np.testing.assert_array_equal(found, at_once)
    np.testing.assert_array_equal(sweep.model(out).predict_proba(NEW), at_once)


def test_a_first_row_that_may_be_names_or_data_is_refused(tmp_path):
    sweep.run({"task": "polynomial", "epochs": 0}, out=tmp_path, progress=False)
    pd.DataFrame([0.5, 1.5]).to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(sweep.InputError, match="first row may be data or names"):
        sweep.model(tmp_path).predict(tmp_path / "new.csv")


def test_after_training_on_arrays_a_file_may_lack_names(tmp_path):
    X = np.random.default_rng(0).normal(size=(40, 3))
    sweep.run({"epochs": 1}, data=(X, X[:, :2] ** 2), out=tmp_path, progress=False)
    model = sweep.model(tmp_path)
    for header in (False, True, ["a", "b", "c"]):
        pd.DataFrame(X).to_csv(tmp_path / "new.csv", index=False, header=header)
        assert (model.predict(tmp_path / "new.csv") == model.predict(X)).all()
    pd.DataFrame(X, columns=[*"abc"]).to_csv(tmp_path / "new.csv")
    assert (model.predict(tmp_path / "new.csv") == model.predict(X)).all()
    with pytest.raises(sweep.InputError, match=r"\(rows, 3\), not \(40, 5\)"):
        model.predict(np.c_[X, X[:, :2]])


def test_numbered_columns_and_decimal_commas_are_read_as_in_training(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)))
    sweep.run({"epochs": 1}, data=(frame[[2, 1]], frame[0]), out=tmp_path, progress=False)
    model = sweep.model(tmp_path)
    assert (model.predict(frame) == model.predict(frame[[2, 1]].to_numpy())).all()

    frame.set_axis([*"aby"], axis=1).to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    sweep.run({"epochs": 1, "target": "y"}, data=tmp_path / "t.csv", out=tmp_path, progress=False)
    (tmp_path / "new.csv").write_text("a;b\n1,234;5,125\n")
    assert sweep.model(tmp_path).predict(tmp_path / "new.csv") == sweep.model(tmp_path).predict(
        [[1.234, 5.125]]
    )


def onnx_outputs(path, frame):
    session = onnxruntime.InferenceSession(path)
    described, types = (
        session.get_modelmeta().custom_metadata_map,
        {"float": np.float32, "double": np.float64},
    )
    feeds = {}
    for port in session.get_inputs():
        columns, kind = frame[json.loads(described[port.name])], port.type.removeprefix("tensor(")[:-1]
        feeds[port.name] = (
            columns.to_numpy(types[kind]) if kind in types else columns.astype(str).to_numpy(object)
        )
    return session.run(None, feeds)


@pytest.mark.parametrize("loss", ["cross_entropy", "mse"])
def test_export_writes_the_median_run_with_its_preprocessing(out, loss, command, tmp_path):
    where = f"loss == '{loss}'"
    said = command("export", out, "--where", where, "--out", "m.onnx").stdout
    cell = (
        sweep.load(out).query(f"{where} and learning_rate > 0").sort_values("val_accuracy", ascending=False)
    )
    [chosen] = cell[cell["run_id"].map(said.__contains__)].itertuples()
    assert chosen.val_accuracy == cell["val_accuracy"].iloc[3]
    rows, model = NEW.assign(same=1, plan=["unseen", *NEW["plan"][1:]]), sweep.model(out, chosen.run_id)
    labels, probabilities = onnx_outputs(tmp_path / "m.onnx", rows)
    np.testing.assert_allclose(probabilities, model.predict_proba(rows), atol=1e-5)
    assert (labels == model.predict(rows)).all()


def test_export_of_every_activation_and_of_large_offsets(tmp_path):
    def own(x, beta=2.0):
        return jnp.clip(x * jax.nn.sigmoid(beta * x), -1, 3) + jnp.sin(x) ** 2 + jax.nn.softplus(x)

    frame = amounts().assign(code=np.arange(120) % 3 / 10, time=1.7e9 + np.arange(120) % 7)
    frame["spend"] += 1e9
    grid = {"target": ["spend", "visits"], "categorical": "code", "epochs": 2, "hidden": 28, "init_scale": 5}
    grid |= {"activation": "+".join(ACTIVATIONS), "output_activation": own, "beta": 0.5}
    sweep.run(grid, data=frame, out=tmp_path, progress=False)
    assert sweep.export(tmp_path, tmp_path / "m.onnx").number_type == "float64"
    [found] = onnx_outputs(tmp_path / "m.onnx", frame)
    np.testing.assert_allclose(found, sweep.model(tmp_path).predict(frame), atol=2e-3, rtol=0)


def test_an_activation_that_onnx_lacks_is_named(tmp_path):
    grid = {"task": "polynomial", "epochs": 0, "activation": lambda x: jax.scipy.special.gammaln(1 + x * x)}
    sweep.run(grid, out=tmp_path, progress=False)
    with pytest.raises(sweep.InputError, match='no ONNX form of "lgamma"'):
        sweep.export(tmp_path, tmp_path / "m.onnx")
    assert not (tmp_path / "m.onnx").exists()
