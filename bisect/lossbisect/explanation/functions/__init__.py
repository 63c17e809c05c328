"""From two releases to the functions whose old versions bring the good numbers back.

    units -> release -> swaps -> ranking -> search (over patching, links, crashes) -> find

Across a refactor, `renames` matches the definitions, `statements` swaps less than a function, and
`files` puts whole files back.

Nothing here runs a probe or writes a file: the caller tries each patch and says how it went.
"""
