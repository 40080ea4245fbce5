"""The column `block_scores`, which carries each run's block deviations wherever its row goes.

It is Base64 text, so it survives any filter, join or file. A run's text is a record for each metric.
"""

import base64
import zlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sweep.data.scoring.blocks import N_BLOCKS

# Its size is a multiple of 3, so Base64 encodes each record by itself.
_RECORD = np.dtype([("metric", "<u4"), ("value", "<f4"), ("n_rows", "<f4"), ("deviations", "<f4", N_BLOCKS)])
_RECORD_CHARACTERS = _RECORD.itemsize // 3 * 4
_KEY_CHARACTERS = 5  # at the start of a record's text, which hold 30 bits of its metric's key


class RowScores(NamedTuple):
    """One metric's deviations, with a row per run. All is NaN for a run that has none."""

    n_rows: np.ndarray
    deviations: np.ndarray


def encode_block_scores(values: Mapping[str, np.ndarray], blocks: Mapping[str, np.ndarray]) -> pa.Array:
    """Encodes each metric's values and blocks, as the parts store those. A run without any gets a null."""
    n_runs = len(next(iter(values.values())))
    records = np.empty((n_runs, len(values)), _RECORD)
    for column, metric in zip(records.T, values, strict=True):
        column["metric"] = _metric_key(metric)
        with np.errstate(over="ignore"):
            column["value"] = values[metric]
        column["n_rows"] = blocks[metric][:, 0]
        column["deviations"] = blocks[metric][:, 1:]
    is_known = ~np.isnan(records["n_rows"]) & ~np.isnan(records["value"])
    offsets = _RECORD_CHARACTERS * np.concatenate([[0], is_known.sum(1).cumsum()])
    characters = base64.b64encode(records[is_known].tobytes())
    texts = pa.LargeStringArray.from_buffers(n_runs, pa.py_buffer(offsets), pa.py_buffer(characters))
    return texts.take(pa.array(np.arange(n_runs), mask=~is_known.any(1)))


def decode_block_scores(texts: pd.Series, metric: str, values: np.ndarray) -> RowScores:
    """Decodes one metric's records. A record does not count if the run's value has been changed since."""
    characters, run = _split_records(texts)
    # Picking records by their text is ten times as fast as decoding them all.
    key_text = base64.b64encode(_metric_key(metric).to_bytes(4, "little"))[:_KEY_CHARACTERS]
    is_wanted = (characters[:, :_KEY_CHARACTERS] == np.frombuffer(key_text, np.uint8)).all(1)
    records = np.frombuffer(base64.b64decode(characters[is_wanted].tobytes()), _RECORD)
    run = run[is_wanted]

    is_current = np.isclose(records["value"], values[run], rtol=1e-5, atol=1e-12)
    scores = RowScores(np.full(len(texts), np.nan), np.full((len(texts), N_BLOCKS), np.nan))
    scores.n_rows[run[is_current]] = records["n_rows"][is_current]
    scores.deviations[run[is_current]] = records["deviations"][is_current]
    return scores


def _split_records(texts: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Returns a row of characters for each record, and the run that each belongs to."""
    texts = texts.astype("str")
    # A spreadsheet cuts long text.
    is_whole = (texts.str.len() % _RECORD_CHARACTERS == 0) & texts.str.isascii()
    column = pa.table({"text": texts.where(is_whole, "")})["text"].combine_chunks()
    lengths = pc.binary_length(column).to_numpy()
    _, _, content = column.buffers()
    characters = np.frombuffer(content or b"", np.uint8, lengths.sum())
    run = np.repeat(np.arange(len(texts)), lengths // _RECORD_CHARACTERS)
    return characters.reshape(-1, _RECORD_CHARACTERS), run


def _metric_key(metric: str) -> int:
    return zlib.crc32(metric.encode())
