"""Reads a table as a spec describes it: responses, persons and their columns."""
