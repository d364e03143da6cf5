"""How often irtlang's 95% intervals hold the true value, on data made without irtlang.

    python -m benchmarks.coverage [--designs rasch dif ...] [--replications 250] [--persons 1000]

An interval is the estimate plus or minus 1.96 standard errors, or under a sample design as many as
t has on its degrees of freedom. The true values and the shape of the data are the same in every
replication of a design, so its compiled code is reused.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import special

import irtlang
from benchmarks.markdown import table

Floats = NDArray[np.float64]
Truth = dict[str, dict[str, float]]  # by kind of parameter, then by name

_ITEMS = [f"i{number}" for number in range(1, 21)]
_LOCATIONS = np.linspace(-2.0, 2.0, len(_ITEMS))


@dataclass(frozen=True)
class Design:
    title: str
    statements: str
    truth: Truth
    draw: Callable[[Generator, int], pd.DataFrame]
    df: float = np.inf

    @property
    def names(self) -> list[str]:
        return [name for values in self.truth.values() for name in values]


def _by_item(pattern: str, values: Iterable[float]) -> dict[str, float]:
    return {pattern.format(item): float(v) for item, v in zip(_ITEMS, values, strict=True)}


def _answers(rng: Generator, advantage: Floats) -> pd.DataFrame:
    """Binary responses whose log-odds are `advantage` (a row a person) less the item locations."""
    noise = rng.logistic(size=(len(advantage), len(_ITEMS)))
    return pd.DataFrame((advantage - _LOCATIONS > noise).astype(int), columns=_ITEMS)


_ITEM_TRUTH: Truth = {"item": _by_item("item[{}]", _LOCATIONS)}


def _rasch() -> Design:
    sd, gap, gradient = 2.0, 0.5, 0.3

    def draw(rng: Generator, n: int) -> pd.DataFrame:
        group, x = np.arange(n) % 2, rng.standard_normal(n)
        ability = gap * group + gradient * x + sd * rng.standard_normal(n)
        return _answers(rng, ability[:, None]).assign(group=group, x=x)

    truth = _ITEM_TRUTH | {
        "group coefficient": {"regression[group]": gap},
        "continuous coefficient": {"regression[x]": gradient},
        "variance": {"variance": sd**2},
    }
    return Design("Rasch, SD 2, regression", "regression group, x;", truth, draw)


def _dif() -> Design:
    main_effect, interactions = 0.2, np.resize([0.3, 0.0, -0.3, 0.1, -0.1], len(_ITEMS))

    def draw(rng: Generator, n: int) -> pd.DataFrame:
        sex = 1 + np.arange(n) % 2
        harder = np.outer(np.where(sex == 1, 1, -1), main_effect + interactions)
        return _answers(rng, rng.standard_normal((n, 1)) - harder).assign(sex=sex)

    truth = _ITEM_TRUTH | {
        "sex": {"sex[1]": main_effect},
        "item × sex": _by_item("item*sex[{},1]", interactions),
        "variance": {"variance": 1.0},
    }
    return Design("DIF", "model item + sex + item*sex;", truth, draw)


def _dimensions() -> Design:
    first, second, r = 1.0, 1.5, 0.7
    covariance = r * (first * second) ** 0.5

    def draw(rng: Generator, n: int) -> pd.DataFrame:
        root = np.linalg.cholesky([[first, covariance], [covariance, second]])
        return _answers(rng, np.tile(rng.standard_normal((n, 2)) @ root.T, len(_ITEMS) // 2))

    truth = _ITEM_TRUTH | {
        "variance": {"variance[a]": first, "variance[b]": second},
        "covariance": {"covariance[a,b]": covariance},
        "correlation": {"correlation[a,b]": r},
    }
    odd, even = ", ".join(_ITEMS[::2]), ", ".join(_ITEMS[1::2])
    statements = f"dimension a ! items({odd}); dimension b ! items({even});"
    return Design("Two dimensions", statements, truth, draw)


def _slopes() -> Design:
    slopes = np.resize([0.7, 1.0, 1.4, 1.9], len(_ITEMS))

    def draw(rng: Generator, n: int) -> pd.DataFrame:
        return _answers(rng, np.outer(rng.standard_normal(n), slopes))

    truth = _ITEM_TRUTH | {
        "slope": _by_item("slope[{}]", slopes),
        "difficulty": _by_item("difficulty[{}]", _LOCATIONS / slopes),
    }
    return Design("2PL", "family 2pl;", truth, draw)


def _weights() -> Design:
    def draw(rng: Generator, n: int) -> pd.DataFrame:
        return _answers(rng, rng.standard_normal((n, 1))).assign(w=rng.lognormal(0, 1.2, n))

    truth = _ITEM_TRUTH | {"variance": {"variance": 1.0}}
    return Design("Weights, log-SD 1.2", "weight w;", truth, draw)


def _schools(title: str, statements: str, df: float = np.inf) -> Design:
    """40 schools, which hold 30% of the residual variance. Half of them are in a higher track."""
    count, gap, between = 40, 0.5, 0.3

    def draw(rng: Generator, n: int) -> pd.DataFrame:
        school, track = np.arange(n) % count, rng.permutation(count) % 2
        means = gap * track + rng.normal(0, between**0.5, count)
        ability = means[school] + rng.normal(0, (1 - between) ** 0.5, n)
        weight = rng.uniform(10, 30, count)[school]
        data = _answers(rng, ability[:, None]).assign(school=school, track=track[school], w=weight)
        # The jackknife for strata of four schools.
        raised = np.where(school[:, None] // 4 == np.arange(count) // 4, 4 / 3, 1.0)
        replicates = weight[:, None] * raised * (school[:, None] != np.arange(count))
        return data.join(pd.DataFrame(replicates, columns=[f"rw{r + 1}" for r in range(count)]))

    truth = _ITEM_TRUTH | {
        "school covariate": {"regression[track]": gap},
        "variance": {"variance": 1.0},
    }
    return Design(title, f"regression track; {statements}", truth, draw, df)


DESIGNS = {
    "rasch": _rasch(),
    "dif": _dif(),
    "dimensions": _dimensions(),
    "2pl": _slopes(),
    "weights": _weights(),
    "independent": _schools("40 schools, taken as independent", ""),
    "clusters": _schools("40 schools, as clusters", "sample ! clusters=school;", 39),
    "jackknife": _schools("40 schools, JKn weights", "weight w;", 30),
}


def replicate(name: str, count: int, persons: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Estimates and standard errors, with a row for each replication that converged."""
    design = DESIGNS[name]
    spec = f"items {_ITEMS[0]} to {_ITEMS[-1]}; {design.statements}"
    estimates, errors = [], []
    for index in range(count):
        rng = np.random.default_rng([seed, list(DESIGNS).index(name), index])
        try:
            fitted = irtlang.fit(spec, design.draw(rng, persons))
        except irtlang.NotConverged as failure:
            print(f"{name}, replication {index + 1}: {failure}", file=sys.stderr)
            continue
        found = fitted.parameters.set_index("name").loc[design.names]
        estimates.append(found["estimate"].to_numpy())
        errors.append(found["se"].to_numpy())
    return pd.DataFrame(estimates, columns=design.names), pd.DataFrame(errors, columns=design.names)


def summarise(
    truth: dict[str, float], estimates: pd.DataFrame, errors: pd.DataFrame, df: float = np.inf
) -> list[str]:
    """Coverage, mean SE over SD, and bias, each averaged over the parameters in `truth`."""
    deviations, errors = estimates[list(truth)] - pd.Series(truth), errors[list(truth)]
    # A missing standard error is a miss. The intervals of one fit are dependent, so the Monte
    # Carlo error comes from the spread between replications.
    covered = (deviations.abs() <= special.stdtrit(df, 0.975) * errors).mean(axis=1)
    return [
        f"{100 * covered.mean():.1f}% ± {100 * covered.std() / np.sqrt(len(covered)):.1f}",
        f"{(errors.mean() / deviations.std()).mean():.3f}",
        f"{deviations.mean().mean():+.3f}",
    ]


def _rows(name: str, options: argparse.Namespace) -> list[list[str]]:
    design, began = DESIGNS[name], time.perf_counter()
    estimates, errors = replicate(name, options.replications, options.persons, options.seed)
    converged = f"{len(estimates)} of {options.replications}"
    print(f"{name}: {converged} converged in {time.perf_counter() - began:.0f} s", file=sys.stderr)
    return [
        [
            design.title,
            kind,
            str(len(truth)),
            *summarise(truth, estimates, errors, design.df),
            converged,
        ]
        for kind, truth in design.truth.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description="Simulate the coverage of 95% intervals.")
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--replications", type=int, default=250)
    parser.add_argument("--persons", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.replications < 2:
        parser.error("--replications must be at least 2")
    header = ["Design", "Parameter", "Count", "Coverage ± MC error", "SE / SD", "Bias", "Converged"]
    print(table(header, [row for name in options.designs for row in _rows(name, options)]))
    print(f"\n{options.persons:,} persons, {len(_ITEMS)} items, seed {options.seed}.")


if __name__ == "__main__":
    main()
