"""`sweep predict`: a file of rows in, a file of predictions out."""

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
from sweep.grid.overrides import one_value
from sweep.grid.parsing import parse_value
from sweep.predict.loading import choose, load_models
from sweep.predict.networks import Ensemble
from sweep.predict.novelty import novelty
from sweep.settings.declared import GRID_KEYS, PATHS
from sweep.settings.values import Settings
from sweep.store import Folder
from sweep.store.folder import CURVES, RUNS

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".parquet": None}
_READING = (*FileFormat._fields, "decimal", "missing", "numeric")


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
    """Returns what was done, in words."""
    folder, target = Folder(out), locate(to)
    if target.suffix.lower() not in _SEPARATORS:
        raise InputError(f"{to}: the name must end in .csv, .tsv or .parquet.")
    choice = choose(out, run_id, where, metric)
    ensemble = Ensemble(load_models(folder, choice.run_ids))
    _require_harmless(target.resolve(), locate(file), folder)
    sheet = ensemble.preprocessing.sheet(file, _reading_settings(overrides or {}))
    if not len(sheet):
        raise sheet.error("it has no rows.")
    columns = _predictions(ensemble, sheet)
    kept = {
        name: sheet.cells(name).to_pandas(types_mapper=_exact_integers)
        for name in (sheet.find(each, "--keep") for each in sheet.listed(keep))
    }
    if both := kept.keys() & columns.keys():
        raise InputError(f"--keep: the predictions have their own column {min(both)}.")
    frame, separator = pd.DataFrame(kept | columns), _SEPARATORS[target.suffix.lower()]
    with replacing(target) as written:
        written.write(as_csv(frame, separator).encode() if separator else frame.to_parquet())
    source = f"run {run_id}" if run_id else f"the average of its {counted(len(ensemble.models), 'run')}"
    wrote = f"Wrote {counted(len(frame), 'prediction')} by {source} to {target}"
    remark = sheet.remark and f"{file} is read as {sheet.remark}."
    gaps, warnings = novelty(ensemble.preprocessings, sheet)
    return "\n".join(filter(None, [choice.reason, remark, *gaps, *warnings, wrote]))


def _predictions(ensemble: Ensemble, sheet: Sheet) -> dict[str, np.ndarray]:
    estimates = ensemble.estimates(sheet)
    if not len(ensemble.classes) and estimates.shape[1] > 1:
        names = ensemble.preprocessing.targets or range(estimates.shape[1])
        return {f"prediction_{name}": each for name, each in zip(names, estimates.T, strict=True)}
    chances = {f"probability_{name}": estimates[:, index] for index, name in enumerate(ensemble.classes)}
    return {"prediction": ensemble.decided(estimates), **chances}


def _exact_integers(kind: pa.DataType) -> pd.ArrowDtype | None:
    """With a gap among them, pandas would make floats of long ids."""
    return pd.ArrowDtype(kind) if pa.types.is_integer(kind) else None


def _reading_settings(overrides: Mapping[str, str]) -> Settings:
    for key in overrides.keys() - _READING:
        raise InputError(f"{key}: predict takes only settings for reading its file. {suggest(key, _READING)}")
    return {key: parse_value(GRID_KEYS, key, one_value(key, text), key) for key, text in overrides.items()}


def _require_harmless(target: Location, file: Location, folder: Folder) -> None:
    """A table that was trained on is known by its name alone, since its path started at the grid."""
    tables = {
        PureWindowsPath(name).name.casefold()  # it takes either kind of slash
        for grid in folder.grids()
        for key in PATHS
        if key in grid.cells.column_names
        for name in grid.cells[key].drop_null().unique().to_pylist()
    }
    is_table = target.exists() and target.name.casefold() in tables
    kept = [file, folder.path / RUNS, folder.path / CURVES, folder.runs.path]
    if is_table or any(_is_within(target, each) for each in kept):
        raise InputError(
            f"{target} holds data or results, which would be lost. Choose another name for --out."
        )


def _is_within(target: Location, place: Location) -> bool:
    """Whether it is that file or lies in that folder, by whatever name."""
    if not (isinstance(target, Path) and isinstance(place, Path)):
        return f"{target}/".startswith(f"{place}/")
    if not place.exists():
        return target == place.resolve()
    return any(each.exists() and each.samefile(place) for each in [target, *target.parents])
