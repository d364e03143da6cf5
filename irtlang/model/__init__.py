"""Builds the model graph from a spec and coded data. `build.bind` is the way in."""
