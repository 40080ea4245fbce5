"""From what evaluation found in a split's rows to its metrics."""
