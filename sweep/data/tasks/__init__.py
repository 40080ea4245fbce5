"""Tasks: from settings, and a seed or a fold, to rows, their splits and a scaler."""
