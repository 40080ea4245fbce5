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
_CHARACTERS = _RECORD.itemsize // 3 * 4


class RowScores(NamedTuple):
    """One metric's deviations, with a row per run. All is NaN for a run that has none."""

    n_rows: np.ndarray
    deviations: np.ndarray


def packed(values: Mapping[str, np.ndarray], blocks: Mapping[str, np.ndarray]) -> pa.Array:
    """Encodes each metric's values and blocks, as the parts store those. A run without any gets a null."""
    records = np.empty((len(next(iter(values.values()))), len(values)), _RECORD)
    for column, name in zip(records.T, values, strict=True):
        with np.errstate(over="ignore"):
            column["metric"], column["value"] = _key(name), values[name]
        column["n_rows"], column["deviations"] = blocks[name][:, 0], blocks[name][:, 1:]
    is_known = ~np.isnan(records["n_rows"]) & ~np.isnan(records["value"])
    offsets = _CHARACTERS * np.concatenate([[0], is_known.sum(1).cumsum()])
    buffers = map(pa.py_buffer, (offsets, base64.b64encode(records[is_known].tobytes())))
    text = pa.LargeStringArray.from_buffers(len(records), *buffers)
    return text.take(pa.array(np.arange(len(text)), mask=~is_known.any(1)))


def unpacked(texts: pd.Series, metric: str, values: np.ndarray) -> RowScores:
    """Decodes one metric's records. One does not count if the run's value has been changed since."""
    texts = texts.astype("str")
    is_whole = (texts.str.len() % _CHARACTERS == 0) & texts.str.isascii()  # a spreadsheet cuts long text
    text = pa.table({"text": texts.where(is_whole, "")})["text"].combine_chunks()
    lengths = pc.binary_length(text).to_numpy()
    content = np.frombuffer(text.buffers()[2] or b"", np.uint8, lengths.sum())
    characters = content.reshape(-1, _CHARACTERS)
    run = np.repeat(np.arange(len(texts)), lengths // _CHARACTERS)
    # Five characters hold 30 bits of the key. Decoding every record would take ten times as long.
    start = np.frombuffer(base64.b64encode(_key(metric).to_bytes(4, "little"))[:5], np.uint8)
    is_wanted = (characters[:, :5] == start).all(1)
    records, run = np.frombuffer(base64.b64decode(characters[is_wanted].tobytes()), _RECORD), run[is_wanted]
    is_current = np.isclose(records["value"], values[run], rtol=1e-5, atol=1e-12)
    found = RowScores(np.full(len(texts), np.nan), np.full((len(texts), N_BLOCKS), np.nan))
    found.n_rows[run[is_current]] = records["n_rows"][is_current]
    found.deviations[run[is_current]] = records["deviations"][is_current]
    return found


def _key(metric: str) -> int:
    return zlib.crc32(metric.encode())
