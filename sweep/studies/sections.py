"""A study's part of the report: the verdicts, and the paper's tables and figures."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from sweep._util.text import counted, listed
from sweep.reporting.blocks import Block, Collapsible, Heading, Lead, Note, Section
from sweep.reporting.table import Column, Table
from sweep.stats.scores import divergence_notes
from sweep.studies.claims import FAILS, HOLDS, RULE, UNCLEAR
from sweep.studies.results import MissingResults, Results
from sweep.studies.study import Study

_PLURALS = {HOLDS: "hold", FAILS: "do not hold", UNCLEAR: UNCLEAR}


def study_sections(study: Study, results: Results) -> tuple[list[Block], list[Section]]:
    """Returns the blocks that open a study's report, and its sections on the paper."""
    verdicts = study.verdicts(results)
    opening: list[Block] = [
        Lead(f"{study.authors}.", _summarize_verdicts(study, results, verdicts)),
        _verdicts_table(study, verdicts),
    ]
    changes = study.describe_changes(results.grid)
    if changes:
        text = f"This is not the shipped grid: {changes}. Cells along any added axis are averaged."
        opening.append(Lead("Changed settings.", text))
    claims: list[Block] = [
        f"{study.authors}, \N{LEFT DOUBLE QUOTATION MARK}{study.title}\N{RIGHT DOUBLE QUOTATION MARK}, "
        "report single runs. Here each of their claims is tested over seeds.",
        Heading("What the paper leaves unstated"),
        study.unstated,
        Heading("The evidence"),
        Note(" ".join([RULE, *divergence_notes(results.runs)])),
        *_check_tables(verdicts),
    ]
    exhibits = list(_exhibits(study, results))
    return opening, [Section("The paper's claims", claims), Section("Its tables and figures", exhibits)]


def _exhibits(study: Study, results: Results) -> Iterator[Block]:
    """Yields each exhibit under its heading, or else why the runs cannot give all of it."""
    for title, exhibit in study.exhibits.items():
        try:
            blocks = list(exhibit(results))
        except MissingResults as error:
            blocks = [f"Not shown: {error}."]
        yield Heading(title)
        yield from blocks


def _split_by_reading(study: Study, verdicts: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """Returns each reading's name and rows. A study without readings has one, named ""."""
    return list(verdicts.groupby("reading", sort=False)) if study.readings else [("", verdicts)]


def _summarize_verdicts(study: Study, results: Results, verdicts: pd.DataFrame) -> str:
    """Says whether the paper is reproduced, and which claims hold under each reading."""
    readings = _split_by_reading(study, verdicts)
    sentences = []
    if (verdicts["verdict"] == HOLDS).all():
        sentences.append("The paper is reproduced.")
    elif all((rows["verdict"] == FAILS).any() for _, rows in readings):
        sentences.append("The paper is not reproduced in full.")
    for name, rows in readings:
        if not name:
            sentences.append(f"{_list_claims_by_verdict(rows).capitalize()}.")
        elif name in results.axis_values("reading"):
            sentences.append(f"Under the reading '{name}', {_list_claims_by_verdict(rows)}.")
        else:
            sentences.append(f"The reading '{name}' was not run.")
    return " ".join(sentences)


def _list_claims_by_verdict(rows: pd.DataFrame) -> str:
    """Returns a phrase such as "claims 1 and 2 hold; claim 3 does not hold"."""
    parts = []
    for verdict, plural in _PLURALS.items():
        numbers = [str(number) for number in rows.loc[rows["verdict"] == verdict, "claim"].unique()]
        if len(numbers) > 1:
            parts.append(f"claims {listed(numbers)} {plural}")
        elif numbers:
            parts.append(f"claim {numbers[0]} {verdict}")
    return "; ".join(parts)


def _verdicts_table(study: Study, verdicts: pd.DataFrame) -> Table:
    """Builds a table with a row per claim, and a column of verdicts per reading."""
    statements = [f"{number}. {claim.statement}" for number, claim in enumerate(study.claims, 1)]
    columns = [Column("claim", statements, "prose")]
    for name, rows in _split_by_reading(study, verdicts):
        columns.append(
            Column(name or "verdict", rows.drop_duplicates("claim")["verdict"].tolist(), "verdict")
        )
    return Table("", columns)


def _check_tables(verdicts: pd.DataFrame) -> Iterator[Block]:
    """Yields a table for each claim, with a row per check."""
    for (number, statement), rows in verdicts.groupby(["claim", "statement"]):
        columns = [
            Column("verdict", rows["check_verdict"].tolist(), "verdict"),
            Column("check", [_describe_check(row) for row in rows.to_dict("records")], "prose"),
        ]
        yield Collapsible(f"{number}. {statement}", [Table("", columns)], is_open=True)


def _describe_check(row: dict[str, Any]) -> str:
    """Words one row of the verdicts: what was measured, what the claim needs, and what the paper has."""
    reading = f"Reading {row['reading']!r}. " if "reading" in row else ""
    if not row["check"]:
        return f"{reading}Not tested: {row['reason']}."
    effect = "not defined" if math.isnan(row["effect"]) else f"{_signed(row['effect'])}{row['unit']}"
    details = []
    if not math.isnan(row["ci_low"]):
        bounds = f"{_signed(row['ci_low'])} to {_signed(row['ci_high'])}"
        details.append(f"{bounds}, over {counted(row['n_seeds'], 'seed')}")
    if row["reason"]:
        details.append(row["reason"])
    text = f"{reading}{row['check']}: {effect} ({'; '.join(details)}). It must be {row['needs']}."
    if not math.isnan(row["paper"]):
        text += f" The paper has {_signed(row['paper'])}{row['unit']}."
    return text


def _signed(value: float) -> str:
    """Formats a number with its sign, and with more decimals the smaller it is."""
    if abs(value) >= 100:
        return f"{value:+.0f}"
    if abs(value) >= 1:
        return f"{value:+.1f}"
    return f"{value:+.2f}"
