"""How well the plausible values of `score --keep` give the statistics of the true abilities."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

import irtlang
from benchmarks.markdown import table
from irtlang.graph.arrays import Floats

_SCHOOLS, _SIZE, _LOCATIONS = 100, 12, np.linspace(-1.2, 1.2, 8)
_SPEC = "items q1 to q8; estimate ! stderr=none;" + "".join(
    f"fix item[q{k + 1}] = {location};" for k, location in enumerate(_LOCATIONS)
)
_KEPT = {"Nothing": [], "All": ["student", "school", "sex", "home", "track", "weight"]}
_STATISTICS = ["SD", "Gap by sex", "Gap by track", "Slope on home", "Intraclass correlation"]
_GAPS = {"sex": 0.5, "track": 0.4}


def _sample(rng: Generator) -> tuple[pd.DataFrame, Floats]:
    school = np.repeat(np.arange(_SCHOOLS), _SIZE)
    n = len(school)
    data = pd.DataFrame({"student": np.arange(n), "school": school, "track": school % 2})
    data["sex"], data["weight"] = rng.integers(2, size=n), rng.uniform(0.3, 3, n)
    data["home"] = 0.6 * rng.normal(size=_SCHOOLS)[school] + 0.8 * rng.normal(size=n)
    theta = data[[*_GAPS, "home"]].to_numpy() @ [*_GAPS.values(), 0.3] - 0.45
    theta += 0.5 * rng.normal(size=_SCHOOLS)[school] + 0.8 * rng.normal(size=n)
    for k, location in enumerate(_LOCATIONS):
        data[f"q{k + 1}"] = 1 * (rng.random(n) < expit(theta - location))
    return data, theta


def _statistics(x: Floats, data: pd.DataFrame) -> Floats:
    by_school = x.reshape(_SCHOOLS, _SIZE)
    within = by_school.var(axis=1, ddof=1).mean()
    between = by_school.mean(axis=1).var(ddof=1) - within / _SIZE
    slopes = (np.polyfit(data[name], x, 1)[0] for name in (*_GAPS, "home"))
    return np.array([x.std(), *slopes, between / (between + within)])


def _replication(rng: Generator) -> Iterator[tuple[str, Floats]]:
    data, theta = _sample(rng)
    fit, seed = irtlang.fit(_SPEC, data), int(rng.integers(1 << 30))
    yield "True abilities", _statistics(theta, data)
    for name, keep in _KEPT.items():
        scores = irtlang.score(fit, data, estimators=(), plausible=10, keep=keep, seed=seed)
        drawn = scores.filter(regex="^pv").to_numpy().T
        yield f"{name} kept", np.mean([_statistics(x, data) for x in drawn], axis=0)
    for column, truth in _GAPS.items():
        for name, sources in (("VALUES", [scores]), ("FIT DATA", [fit, data])):
            found = irtlang.summarise(
                *sources, compare=column, clusters="school", percentiles=(), seed=seed
            )
            gap = found.differences.iloc[0]
            figures = [gap["estimate"], gap["se"], gap["lower"] < truth < gap["upper"]]
            yield f"`summarise {name}`, by {column}", np.array(figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options, found = parser.parse_args(), dict[str, list[Floats]]()
    for k in range(options.replications):
        for name, figures in _replication(np.random.default_rng([options.seed, k])):
            found.setdefault(name, []).append(figures)
    statistics, gaps = [], []
    for name, rows in found.items():
        means = np.mean(rows, axis=0)
        if len(means) == len(_STATISTICS):
            statistics.append([name, *(f"{x:.3f}" for x in means)])
        else:
            spread = np.std(rows, axis=0, ddof=1)[0]
            gaps.append(
                [name, *(f"{x:.3f}" for x in (means[0], spread, means[1])), f"{means[2]:.1%}"]
            )
    print(table(["Values", *_STATISTICS], statistics))
    print(table(["Gap", "Mean", "SD of the estimates", "Mean error", "Coverage"], gaps))


if __name__ == "__main__":
    main()
