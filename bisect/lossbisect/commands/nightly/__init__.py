"""`nightly`: does the newest release or commit still agree with my baseline?

The entry points are `night.nightly`, `baselines.accept` and `config.init`.
"""
