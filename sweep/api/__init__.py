"""The functions of the Python API that bring several packages together."""
