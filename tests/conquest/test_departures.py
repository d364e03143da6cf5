"""Where ConQuest's printed figures are not what its own definitions give, plain code decides."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

from tests.conquest.test_reference import CONQUEST, anchored_at_conquests, figures, ran
from tests.conquest_files import Show
from tests.plain_conquest import Plain
from tests.support import needs_shared

pytestmark = needs_shared


def plain_model(path, first_column, n_items, scored, terms):
    """`scored(item, code)` gives a response's category and its scores."""
    rows = [
        (case, item, *scored(item, code))
        for case, line in enumerate(path.read_text().splitlines())
        for item, code in enumerate(line[first_column - 1 :][:n_items], 1)
        if code not in " ."
    ]
    long = pd.DataFrame(rows, columns=["case", "item", "value", "scores"])
    return Plain(long, terms, ["item"], "cases")


def log_joint(tables, log_prior):
    joint = log_prior.copy()
    for case, chosen, table in tables.values():
        joint[case] += table.T[chosen]
    return joint


def test_conquest_stopped_short_of_the_2pl_maximum_that_we_report(tmp_path):
    def scored(item, code):
        right = int(code == "acddbcebbacc"[item - 1])
        return right, (right,)

    plain = plain_model(CONQUEST / "rasch_2pl_v5" / "ex1.dat", 12, 12, scored, ["item"])
    nodes, weights = np.polynomial.hermite_e.hermegauss(15)
    log_prior = np.tile(np.log(weights / weights.sum()), (1000, 1))

    def deviance(point):
        tables = plain.tables(point[:12], nodes[:, None], plain.B * point[12:].repeat(2)[:, None])
        return -2 * logsumexp(log_joint(tables, log_prior), axis=1).sum()

    def gradient(point):
        return (
            np.array([deviance(point + h) - deviance(point - h) for h in np.eye(24) * 1e-4]) / 2e-4
        )

    exports = "export parameters ! filetype=csv >> xsi.csv; export tau ! filetype=csv >> tau.csv;"
    expected, _ = ran(
        tmp_path,
        "rasch_2pl_v5",
        edit=lambda text: text.replace("rasch, ", "").replace("reset;", exports),
    )
    ours = np.concatenate([pd.read_csv(tmp_path / f"{x}.csv")["Estimate"] for x in ("xsi", "tau")])
    theirs = pd.read_csv(expected / "2pl_items.csv")[["xsi", "tau"]].to_numpy().T.ravel()

    # The same likelihood: ConQuest prints its deviance from before the last update.
    printed = figures(expected / "2pl_summary.csv")["deviance"]
    assert printed - 0.001 < deviance(theirs) < printed
    assert deviance(ours) < deviance(theirs) - 0.0004
    assert np.abs(gradient(ours)).max() < 0.001
    assert gradient(theirs)[12] < -0.1  # the steepest slope still has to rise


def test_weighted_fit_is_what_conquests_random_draws_scatter_around(tmp_path):
    folder = CONQUEST / "three_dimensions"
    points = {1: 2, 4: 3, 5: 1.5, 16: 1.5, 23: 0.5, 31: 0.6}

    def scored(item, code):
        on = np.arange(3) == (item > 16) + (item > 26)
        return int(code), tuple(int(code) * points.get(item, 1) * on)

    plain = plain_model(folder / "pcm1_3d.dat", 25, 31, scored, ["item", "item*step"])
    xsi, slopes, upper = (
        np.loadtxt(folder / "expected" / f"pcm1_3d.{kind}", usecols=column)
        for kind, column in (("prm", 1), ("reg", 2), ("cov", 2))
    )
    covariance = upper[[[0, 1, 2], [1, 3, 4], [2, 4, 5]]]
    grades = [float(line[8:24]) for line in (folder / "pcm1_3d.dat").read_text().splitlines()]
    means = np.outer(grades, slopes[1::2])
    z = np.array(list(itertools.product(np.linspace(-6, 6, 21), repeat=3)))
    theta = means.mean(axis=0) + z * np.sqrt(np.diag(covariance))
    tilted = np.linalg.solve(covariance, theta.T)
    tables = plain.tables(xsi, theta)
    posterior = softmax(log_joint(tables, means @ tilted - (theta.T * tilted).sum(0) / 2), axis=1)

    def infit(item, step):
        """Its value over the posteriors, and its SD where each case has one random draw."""
        case, chosen, table = tables[item,]
        x = np.arange(table.shape[1]) if step is None else np.arange(table.shape[1]) == step
        mean = np.exp(table) @ x
        variance = np.exp(table) @ x**2 - mean**2
        squares = (np.unique(x)[:, None] - mean) ** 2
        pick = case, np.searchsorted(np.unique(x), x[chosen])
        total = (posterior @ variance)[case].sum()
        value = (posterior @ squares.T)[pick].sum() / total
        excess = squares - value * variance
        spread = (posterior @ excess.T**2 - (posterior @ excess.T) ** 2)[pick].sum()
        return value, np.sqrt(spread) / total

    expected, _ = ran(tmp_path, "three_dimensions", edit=anchored_at_conquests)
    ours, theirs = (
        pd.concat(Show.read(path).terms.values(), ignore_index=True)
        for path in (tmp_path / "out.shw", expected / "pcm1_3d.shw")
    )
    rows = zip(theirs["item_number"].astype(int), theirs["step"])
    exact, sd = np.transpose([infit(i, None if pd.isna(k) else int(k)) for i, k in rows])
    assert_allclose(ours["infit"], exact, atol=0.0051)  # printed with two decimals
    # ConQuest averages five draws, and rounds too.
    errors = (theirs["infit"] - exact) / np.sqrt(sd**2 / 5 + 0.01**2 / 12)
    assert errors.abs().max() < 3.5
    assert errors.std() == pytest.approx(1, abs=0.25)
