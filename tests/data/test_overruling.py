"""The settings that overrule a guess about a table, and numbers and labels in their many spellings."""

import re
import tomllib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tables import cell_of, customers

import sweep
from sweep import InputError
from sweep.cli.template import write_template
from sweep.data.tables.frames import from_memory
from sweep.data.tables.notation import with_rules
from sweep.data.tables.numbers import as_numbers
from sweep.data.tables.reading import ValueRules
from sweep.grid import read_grid

FRAME = customers()
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
HEADER, *LINES = CLEAN.splitlines()
TOTALS = f"{FRAME['age'].sum()},{FRAME['income'].sum():.2f},Total,,no"


@pytest.fixture
def save(tmp_path):
    def save(content, encoding="utf-8"):
        text = content if isinstance(content, str) else content.to_csv(index=False)
        (tmp_path / "t.csv").write_text(text, encoding=encoding)
        return str(tmp_path / "t.csv")

    return save


def numbers_in(texts, **rules):
    column = as_numbers(with_rules(from_memory({"x": texts}, "t"), ValueRules(**rules)), "x")
    return column and column.values.tolist()


@given(
    values=st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=5),
    marks=st.sampled_from([("", "."), (",", "."), (".", ","), (" ", ","), ("'", "."), ("", ",")]),
    unit=st.sampled_from(["{}", "${}", "R$ {}", "{} \N{EURO SIGN}", "{}%", "{} %", "EUR {}", "{} z\u0142"]),
    minus=st.sampled_from(["-{}", "({})", "\N{MINUS SIGN}{}", "\N{EN DASH}{}"]),
    is_sign_inside=st.booleans(),
)
def test_numbers_in_any_notation(values, marks, unit, minus, is_sign_inside):
    def spelt(cents):
        digits = f"{abs(cents) // 100:_}".replace("_", marks[0]) + f"{marks[1]}{abs(cents) % 100:02}"
        sign = minus if cents < 0 else "{}"
        return unit.format(sign.format(digits)) if is_sign_inside else sign.format(unit.format(digits))

    assert numbers_in([*map(spelt, values)]) == [cents / 100 for cents in values]


@pytest.mark.parametrize(
    "text",
    ["1,23.5", "1,2345.5", "0,123.5", "(5", "5)", "--5", "-(5)", "$", "%", "$5%", "1 2", "1-2", "5 kg"],
)
def test_what_only_resembles_a_number(text):
    assert numbers_in(["1.5", text]) is None


def test_lakhs_and_units():
    assert numbers_in(["12,34,567.5", "1,000"]) == [1234567.5, 1000]
    texts = [
        "15 Bedroom",
        "approx. 2.5 kg",
        "-3 \N{DEGREE SIGN}C",
        "1,200 m2",
        '="7"',
        "T12",
        "studio",
        "#DIV/0!",
    ]
    np.testing.assert_equal(numbers_in(texts, numeric=["x"]), [15, 2.5, -3, 1200, 7, 12, np.nan, np.nan])
    for text in ("2024-01-05", "10 to 20", "3x4 m", "852.18-"):
        assert numbers_in(["1", text], numeric=["x"]) is None


FIXED_BY_INIT = {
    "titles": (["Customers of Smith and Sons", "", "in 2024, by plan", HEADER, *LINES], 3),
    "a padded title of two fields": (["Exported,2024-01-05,,,", HEADER, *LINES], 1),
    "names above the names": (["who,who,what,what,result", HEADER, *LINES], 1),
    "a title with a comma": (["Customers, by plan, in full", HEADER, *LINES], 1),
    "a label among numbers": ([HEADER, *LINES, f"Total,{FRAME['income'].sum():.2f},,,no"], [121]),
    "units": ([HEADER, "years,$,-,-,-", *LINES], [1]),
    "joined files": ([HEADER, *LINES[:50], HEADER, *LINES[50:]], [51]),
    "all at once": (["Customers", HEADER, "years,$,-,-,-", *LINES, TOTALS], [0, 2, 123]),
}


@pytest.mark.parametrize("form", FIXED_BY_INIT)
def test_rows_that_are_no_data_are_named_and_then_skipped(save, tmp_path, form):
    rows, skipped = FIXED_BY_INIT[form]
    file = save("\n".join(rows))
    with pytest.raises(InputError, match="skip_rows"):
        cell_of(file, target="churn")
    grid, said = write_template(str(tmp_path / "grid"), file, "churn")
    assert tomllib.loads(grid.read_text())["skip_rows"] == skipped and "Set skip_rows" in said
    assert "drop" not in tomllib.loads(grid.read_text())
    assert cell_of(file, target="churn", skip_rows=skipped).id == cell_of(FRAME, target="churn").id


def test_a_row_that_seems_to_hold_totals_can_be_kept(save):
    file = save(CLEAN + TOTALS)
    with pytest.raises(InputError, match="check_totals = false"):
        cell_of(file, target="churn")
    assert len(cell_of(file, target="churn", check_totals=False).data.table) == 121


def test_test_data_skips_no_row_of_data(save, tmp_path):
    file = save("\n".join([HEADER, "years,$,-,-,-", *LINES, TOTALS]))
    header, *rows = customers(200, 1).to_csv(index=False).splitlines()
    for top in ([header], [header, "years,$,-,-,-"]):
        (tmp_path / "test.csv").write_text("\n".join([*top, *rows]), encoding="utf-8")
        cell = cell_of(file, target="churn", skip_rows=[1, 122], test_data=tmp_path / "test.csv")
        assert len(cell.data.test) == 200


def test_the_format_can_be_given(save):
    frame = FRAME.replace({"basic": "\N{LATIN SMALL LETTER L WITH STROKE}\xf3d\u017a"})
    file = save(frame.to_csv(index=False, sep=":"), "cp1250")
    assert (
        cell_of(file, target="churn", separator=":", encoding="Windows-1250").id
        == cell_of(frame, target="churn").id
    )
    with pytest.raises(InputError, match=r"not text in utf-8\. Set `encoding`"):
        cell_of(file, target="churn", separator=":", encoding="utf8")
    ragged = FRAME.to_csv(index=False, sep="\t", na_rep="NA", quoting=2).replace("\t", "\t\t", 99)
    assert (
        cell_of(save(ragged), target="churn", separator="whitespace").id == cell_of(FRAME, target="churn").id
    )


@pytest.mark.parametrize(("decimal", "first"), [(".", 1.677), (",", 1677)])
def test_the_decimal_mark_can_be_given(save, decimal, first):
    file = save(FRAME.assign(age=1, income=["1.677", "725"] * 60).to_csv(index=False, sep=";"))
    [data] = read_grid({"data": file, "target": "churn"}, {"decimal": decimal}).data
    assert data.table.inputs["income"].values[0] == first


def test_values_that_stand_for_gaps(save):
    frame = FRAME.assign(
        plan=FRAME["plan"].mask(FRAME.index < 9), churn=FRAME["churn"].mask(FRAME.index == 50)
    )
    marked = frame.fillna({"age": -999, "plan": "Unknown", "churn": "-"})
    expected = cell_of(frame, target="churn").id
    for data in (marked, save(marked)):
        assert (
            read_grid({"data": data, "target": "churn"}, {"missing": "-999,unknown,-"}).cells[0].id
            == expected
        )
    assert (
        cell_of(save(frame.astype(object).fillna({"age": "n.a."})), target="churn", missing="n.a.").id
        == expected
    )


@pytest.mark.parametrize(
    ("key", "value"),
    [("encoding", "hex"), ("encoding", "elvish"), ("separator", ";;"), ("decimal", ";"), ("skip_rows", -1)],
)
def test_values_that_mean_nothing(key, value):
    with pytest.raises(InputError, match=key):
        cell_of(FRAME, target="churn", **{key: value})


GENES = FRAME.assign(gene=["AA", "Aa", "aa"] * 40, version=["3.1", "3.10", "3.9", "3.20"] * 30)


def n_labels(data, **settings):
    table = cell_of(data, target="churn", **settings).data.table
    return [len(column.keys) for column in (table.inputs["gene"], table.inputs["version"], table.labels)]


def test_labels_that_differ_in_case_or_in_how_a_number_is_written(save, tmp_path):
    GENES.astype({"version": "category"}).to_parquet(tmp_path / "t.parquet")
    assert n_labels(tmp_path / "t.parquet") == n_labels(GENES, categorical="version") == [3, 4, 2]
    file = save(GENES)
    assert n_labels(file, categorical=["gene", "version"]) == [3, 4, 2]
    assert n_labels(file, categorical="version", ignore_case=False) == [3, 4, 2]
    assert n_labels(GENES, categorical="version", ignore_case=True) == [1, 3, 2]
    with pytest.raises(InputError, match=r'"AA", "Aa" and "aa" differ only in letter case.*ignore_case'):
        n_labels(file)
    apart = cell_of(file, target="churn", categorical="version", ignore_case=False)
    assert apart.id == cell_of(GENES, target="churn", categorical="version").id
    assert cell_of(save(FRAME), target="churn", ignore_case=False).id == cell_of(FRAME, target="churn").id


@pytest.mark.parametrize(
    ("columns", "decision", "counts"),
    [(["gene"], False, [3, 2]), (["churn"], True, [2, 2]), (["gene", "churn"], ["churn"], [3, 2])],
)
def test_init_tells_slips_from_codes(save, tmp_path, columns, decision, counts):
    varied = GENES.assign(churn=FRAME["churn"].mask(FRAME.index % 7 == 0, FRAME["churn"].str.title()))
    frame = FRAME.assign(gene=["x", "y"] * 60).assign(**varied[columns])
    grid, said = write_template(str(tmp_path / "grid"), save(frame), "churn")
    assert tomllib.loads(grid.read_text())["ignore_case"] == decision and "Set ignore_case" in said
    table = read_grid(grid).data[0].table
    assert [len(table.inputs["gene"].keys), len(table.classes)] == counts


@pytest.mark.parametrize(
    ("spellings", "is_merged"),
    [(["AaBbCcDd", "aabbccdd"], False), (["A", "a"], False), ([*"MmFf"], True), (["McCoy", "Mccoy"], True)],
)
def test_which_spellings_are_slips(save, tmp_path, spellings, is_merged):
    grid, _ = write_template(str(tmp_path / "grid"), save(FRAME.assign(x=np.resize(spellings, 120))), "churn")
    assert tomllib.loads(grid.read_text())["ignore_case"] is is_merged


def test_init_takes_settings(command, save, tmp_path):
    save(FRAME.assign(rooms=[f"{row % 30} rooms" for row in range(120)]).to_csv(index=False, sep=":"))
    settings = ["separator=:", "numeric=rooms", "drop=age", "hidden=8,4x4", "val_fraction=0.3", "epochs=7"]
    command("init", "mine", "--data", "t.csv", "--target", "churn", *settings, "seeds=4,5", "dropout=0.1")
    grid = read_grid(tmp_path / "mine.toml")
    assert [*grid.data[0].table.inputs] == ["income", "plan", "member", "rooms"]
    found = {(cell.settings["hidden"], cell.settings["epochs"], cell.seeds) for cell in grid.cells}
    assert found == {("8", 7, (4, 5)), ("4x4", 7, (4, 5))} and "folds" not in grid.data[0].settings


def test_init_writes_no_grid_that_cannot_run(save, tmp_path):
    file, name = save(FRAME), str(tmp_path / "grid")
    for overrides, message in [
        ({"epoch": "5"}, 'Did you mean "epochs"'),
        ({"momentum": "0.9"}, "applies to no cell"),
        ({"folds": "many"}, "folds: expected a whole number"),
        ({"drop": "agee"}, 'Did you mean "age"'),
    ]:
        with pytest.raises(InputError, match=re.escape(message)):
            write_template(name, file, "churn", overrides)
    grid, _ = write_template(name, overrides={"task": "polynomial", "hidden": "4", "degree": "range(2, 4)"})
    assert len(read_grid(grid).cells) == 18


def positional(z, encoding=1.0):
    return encoding * z


def test_a_grid_may_have_its_own_use_for_these_names(tmp_path):
    cases = {"fill": {"drop": []}, "omit": {"drop": ["age"]}}
    grid = {
        "target": "churn",
        "epochs": 0,
        "activation": positional,
        "encoding": 2.0,
        "axes": {"missing": cases},
    }
    runs = sweep.run(grid, data=FRAME, out=tmp_path, progress=False)
    assert runs[["missing", "encoding"]].to_numpy().tolist() == [["fill", 2.0], ["omit", 2.0]]
    assert (
        sweep.summarize(runs)["rank"].tolist() == [1, 2] and len(sweep.model(tmp_path).predict(FRAME)) == 120
    )
    assert sweep.plan(grid, {"missing": "omit"}, data=FRAME, out=tmp_path).n_missing == 0
