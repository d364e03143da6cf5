"""`irtlang port`: a command file as specs and CSV files."""
