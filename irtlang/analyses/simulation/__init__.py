"""`simulate`: data drawn from a spec or a fit."""
