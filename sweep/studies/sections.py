"""A study's part of the report: the verdicts, and the paper's tables and figures."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from sweep._util.text import counted, listed
from sweep.reporting.blocks import Block, Fold, Heading, Lead, Note, Section
from sweep.reporting.table import Column, Table
from sweep.stats.scores import divergence_notes
from sweep.studies.claims import FAILS, HOLDS, RULE, UNCLEAR
from sweep.studies.results import Results
from sweep.studies.study import Study, attempt


def study_sections(study: Study, results: Results) -> tuple[list[Block], list[Section]]:
    """The opening lines, and the sections."""
    verdicts = study.verdicts(results)
    opening: list[Block] = [
        Lead(f"{study.authors}.", _tally(study, results, verdicts)),
        overview(study, verdicts),
    ]
    if changes := study.changes(results.grid):
        text = f"This is not the shipped grid: {changes}. Cells along any added axis are averaged."
        opening.append(Lead("Changed settings.", text))
    claims: list[Block] = [
        f"{study.authors}, \N{LEFT DOUBLE QUOTATION MARK}{study.title}\N{RIGHT DOUBLE QUOTATION MARK}, "
        "report single runs. Here each of their claims is tested over seeds.",
        Heading("What the paper leaves unstated"),
        study.unstated,
        Heading("The evidence"),
        Note(" ".join([RULE, *divergence_notes(results.runs)])),
        *_evidence(verdicts),
    ]
    exhibits = [
        block
        for title, exhibit in study.exhibits.items()
        for block in (Heading(title), *attempt(exhibit, results))
    ]
    return opening, [Section("The paper's claims", claims), Section("Its tables and figures", exhibits)]


def _tally(study: Study, results: Results, verdicts: pd.DataFrame) -> str:
    readings = dict([*verdicts.groupby("reading", sort=False)]) if study.readings else {"": verdicts}
    sentences = []
    if (verdicts["verdict"] == HOLDS).all():
        sentences.append("The paper is reproduced.")
    elif all((rows["verdict"] == FAILS).any() for rows in readings.values()):
        sentences.append("The paper is not reproduced in full.")
    for name, rows in readings.items():
        if not name:
            sentences.append(f"{_by_verdict(rows).capitalize()}.")
        elif name in results.values("reading"):
            sentences.append(f"Under the reading '{name}', {_by_verdict(rows)}.")
        else:
            sentences.append(f"The reading '{name}' was not run.")
    return " ".join(sentences)


def _by_verdict(rows: pd.DataFrame) -> str:
    parts = []
    for verdict, plural in [(HOLDS, "hold"), (FAILS, "do not hold"), (UNCLEAR, UNCLEAR)]:
        numbers = [*map(str, rows.loc[rows["verdict"] == verdict, "claim"].unique())]
        if numbers:
            parts.append(
                f"claims {listed(numbers)} {plural}" if numbers[1:] else f"claim {numbers[0]} {verdict}"
            )
    return "; ".join(parts)


def overview(study: Study, verdicts: pd.DataFrame) -> Table:
    """A row per claim, and a verdict per reading."""
    readings = verdicts.groupby("reading", sort=False) if study.readings else [("verdict", verdicts)]
    statements = [f"{number}. {claim.statement}" for number, claim in enumerate(study.claims, 1)]
    columns = [
        Column(name, rows.drop_duplicates("claim")["verdict"].tolist(), "verdict") for name, rows in readings
    ]
    return Table("", [Column("claim", statements, "prose"), *columns])


def _evidence(verdicts: pd.DataFrame) -> Iterator[Block]:
    for (number, statement), rows in verdicts.groupby(["claim", "statement"]):
        columns = [
            Column("verdict", rows["check_verdict"].tolist(), "verdict"),
            Column("check", [*map(_sentence, rows.to_dict("records"))], "prose"),
        ]
        yield Fold(f"{number}. {statement}", [Table("", columns)], is_open=True)


def _sentence(row: dict[str, Any]) -> str:
    reading = f"Reading {row['reading']!r}. " if "reading" in row else ""
    if not row["check"]:
        return f"{reading}Not tested: {row['reason']}."
    size = " not defined" if math.isnan(row["effect"]) else f" {signed(row['effect'])}{row['unit']}"
    bounds = f"{signed(row['ci_low'])} to {signed(row['ci_high'])}, over {counted(row['n_seeds'], 'seed')}"
    spread = "; ".join(filter(None, ["" if math.isnan(row["ci_low"]) else bounds, row["reason"]]))
    paper = "" if math.isnan(row["paper"]) else f" The paper has {signed(row['paper'])}{row['unit']}."
    return f"{reading}{row['check']}:{size} ({spread}). It must be {row['needs']}.{paper}"


def signed(value: float) -> str:
    return f"{value:+.{0 if abs(value) >= 100 else 1 if abs(value) >= 1 else 2}f}"
