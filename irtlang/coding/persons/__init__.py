"""What is known about each person: identifier, weight, group, covariates and sample design."""
