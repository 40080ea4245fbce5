"""Computes cell ids. A run's id is its cell's id, its seed and any fold, joined by dashes."""

import hashlib
import json
from collections.abc import Collection
from typing import Any

from sweep.settings.declared import SETTINGS
from sweep.settings.values import Settings

# Raise this with any fix that changes what a run computes: runs then retrain, and the old rows stay.
REVISION = 1

_DIGEST_LENGTH = 16  # hexadecimal digits
_OFF_VALUES = {name: setting.off for name, setting in SETTINGS.items()}


def digest(*parts: Any) -> str:
    """Hashes anything that JSON can hold."""
    encoded = json.dumps(parts, sort_keys=True).encode()
    return hashlib.sha256(encoded).hexdigest()[:_DIGEST_LENGTH]


def cell_id(content: Settings, options: Collection[str] = ()) -> str:
    """Hashes a cell's resolved settings.

    Those that are off stay out, so that adding a setting changes no id. Plug-ins' `options` are never off.
    """
    active = {
        name: value for name, value in content.items() if value != _OFF_VALUES.get(name) or name in options
    }
    return digest(REVISION, active)
