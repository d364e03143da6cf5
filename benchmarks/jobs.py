"""The timed jobs: what each fits, on which data, and which peers can fit it too."""

from __future__ import annotations

from dataclasses import dataclass

TAM, R_MIRT, CDM, PY_MIRT, THETA = "TAM", "r-mirt", "CDM", "py-mirt", "theta-irt"
DEXTER, EARLIER = "dexterMML", "earlier"
Q_MATRIX = "mastery-q.csv"
RATERS = "model item + rater + step"


@dataclass(frozen=True)
class Job:
    name: str
    dataset: str
    n_items: int  # 0 for long data
    statements: tuple[str, ...]
    ratio: float  # the target: the fastest peer's time over the warm time
    gigabytes: float  # the target for peak memory
    contenders: tuple[str, ...]  # the fastest peer, and any that come near it
    others: tuple[str, ...] = ()
    full_output: bool = False  # whether peers must give standard errors, and what else they can
    refit_ratio: float | None = None  # the target for a refit inside one Python process

    @property
    def spec(self) -> str:
        return spec(self.n_items, *self.statements)

    @property
    def data_file(self) -> str:
        return f"{self.dataset}.csv"


def spec(n_items: int, *statements: str) -> str:
    items = f"items i1 to i{n_items}" if n_items else "responses score ! item=item"
    return "".join(f"{line};\n" for line in ("id id", items, *statements))


def _dealt(count: int, n_items: int, option: str = "") -> tuple[str, ...]:
    """`dimension` statements that deal the items out in turn."""
    names = [f"i{number}" for number in range(1, n_items + 1)]
    return tuple(
        f"dimension d{d + 1} ! items({', '.join(names[d::count])}){option}" for d in range(count)
    )


_HALF_POINTS = "score ! items(i16 to i31), per_step=0.5"
_DIF = "model item + item*step + sex + item*sex"
_FOUR = (_HALF_POINTS, *_dealt(4, 31))
_CONDITIONED = (*_dealt(3, 90), "regression x1 to x50")
_SURVEY = ("family gpcm", "population country", "weight weight")
_SKILLS = ("family gdina", f'qmatrix "{Q_MATRIX}"')
_BIFACTOR = ("family graded", "dimension general", *_dealt(4, 24, ", independent"))
_GPCM, _TWO_PL = ("family gpcm",), ("family 2pl",)
_BARE = (*_TWO_PL, "estimate ! stderr=none")

JOBS = {
    job.name: job
    for job in (
        Job("neps-pcm", "neps", 31, (_HALF_POINTS,), 3, 0.5, (TAM, R_MIRT), (), True, 20),
        Job("neps-gpcm", "neps", 31, _GPCM, 2, 0.4, (DEXTER,), (PY_MIRT, TAM, R_MIRT), True),
        Job("neps-dif", "neps", 31, (_DIF,), 7, 0.5, (TAM,), (), True),
        Job("neps-4d", "neps", 31, _FOUR, 50, 1, (R_MIRT,), (TAM,)),
        # No peer is known to finish this within the default limit, so one stands for all.
        Job("conditioning", "conditioning", 90, _CONDITIONED, 50, 1, (R_MIRT,), (TAM,)),
        Job("pisa", "pisa", 240, _SURVEY, 4, 1, (DEXTER,), (R_MIRT, PY_MIRT, TAM)),
        Job("census", "census", 50, _TWO_PL, 10, 1, (DEXTER,), (THETA, PY_MIRT, TAM, R_MIRT)),
        Job("bank", "bank", 0, _TWO_PL, 5, 0.7, (DEXTER,), (), True),
        Job("bank-bare", "bank", 0, _BARE, 1, 0.7, (DEXTER,)),
        Job("guessing", "guessing", 60, ("family 3pl",), 8, 0.6, (R_MIRT,)),
        Job("bifactor", "bifactor", 24, _BIFACTOR, 25, 0.6, (R_MIRT,)),
        Job("traits", "traits", 25, ("family graded", *_dealt(5, 25)), 15, 1, (R_MIRT,)),
        Job("domains", "domains", 60, _dealt(12, 60), 20, 1, (R_MIRT,)),
        Job("raters", "raters", 0, (RATERS,), 10, 1.5, (EARLIER,)),
        Job("leaderboard", "leaderboard", 5_000, (), 10, 0.6, (EARLIER,)),
        Job("classes", "classes", 30, ("classes 4", "estimate ! starts=10"), 15, 0.5, (R_MIRT,)),
        Job("mastery", "mastery", 48, _SKILLS, 15, 0.5, (CDM,)),
    )
}
