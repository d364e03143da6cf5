"""How often the flags on keys and discrimination are right, on data made without irtlang.

    python -m benchmarks.flags [--replications 20]

Each data set is analysed as it is, with one item reversed, and with a wrong key for that item.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from numpy.random import Generator

from benchmarks.markdown import show
from irtlang.analyses.classical.itanal import item_analysis_of
from irtlang.analyses.report.flags import levels
from irtlang.analyses.report.limits import DEFAULTS
from tests.designs import adaptive, multistage, targeted, with_options
from tests.support import responses

_FEWEST = 50  # responses to the item that is miskeyed
Design = Callable[[Generator], pd.DataFrame]
DESIGNS: dict[str, Design] = {
    "Linear, 20 items; 1,000": lambda r: responses(r, r.normal(size=1000), np.linspace(-2, 2, 20)),
    "Adaptive, 20 of 100; 1,500": lambda r: adaptive(r, r.normal(size=1500), 100),
    "Adaptive, 20 of 60; 300": lambda r: adaptive(r, r.normal(size=300)),
    "Adaptive, 8 of 30, always the nearest; 3,000": lambda r: adaptive(
        r, r.normal(size=3000), 30, 8, among=1
    ),
    "Adaptive, 20 of 60, unequal slopes; 1,500": lambda r: adaptive(
        r, r.normal(size=1500), spread=0.25
    ),
    "Two stages, 2 paths; 3,000": lambda r: multistage(r, r.normal(size=3000)),
    "Two stages, 3 paths; 500": lambda r: multistage(r, r.normal(size=500), n_paths=3),
    "3 forms by an earlier result; 3,000": lambda r: targeted(r, r.normal(size=3000)),
    "5 grades; 6,000": lambda r: targeted(r, 1.6 * r.normal(size=6000), 5, noise=1.2),
    "6 forms by almost exact ability; 6,000": lambda r: targeted(
        r, 2 * r.normal(size=6000), 6, noise=0.3
    ),
}


def flagged(spec: str, data: pd.DataFrame) -> tuple[set[str], set[str]]:
    """The items that `itanal` flags, and those that the report does."""
    analysis = item_analysis_of(spec, data, screens_complete=True)
    items, codes = analysis.items, analysis.codes
    keys = set(items["item"][items["flag"].fillna("").str.match("negative|check")])
    weak = set(items["item"][levels("item_rest", items, DEFAULTS) > 0])
    return keys, keys | weak | set(codes["item"][levels("distractor", codes, DEFAULTS) > 0])


def replicate(design: Design, seed: int) -> list[float]:
    """The shares of sound items that each command flags, and whether each fault is found."""
    rng = np.random.default_rng(seed)
    data = design(rng).filter(regex=r"^q\d")
    options, item = with_options(rng, data), rng.choice(data.columns[data.count() >= _FEWEST])
    spec = f"items q1 to {data.columns[-1]};"
    keyed = f"{spec} codes a, b, c, d; key a;"
    return [
        *(len(alarms) / data.count().gt(0).sum() for alarms in flagged(keyed, options)),
        item in flagged(spec, data.assign(**{item: 1 - data[item]}))[1],
        item in flagged(f"{keyed} key c ! items({item});", options)[1],
    ]


def rows(replications: int) -> Iterator[list[str]]:
    for name, design in DESIGNS.items():
        means = np.mean([replicate(design, seed) for seed in range(replications)], axis=0)
        yield [name, *(f"{x:.1%}" for x in means[:2]), *(f"{x:.0%}" for x in means[2:])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=20)
    header = ["Design; persons", "Sound, in `itanal`", "Sound, in the report"]
    show([*header, "Reversed", "Wrong key"], rows(parser.parse_args().replications))


if __name__ == "__main__":
    main()
