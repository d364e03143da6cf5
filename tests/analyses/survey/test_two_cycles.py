"""The worked example of docs/two-cycles.md, against what its generator planted."""

import shutil

import numpy as np
import pandas as pd
import pytest

import irtlang
from irtlang.analyses.linking.common_scale import CommonScale
from specs.cycles import make_data
from tests.support import ROOT

pytestmark = pytest.mark.slow

MEANS = np.array([own[:2] for own in make_data.COUNTRIES.values()])
SDS = np.array([own[2] for own in make_data.COUNTRIES.values()])
POINTS = 500 + 100 * (MEANS - MEANS[:, 0].mean()) / np.sqrt((SDS**2).mean() + MEANS[:, 0].var())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cycles")
    for spec in (ROOT / "specs/cycles").glob("*.irt"):
        shutil.copy(spec, folder)
    make_data.write(folder)
    return folder


@pytest.fixture(scope="module")
def fits(folder):
    found = {}
    for name in ("2021", "2024", "2024-free", "2024-two", "2024-conditioned"):
        found[name] = irtlang.fit(folder / f"{name}.irt", folder / f"{name[:4]}.csv")
        found[name].save(folder / f"fit{name}")
    return found


@pytest.fixture(scope="module")
def link(folder, fits):
    return irtlang.link(fits["2021"], fits["2024-free"], units=folder / "units.csv", without="t14")


def assert_within_errors(rows, truth):
    z = (rows["estimate"].to_numpy() - truth) / rows["se"].to_numpy()
    assert np.abs(z).max() < 2.58
    assert np.sqrt((z**2).mean()) < 1.5


def test_the_planted_pairs_and_the_drift_are_found(fits, link):
    released = fits["2021"].released
    assert set(zip(released["item"], released["group"])) == set(make_data.DIF)
    assert fits["2024"].released.empty
    assert set(fits["2024"].drift.query("drifted")["item"]) == set(make_data.DRIFT)
    moved = link.items.set_index("item").loc["t14"]
    assert moved["drift"]
    true_sd = make_data.COUNTRIES["Coast"][2]  # the fit's unit
    assert moved["displacement"] == pytest.approx(-1.1 / true_sd, abs=2.58 * moved["se"])


def test_trend_and_new_items_form_one_dimension(fits):
    one, two = (row for _, row in irtlang.compare(fits["2024-free"], fits["2024-two"]).iterrows())
    assert one["aic"] < two["aic"]
    assert one["bic"] < two["bic"]


@pytest.mark.parametrize("later", ["2024-conditioned", "2024-free"])
def test_means_and_trends_are_recovered(folder, fits, link, later):
    sources = fits["2021"], folder / "2021.csv", fits[later], folder / "2024.csv"
    found = irtlang.summarise(*sources, by="country", link=link, percentiles=())
    assert_within_errors(found.estimates.query("statistic == 'mean'"), POINTS.ravel())
    trends = found.differences.query("statistic == 'mean'")
    assert_within_errors(trends, POINTS[:, 1] - POINTS[:, 0])
    error = link.constants.set_index("method")["link_error_points"][link.method]
    np.testing.assert_allclose(trends["se"] * trends["link_share"] ** 0.5, error, rtol=0.25)


def test_values_from_score_give_the_same_means(folder, fits):
    data = pd.read_csv(folder / "2024.csv")
    scores = irtlang.score(fits["2024"], data, estimators=(), plausible=5)
    found = irtlang.summarise(data.join(scores), by="country").estimates
    means = found.query("statistic == 'mean'")["estimate"]
    np.testing.assert_allclose(means, fits["2024"].populations["mean_scaled"], atol=1.5)


def test_a_link_through_a_released_item_is_questioned(fits, link):
    def cautions(link):
        return " ".join(CommonScale([fits["2021"], fits["2024"]], [link], (), ()).cautions())

    both = fits["2021"], fits["2024-free"]
    assert "The link uses t14" in cautions(irtlang.link(*both, keep_drifted=True))
    assert not cautions(irtlang.link(*both))
    assert not cautions(link)
