"""A study's part of the report: the verdicts, and the paper's tables and figures."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from sweep.reporting.blocks import Block, Fold, Heading, Lead, Note, Section
from sweep.reporting.table import Column, Table
from sweep.studies.claims import FAILS, HOLDS, RULE, UNCLEAR
from sweep.studies.results import Results
from sweep.studies.study import Study, attempt
from sweep.text import counted, listed


def study_sections(study: Study, results: Results) -> tuple[list[Block], list[Section]]:
    """The opening lines, and the sections."""
    verdicts = study.verdicts(results)
    opening: list[Block] = [Lead(f"{study.authors}.", _tally(study, verdicts)), overview(study, verdicts)]
    if departures := study.departures(results):
        text = (
            f"The verdicts are about this grid, which differs from the shipped one: {'; '.join(departures)}."
        )
        opening.append(Lead("Changed settings.", text))
    claims: list[Block] = [
        f"{study.authors}, \N{LEFT DOUBLE QUOTATION MARK}{study.title}\N{RIGHT DOUBLE QUOTATION MARK}, "
        "report single runs. Here each of their claims is tested over seeds.",
        Heading("What the paper leaves unstated"),
        study.unstated,
        Heading("The evidence"),
        Note(RULE),
        *_evidence(verdicts),
    ]
    exhibits = [
        block
        for title, exhibit in study.exhibits.items()
        for block in (Heading(title), *attempt(exhibit, results))
    ]
    return opening, [Section("The paper's claims", claims), Section("Its tables and figures", exhibits)]


def _tally(study: Study, verdicts: pd.DataFrame) -> str:
    def sentence(rows: pd.DataFrame) -> str:
        parts = []
        for verdict, plural in [(HOLDS, "hold"), (FAILS, "do not hold"), (UNCLEAR, UNCLEAR)]:
            numbers = [*map(str, rows.loc[rows["verdict"] == verdict, "claim"].unique())]
            if numbers:
                parts.append(
                    f"claims {listed(numbers)} {plural}" if numbers[1:] else f"claim {numbers[0]} {verdict}"
                )
        return "; ".join(parts)

    is_reproduced = (verdicts["verdict"] == HOLDS).all()
    failed = (
        (verdicts["verdict"] == FAILS).groupby(verdicts["reading"] if study.readings else lambda _: 0).any()
    )
    text = (
        "The paper is reproduced. "
        if is_reproduced
        else "The paper is not reproduced in full. " * int(failed.all())
    )
    if not study.readings:
        return f"{text}{sentence(verdicts).capitalize()}."
    each = (
        f"Under the reading '{name}', {sentence(rows)}."
        for name, rows in verdicts.groupby("reading", sort=False)
    )
    return text + " ".join(each)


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
    size = f" {signed(row['effect'])}{row['unit']}" if math.isfinite(row["effect"]) else " not finite"
    spread = f"{signed(row['ci_low'])} to {signed(row['ci_high'])}, over {counted(row['n_seeds'], 'seed')}"
    paper = "" if math.isnan(row["paper"]) else f" The paper has {signed(row['paper'])}{row['unit']}."
    return f"{reading}{row['check']}:{size} ({row['reason'] or spread}). It must be {row['needs']}.{paper}"


def signed(value: float) -> str:
    return f"{value:+.{0 if abs(value) >= 100 else 1 if abs(value) >= 1 else 2}f}"
