"""The diagnostic families, whose items depend on the skills in their row of the Q-matrix."""

from __future__ import annotations

from collections.abc import Sequence

from irtlang.families.categorical import IDENTITY
from irtlang.families.family import Family, Link, Mastered, SkillRule, Tensor, Weights
from irtlang.families.partial_credit import MULTINOMIAL


def _all_skills(mastery: Tensor) -> Tensor:
    return mastery.all(axis=1, keepdims=True)


def _any_skill(mastery: Tensor) -> Tensor:
    return mastery.any(axis=1, keepdims=True)


def _guess_or_slip(skills: Sequence[str], mastered: Mastered, _: Sequence[Mastered]) -> Weights:
    return {None: 1.0, ("slip",): -1.0} if mastered else {("guess",): 1.0}


def _probability(skills: Sequence[str], mastered: Mastered, _: Sequence[Mastered]) -> Weights:
    return {("prob", "".join("01"[k in mastered] for k in range(len(skills)))): 1.0}


def _main_effects(skills: Sequence[str], mastered: Mastered, _: Sequence[Mastered]) -> Weights:
    return _effects(skills, [(k,) for k in mastered])


def _all_effects(
    skills: Sequence[str], mastered: Mastered, possible: Sequence[Mastered]
) -> Weights:
    # Only the patterns that prerequisites allow have an interaction, so that each is identified.
    return _effects(skills, [part for part in possible if part and set(part) <= set(mastered)])


def _effects(skills: Sequence[str], parts: Sequence[Mastered]) -> Weights:
    labels = ("*".join(skills[k] for k in part) for part in parts)
    return {("intercept",): 1.0} | {("effect", label): 1.0 for label in labels}


def _family(name: str, title: str, link: Link, rule: SkillRule) -> Family:
    return Family(name, title, link, has_slopes=False, rule=rule)


_NOISE, _EFFECTS = ("guess", "slip"), ("intercept", "effect")

DINA = _family("dina", "DINA", IDENTITY, SkillRule(_guess_or_slip, _NOISE, condense=_all_skills))
DINO = _family("dino", "DINO", IDENTITY, SkillRule(_guess_or_slip, _NOISE, condense=_any_skill))
ACDM = _family("acdm", "A-CDM", IDENTITY, SkillRule(_main_effects, _EFFECTS, of_effects=True))
GDINA = _family("gdina", "G-DINA", IDENTITY, SkillRule(_probability, ("prob",), saturated=True))
LCDM = _family(
    "lcdm",
    "LCDM",
    MULTINOMIAL,
    SkillRule(_all_effects, _EFFECTS, of_effects=True, saturated=True, monotone=True),
)
