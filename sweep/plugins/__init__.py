"""Users' functions: found, given their settings, and sent to workers exactly as they were hashed."""
