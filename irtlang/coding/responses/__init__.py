"""From the codes in a file to each item's numbered categories."""
