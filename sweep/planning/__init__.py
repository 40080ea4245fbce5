"""From cells to programs and tiles."""
