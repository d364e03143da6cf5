"""`anchor`: item parameters taken from an earlier result."""
