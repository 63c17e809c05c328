"""Which candidate to try next. Pure functions, with no I/O."""
