"""`summarise`: population results from plausible values and replicate weights."""
