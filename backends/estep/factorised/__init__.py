"""Sums where the likelihood is a product of one curve for each dimension.

`lattice` and `backend` serve latent regressions of up to four dimensions. For more dimensions,
`propagation` has the integral, `linear_response` the information, and `propagated` the backend.
"""
