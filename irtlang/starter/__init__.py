"""`init`: a starter spec for a data file. `drafting.init` is the way in.

`rows` sets aside rows that are no persons, and `profiles` sums up each column. `choosing` finds the
items from their names (`vocabulary`), their codes (`answers`) and how they go together
(`association`); `long` does the same for one response a row. `coding`, `sampling` and `background`
then write the statements, each with the reason for it, in the form that `wording` gives them.
"""
