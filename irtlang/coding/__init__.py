"""Reads a table as a spec describes it: who gave which responses, and what describes them.

`reading.read_responses` takes calibration data through these stages:

1. `roles` and `item_structure` resolve the spec's names to columns, items, dimensions and terms.
2. `responses/` turns codes into numbered categories: `answers`, `codes`, `preparation`,
   `categories`, in that order.
3. `persons/` joins rows into persons, with their weights, groups, covariates and sample design.

What the data settle is kept in a `schema.Schema`, which is saved with a fit. By it
`encoding.encode` gives new data the same `cells` and categories. `validation/` serves all stages.
"""
