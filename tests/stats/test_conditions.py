"""`--where`, `--by` and `--metric`: good text reads as in pandas, and bad text is an InputError."""

import contextlib

import pandas as pd
import pytest
from frames import crossed
from hypothesis import given, settings
from hypothesis import strategies as st

import sweep
from sweep.cli import display
from sweep.stats.conditions import condition_for
from sweep.stats.selection import select

RUNS = crossed(
    lambda rate, seed, **_: None if (rate, seed) == (0.1, 0) else rate + seed / 10,
    seeds=2,
    rate=[0.01, 0.1],
    hidden=["8", "8x8"],
    momentum=[None, 0.9],
).assign(val_accuracy=0.5, batch_size=4, n_train=8)
RUNS["my size"] = RUNS["hidden"].map({"8": "a&b", "8x8": "`c`"})
RUNS["folds"] = pd.array([2, None] * 8, "Int64")
RUNS["nesterov"] = pd.array([True, False, None, True] * 4, "boolean")


@pytest.mark.parametrize(
    "where",
    [
        "rate < 0.05 and hidden == '8' or not seed > 0",
        "0 < rate * 2 - -1 <= 1.1",
        "rate > 0.05 & seed == 1 | hidden != '8'",
        "~(momentum > 0)",
        "momentum != 0.9",
        "momentum.isna() or seed.isin([1])",
        "hidden in ['8', '9'] and seed not in (0,)",
        "`my size` == 'a&b'",
        "hidden.str.contains('x') and seed % 2 == 1",
        "seed ** 2 / 4 > rate",
        "rate.between(0.05, +1)",
        "abs(log10(rate)) > 1.5",
        "hidden.str.contains('x', regex=False, na=False)",
    ],
)
def test_as_in_pandas(where):
    assert select(RUNS, where)[0].index.tolist() == RUNS.query(where, engine="python").index.tolist() != []


@pytest.mark.parametrize(
    ("where", "count"),
    [("hidden == 8", 8), ("folds != 2", 8), ("folds < 3", 8), ("nesterov", 8), ("momentum == None", 8)],
)
def test_layouts_and_settings_that_do_not_apply(where, count):
    assert len(select(RUNS, where)[0]) == count


def test_a_number_may_be_copied_from_a_table():
    runs = crossed(lambda **_: 0.5, seeds=1, rate=[1 / 3, 0.1, 0.10000001])
    assert select(runs, "rate in (0.333333, 0.1)")[0]["rate"].tolist() == [1 / 3, 0.1]
    with pytest.raises(sweep.InputError, match="no run matches"):
        select(runs, "rate == 0.3333334")


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("not hidden.str.contains('8|4')", "not as a pattern"),
        ("rate.max() > 0", r"rate\.max\(\) is not supported"),
        ("hidden == relu", "Text needs quotes"),
        ("rat > 0", 'Did you mean "rate"'),
        ("hidden > 8", "Use width or depth"),
        ("rate == 1", r"rate has 0\.01, 0\.1\."),
        ("rate = 1", "invalid syntax"),
        ("seed > 9 ** 9 ** 9 ** 9", "no run matches"),
        ("hidden * 999999999999 == 'a'", "not a number"),
        ("seed > " + "9" * 400, "too large"),
        ("-" * 9000 + "seed", "nested too deeply"),
        ("seed > 0 and " * 1000, "the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_messages(where, message):
    with pytest.raises(sweep.InputError, match=message):
        select(RUNS, where)


@pytest.mark.parametrize(
    "call", ["seed.to_csv(FILE)", "seed.values.tofile(FILE)", "@pd.Series([1]).to_csv(FILE)"]
)
def test_a_condition_runs_no_code(call, tmp_path):
    for where in (call, f"seed == {call}", f"seed.isin([{call}])", f"({call}).isna()"):
        with pytest.raises(sweep.InputError):
            select(RUNS, where.replace("FILE", repr(str(tmp_path / "written"))))
    assert not list(tmp_path.iterdir())


@given(st.text(min_size=1), st.text())
def test_the_condition_that_a_message_offers_picks_its_runs(name, value):
    runs = pd.DataFrame({name: [value, f"{value}x"], "cell_id": ["a", "b"]})
    assert select(runs, condition_for({name: value}))[0].index.tolist() == [0]


ATOMS = st.sampled_from(
    [
        *RUNS.drop(columns="my size"),
        "`my size`",
        "0",
        "1e999",
        "-0.5",
        "'8'",
        "'full'",
        "None",
        "True",
        "[]",
        "1j",
    ]
)
FORMS = [
    *(
        f"{{}} {sign} {{}}"
        for sign in ["==", "!=", "<", "in", "is not", "and", "|", "+", "//", "%", "**", "@"]
    ),
    *(
        "({}, {})",
        "not {}",
        "-{}",
        "({}).isna()",
        "({}).isin({})",
        "({}).str.contains({})",
        "{}[{}]",
        "{}({})",
    ),
]
EXPRESSIONS = st.recursive(
    ATOMS, lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner), max_leaves=6
)


@settings(max_examples=300)
@given(EXPRESSIONS | st.text(st.characters()) | st.text("ate r'\"`\\()[]<=&~.0\n\0"))
def test_any_condition(where):
    with contextlib.suppress(sweep.InputError):
        assert len(select(RUNS, where)[0])


NAMES = st.sampled_from([*RUNS, "mean", "test_", "val_loss"]) | st.text(max_size=8)


@settings(max_examples=40)
@given(
    st.lists(NAMES, max_size=3), NAMES, st.none() | st.sampled_from(["test_accuracy", "val_accuracy"]) | NAMES
)
def test_any_columns_and_metric(by, axis, metric):
    for command in [
        lambda: display.print_summary(RUNS, ["rate", "hidden", "momentum"], by, metric),
        lambda: display.print_variance(RUNS, by, metric, "text"),
        lambda: display.print_comparison(RUNS, axis, None, by[:1], by[1:], metric, "text"),
    ]:
        with contextlib.suppress(sweep.InputError):
            command()
