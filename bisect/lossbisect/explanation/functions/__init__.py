"""From two releases to the functions whose old versions bring the good numbers back.

    units -> release -> swaps -> ranking -> search (over mixing, links, crashes) -> find

Nothing here runs a probe or writes a file: the caller tries each mix and says how it went.
"""

from lossbisect.explanation.functions.contract import Finding, Hint, Side, Trial, TryMixes
from lossbisect.explanation.functions.find import find_functions

__all__ = ["Finding", "Hint", "Side", "Trial", "TryMixes", "find_functions"]
