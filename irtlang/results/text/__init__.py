"""The text of `irtlang fit` and `irtlang check`."""
