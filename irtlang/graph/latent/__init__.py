"""What is unobserved about a person: normal dimensions, discrete states, or both.

    Latent                          space.py
    ├── primary dimensions          normal: a regression and a covariance in each group
    │   └── specific dimensions     testlets, integrated one at a time
    └── Discrete, or None           discrete.py
        └── Block, ...              a person is in one state of each
            ├── states              classes, or profiles of skills (profiles.py)
            └── structure           their prior: Shares, Logits or Skills (structures.py)

An item response model has only dimensions. Latent classes and diagnostic models have only states.
A mixture has both, and the groups of its dimensions are the classes, not the sample's groups.
"""
