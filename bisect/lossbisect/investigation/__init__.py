"""From two ends to a conclusion, as data. Start reading at `pipeline.py`."""
