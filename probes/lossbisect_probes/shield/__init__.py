"""Keeping the writes of a run away from the user's files. The reproducer uses this too."""
