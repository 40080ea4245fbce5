"""The arguments and options that several commands share."""

from typing import Annotated, Literal

import typer

GridArgument = Annotated[
    str, typer.Argument(metavar="GRID", help="A TOML file, or a shipped grid: hara, pomerat.")
]
OverridesArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[KEY=VALUE]...",
        help="epochs=20 replaces a setting or an axis, activation=relu,tanh makes an axis, "
        "and condition=clean picks among named cases.",
    ),
]
OutOption = Annotated[
    str | None,
    typer.Option(
        metavar="DIR", help="The output folder: a path, s3://... or gs://... Default: outputs/<grid name>."
    ),
]
DeviceOption = Annotated[
    str | None,
    typer.Option(metavar="cpu|gpu|tpu|virtual", help="Default: where the sweep will finish first."),
]
WorkersOption = Annotated[
    int | None, typer.Option(metavar="N", help="CPU cores or devices to use. Default: all.")
]
ShardOption = Annotated[str | None, typer.Option(metavar="I/N", help="Only share I of N, counted from 0.")]
SchedulerOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Train on the workers of this Dask scheduler.")
]
FolderArgument = Annotated[str, typer.Argument(metavar="DIR", help="An output folder.")]
MetricOption = Annotated[
    str | None,
    typer.Option(metavar="M", help="Default: the accuracy or RMSE on validation rows, or else on test rows."),
]
BestOption = Annotated[
    Literal["min", "max"] | None,
    typer.Option(help="Which is better, to rank by a metric that is not built in."),
]
TuneOption = Annotated[
    str | None, typer.Option(metavar="A,B", help="Give each value its own best setting of these axes.")
]
WhereOption = Annotated[str | None, typer.Option(metavar="CONDITION", help="Keep the runs that meet it.")]
RunOption = Annotated[
    str | None, typer.Option("--run", metavar="ID", help="Use this run, not the best cell.")
]
FormatOption = Annotated[
    Literal["text", "csv", "markdown", "latex"],
    typer.Option("--format", help="All but text give every row."),
]


def split_names(text: str | None) -> list[str]:
    """Parses an option's list of columns, such as "a,b"."""
    return [name.strip() for name in text.split(",")] if text else []


def tuned_axes(text: str | None) -> list[str]:
    """Parses `--tune`, where "none" stands for no axis."""
    return [] if text == "none" else split_names(text)
