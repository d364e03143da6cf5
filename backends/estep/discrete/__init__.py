"""Sums over classes, the classes and abilities of a mixture, or profiles of skills."""
