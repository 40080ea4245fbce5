"""Cell ids. A run's id is its cell's id, its seed and any fold, joined by dashes."""

import hashlib
import json
from typing import Any

from sweep.settings.declared import SETTINGS
from sweep.settings.values import Settings

# Raise this with any fix that changes what a run computes: runs then retrain, and the old rows stay.
REVISION = 1

_OFF = {name: setting.off for name, setting in SETTINGS.items()}


def digest(*parts: Any) -> str:
    """Of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def cell_id(content: Settings) -> str:
    """A hash of resolved settings. Those that are off stay out, so that adding a setting changes no id."""
    return digest(REVISION, {name: value for name, value in content.items() if value != _OFF.get(name)})
