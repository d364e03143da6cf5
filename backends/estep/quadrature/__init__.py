"""Sums over the nodes of a normal latent space, in blocks of persons of one padded shape."""
