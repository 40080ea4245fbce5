"""Tables as people save them: the same cell id as the clean one, or a message that names the cause."""

import bz2
import csv
import gzip
import json
import lzma
import re
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from tables import amounts, cell_of, customers

from sweep import InputError
from sweep.grid import read_grid
from sweep.runtime.data_summary import summarize_data

FRAME = customers()
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
HEADER, *LINES = CLEAN.splitlines()


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **settings):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return cell_of(str(tmp_path / name), **{"target": "churn"} | settings)

    return read


def saved(frame=FRAME, **options):
    return frame.to_csv(**{"index": False} | options)


def with_value(column, value, row=5, frame=FRAME):
    """It is in row `row + 2` of the file."""
    frame = frame.astype({column: object})
    frame.loc[row, column] = value
    return saved(frame)


def lines(*rows):
    return "\n".join(rows) + "\n"


SAME = {
    "semicolons": saved(sep=";"),
    "tabs": saved(sep="\t"),
    "decimal commas": saved(sep=";", decimal=","),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "CRLF": saved(lineterminator="\r\n"),
    "CR": saved(lineterminator="\r"),
    "no last line end": CLEAN.rstrip(),
    "BOM": "\ufeff" + CLEAN,
    "blank lines": lines("", HEADER, "", *LINES[:9], "  ", *LINES[9:], "", ""),
    "rows of separators": lines(",,,,", HEADER, *LINES[:9], ",,,,", *LINES[9:], ",,", ",,,,,,,"),
    "a quoted blank row": '""\n' + saved(sep=";", quoting=csv.QUOTE_ALL),
    "trailing separators": lines(*(f"{line}," for line in [HEADER, *LINES])),
    "trailing separators below the header": lines(HEADER, *(f"{line}," for line in LINES)),
    "a trailing separator in the header": lines(f"{HEADER},", *LINES),
    "spaces": saved(FRAME.map(lambda value: f" {value} ").rename(columns=" {} ".format)),
    "other names": saved(FRAME.rename(columns={"age": "age, in years", "churn": "CHURN"}), sep=";"),
    "a saved index": saved(FRAME.set_axis(np.arange(120)[::-1] * 3), index=True),
    "an index saved twice": saved(FRAME.reset_index(names="Unnamed: 0"), index=True),
    "unseen marks": CLEAN.replace(",basic", ",basic\0", 2)
    .replace(",no\n", ",\u200bno\n")
    .replace("\n7", "\n\u200e7"),
    "constant and empty columns": saved(FRAME.assign(one=1, none=np.nan, word="same")),
    "labels in other spellings": saved(
        FRAME.assign(
            churn=[label.upper() + " " * (row % 2) for row, label in enumerate(FRAME["churn"])],
            plan=[
                unicodedata.normalize(["NFC", "NFD"][row % 2], plan) for row, plan in enumerate(FRAME["plan"])
            ],
        )
    ),
    "full-width letters": CLEAN.replace("basic", "\N{FULLWIDTH LATIN SMALL LETTER B}asic", 3),
    "spaces before quotes": CLEAN.replace(",yes", ', "yes"').replace(",churn", ', "churn"'),
    "a semicolon in a name": CLEAN.replace("age", "age; years", 1),
    "a line break in a name": saved(FRAME.rename(columns={"age": "age\n(years)"}), sep=";"),
    "rows without a target": lines(HEADER, "30,10,other,True,", *LINES, "a footnote,,,,"),
    "scientific notation": saved(float_format="%.8E"),
    "bars as separators": saved(sep="|"),
    "spaces as separators": saved(sep=" ", na_rep="NA"),
    "aligned columns": re.sub('("[^"]*")| ', lambda match: match[1] or "   ", saved(sep=" ", na_rep="?")),
    "as R writes it": saved(
        FRAME.set_axis(range(1, 121)), sep=" ", na_rep="NA", index=True, index_label=False
    ),
    "spaces beside decimal commas": saved(sep=" ", decimal=",", na_rep="NA"),
    "as NumPy writes it": "# " + saved(sep=" ", na_rep="nan"),
    "a column that is constant up to rounding": saved(FRAME.assign(rate=[0.3, 0.1 + 0.2] * 60)),
    "booleans in two cases": CLEAN.replace("True", "TRUE", 9),
    "decimal commas among commas": saved(decimal=","),
    **{encoding: CLEAN.encode(encoding) for encoding in ("cp1252", "utf-16", "utf-16-le", "utf-16-be")},
    "Windows-1252 only far down": lines(HEADER, *[" " * 999] * 1100, *LINES).encode("cp1252"),
    **{
        f"amounts such as {form}": saved(FRAME.assign(income=FRAME["income"].map(form.format)))
        for form in (
            "{:,.2f}",
            "${:,.2f} ",
            "US${}",
            "Rs. {:,}",
            "{} \N{EURO SIGN}",
            "{}%",
            "{:.2f} %",
            "CHF {}",
        )
    },
    **{
        f"thousands marked by {mark!r} beside decimal commas": saved(
            FRAME.assign(
                income=[
                    f"{income:_.2f} kr".replace(".", ",").replace("_", mark) for income in FRAME["income"]
                ]
            ),
            sep=";",
            decimal=",",
        )
        for mark in ". '\N{NARROW NO-BREAK SPACE}"
    },
    **{f"{mark} as missing": saved(na_rep=mark) for mark in ("NA", "NaN", "?", "null", "#N/A", "n/a")},
}


@pytest.mark.parametrize("form", SAME)
def test_forms_that_are_the_same_table(read, form):
    assert read(SAME[form]).id == read(CLEAN).id


@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_text_is_the_same_table(read, suffix, library):
    packed = library.compress(saved(sep=";", decimal=",").encode("cp1252"))
    assert read(packed, f"t.CSV.{suffix}").id == read(CLEAN).id
    for damaged in (packed[:-99], CLEAN.encode()):
        with pytest.raises(InputError, match="cannot read it as a table"):
            read(damaged, f"t.csv.{suffix}")


def test_a_workbook_is_the_same_table(read, tmp_path):
    book = tmp_path / "t.xlsx"
    with pd.ExcelWriter(book) as writer:
        FRAME.to_excel(writer, sheet_name="2024", index=False, startrow=2, startcol=1)
        FRAME[:100].rename(columns={"churn": 1}).to_excel(writer, sheet_name="other")
    assert cell_of(book, target="churn").id == read(CLEAN).id
    assert cell_of(book, target="1", sheet="other").id == read(saved(FRAME[:100])).id
    assert 'first of 2 sheets, "2024"; set `sheet`' in "".join(
        summarize_data(read_grid({"data": book, "target": "churn"}))
    )
    with pytest.raises(InputError, match=r'no sheet "others"\. Did you mean "other"'):
        cell_of(book, target="churn", sheet="others")
    with pytest.raises(InputError, match="cannot read it as a workbook"):
        read(CLEAN, "text.xlsx")


def test_files_frames_and_arrays_are_the_same_table(read):
    X, y = FRAME.drop(columns="churn"), FRAME["churn"]
    nullable = FRAME.convert_dtypes().astype({"plan": "category", "churn": "category"})
    ids = {
        read(CLEAN).id,
        read(saved(sep="\t"), "t.tsv").id,
        read(saved(header=False), header=False, target=4).id,
        read(FRAME.set_axis([f"row {row}" for row in range(120)]).to_parquet(), "t.parquet").id,
        *(cell_of(data, target="churn").id for data in (FRAME, nullable, pa.table(FRAME), (X, y))),
        cell_of((X.to_numpy(), y.tolist())).id,
        cell_of(FRAME.assign(note=[f"n{row}" for row in range(120)]), target="churn", drop="note").id,
    }
    assert len(ids) == 1


def test_any_change_of_content_is_another_table(read):
    changed = [
        with_value("income", 1.0),
        with_value("plan", "new"),
        with_value("churn", "no", FRAME["churn"].eq("yes").argmax()),
    ]
    assert len({read(text).id for text in [CLEAN, *changed, lines(HEADER, *LINES[:-1])]}) == 5


TOTALS = f"{FRAME['age'].sum()},{FRAME['income'].sum():.2f}"
REFUSED = {
    "a title": (lines("Customers of 2024", HEADER, *LINES), "row 1 seems to be a title"),
    "a padded title": (lines("Customers,,,,", HEADER, *LINES), "skip_rows = 1"),
    "a separator line": ("sep=;\n" + saved(sep=";"), "skip_rows = 1"),
    "a units row": (
        lines(HEADER, "years,EUR,-,-,-", *LINES),
        'row 2 seems to hold units or more names, such as "years"',
    ),
    "a second header": (lines(HEADER, *LINES[:50], HEADER, *LINES[50:]), "row 52 repeats the column names"),
    "a labelled totals row": (lines(HEADER, *LINES, f"{TOTALS},Total,,no"), "row 122 seems to sum up"),
    "a bare totals row": (lines(HEADER, *LINES, f"{TOTALS},,,no"), "row 122 seems to sum up"),
    "totals on top": (lines(HEADER, f"{TOTALS},,,no", *LINES), "row 2 seems to sum up"),
    "totals above means": (
        lines(HEADER, *LINES, f"{TOTALS},,,no", "50,5000,,,no"),
        "row 122 seems to sum up",
    ),
    "totals above counts": (
        lines(
            "a,b,churn",
            *(f"0.{row},0.0{row % 7},{row / 999}" for row in range(1, 10)),
            "4.5,0.24,0.04505",
            "9,9,9",
        ),
        "row 11 seems to sum",
    ),
    "files joined with their marks": (2 * ("\ufeff" + CLEAN), "row 122 repeats the column names"),
    "colons as separators": (saved(FRAME.drop(columns="plan"), sep=":"), "set `separator`"),
    "whole rows in quotes": (saved(pd.DataFrame({HEADER: LINES})), "only one column"),
    "gzip": (gzip.compress(CLEAN.encode()), ".csv.gz"),
    "Parquet": (FRAME.to_parquet(), ".parquet"),
    "digits of another script": (
        saved(FRAME.assign(age=[chr(0x661 + row % 9) + chr(0x661 + row % 4) for row in range(120)])),
        '" in row 2, which is not a number',
    ),
    "ids as the target": (saved(FRAME.assign(churn=[f"c{row}" for row in range(120)])), "120 classes in 120"),
    "a stray quote": (
        lines(HEADER, *LINES[:9], '30,10,basic,True,"no', *LINES[9:]).replace('"plus, new"', "plus"),
        'row 11, column "churn": a quote opens',
    ),
    "points that may be thousands": (
        saved(FRAME.assign(age=1, income=["1.677", "725"] * 60), sep=";"),
        '"1.677" could be thousands',
    ),
    **{
        f"amounts such as {form}": (
            saved(FRAME.assign(age=[form.format(row % 30) for row in range(120)])),
            f'"age" has {json.dumps(form.format(0))} in row 2',
        )
        for form in (
            "${}K",
            "{} m2",
            "about {}.5 years",
            '="{}"',
            "'{}",
            "{}.5D+02",
        )
    },
    "no header": (saved(header=False), "header = false"),
    "a word among numbers": (with_value("income", "unknown"), '"income" has "unknown" in row 7'),
    "a word after blank lines": ("\n\n" + with_value("income", "?!"), '"income" has "?!" in row 9'),
    "percentages beside fractions": (saved(FRAME.assign(age=["5%", "0", "0.1"] * 40)), '"0.1" in row 4'),
    "two currencies": (saved(FRAME.assign(age=["$5", "\N{POUND SIGN}10"] * 60)), '10" in row 3'),
    "a decimal comma among points": (with_value("income", "3,14"), 'set decimal = ","'),
    "commas that may be thousands": (
        saved(FRAME.assign(age=1, income=["1,677", "725"] * 60), sep="\t"),
        '"1,677" could be thousands',
    ),
    "prices that may be thousands": (
        saved(FRAME.assign(age=1, income=["50.394 \N{EURO SIGN}", "936 \N{EURO SIGN}"] * 60)),
        "could be thousands",
    ),
    "labels in two cases": (CLEAN.replace(",yes", ",Yes", 3), '"Yes" and "yes" differ only in letter case'),
    "only free text": (
        saved(FRAME[["churn"]].assign(note=[f"n{row}" for row in range(120)])),
        '"note" has 120',
    ),
    "infinity": (with_value("income", "inf"), 'row 7, column "income": "inf"'),
    "a short row": (lines(HEADER, *LINES[:9], "30,10", *LINES[9:]), "row 11 has 2 fields"),
    "a long row": (lines(HEADER, *LINES[:9], "30,1,000,basic,True,no"), "row 11 has 6 fields"),
    "an open quote": (lines(HEADER, *LINES[:9], '30,10,"basic,True,no', *LINES[9:]), "row 11 has"),
    "ids": (saved(FRAME.assign(who=[f"c{row}" for row in range(120)])), 'drop = ["who"]'),
    "row numbers": (saved(FRAME.assign(Id=range(120))), 'drop = ["Id"]'),
    "repeated dates": (
        saved(FRAME.assign(day=[f"2024-01-{1 + row % 30:02}" for row in range(120)])),
        "dates",
    ),
    "an unnamed column": (saved(FRAME.rename(columns={"income": ""})), 'drop = ["Unnamed: 1"]'),
    "duplicate names": (CLEAN.replace("income", "age"), '2 columns are named "age"'),
    "two near targets": (CLEAN.replace("churn", "Churn").replace("plan", "CHURN"), "2 columns are named"),
    "a misspelt target": (CLEAN.replace("churn", "Churned"), 'Did you mean "Churned"?'),
    "no rows": (lines(HEADER), "no rows"),
    "nothing": ("", "empty"),
    "one class": (saved(FRAME.assign(churn="no")), "only one class"),
    "many tiny classes": (
        saved(FRAME.assign(churn=[*"abcdef", *FRAME["churn"][6:]])),
        "has 1 row, and none is among",
    ),
    "no inputs": (saved(FRAME[["churn"]].assign(one=1)), "no column is left"),
    "a few integers as target": (
        saved(FRAME.assign(churn=np.arange(120) % 3)),
        'Add problem = "classification"',
    ),
    "a word in a numeric target": (
        with_value("churn", "oops", frame=FRAME.assign(churn=FRAME["income"])),
        '"oops"',
    ),
}


@pytest.mark.parametrize("form", REFUSED)
def test_forms_that_are_refused(read, form):
    content, message = REFUSED[form]
    with pytest.raises(InputError, match=r"t\.csv: .*" + re.escape(message)):
        read(content)


@pytest.mark.parametrize(
    ("values", "classes"),
    [
        (["NA", "None", "eu"], ("eu", "NA", "None")),
        ([True, False], (False, True)),
        ([10, 9], (9, 10)),
        ([0.5, 1.5], (0.5, 1.5)),
        ([0.5, 1.5, 2.5], ()),
        (range(120), ()),
    ],
)
def test_what_a_target_is(read, values, classes):
    assert read(saved(FRAME.assign(churn=np.resize(values, 120)))).data.classes == classes


def test_settings_overrule_what_a_column_looks_like(read):
    content = saved(FRAME.assign(churn=np.arange(120) % 3, doors=["2", "3", "4", "5+"] * 30))
    classes = read(content, categorical=["DOORS"], problem="classification")
    numbers = read(content, categorical="doors", problem="regression")
    # Age and its gaps, income, three plans, two kinds of member and four kinds of door.
    assert [cell.data.shapes[0][:2] for cell in (classes, numbers)] == [(12, 3), (12, 1)]


def test_what_only_resembles_a_fault_is_read(read):
    frame = FRAME.assign(
        tags=["1,2", "2,4"] * 60,
        note=["Flat 1, Mill Lane, Leeds\nYorkshire, England, UK", "none"] * 60,
        store=[f"store{row % 30}" for row in range(120)],
        rating=["Good"] * 119 + ["Average"],
        brand=["Shell"] * 50 + ["Total"] + ["Esso"] * 69,
    )
    for separator in ",\t":
        assert read(saved(frame, sep=separator), categorical="tags").data.shapes[0].n_inputs > 40


def test_a_category_named_total_is_no_subtotal(read):
    for rng in map(np.random.default_rng, range(40)):
        columns = {
            "claim": rng.choice(["Total Loss", "Minor", "Major"], 120),
            "cars": rng.integers(1, 4, 120),
        }
        assert read(saved(pd.DataFrame(columns).assign(churn=FRAME["churn"]))).data.shapes[0].n_inputs == 4


def test_declared_categories_are_categories_in_every_format(read):
    frame = FRAME.assign(
        code=pd.Categorical(np.arange(120) % 3),
        text=pd.Categorical(["10", "20"] * 60),
        band=pd.qcut(FRAME["income"], 3),
    )
    views = pa.table(frame.drop(columns="band")).replace_schema_metadata()
    views = views.set_column(2, "plan", views["plan"].cast(pa.string_view())).append_column(
        "band", pa.array(frame["band"].astype(str))
    )
    plain = cell_of(
        frame.astype({"code": int, "text": str, "band": str}), target="churn", categorical=["code", "text"]
    )
    assert plain.data.shapes[0].n_inputs == 16
    assert {
        cell_of(data, target="churn").id
        for data in (frame, views, (views.drop_columns("churn"), views["churn"]))
    } == {plain.id}
    assert read(frame.astype({"band": str}).to_parquet(), "t.parquet").id == plain.id


def test_the_separator_is_the_one_that_many_rows_agree_on(read):
    frame = FRAME.assign(**{"a;b": ["x;y", "z"] * 60})
    assert read(saved(frame)).id == cell_of(frame, target="churn").id


def test_a_cell_amid_the_rows_may_be_a_sum_by_chance():
    rare = np.zeros(120)
    rare[[5, 9, 20, 30, 60]] = 1, 1, 1, 1, 4
    assert len(cell_of(FRAME[["plan", "churn"]].assign(rare=rare), target="churn").data.table) == 120


def test_a_series_that_doubles_has_no_totals(read):
    sizes = 2 ** np.arange(14)
    assert (
        len(read(saved(pd.DataFrame({"size": sizes, "steps": 3 * sizes, "churn": sizes / 7}))).data.table)
        == 14
    )


def test_stored_types_give_what_their_text_gives(read, tmp_path):
    folder = tmp_path / "spark.parquet"
    folder.mkdir()
    for part in (0, 1):
        FRAME[60 * part :][:60].to_parquet(folder / f"part-{part}.parquet", index=False)
    forms = [
        FRAME.assign(income=[Decimal(f"{income:.2f}") for income in FRAME["income"]]),
        FRAME.assign(never=pd.NaT, nothing=None, same=pd.Timestamp("2024-01-01")),
        FRAME.set_index([np.arange(120) // 2, np.arange(120) % 2]),
        FRAME.set_axis([None, 1.5, ("a", "b"), pd.Timestamp("2024-01-01"), "churn"], axis=1),
        FRAME.convert_dtypes(dtype_backend="pyarrow"),
        pa.table(FRAME).to_reader(),
        folder,
    ]
    assert [cell_of(data, target="churn").id for data in forms] == [read(CLEAN).id] * len(forms)


def test_masks_and_categories_of_arrays_count():
    X, y = FRAME[["age", "income"]].to_numpy(), np.arange(120) % 3
    masked = np.ma.masked_array(np.nan_to_num(X), np.isnan(X))
    assert cell_of((masked, pd.Categorical(y))).id == cell_of((X, y), problem="classification").id


def test_a_boolean_target_may_have_gaps(read):
    frame = FRAME.assign(churn=[True, False, None] * 40)
    assert read(saved(frame, na_rep="NA")).id == cell_of(frame.dropna(subset="churn"), target="churn").id


def test_a_first_row_of_categories_is_no_header(read):
    with pytest.raises(InputError, match="header = false"):
        read(saved(FRAME[["plan", "member"]].assign(y=[1, 0] * 60), header=False), target=1)


def test_one_message_names_every_column_to_drop():
    frame = FRAME.assign(note="x", Id=range(120), tags=[[1]] * 120, who=[f"c{row}" for row in range(120)])
    with pytest.raises(InputError, match=re.escape('drop = ["note", "Id", "tags", "who"]')):
        cell_of(frame, target="churn", drop="note")


def test_categories_too_many_for_memory_are_refused_before_they_are_encoded():
    rows = np.arange(600_000)
    frame = pd.DataFrame({name: pd.Categorical(rows % n) for name, n in {"a": 800, "b": 900, "c": 2}.items()})
    with pytest.raises(InputError, match=r'"b" has 900 categories.* 4\.1 GB.*drop = \["b"\]'):
        cell_of(frame, target="c")
    with pytest.raises(InputError, match="2,000 classes in 600,000 rows"):
        cell_of(frame.assign(c=rows % 2000), target="c", problem="classification", drop="b")


def test_numbers_may_name_columns(read):
    frame = amounts()[["age", "income", "visits", "spend"]]
    ids = {
        read(saved(frame.set_axis(names, axis=1)), target=names[-1]).id
        for names in (
            ["a", "b", "c", "y"],
            ["400.5", "401.25", "402", "protein"],
            [0, 1, 2, 3],
            [1990, 2000, 2010, 2020],
        )
    }
    assert len(ids) == 1


def test_what_was_understood_is_counted(tmp_path):
    frame = amounts().assign(same=1)
    frame.loc[[0, 1], "spend"] = np.nan
    path = tmp_path / "t.csv"
    path.write_text(saved(frame, na_rep="NA"), encoding="utf-8")
    text = "".join(summarize_data(read_grid({"data": str(path), "target": ["spend", "visits"], "folds": 3})))
    for part in [
        "118 rows, after leaving out 2 without a target",
        "2 number columns (age, income); 2 columns of categories (plan: 3, member: 2)",
        "1 constant or empty column (same)",
        "5 cells (age: 5)",
        "62 to 63 training, 31 to 32 validation and 24 test rows",
    ]:
        assert part in text


def test_paths_start_at_the_grid_or_for_overrides_at_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/grid.toml").write_text('data = "t.csv"\ntarget = "churn"')
    FRAME.to_csv(tmp_path / "sub/t.csv", index=False)
    FRAME[:100].to_csv(tmp_path / "t.csv", index=False)
    monkeypatch.chdir(tmp_path)
    grids = [
        read_grid("sub/grid.toml", overrides) for overrides in ({}, {"data": "t.csv", "drop": "age,plan"})
    ]
    assert [len(grid.data[0].table) for grid in grids] == [120, 100]
    assert [*grids[1].data[0].table.inputs] == ["income", "member"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((np.zeros((5, 2)), np.zeros(4)), "X has 5 rows, but y has 4"),
        ((np.zeros((5, 2, 2)), np.zeros(5)), "expected a DataFrame or an array of rows"),
        (FRAME.assign(when=pd.date_range("2024-01-01", periods=120)), 'drop = ["when"]'),
        (FRAME.assign(tags=[[1, 2]] * 120), 'drop = ["tags"]'),
        (FRAME.assign(when=pd.period_range("2024-01", periods=120, freq="M")), 'drop = ["when"]'),
        (([[1, 2], [3]], [0, 1]), "rows differ in length"),
        (pd.DataFrame(), "it has no columns"),
        (".", "this is a folder"),
        ("t.tar.gz", "Unpack it"),
        ("absent.csv", "no such file"),
        ("t.arff", ".arff files are not read"),
    ],
    ids=range(11),
)
def test_other_data_that_is_refused(data, message):
    with pytest.raises(InputError, match=re.escape(message)):
        cell_of(data, target="churn")
