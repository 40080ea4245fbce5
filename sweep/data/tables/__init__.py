"""Users' tables: read, checked, split and encoded. Only the parent process imports this package."""
