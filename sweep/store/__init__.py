"""The output folder: immutable parts, and the tables that are rebuilt from them."""

from sweep.store.folder import Folder, replacing
from sweep.store.schema import StoredGrid
from sweep.store.tables import curves_table, rebuild, runs_table, stored_ids, to_frame
from sweep.store.writer import PartWriter

__all__ = [
    "Folder",
    "PartWriter",
    "StoredGrid",
    "curves_table",
    "rebuild",
    "replacing",
    "runs_table",
    "stored_ids",
    "to_frame",
]
