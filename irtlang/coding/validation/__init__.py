"""Checks that the data are what the spec takes them for."""
