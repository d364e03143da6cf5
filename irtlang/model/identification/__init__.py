"""Decides whether the model and the design determine every free parameter."""
