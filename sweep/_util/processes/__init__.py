"""Child processes that serve function calls, and never outlive their parent."""
