"""Edits that may carry the user's script past a name that a release no longer has."""
