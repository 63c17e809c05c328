"""The steps of `pipeline.py`. Each takes values and returns values."""
