"""From two releases to the functions whose old versions bring the good numbers back.

    units -> release -> swaps -> ranking -> search (over patching, links, crashes) -> find

Nothing here runs a probe or writes a file: the caller tries each patch and says how it went.
"""

from lossbisect.explanation.functions.contract import Hint, Proof, Side, Trial, TryPatches
from lossbisect.explanation.functions.find import find_functions

__all__ = ["Hint", "Proof", "Side", "Trial", "TryPatches", "find_functions"]
