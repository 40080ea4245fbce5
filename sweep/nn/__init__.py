"""Networks as pure functions over pytrees."""
