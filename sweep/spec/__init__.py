"""What the planner, the engine and the store pass around: programs, tiles and results."""
