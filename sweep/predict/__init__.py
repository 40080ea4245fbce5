"""Chooses and loads stored networks, runs them on new rows, and exports them."""

from sweep.predict.loading import model
from sweep.predict.networks import Ensemble, Model

__all__ = ["Ensemble", "Model", "model"]
