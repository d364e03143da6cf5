"""The NumPy backend: the likelihood as a plain sum, to check the fast one against.

It shares the families and the rule, and nothing of the layout or of JAX. Its gradient is the
posterior mean of the complete-data score, with each table differentiated by the complex step. Its
information is a central difference of that gradient. Only `backend="numpy"` uses it.
"""
