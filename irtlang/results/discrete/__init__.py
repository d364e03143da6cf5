"""The tables and figures of a fit with classes or skills."""
