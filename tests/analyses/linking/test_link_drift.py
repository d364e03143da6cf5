"""`link` rests on the items that have not drifted, and shows the other result too."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

import irtlang
from irtlang.cli import main
from tests.analyses.linking.test_link import METHODS, table
from tests.support import responses

PLACES = np.linspace(-1.5, 1.5, 12)
SLOPES = np.tile([0.8, 1.0, 1.4], 4)
FIGURES = ["n_items", "slope", "shift", "link_error"]


def moved(by):
    return np.array([by.get(k, 0.0) for k in range(1, 13)])


def left_out(link):
    return list(link.items.query("not used")["item"])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("slopes", [None, SLOPES])
def test_a_third_of_the_items_drifting_alike_leave_the_line_where_it_is(method, slopes):
    """Each lies only 0.27 from the line through all of them."""
    unit = 1.0 if slopes is None else 2.0
    later = (PLACES + moved(dict.fromkeys((2, 5, 11, 12), 0.4)) - 0.5) / unit
    new = table(None if slopes is None else slopes * unit, later)
    link = irtlang.link(table(slopes, PLACES), new, method=method)
    assert left_out(link) == list(link.items.query("drift")["item"]) == ["q2", "q5", "q11", "q12"]
    np.testing.assert_allclose(link.constants[FIGURES], [[8, unit, 0.5, 0]] * 4, atol=1e-6)
    assert link.lines["df"].item() == 7


def test_rasch_items_with_a_free_slope():
    new = table(None, (PLACES + moved({1: 0.9, 2: 0.9})) / 1.3)
    link = irtlang.link(table(None, PLACES), new, method="mean-sigma", free_slope=True)
    assert left_out(link) == ["q1", "q2"]
    assert link.lines["slope"].item() == pytest.approx(1.3)


def fit(seed, n, places=PLACES, slopes=None):
    rng, family = np.random.default_rng(seed), "rasch" if slopes is None else "2pl"
    data = responses(rng, rng.normal(size=n), places * (1 if slopes is None else slopes), slopes)
    spec = f"items q1 to q12; family {family};"
    return irtlang.fit(spec, data), data


@pytest.fixture(scope="module")
def cycles():
    return (*fit(1, 2000), *fit(2, 2000, PLACES + moved({3: 1.0, 9: 1.0})))


def test_both_results_are_those_of_naming_the_items(cycles):
    fits, others = cycles[::2], [f"other_{name}" for name in FIGURES]
    default, kept = irtlang.link(*fits), irtlang.link(*fits, keep_drifted=True)
    named = irtlang.link(*fits, without=["q3", "q9"])
    assert (left_out(default), left_out(kept)) == (["q3", "q9"], [])
    assert list(kept.items.query("drift")["item"]) == ["q3", "q9"]
    pd.testing.assert_frame_equal(default.lines, named.lines)
    np.testing.assert_allclose(default.constants[others], kept.constants[FIGURES])
    np.testing.assert_allclose(kept.constants[others], named.constants[FIGURES])
    assert named.constants[others].isna().all(axis=None)
    assert abs(default.lines["shift"].item()) < 0.08 < -kept.lines["shift"].item()


def test_a_trend_follows_the_link(cycles):
    link = irtlang.link(*cycles[::2])
    trend = irtlang.summarise(*cycles, link=link, percentiles=(), plausible=2).differences.iloc[0]
    assert abs(trend["estimate"]) < 2 * trend["se"]
    error = link.constants.set_index("method")["link_error"][link.method]
    assert trend["se"] * trend["link_share"] ** 0.5 == pytest.approx(error)


def test_the_command_line_and_a_link_saved_without_the_second_result(cycles, tmp_path):
    base, new, saved = (str(tmp_path / name) for name in ("base", "new", "link"))
    cycles[0].save(base), cycles[2].save(new)
    shown = CliRunner().invoke(main, ["link", base, new]).stdout
    assert "With the drifted items it would be" in shown
    assert "left out of the link: q3 and q9" in shown
    shown = CliRunner().invoke(main, ["link", base, new, "--keep-drifted", "--out", saved]).stdout
    assert "Without the drifted items it would be" in shown

    file = tmp_path / "link/link.json"
    content = json.loads(file.read_text())
    content["constants"] = [
        {name: x for name, x in row.items() if "other_" not in name} for row in content["constants"]
    ]
    file.write_text(json.dumps(content))
    assert "from 12 items" in str(irtlang.load_link(saved))


def test_another_slope_is_drift_too():
    steeper = np.where(np.arange(12) == 6, 3.0, SLOPES)
    assert left_out(
        irtlang.link(fit(1, 3000, slopes=SLOPES)[0], fit(2, 3000, slopes=steeper)[0])
    ) == ["q7"]


def test_what_small_samples_give_by_chance_is_no_drift():
    fits = [fit(seed, 60)[0] for seed in range(8)]
    items = pd.concat(irtlang.link(*pair).items for pair in zip(fits[::2], fits[1::2]))
    assert (items["rmsd"] > 0.12).sum() >= 3
    assert items["drift"].sum() <= 1


def test_the_link_error_covers_where_all_items_scatter():
    """A fifth of them pass 0.3 logits. Leaving those out would cover under 80%."""
    rng, base, covered = np.random.default_rng(0), table(None, PLACES).assign(se=0.04), []
    for _ in range(60):
        new = table(None, PLACES + rng.normal(0, 0.25, 12)).assign(se=0.04)
        line = irtlang.link(base, new, method="mean-mean").lines.iloc[0]
        covered.append(
            abs(line["shift"]) < stats.t.ppf(0.975, line["df"]) * line["shift_variance"] ** 0.5
        )
    assert np.mean(covered) > 0.87


def test_drifted_items_stay_where_the_link_needs_them():
    link = irtlang.link(table(None, [-1, 0, 1]), table(None, [-1, 0, 3]))
    assert link.items["used"].all()
    assert "too few items or units would be left" in link.cautions[0]
