"""Find the release, commit and function that moved a training loss."""
