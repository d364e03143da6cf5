"""`itanal` and `missing_responses`: classical analysis, which needs no fit."""
