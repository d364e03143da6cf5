"""How much longer some work will take, for the messages of `progress`."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

_PATIENCE = 2.0  # seconds, before which an estimate would only flicker


@dataclass(frozen=True, slots=True)
class Countdown:
    """Starts when it is made."""

    began: float = field(default_factory=lambda: time.monotonic())

    def left(self, done: float) -> str:
        """Such as ` (about 40 s left)`, once this share is `done`; or nothing, while too early."""
        spent = time.monotonic() - self.began
        if spent < _PATIENCE or not 0 < done < 1:
            return ""
        seconds = spent * (1 - done) / done
        amount, unit = (seconds, "s") if seconds < 90 else (seconds / 60, "min")
        return f" (about {max(1, round(amount)):,} {unit} left)"

    def step(self, number: int, count: int) -> str:
        """Such as `3 of 10 (about 40 s left)`, at the start of that step."""
        return f"{number:,} of {count:,}{self.left((number - 1) / count)}"
