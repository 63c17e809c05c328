"""The built-in probes: `reward_model.py`, `gradients.py` and `logits.py`, and what they share.

Each is an ordinary script, and imports torch only once its arguments have been checked.
"""

import os
import sys

# Python looks in a script's folder first, where `kernels.py` would hide the package of that name.
_FOLDER = os.path.dirname(os.path.realpath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != _FOLDER]
