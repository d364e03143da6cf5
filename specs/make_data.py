"""Writes the simulated data of the examples: `python specs/make_data.py`. It uses no irtlang."""

from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import xlsxwriter
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit

HERE = Path(__file__).parent
Generator = np.random.Generator


def partial_credit(
    rng: Generator, location: NDArray[np.float64], steps: ArrayLike
) -> NDArray[np.int64]:
    """Category k beats k - 1 by `location` - steps[k - 1]."""
    cost = np.append(0.0, np.cumsum(steps))
    exponents = location[:, None] * np.arange(len(cost)) - cost
    return (exponents + rng.gumbel(size=exponents.shape)).argmax(axis=1)


def reading(rng: Generator, n: int = 1200) -> pd.DataFrame:
    """Two related skills. Boys read less well, and find r3 harder still."""
    sex = rng.choice(["f", "m"], n)
    theta = (
        rng.multivariate_normal([0, 0], [[1.0, 0.7], [0.7, 1.0]], n) - 0.3 * (sex == "m")[:, None]
    )
    data = pd.DataFrame({"student": [f"S{k:04}" for k in range(1, n + 1)], "sex": sex})
    for i, difficulty in enumerate(np.linspace(-1.5, 1.3, 10), start=1):
        dif = 0.7 * (sex == "m") * (i == 3)
        data[f"r{i}"] = partial_credit(rng, theta[:, i % 2] - difficulty - dif, [0.0])
    for i, steps in enumerate(
        ([-0.5, 0.5], [-0.6, 0.2, 0.4], [-2.8, -0.4, 0.2], [-0.2, 0.8]), start=11
    ):
        data[f"r{i}"] = partial_credit(rng, 0.5 * theta[:, i % 2], steps)
    items = data.columns[2:]
    reached = np.arange(len(items)) < len(items) + 1 - rng.geometric(0.7, n)[:, None]
    data[items] = data[items].mask(rng.random(reached.shape) < 0.02, -97).where(reached, -94)
    return data


def survey(rng: Generator, n: int = 900) -> pd.DataFrame:
    """Agreement from 1 to 4 in three countries. In France, s5 means something else."""
    country, age = rng.choice(["AUT", "DEU", "FRA"], n), rng.integers(18, 70, n)
    education = rng.choice(["basic", "higher", "middle"], n)
    theta = (
        rng.normal(size=n)
        + 0.02 * (age - 44)
        + 0.5 * (education == "higher")
        + 0.4 * (country == "DEU")
    )
    weight = rng.lognormal(5, 0.4, n).round(1)
    data = pd.DataFrame({"country": country, "weight": weight, "age": age, "education": education})
    for i, slope in enumerate([1.4, 1.0, 1.8, 1.2, 1.5, 0.9], start=1):
        latent = (
            slope * theta + rng.logistic(size=n) + 0.2 * (i - 3) - (country == "FRA") * (i == 5)
        )
        data[f"s{i}"] = 1 + np.searchsorted([-1.8, 0.0, 1.8], latent)
    return data


def essays(rng: Generator, n: int = 250) -> pd.DataFrame:
    """Two of five raters mark each essay from 0 to 3 on three criteria."""
    severity, difficulty = (
        {"A": -0.6, "B": -0.2, "C": 0.0, "D": 0.1, "E": 0.7},
        {"content": -0.4, "structure": 0.0, "style": 0.4},
    )
    rows = [
        (essay, rater, criterion, theta - severity[rater] - difficulty[criterion])
        for essay, theta in enumerate(rng.normal(0, 1.2, n), start=1)
        for rater in rng.choice(list(severity), 2, replace=False)
        for criterion in difficulty
    ]
    data = pd.DataFrame(rows, columns=["essay", "rater", "criterion", "mark"])
    return data.assign(mark=partial_credit(rng, data["mark"].to_numpy(), [-1.4, 0.1, 1.3]))


def science(rng: Generator, n: int = 1000) -> pd.DataFrame:
    """Three units of four multiple-choice items, with the key a, b, c, d in each."""
    theta, unit = rng.normal(size=n), rng.normal(0, 0.8, (3, n))
    data = pd.DataFrame({"id": np.arange(1, n + 1)})
    for i in range(12):
        difficulty = -0.9 + 0.6 * (i % 2) + 0.35 * (1 + i % 3)
        right = rng.random(n) < 0.1 + 0.9 * expit(1.3 * theta + unit[i // 4] - difficulty)
        wrong = (i + 1 + partial_credit(rng, -0.4 * theta, [0.0, 0.3])) % 4
        data[f"c{i + 1}"] = np.array(list("abcd"))[np.where(right, i % 4, wrong)]
    return data


def conquest(rng: Generator, n: int = 800) -> str:
    """Fixed-width lines: id, sex and 14 items, of which three are complex and start sparsely."""
    sex = rng.integers(0, 2, n)
    theta = rng.normal(0, 1.1, n) - 0.2 * sex
    complex_items = {3: [-1.9, -0.9, -0.1, 0.5], 8: [-2.0, -0.3, 0.4], 11: [-1.7, -0.6, 0.2, 0.6]}
    columns = [
        partial_credit(rng, 0.5 * theta, complex_items[i])
        if i in complex_items
        else partial_credit(rng, theta, [difficulty])
        for i, difficulty in enumerate(np.linspace(-1.6, 1.4, 14))
    ]
    cells = np.where(rng.random((n, 14)) < 0.02, ".", np.column_stack(columns).astype(str))
    reached = 15 - rng.geometric(0.7, n)
    return "".join(f"{400001 + k} {sex[k]} {''.join(cells[k, : reached[k]])}\n" for k in range(n))


def panel(rng: Generator, n: int = 5761) -> pd.DataFrame:
    """A panel study's test with three faults: i7 is miskeyed, i12 has DIF, i21 gives i22 away.

    Eight items have true/false subtasks, and i32 is on trial.
    """
    people = {  # the share of each level, its mean ability, and the share that is unknown
        "sex": ([0.5, 0.5], [-0.1, 0.1], 0.0),
        "books": ([0.3, 0.4, 0.3], [-0.3, 0.0, 0.3], 0.08),
        "migration": ([0.75, 0.25], [0.1, -0.3], 0.05),
        "school": ([0.55, 0.45], [-0.3, 0.35], 0.0),
        "age": ([0.3, 0.4, 0.3], [0.1, 0.0, -0.1], 0.02),
        "position": ([0.5, 0.5], [0.05, -0.05], 0.0),
    }
    data = pd.DataFrame({"student": np.arange(1, n + 1), "consent": 1 * (rng.random(n) > 0.004)})
    general = rng.normal(0, 1.05, n)
    for name, (shares, means, unknown) in people.items():
        level = rng.choice(len(shares), n, p=shares)
        general += np.array(means)[level]
        data[name] = np.where(rng.random(n) < unknown, -90, level + 1)
    data["sex"] = data["sex"].map({1: "f", 2: "m"})

    process, application = rng.normal(0, 0.33, (2, 4, n))
    last = np.where(rng.random(n) < 0.2, 32 - rng.geometric(0.22, n), 32)
    last[rng.random(n) < 0.003] = 2
    gave_up = rng.random(n) < 0.3  # the others' unreached items were entered as omitted
    for i, difficulty in enumerate(rng.permutation(np.linspace(-1.6, 1.3, 32)), start=1):
        ability = general + process[(i - 1) % 4] + application[(i - 1) // 8]
        ability = ability - difficulty - 0.8 * ((data["sex"] == "f") - 0.5).to_numpy() * (i == 12)
        if i in (3, 6, 9, 15, 18, 24, 27, 30):
            count = 3 + i % 2
            right = partial_credit(rng, 0.5 * ability, np.linspace(-1.4, 0.3, count))
            order = rng.random((n, count)).argsort(axis=1)
            columns = {f"i{i}{'abcd'[k]}": 1 * (order[:, k] < right) for k in range(count)}
        else:
            right = partial_credit(rng, ability, [0.0])
            if i == 22:
                right = np.where(rng.random(n) < 0.45, data["i21"] == 1 + 21 % 4, right)
            wrong = (i + 1 + partial_credit(rng, -0.15 * ability, [0.0, 0.2])) % 4
            columns = {f"i{i}": 1 + np.where(right, i % 4, wrong)}
        skipped = rng.random(n) < 0.015 + 0.012 * difficulty.clip(-1) + 0.015 * (len(columns) > 1)
        for name, values in columns.items():
            chance = rng.random(n)
            values = np.select([skipped | (chance < 0.002), chance > 0.997], [-97, -95], values)
            data[name] = np.where(i <= last, values, np.where(gave_up, -94, -97))
    return data


def types(rng: Generator, n: int = 1500) -> pd.DataFrame:
    """Three kinds of learner by their habits, and two strategies on a test of rotation."""
    data = pd.DataFrame({"id": np.arange(1, n + 1), "sex": rng.choice(["f", "m"], n)})
    data["age"] = rng.integers(12, 19, n)
    male, older = (data["sex"] == "m").to_numpy(), data["age"].to_numpy() - 15
    logits = np.column_stack([np.zeros(n), -0.9 + 0.7 * male, -1.1 + 0.3 * older])
    kind = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    for i in range(1, 7):
        p = np.array([0.85, 0.8 if i <= 3 else 0.15, 0.15])[kind]
        data[f"h{i}"] = 1 * (rng.random(n) < p)
    for i in (7, 8):
        data[f"h{i}"] = 1 + partial_credit(rng, 1.3 - 1.3 * kind, [-0.4, 0.4])
    theta, strategy = rng.normal(size=n), np.where(rng.random(n) < 0.6, 1, -1)
    for i, difficulty in enumerate(np.linspace(-1.8, 1.8, 10), start=1):
        data[f"m{i}"] = partial_credit(rng, theta - strategy * difficulty, [0.0])
    return data


def styles(rng: Generator, n: int = 1200) -> pd.DataFrame:
    """Graded ratings of two traits. A third of the persons go for the extreme categories."""
    is_extreme = rng.random(n) < 0.35
    theta = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], n)
    steps = np.where(is_extreme[:, None], [-0.4, 0, 0.4], [-2.8, 0, 2.8])
    data = pd.DataFrame({"id": np.arange(1, n + 1)})
    for trait, name in zip(theta.T, "ow"):
        for i, location in enumerate(np.linspace(-0.8, 0.8, 5), start=1):
            latent = 1.4 * trait - location + rng.logistic(size=n)
            data[f"{name}{i}"] = 1 + (latent[:, None] > steps).sum(axis=1)
    return data


def fractions(rng: Generator, n: int = 1500) -> pd.DataFrame:
    """DINA on the folder's Q-matrix. Nobody can borrow who cannot subtract."""
    needs = pd.read_csv(HERE / "fractions" / "q.csv", index_col="item")
    mastered = rng.random((n, 4)) < expit(1.3 * rng.normal(size=(n, 1)) + [1.0, 0.4, 0.3, -0.2])
    mastered[:, 1] &= mastered[:, 0]
    data = pd.DataFrame({"student": [f"S{k:04}" for k in range(1, n + 1)]})
    for item, row in needs.iterrows():
        able = (mastered >= row.to_numpy()).all(axis=1)
        guess, slip = rng.uniform(0.08, 0.22, 2)
        data[item] = 1 * (rng.random(n) < np.where(able, 1 - slip, guess))
    return data


def tutorial(rng: Generator, n: int = 400) -> list[list[object]]:
    """A sheet as a school would keep it. The row of keys has a slip at Q7, whose answer is B."""
    key, girl = "BDACCABDABCADBCA", rng.random(n) < 0.5
    theta = rng.normal(0, 1.2, n) + 0.2 * girl
    columns, total = [], np.zeros(n, int)
    for answer, difficulty in zip(key, rng.permutation(np.linspace(-1.5, 1.0, len(key)))):
        right = partial_credit(rng, theta - difficulty, [0.0])
        chosen = ("ABCD".index(answer) + (1 - right) * rng.integers(1, 4, n)) % 4
        typed = np.array(list("ABCD"), object)[chosen]
        slip = rng.random(n)
        typed = np.where(slip < 0.04, [x.lower() for x in typed], typed)
        columns.append(np.where(slip > 0.96, typed + " ", typed))
        total += right
    for steps in ([-0.8, 0.2], [-0.3, 0.6], [0.0, 0.9], [0.2, 1.3]):
        columns.append(partial_credit(rng, theta, steps).astype(object))
        total += columns[-1].astype(int)
    cells = np.where(rng.random((n, 20)) < 0.02, 9, np.column_stack(columns))
    cells = np.where(np.arange(20) < 21 - rng.geometric(0.8, n)[:, None], cells, "-")
    sex = [x.lower() if rng.random() < 0.05 else x for x in np.where(girl, "F", "M").tolist()]
    rows = [[f"{k + 1:04}", f"8{'abcd'[k % 4]}", sex[k], *cells[k], total[k]] for k in range(n)]
    return [
        ["Science test, year 8"],
        ["9 = left out, - = not reached"],
        [],
        ["Student no.", "Class", "Sex ", *(f"Q{k}" for k in range(1, 21)), "Total"],
        ["KEY", None, None, *key[:6], "D", *key[7:]],
        *rows[:200],
        [],
        *rows[200:],
    ]


def write_sheet(path: Path, rows: list[list[object]]) -> None:
    with xlsxwriter.Workbook(path) as book:
        book.set_properties({"created": datetime(2020, 1, 1)})  # the same bytes on every run
        sheet = book.add_worksheet("Answers")
        for k, row in enumerate(rows):
            sheet.write_row(k, 0, row)


if __name__ == "__main__":
    for make in (reading, survey, essays, science, panel, types, styles, fractions):
        make(np.random.default_rng(1)).to_csv(HERE / make.__name__ / "data.csv", index=False)
    (HERE / "conquest" / "maths.dat").write_text(conquest(np.random.default_rng(1)))
    write_sheet(HERE / "tutorial" / "answers.xlsx", tutorial(np.random.default_rng(1)))
