"""Child processes that answer function calls, and never outlive their parent."""
