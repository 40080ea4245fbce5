"""Stored networks: chosen, loaded, run on new rows and exported."""

from sweep.predict.loading import model
from sweep.predict.networks import Ensemble, Model

__all__ = ["Ensemble", "Model", "model"]
