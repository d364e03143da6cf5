"""The NumPy backend: the likelihood as a plain sum, to check the fast one against.

It shares the families, the rule, and the tables of classes and skills, but no sum and no JAX. Its
gradient is the posterior mean of the complete-data score, with each table differentiated by the
complex step. Its information is a central difference of that gradient. Only `backend="numpy"` uses
it.
"""
