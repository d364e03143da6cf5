"""The public functions, in one folder for each analysis."""
