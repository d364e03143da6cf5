"""Builds the model graph from a spec and coded data. `build.bind` runs these stages:

1. `schema_from_data` settles what the data support, by `anchors/`, `group_parameters` and
   `estimable`.
2. `design` names the parameters and lays out the predictors; `discrete/` adds classes and skills.
3. `constraints/` joins the stated equations with the default ones, and solves them.
4. `identification/` refuses a model that the design cannot determine.
5. `description`, `not_estimable`, `reporting_scale` and `misfit_search` prepare what is reported.

`fitted` builds the graph of new data under a fit's values, without any of the checks.
"""
