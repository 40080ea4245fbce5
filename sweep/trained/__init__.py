"""Stored networks: chosen, loaded, run on new rows and exported."""

from sweep.trained.loading import model
from sweep.trained.networks import Ensemble, Model

__all__ = ["Ensemble", "Model", "model"]
