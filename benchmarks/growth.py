"""Times whole fits at one and at ten times the persons, items, groups, raters and covariates.

    python -m benchmarks.growth [PATTERN ...] [--data DIR]

A pattern is matched against a row's first cell. The compile cache is warm.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass

from benchmarks.bench import IRTLANG, OUT, Bench, chosen, conclude, memory, parser, seconds
from benchmarks.jobs import RATERS, spec
from benchmarks.markdown import show

_TWO_PL = "family 2pl"


@dataclass(frozen=True)
class Step:
    name: str
    rest: str  # what stays the same
    specs: dict[str, str]  # for the smaller data set and the larger


STEPS = (
    Step(
        "Persons, 100,000 to 1 million",
        "50 2PL items",
        {f"census-{n}": spec(50, _TWO_PL) for n in (100_000, 1_000_000)},
    ),
    Step(
        "Items, 50 to 500",
        "20,000 persons, 2PL",
        {f"items{k}": spec(k, _TWO_PL) for k in (50, 500)},
    ),
    Step(
        "Item bank, 4,000 to 40,000",
        "200 responses to each 2PL item, 20 from each person",
        {f"bank{k}": spec(0, _TWO_PL) for k in (4_000, 40_000)},
    ),
    Step(
        "Groups, 20 to 200",
        "100,000 × 40, 2PL",
        {f"groups{k}": spec(40, _TWO_PL, "population country") for k in (20, 200)},
    ),
    Step(
        "Raters, 5,000 to 50,000",
        "80 marks from each rater, 8 for each essay",
        {f"raters{k}": spec(0, RATERS) for k in (5_000, 50_000)},
    ),
    Step(
        "Covariates, 20 to 200",
        "50,000 × 40, 2PL",
        {f"covariates{k}": spec(40, _TWO_PL, f"regression x1 to x{k}") for k in (20, 200)},
    ),
    Step(
        "Persons, 1 to 10 million",
        "50 2PL items",
        {f"census-{n}": spec(50, _TWO_PL) for n in (1_000_000, 10_000_000)},
    ),
)


def _row(bench: Bench, step: Step) -> list[str]:
    small, large = (
        bench.warm([*IRTLANG, "fit", f"{name}.irt", f"{name}.csv", "--out", f"{OUT}/fit"])
        for name in step.specs
    )
    factors = large.seconds / small.seconds, large.peak_bytes / small.peak_bytes
    time, size = (f"{x:.1f}×" if small.finished and large.finished else "–" for x in factors)
    cells = seconds(small), seconds(large), time, memory(small), memory(large), size
    return [step.name, step.rest, *cells]


def main() -> int:
    bench = Bench(options := parser(__doc__).parse_args())
    steps = [step for step in STEPS if chosen(step.name, options)]
    specs = {name: text for step in steps for name, text in step.specs.items()}
    bench.provide((f"{x}.csv" for x in specs), {f"{x}.irt": text for x, text in specs.items()})
    if options.prepare:
        return 0
    header = ["Ten times the", "With", "Time", "At 10×", "Factor", "Memory", "At 10×", "Factor"]
    show(header, (_row(bench, step) for step in steps))
    return conclude(bench.failures)


if __name__ == "__main__":
    sys.exit(main())
