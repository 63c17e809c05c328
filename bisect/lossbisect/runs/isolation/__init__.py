"""Choosing the shield for a search, and checking each run against it."""
