"""ConQuest command files.

`script/` reads one, `lowering/` turns each analysis into a `Spec`, and `outputs/` writes results in
ConQuest's layouts. The commands `run/` and `port/` join these.
"""
