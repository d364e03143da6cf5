"""Binds a spec to data. `model.bind` is the way in, and goes through three stages.

1. `responses` reads who answered what, and `learning` makes the `schema` and encodes the data with
   it. Responses go through `answers`, `codes`, `preparation`, `categories` and `scores`; persons
   through `selection`, `persons`, `columns`, `groups` and `covariates`; items through `lineup`,
   `structure`, `cells` and `estimable`.
2. `predictors` names the parameters and builds the design.
3. `constraints` joins the user's `statements` and `anchors` with the `defaults`, and
   `identification` checks the result. Both ask `symmetries` what no data could tell.

New data go through `encoding` and `fitted` instead.
"""
