"""A sweep in progress: its workers, the scheduler that keeps them busy, and what the user sees meanwhile."""
