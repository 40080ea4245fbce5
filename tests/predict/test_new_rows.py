"""A row gets the same prediction from a file, from pandas' reading of that file, and from ONNX."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import sweep
from sweep.sklearn import SweepClassifier

RNG = np.random.default_rng(0)
HOUSES = pd.DataFrame(
    {
        "area": RNG.normal(100, 20, 240).round(1),
        "age": np.where(RNG.random(240) < 0.1, 9999, RNG.integers(0, 50, 240)),
        "rooms": RNG.choice([1, 2, 3, -1], 240),
        "garage": RNG.choice(["Attached", " Detached", "NA"], 240),
        "fence": RNG.choice(["wood", "Wire", ""], 240),
        "pool": RNG.choice(["None", "indoor"], 240),
        "gene": RNG.choice(["AA", "Aa", "aa"], 240),
        "zone": RNG.choice(["1", "2", "N/A"], 240),
        "lift": RNG.choice(["TRUE", "FALSE", ""], 240),
        "price": RNG.normal(size=240).round(3),
    }
)
UNITS = "m2,years,n,,,,,,,k"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The weights are random, so every input counts. The table has a title and units, in Windows-1250."""
    folder = tmp_path_factory.mktemp("houses")
    header, *rows = HOUSES.replace("wood", "d\u0159evo").to_csv(index=False).splitlines()
    (folder / "t.csv").write_text("\n".join(["Houses", header, UNITS, *rows]), encoding="cp1250")
    HOUSES.replace("wood", "d\u0159evo").to_csv(folder / "plain.csv", index=False)
    grid = {
        "target": "price",
        "epochs": 0,
        "hidden": 8,
        "activation": "tanh",
        "categorical": ["zone", "gene"],
    }
    grid |= {"skip_rows": [0, 2], "encoding": "cp1250", "missing": [-1]}
    with pytest.warns(sweep.DataWarning, match="age = 9999"):
        sweep.run(grid, data=folder / "t.csv", out=folder / "out", progress=False)
    sweep.export(folder / "out", folder / "m.onnx")
    return folder


def onnx_predictions(path, frame):
    session = onnxruntime.InferenceSession(path)
    columns = session.get_modelmeta().custom_metadata_map
    numbers, texts = (frame[json.loads(columns[name])] for name in ("X", "text"))
    return session.run(None, {"X": numbers.to_numpy(np.float32), "text": texts.to_numpy(object)})[0][:, 0]


@pytest.mark.filterwarnings("error", "ignore:Out of the training range in .* rows?. age = 9999")
def test_files_frames_and_onnx_agree(folder):
    model, frame = sweep.model(folder / "out"), pd.read_csv(folder / "plain.csv")
    expected = model.predict(folder / "t.csv")
    assert len(expected) == 240 and frame[["garage", "fence", "pool", "zone"]].isna().any().all()
    with_none = frame.astype(object).where(frame.notna(), None)
    for rows in (folder / "plain.csv", frame, with_none, frame.convert_dtypes()):
        np.testing.assert_array_equal(model.predict(rows), expected)
    for rows in (frame, with_none):
        np.testing.assert_allclose(onnx_predictions(folder / "m.onnx", rows), expected, atol=1e-5)
    for row in frame.index[frame["garage"].isna()][:3]:  # alone, a column of NaN is one of floats
        assert model.predict(frame.loc[[row]].assign(garage=np.nan)) == pytest.approx(expected[row], abs=1e-6)


def test_they_agree_on_values_that_training_never_saw(folder):
    changes = [
        *({"area": area} for area in (1e6, -50, np.nan)),
        *({"gene": gene} for gene in ("AA", "Aa", "aa", "aA")),
        *({"garage": garage} for garage in ("DETACHED", "null", "carport")),
        {"zone": 7},
    ]
    frame = pd.concat([pd.read_csv(folder / "plain.csv")[:1].assign(age=5, **change) for change in changes])
    with pytest.warns(sweep.DataWarning) as caught:
        expected = sweep.model(folder / "out").predict(frame)
    assert [str(warning.message) for warning in caught] == [
        "Training never saw the category in 1 cell of garage, 1 cell of gene and 1 cell of zone.",
        "Out of the training range in 2 rows: area = 1e+06 in row 0. "
        "Such a value is clipped, or counts as a gap if it is far out.",
    ]
    assert len({*expected[3:7]}) == 4
    np.testing.assert_allclose(onnx_predictions(folder / "m.onnx", frame), expected, atol=1e-5)


def test_the_command_takes_settings_for_its_file(folder, command, tmp_path):
    frame = pd.read_csv(folder / "plain.csv", keep_default_na=False)[:5].assign(area="1.050", age=5)
    frame.drop(columns="price").to_csv(tmp_path / "new.csv", sep=":", index=False)
    arguments = "predict", folder / "out", "new.csv", "--out", "p.csv"
    assert "range in 5 rows: area = 1050 in row 2" in command(*arguments, "separator=:", "decimal=,").stdout
    assert "only settings for reading" in command(*arguments, "epochs=3", status=2).stderr


def test_a_decimal_mark_that_was_set_stands_for_files_like_the_table(tmp_path):
    frame = pd.DataFrame(
        {"count": RNG.integers(1000, 9999, 60), "version": 1.1, "y": RNG.normal(size=60) > 0}
    )
    file = tmp_path / "t.csv"
    frame.assign(count=frame["count"] / 1000, version="1.1").to_csv(
        file, sep=";", float_format="%.3f", index=False
    )
    grid = {"data": file, "test_data": file, "target": "y", "decimal": ",", "drop": "version", "epochs": 0}
    assert (
        sweep.plan(grid, out=tmp_path).grid.data[0].test.inputs["count"].values.tolist()
        == frame["count"].tolist()
    )
    sweep.run(grid, out=tmp_path, progress=False)
    other = tmp_path / "other.csv"
    frame.assign(count=frame["count"] + 0.0).to_csv(other, sep=";", index=False)
    for rows in (file, other):
        assert (sweep.model(tmp_path).predict_proba(rows) == sweep.model(tmp_path).predict_proba(frame)).all()


def test_nan_that_could_be_several_labels_is_named(tmp_path):
    file = tmp_path / "t.csv"
    HOUSES.assign(pool=["None", "", "indoor"] * 80).to_csv(file, index=False)
    sweep.run(
        {"target": "price", "epochs": 0, "drop": ["gene", "zone"]}, data=file, out=tmp_path, progress=False
    )
    model = sweep.model(tmp_path)
    assert (model.predict(pd.read_csv(file, keep_default_na=False)) == model.predict(file)).all()
    with pytest.warns(sweep.DataWarning, match='told "" and "None" apart.*keep_default_na=False'):
        model.predict(pd.read_csv(file))


def test_classes_that_differ_only_in_case_are_learned_apart():
    X = RNG.normal(size=(150, 2))
    y = np.array(["a", "A", "b"])[np.digitize(X[:, 0], [-0.5, 0.5])]
    search = SweepClassifier({"epochs": 60, "learning_rate": 0.1, "folds": 2}).fit(X, y)
    assert search.classes_.tolist() == ["A", "a", "b"] and search.score(X, y) > 0.9
    assert search.runs_[["val_accuracy_A", "val_accuracy_a"]].mean().min() > 0.8
