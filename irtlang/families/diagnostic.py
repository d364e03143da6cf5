"""The diagnostic families, whose items depend on the skills in their row of the Q-matrix."""

from __future__ import annotations

from irtlang.families.categorical import IDENTITY
from irtlang.families.family import Family
from irtlang.families.partial_credit import MULTINOMIAL

DINA = Family("dina", "DINA", IDENTITY, has_slopes=False, diagnostic=True)
DINO = Family("dino", "DINO", IDENTITY, has_slopes=False, diagnostic=True)
ACDM = Family("acdm", "A-CDM", IDENTITY, has_slopes=False, diagnostic=True)
GDINA = Family("gdina", "G-DINA", IDENTITY, has_slopes=False, diagnostic=True)
LCDM = Family("lcdm", "LCDM", MULTINOMIAL, has_slopes=False, diagnostic=True)
