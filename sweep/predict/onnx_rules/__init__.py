"""Translates a JAX function of one row into ONNX nodes for any number of rows, by a rule for each primitive.

A value that depends on the row is `Rows`, whose axes in the graph all lie one further on than in the jaxpr.
Any other value is a constant, and is computed during the export.
"""

from sweep.predict.onnx_rules.translator import translate

__all__ = ["translate"]
