"""The ways to sum over persons and nodes. None of them knows a family or differentiates a model.

- `quadrature`: normal abilities, on nodes that a group shares or that follow each posterior.
- `factorised`: items that each measure one dimension, on a lattice or by expectation propagation.
- `discrete`: classes, mixtures and skills.
"""
