"""What follows the `@` of a parameter's name: a class, a group's level, or `class1*DEU`."""

from __future__ import annotations

from collections.abc import Collection

from irtlang import text
from irtlang.spec.discrete import MOST_CLASSES

ANY_CLASS = frozenset(f"class{c + 1}" for c in range(MOST_CLASSES))


def join_group(latent_class: str | None, level: str | None) -> str | None:
    return "*".join(part for part in (latent_class, level) if part is not None) or None


def split_group(group: str | None, classes: Collection[str]) -> tuple[str | None, str | None]:
    """The class, if the group starts with one of these, and the level that is left."""
    if group is None or not classes:
        return None, group
    first, _, level = group.partition("*")
    return (text.folded(first), level or None) if text.folded(first) in classes else (None, group)
