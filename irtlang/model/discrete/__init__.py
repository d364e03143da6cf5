"""The parameters and constraints of latent classes, mixtures and diagnostic models."""
