"""Seeded data for the timed jobs, made without irtlang.

    python -m benchmarks.workloads DIR FILE ... [--seed 1]

A file's name says what it holds: `neps.csv` is that data set at its usual size, and
`neps-50000.sav` has 50,000 persons.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from numpy.random import Generator
from numpy.typing import NDArray

from benchmarks.jobs import Q_MATRIX

Floats = NDArray[np.float64]
Codes = NDArray[np.int8]
Mask = NDArray[np.bool_]


def _answer(rng: Generator, advantage: Floats, steps: Floats) -> Codes:
    """Draws an item on which the log-odds of a category over the last are `advantage - step`."""
    odds = np.exp(np.cumsum(advantage - steps[:, None], axis=0))
    running = 1 + np.cumsum(odds, axis=0)
    point = rng.random(len(advantage)) * running[-1]
    codes: Codes = ((point > 1) + (point > running[:-1]).sum(axis=0)).astype(np.int8)
    return codes


def _steps(rng: Generator, top: int) -> Floats:
    """Ascending steps that sum to zero, for an item scored 0 to `top`."""
    values = 0.5 * rng.standard_normal(top)
    return np.sort(values - values.mean())


def _abilities(rng: Generator, shape: tuple[int, int], variance: float, r: float) -> Floats:
    """Dimensions by persons, with the correlation `r` between every two dimensions."""
    common, own = rng.standard_normal(shape[1]), rng.standard_normal(shape)
    abilities: Floats = np.sqrt(variance * r) * common + np.sqrt(variance * (1 - r)) * own
    return abilities


def _rotation(rng: Generator, n: int, n_items: int, n_blocks: int, first: Sequence[int]) -> Mask:
    """Items by persons: who is shown what. Booklets are cyclic shifts of the blocks in `first`."""
    block = np.repeat(np.arange(n_blocks), n_items // n_blocks)
    booklets = np.isin((block[:, None] - np.arange(n_blocks)) % n_blocks, first)
    return booklets[:, rng.integers(0, n_blocks, n)]


def _sloped_items(rng: Generator, ability: Floats, tops: Iterable[int]) -> list[Codes]:
    return [
        _answer(rng, rng.lognormal(0.1, 0.3) * ability - rng.normal(), _steps(rng, top))
        for top in tops
    ]


def _frame(
    background: dict[str, Any], answers: Sequence[Codes], absent: Mask | None = None
) -> pd.DataFrame:
    columns: dict[str, Any] = {"id": np.arange(len(answers[0])) + 1, **background}
    for j, codes in enumerate(answers):
        columns[f"i{j + 1}"] = codes if absent is None else pd.arrays.IntegerArray(codes, absent[j])
    return pd.DataFrame(columns)


def neps(rng: Generator, n: int) -> pd.DataFrame:
    """A national study: 15 binary and 16 half-point items on four close dimensions, slight DIF."""
    tops = np.repeat([1, 2, 3, 4, 5, 6], [15, 3, 7, 4, 1, 1])
    sign = rng.choice([1, -1], n)
    ability = _abilities(rng, (4, n), variance=0.5, r=0.9) + 0.125 * sign
    answers = []
    for j, top in enumerate(tops):
        location = rng.normal(-0.3, 0.6) + rng.normal(0, 0.1) * sign
        points = 0.5 if top > 1 else 1.0
        answers.append(_answer(rng, points * ability[j % 4] - location, _steps(rng, top)))
    # About a third of the students run out of time, and anyone may skip an item.
    unreached = np.minimum(rng.geometric(0.25, n), 25) * rng.binomial(1, 0.32, n)
    from_end = np.arange(len(tops), 0, -1)[:, None]
    absent = (from_end <= unreached) | (rng.random((len(tops), n)) < 0.03)
    return _frame({"sex": np.where(sign > 0, 1, 2)}, answers, absent)


def conditioning(rng: Generator, n: int) -> pd.DataFrame:
    """Three Rasch dimensions regressed on 50 covariates; each person takes 45 of 90 items."""
    covariates = np.round(rng.standard_normal((50, n)), 3)
    ability = rng.normal(0, 0.08, (3, 50)) @ covariates
    ability += _abilities(rng, (3, n), variance=0.7, r=0.8)
    answers = [_answer(rng, ability[j % 3] - rng.normal(), np.zeros(1)) for j in range(90)]
    background = {f"x{number}": values for number, values in enumerate(covariates, 1)}
    return _frame(background, answers, ~_rotation(rng, n, 90, 6, (0, 1, 3)))


def pisa(rng: Generator, n: int) -> pd.DataFrame:
    """An international survey: 40 countries, sampling weights, 60 of 240 items a person."""
    country = np.repeat(np.arange(40), rng.multinomial(n, np.full(40, 1 / 40)))
    means = np.append(0.0, rng.normal(0, 0.5, 39))
    spreads = np.append(1.0, rng.uniform(0.8, 1.2, 39))
    ability = means[country] + spreads[country] * rng.standard_normal(n)
    answers = _sloped_items(rng, ability, (1, 1, 1, 1, 1, 2) * 40)
    absent = ~_rotation(rng, n, 240, 16, (0, 1, 3, 7)) | (rng.random((240, n)) < 0.02)
    weights = np.exp(0.3 * rng.standard_normal(n))
    background = {"country": country + 1, "weight": np.round(weights * n / weights.sum(), 4)}
    return _frame(background, answers, absent)


def census(rng: Generator, n: int) -> pd.DataFrame:
    """A whole cohort, in which everyone answers the same 50 2PL items."""
    return _frame({}, _sloped_items(rng, rng.standard_normal(n), (1,) * 50))


def classes(rng: Generator, n: int) -> pd.DataFrame:
    """A questionnaire of 30 binary items, answered by four latent classes of unequal size."""
    member = rng.choice(4, n, p=(0.35, 0.28, 0.22, 0.15))
    agreeing = rng.beta(3, 3, (30, 4))
    return _frame({}, [rng.binomial(1, own[member]).astype(np.int8) for own in agreeing])


def q_matrix() -> pd.DataFrame:
    """48 items on 8 skills. Two rounds of items need one skill, two need two, and two three."""
    rounds = ((0,), (0,), (0, 1), (0, 3), (0, 1, 3), (0, 2, 5))
    rows = [np.isin((np.arange(8) - first) % 8, own) for own in rounds for first in range(8)]
    items = pd.Index([f"i{j + 1}" for j in range(len(rows))], name="item")
    return pd.DataFrame(np.array(rows, int), items, [f"a{k + 1}" for k in range(8)])


def mastery(rng: Generator, n: int) -> pd.DataFrame:
    """A diagnostic test of correlated skills, in which an item needs all of its own (DINA)."""
    mastered = _abilities(rng, (8, n), variance=1.0, r=0.5) > 0
    answers = []
    for needs in q_matrix().to_numpy(bool):
        chances = np.array([rng.uniform(0.05, 0.25), rng.uniform(0.75, 0.95)])
        answers.append(rng.binomial(1, chances[1 * mastered[needs].all(axis=0)]).astype(np.int8))
    return _frame({}, answers)


def sampled(
    generate: Callable[[Generator, int], pd.DataFrame], rng: Generator, n: int
) -> pd.DataFrame:
    """With all that the analyses of a survey ask for: groups, weights and jackknife zones."""
    frame = generate(rng, n)
    drawn = {name: rng.integers(1, top + 1, n) for name, top in _BACKGROUND.items()}
    drawn |= {"JKREP": rng.integers(0, 2, n), "weight": np.round(rng.lognormal(0, 0.3, n), 4)}
    return frame.assign(**{name: x for name, x in drawn.items() if name not in frame})


def plain(
    rng: Generator, n: int, items: int = 40, top: int = 1, groups: int = 1, covariates: int = 0
) -> pd.DataFrame:
    """Complete responses to GPCM items, each scored 0 to `top`."""
    group, x = rng.integers(0, groups, n), np.round(rng.standard_normal((covariates, n)), 3)
    ability = rng.standard_normal(n) + rng.normal(0, 0.4, groups)[group] * (group > 0)
    ability += rng.normal(0, 0.5 / np.sqrt(covariates + 1), covariates) @ x
    background = {"country": group + 1, **{f"x{k}": values for k, values in enumerate(x, 1)}}
    return _frame(background, _sloped_items(rng, ability, (top,) * items))


def bank(rng: Generator, n: int, items: int = 1_000) -> pd.DataFrame:
    """Long data: each person takes 20 of the 2PL items, drawn for them alone."""
    item = np.ravel([rng.choice(items, 20, replace=False) for _ in range(n)])
    person, slopes = np.arange(n).repeat(20), rng.lognormal(0.1, 0.3, items)
    advantage = slopes[item] * rng.standard_normal(n)[person] - rng.standard_normal(items)[item]
    score = _answer(rng, advantage, np.zeros(1))
    return pd.DataFrame({"id": person + 1, "item": item + 1, "score": score})


def rated(rng: Generator, n: int, raters: int = 11_000) -> pd.DataFrame:
    """Long data: two raters mark each essay from 0 to 3 on four criteria."""
    essay, second, criterion = np.indices((n, 2, 4)).reshape(3, -1)
    rater = (
        rng.integers(0, raters, n)[essay] + second * rng.integers(1, raters, n)[essay]
    ) % raters
    advantage = rng.standard_normal(n)[essay] - rng.normal(0, 0.4, raters)[rater]
    score = _answer(rng, advantage - rng.normal(0, 0.5, 4)[criterion], np.array([-1.0, 0, 1]))
    columns = {"id": essay + 1, "rater": rater + 1, "item": criterion + 1, "score": score}
    return pd.DataFrame(columns)


def leaderboard(rng: Generator, n: int, items: int = 5_000) -> pd.DataFrame:
    """A few systems, each of which answers thousands of Rasch questions."""
    ability = rng.standard_normal(n)
    return _frame({}, [_answer(rng, ability - b, np.zeros(1)) for b in rng.normal(0, 1.5, items)])


def guessed(rng: Generator, n: int, items: int = 40) -> pd.DataFrame:
    """3PL items."""
    known = _sloped_items(rng, rng.standard_normal(n), (1,) * items)
    return _frame({}, [right | (rng.random(n) < rng.uniform(0.1, 0.3)) for right in known])


def _graded(rng: Generator, advantage: Floats) -> Codes:
    """Draws an item of five ordered categories."""
    cuts = np.array([-2.0, -0.7, 0.7, 2.0]) + rng.normal(0, 0.6)
    return np.searchsorted(cuts, advantage + rng.logistic(size=len(advantage))).astype(np.int8)


def traits(rng: Generator, n: int) -> pd.DataFrame:
    """A questionnaire of 25 graded items, dealt in turn to five traits that correlate 0.3."""
    ability = _abilities(rng, (5, n), variance=1.0, r=0.3)
    return _frame({}, [_graded(rng, rng.lognormal(0.3, 0.3) * ability[j % 5]) for j in range(25)])


def domains(rng: Generator, n: int) -> pd.DataFrame:
    """60 Rasch items, dealt in turn to twelve dimensions that correlate 0.6."""
    ability = _abilities(rng, (12, n), variance=1.0, r=0.6)
    advantages = (ability[j % 12] - rng.normal() for j in range(60))
    return _frame({}, [_answer(rng, advantage, np.zeros(1)) for advantage in advantages])


def bifactor(rng: Generator, n: int) -> pd.DataFrame:
    """24 graded items on a general factor, dealt in turn to four specific ones."""
    general, *specific = rng.standard_normal((5, n))
    slopes = rng.lognormal([0.4, -0.1], 0.2, (24, 2))
    advantages = (a * general + b * specific[j % 4] for j, (a, b) in enumerate(slopes))
    return _frame({}, [_graded(rng, advantage) for advantage in advantages])


def testlets(rng: Generator, n: int) -> pd.DataFrame:
    """40 2PL items in eight testlets of five."""
    abilities = _abilities(rng, (8, n), variance=1.5, r=2 / 3)
    return _frame({}, [codes for own in abilities for codes in _sloped_items(rng, own, (1,) * 5)])


def mixture(rng: Generator, n: int) -> pd.DataFrame:
    """40 Rasch items, whose difficulties differ between two latent classes."""
    ability, member = rng.standard_normal(n), rng.binomial(1, 0.4, n)
    advantages = (ability - rng.normal(size=2)[member] for _ in range(40))
    return _frame({}, [_answer(rng, advantage, np.zeros(1)) for advantage in advantages])


_BACKGROUND = {"country": 4, "sex": 2, "books": 5, "JKZONE": 75}
DATASETS: dict[str, tuple[Callable[[Generator, int], pd.DataFrame], int]] = {
    "neps": (neps, 5_761),
    "conditioning": (conditioning, 10_000),
    "pisa": (pisa, 200_000),
    "census": (census, 1_000_000),
    "classes": (classes, 20_000),
    "mastery": (mastery, 20_000),
    "bank": (bank, 100_000),
    "raters": (rated, 110_000),
    "leaderboard": (leaderboard, 100),
    "guessing": (partial(guessed, items=60), 20_000),
    "traits": (traits, 2_800),
    "domains": (domains, 2_000),
    "bifactor": (bifactor, 5_000),
    "national": (partial(sampled, neps), 5_000),
    "international": (partial(sampled, pisa), 100_000),
    "binary": (plain, 2_000),
    "likert": (partial(plain, items=20, top=4), 2_000),
    "guessed": (guessed, 2_000),
    "testlets": (testlets, 2_000),
    "mixture": (mixture, 2_000),
    **{f"items{k}": (partial(plain, items=k), 20_000) for k in (50, 500)},
    **{f"bank{k}": (partial(bank, items=k), 10 * k) for k in (4_000, 40_000)},
    **{f"groups{k}": (partial(plain, groups=k), 100_000) for k in (20, 200)},
    **{f"covariates{k}": (partial(plain, covariates=k), 50_000) for k in (20, 200)},
    **{f"raters{k}": (partial(rated, raters=k), 10 * k) for k in (5_000, 50_000)},
}


def _csv(frame: pd.DataFrame, path: Path) -> None:
    with pa.output_stream(path) as file:  # which compresses a `.gz`
        file.write(",".join(frame.columns).encode() + b"\n")
        options = pyarrow.csv.WriteOptions(include_header=False)
        pyarrow.csv.write_csv(pa.Table.from_pandas(frame), file, options)


def _spss(frame: pd.DataFrame, path: Path) -> None:
    import pyreadstat

    pyreadstat.write_sav(frame.astype(float), path, row_compress=True)


def _fixed_width(frame: pd.DataFrame, path: Path) -> None:
    """For ConQuest: the responses alone, with a dot for none."""
    digits = frame.filter(regex=r"^i\d").to_numpy("int8", na_value=ord(".") - ord("0")) + ord("0")
    path.write_bytes(np.pad(digits, ((0, 0), (0, 1)), constant_values=ord("\n")).tobytes())


_WRITERS: dict[str, Callable[[pd.DataFrame, Path], object]] = {
    "csv": _csv,
    "csv.gz": _csv,
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, engine="xlsxwriter"),
    "sav": _spss,
    "dta": lambda frame, path: frame.to_stata(path, write_index=False),
    "parquet": lambda frame, path: frame.to_parquet(path, index=False),
    "dat": _fixed_width,
}


def write(path: Path, seed: int = 1) -> None:
    """Through another name, since a half-written file would be kept for the next run."""
    stem, _, suffix = path.name.partition(".")
    if path.name == Q_MATRIX:
        q_matrix().to_csv(path)
        return
    name, _, persons = stem.partition("-")
    generate, usual = DATASETS[name]
    unfinished = path.with_name(f"unfinished.{suffix}")
    _WRITERS[suffix](generate(np.random.default_rng(seed), int(persons or usual)), unfinished)
    unfinished.replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("files", nargs="+", metavar="file", help=f"of {', '.join(DATASETS)}")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_intermixed_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.files:
        write(options.folder / name, options.seed)


if __name__ == "__main__":
    main()
