"""The built-in probes: `reward_model.py`, `gradients.py` and `logits.py`, and what they share.

Each is an ordinary script, and imports torch only once its arguments have been checked.
"""
