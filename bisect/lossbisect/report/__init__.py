"""The output folder, and the answer on the terminal."""
