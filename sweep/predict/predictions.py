"""`sweep predict`: reads a file of rows, and writes a file of predictions."""

from collections.abc import Mapping
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd
import pyarrow as pa

from sweep._util.locations import Location, locate, replacing
from sweep._util.text import as_csv, counted
from sweep.data.tables.reading import FileFormat
from sweep.data.tables.sheet import Sheet
from sweep.errors import InputError, suggest
from sweep.grid.overrides import single_value
from sweep.grid.parsing import parse_value
from sweep.predict.loading import choose_runs, load_models
from sweep.predict.networks import Ensemble
from sweep.predict.novelty import describe_novelty
from sweep.settings.declared import GRID_KEYS, PATHS
from sweep.settings.values import Settings
from sweep.store import Folder
from sweep.store.folder import CURVES, RUNS

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".parquet": None}
_READING_KEYS = (*FileFormat._fields, "decimal", "missing", "numeric")


def write_predictions(
    out: str,
    file: str,
    to: str,
    run_id: str | None,
    where: str | None,
    metric: str | None,
    keep: str,
    overrides: Mapping[str, str] | None = None,
) -> str:
    """Writes a prediction for each row of a file, and returns a report for the user.

    Args:
        out: The output folder.
        file: The new rows.
        to: The file to write.
        run_id: As in `sweep.model`.
        where: As in `sweep.model`.
        metric: As in `sweep.model`.
        keep: The columns of `file` to copy beside the predictions, separated by commas.
        overrides: Settings for reading `file`.
    """
    folder = Folder(out)
    destination = locate(to)
    suffix = destination.suffix.lower()
    if suffix not in _SEPARATORS:
        raise InputError(f"{to}: the name must end in .csv, .tsv or .parquet.")
    choice = choose_runs(out, run_id, where, metric)
    ensemble = Ensemble(load_models(folder, choice.run_ids))
    _check_destination(destination.resolve(), locate(file), folder)
    sheet = ensemble.preprocessing.read_rows(file, _parse_reading_settings(overrides or {}))
    if not len(sheet):
        raise sheet.error("it has no rows.")
    frame = _build_frame(ensemble, sheet, keep)
    separator = _SEPARATORS[suffix]
    with replacing(destination) as written:
        written.write(as_csv(frame, separator).encode() if separator else frame.to_parquet())

    source = f"run {run_id}" if run_id else f"the average of its {counted(len(ensemble.models), 'run')}"
    wrote = f"Wrote {counted(len(frame), 'prediction')} by {source} to {destination}"
    remark = f"{file} is read as {sheet.remark}." if sheet.remark else ""
    notes, warnings = describe_novelty(ensemble.preprocessings, sheet)
    return "\n".join(filter(None, [choice.reason, remark, *notes, *warnings, wrote]))


def _build_frame(ensemble: Ensemble, sheet: Sheet, keep: str) -> pd.DataFrame:
    """Returns the columns that `keep` names, and then the predictions."""
    predicted = _predict_columns(ensemble, sheet)
    kept = {}
    for wanted in sheet.listed(keep):
        name = sheet.find(wanted, "--keep")
        kept[name] = sheet.raw_column(name).to_pandas(types_mapper=_keep_integers_exact)
    clashing = kept.keys() & predicted.keys()
    if clashing:
        raise InputError(f"--keep: the predictions have their own column {min(clashing)}.")
    return pd.DataFrame(kept | predicted)


def _predict_columns(ensemble: Ensemble, sheet: Sheet) -> dict[str, np.ndarray]:
    """Returns a column for each of several targets, or else the prediction and any probabilities."""
    estimates = ensemble.estimate(sheet)
    if not ensemble.is_classifier and estimates.shape[1] > 1:
        names = ensemble.preprocessing.targets or range(estimates.shape[1])
        return {f"prediction_{name}": column for name, column in zip(names, estimates.T, strict=True)}
    probabilities = {
        f"probability_{name}": estimates[:, index] for index, name in enumerate(ensemble.classes)
    }
    return {"prediction": ensemble.to_predictions(estimates), **probabilities}


def _keep_integers_exact(kind: pa.DataType) -> pd.ArrowDtype | None:
    """Keeps integers in Arrow's type. With a value missing, pandas would make floats of long ids."""
    return pd.ArrowDtype(kind) if pa.types.is_integer(kind) else None


def _parse_reading_settings(overrides: Mapping[str, str]) -> Settings:
    for key in overrides:
        if key not in _READING_KEYS:
            fix = suggest(key, _READING_KEYS)
            raise InputError(f"{key}: predict takes only settings for reading its file. {fix}")
    return {key: parse_value(GRID_KEYS, key, single_value(key, text), key) for key, text in overrides.items()}


def _check_destination(destination: Location, file: Location, folder: Folder) -> None:
    """Refuses to overwrite the new rows, the results, or a table that was trained on."""
    table_names = _training_table_names(folder)
    is_table = destination.exists() and destination.name.casefold() in table_names
    protected = [file, folder.path / RUNS, folder.path / CURVES, folder.runs.path]
    if is_table or any(_is_within(destination, location) for location in protected):
        raise InputError(
            f"{destination} holds data or results, which would be lost. Choose another name for --out."
        )


def _training_table_names(folder: Folder) -> set[str]:
    """Returns the case-folded file names of the tables that were trained on.

    A table is known by its name alone, since its stored path started at the grid.
    """
    paths = []
    for grid in folder.grids():
        for key in PATHS:
            if key in grid.cells.column_names:
                paths += grid.cells[key].drop_null().unique().to_pylist()
    return {PureWindowsPath(path).name.casefold() for path in paths}  # that takes either kind of slash


def _is_within(inner: Location, outer: Location) -> bool:
    """Tells whether `inner` is the file `outer` or lies in the folder `outer`, even through a link."""
    if not (isinstance(inner, Path) and isinstance(outer, Path)):
        return f"{inner}/".startswith(f"{outer}/")
    if not outer.exists():
        return inner == outer.resolve()
    return any(path.exists() and path.samefile(outer) for path in [inner, *inner.parents])
