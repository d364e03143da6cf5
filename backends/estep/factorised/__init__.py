"""Sums on a lattice, where the likelihood is a product of one curve for each dimension."""
