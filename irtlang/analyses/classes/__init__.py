"""Choosing the number of latent classes."""
