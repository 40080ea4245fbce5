"""The `sweep` command. Each command imports what it needs, so that `--help` starts at once."""

import contextlib
import importlib.metadata
import io
import os
import shlex
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from sweep._util.signals import stopping_cleanly
from sweep.cli.options import (
    BestOption,
    DeviceOption,
    FolderArgument,
    FormatOption,
    GridArgument,
    MetricOption,
    OutOption,
    OverridesArgument,
    RunOption,
    SchedulerOption,
    ShardOption,
    TuneOption,
    WhereOption,
    WorkersOption,
    split_names,
    tuned_axes,
)
from sweep.errors import InputError, SweepError, print_stderr

if TYPE_CHECKING:
    import pandas as pd

_INTERRUPTED_STATUS = 130  # as a shell reports Ctrl-C

app = typer.Typer(
    no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"sweep {importlib.metadata.version('jaxsweep')}")
        raise typer.Exit


@app.callback()
def main(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Train thousands of small neural networks at once from one grid file.

    Start with: sweep run hara
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows lacks most characters
    if context.invoked_subcommand not in ("run", "plan"):
        os.environ["JAX_PLATFORMS"] = "cpu"  # a sweep may be training on the accelerator


@app.command()
def run(
    grid: GridArgument,
    overrides: OverridesArgument = None,
    out: OutOption = None,
    device: DeviceOption = None,
    workers: WorkersOption = None,
    shard: ShardOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Train a grid's missing runs and summarise them all.

    Example: sweep run hara condition=clean seeds=8
    """
    start = time.monotonic()
    from sweep.runtime.workers import stop_workers, warm_pool

    with _exit_on_error(), stopping_cleanly():
        try:
            if scheduler is None:
                warm_pool(device).cores.processes(1)  # while this process imports the rest
            from sweep._util.text import counted
            from sweep.cli import display
            from sweep.grid.overrides import split_arguments
            from sweep.reporting.census import describe_folder
            from sweep.runtime.launch import RunOptions, open_launch
            from sweep.runtime.progress import duration
            from sweep.stats.function_names import with_short_names
            from sweep.store import to_frame

            options = RunOptions(out, device, workers, shard, scheduler)
            with open_launch(grid, split_arguments(overrides or []), options) as launch:
                runs = to_frame(launch.run(progress=True))
        except KeyboardInterrupt:
            print_stderr("Stopped. Finished runs are stored; run the same command again to go on.")
            raise typer.Exit(_INTERRUPTED_STATUS) from None
        finally:
            stop_workers()
        if len(runs):
            display.print_summary(with_short_names(runs), launch.stored_grid.axes)
        print(describe_folder(launch.folder, launch.stored_grid, runs))
        trained = counted(launch.plan.n_missing, "run")
        elapsed = duration(time.monotonic() - start)
        print(f"Trained {trained} in {elapsed}. Results are in {launch.folder.path}")


@app.command()
def plan(
    grid: GridArgument,
    overrides: OverridesArgument = None,
    out: OutOption = None,
    device: DeviceOption = None,
    workers: WorkersOption = None,
    shard: ShardOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Check a grid and estimate its time and memory.

    Example: sweep plan pomerat seeds=64
    """
    from sweep.cli import display
    from sweep.grid.overrides import split_arguments
    from sweep.runtime.launch import RunOptions, open_launch

    options = RunOptions(out, device, workers, shard, scheduler)
    with _exit_on_error(), open_launch(grid, split_arguments(overrides or []), options) as launch:
        display.print_plan(launch.plan, launch.folder)


@app.command()
def show(
    out: FolderArgument,
    by: Annotated[
        str | None, typer.Option(metavar="A,B", help="Group by these columns, not by cell.")
    ] = None,
    metric: MetricOption = None,
    best: BestOption = None,
    tune: TuneOption = None,
    where: WhereOption = None,
    top: Annotated[int | None, typer.Option(metavar="N", min=1, help="Rows to show in each table.")] = None,
    variance: Annotated[
        bool, typer.Option("--variance", help="Show each axis's share of the variance instead.")
    ] = False,
    form: FormatOption = "text",
) -> None:
    """Summarise an output folder, also mid-sweep.

    Example: sweep show outputs/pomerat --by reading,activation --where 'n_params < 100'
    """
    from sweep.cli import display

    with _open_runs(out, where, form) as (runs, axes):
        if len(runs) and variance:
            display.print_variance(runs, split_names(by) or axes, metric, form, tuned_axes(tune), best)
        elif len(runs):
            display.print_summary(runs, axes, split_names(by), metric, top, form, tuned_axes(tune), best)


@app.command()
def compare(
    out: FolderArgument,
    axis: Annotated[str, typer.Argument(metavar="AXIS", help="The column whose values are compared.")],
    baseline: Annotated[
        str | None, typer.Option(metavar="VALUE", help="Compare with this value. Default: every pair.")
    ] = None,
    tune: TuneOption = None,
    by: Annotated[
        str | None, typer.Option(metavar="A,B", help="Compare within each of these groups.")
    ] = None,
    metric: Annotated[
        str | None, typer.Option(metavar="M", help="Default: the accuracy or RMSE on test rows.")
    ] = None,
    best: BestOption = None,
    where: WhereOption = None,
    form: FormatOption = "text",
) -> None:
    """Test whether the values of an axis differ, paired by seed and row.

    Example: sweep compare outputs/mine activation --baseline relu --tune learning_rate
    """
    from sweep.cli import display

    with _open_runs(out, where, form) as (runs, _):
        if len(runs):
            display.print_comparison(
                runs, axis, baseline, tuned_axes(tune), split_names(by), metric, form, best
            )


@app.command()
def report(
    out: FolderArgument,
    metric: MetricOption = None,
    best: BestOption = None,
    tune: Annotated[
        str | None,
        typer.Option(
            metavar="A,B|none", help="The axes to tune in figures of other axes. Default: learning_rate."
        ),
    ] = None,
    where: WhereOption = None,
    page: Annotated[
        str | None, typer.Option("--out", metavar="FILE", help="Default: DIR/report.html.")
    ] = None,
) -> None:
    """Write one HTML page of answers, with its figures beside it as PNG.

    Example: sweep report outputs/hara
    """
    from sweep.api.report import report as write_report

    axes = None if tune is None else tuned_axes(tune)
    with _exit_on_error():
        written = write_report(out, metric=metric, where=where, to=page, tune=axes, best=best)
    print(*written.answer, f"Wrote {written.path}", sep="\n")


@app.command()
def predict(
    out: FolderArgument,
    file: Annotated[str, typer.Argument(metavar="FILE", help="Raw rows: text, Excel or Parquet.")],
    to: Annotated[str, typer.Option("--out", metavar="FILE", help="A .csv, .tsv or .parquet file to write.")],
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="How to read FILE, such as decimal=, or skip_rows=2."),
    ] = None,
    run_id: RunOption = None,
    where: WhereOption = None,
    metric: MetricOption = None,
    keep: Annotated[
        str | None, typer.Option(metavar="A,B", help="Columns of FILE to copy over, such as its ids.")
    ] = None,
) -> None:
    """Predict new rows, by default with the best cell's runs averaged.

    Example: sweep predict outputs/mine new.csv --out predicted.csv --keep id
    """
    from sweep.grid.overrides import split_arguments
    from sweep.predict.predictions import write_predictions

    with _exit_on_error():
        overrides = split_arguments(settings or [])
        print(write_predictions(out, file, to, run_id, where, metric, keep or "", overrides))


@app.command()
def export(
    out: FolderArgument,
    to: Annotated[str, typer.Option("--out", metavar="FILE", help="The .onnx file to write.")],
    run_id: RunOption = None,
    where: WhereOption = None,
    metric: MetricOption = None,
) -> None:
    """Write one network as ONNX, by default the best cell's median run.

    Example: sweep export outputs/mine --out model.onnx
    """
    from sweep.cli import display
    from sweep.predict import exporting

    with _exit_on_error():
        display.print_export(exporting.export(out, to, run_id, where=where, metric=metric))


@app.command()
def init(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The grid is written to NAME.toml.")],
    settings: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE]...",
            help="Settings to write in place of its guesses, such as drop=notes or hidden=16,64.",
        ),
    ] = None,
    data: Annotated[str | None, typer.Option(metavar="FILE", help="A table to write the grid for.")] = None,
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Its column to predict, or A,B.")
    ] = None,
) -> None:
    """Write a commented grid to start from.

    Example: sweep init mine --data sales.csv --target churned
    """
    from sweep.cli.template import write_template
    from sweep.grid.overrides import split_arguments

    with _exit_on_error():
        path, summary = write_template(name, data, target, split_arguments(settings or []))
    print(f"{summary}Wrote {path}. Edit it, then: sweep run {shlex.quote(str(path))}")


@contextlib.contextmanager
def _open_runs(out: str, where: str | None, form: str) -> Iterator[tuple["pd.DataFrame", list[str]]]:
    """Yields a folder's runs that meet the condition, and its axes. Afterwards, it describes the folder."""
    from sweep.reporting.census import describe_folder
    from sweep.stats.function_names import with_short_names
    from sweep.stats.selection import select
    from sweep.store import Folder, runs_table, to_frame

    with _exit_on_error():
        folder = Folder(out)
        grid = folder.current_grid()
        runs = to_frame(runs_table(folder, [grid]))
        chosen, note = select(runs, where if len(runs) else None)
        yield (chosen if form == "csv" else with_short_names(chosen)), grid.axes
        advice = "" if len(runs) else "Wait for the sweep, or run its grid again if it has stopped."
        lines = filter(None, [note, describe_folder(folder, grid, runs), advice])
        print(*lines, sep="\n", file=sys.stdout if form == "text" else sys.stderr)


@contextlib.contextmanager
def _exit_on_error() -> Iterator[None]:
    """Turns an error that users are meant to read into a message and an exit status."""
    try:
        yield
    except BrokenPipeError:
        raise  # Typer ends quietly, as `sweep show | head` expects
    except MemoryError:
        print_stderr("Error: out of memory. Stored runs are safe. Free some, and try again.")
        raise typer.Exit(1) from None
    except (SweepError, OSError) as error:
        print_stderr(f"Error: {error}")
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
