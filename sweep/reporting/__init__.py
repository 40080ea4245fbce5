"""Results as people read them: tables in several formats, and the HTML report."""
