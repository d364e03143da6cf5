"""What must hold of any fit, and recovery of the values that data were drawn from."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import irtlang
from tests.support import assert_same_fit, base_data, by_name, draw, polytomous_data, two_groups

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("backend", ["jax", "numpy"])
def test_a_frequency_of_two_is_a_repeated_row(backend):
    data = polytomous_data(n=300).assign(w=np.arange(300) % 2 + 1)
    spec = "items q1 to q6; family gpcm;"
    weighted = irtlang.fit(spec + "weight w ! kind=frequency;", data, backend=backend)
    repeated = irtlang.fit(
        spec, data.loc[data.index.repeat(data.w)].reset_index(drop=True), backend=backend
    )
    assert_same_fit(weighted, repeated)
    assert weighted.bic == pytest.approx(repeated.bic, abs=0.005)
    np.testing.assert_allclose(
        weighted.reliability[["eap", "wle"]], repeated.reliability[["eap", "wle"]], atol=1e-4
    )


@pytest.mark.parametrize("model", ["family 2pl; population g;", "model item + g + item*g;"])
def test_the_order_of_rows_and_columns_changes_nothing(model):
    data = two_groups().assign(id=range(500))
    shuffled = data.sample(frac=1, random_state=1).sample(frac=1, axis=1, random_state=2)
    first, second = (
        irtlang.fit(f"id id; items {', '.join(c for c in frame if c[0] == 'q')}; {model}", frame)
        for frame in (data, shuffled.reset_index(drop=True))
    )
    assert_same_fit(first, second)
    scores = [fit.persons.set_index("id").sort_index()[["eap", "wle"]] for fit in (first, second)]
    np.testing.assert_allclose(*scores, atol=1e-4)


def test_the_order_of_statements_changes_nothing():
    statements = [
        "items q1 to q10;",
        "family 2pl;",
        "family rasch ! items(q1 to q3);",
        "population g;",
    ]
    first, second = (irtlang.fit(" ".join(s), two_groups()) for s in (statements, statements[::-1]))
    assert first.to_json() == second.to_json()


def test_the_data_are_left_as_they_were():
    data = base_data()
    irtlang.fit("items q1 to q10; recode (0, 1) (1, 0);", data)
    pd.testing.assert_frame_equal(data, base_data())


def choose(rng, probabilities):
    return (probabilities.cumsum(axis=1)[:, :-1] < rng.random((len(probabilities), 1))).sum(axis=1)


def test_a_test_of_every_family_recovers_its_values():
    rng, truth, data = np.random.default_rng(0), {"variance": 1.44}, {}
    theta = 1.2 * rng.normal(size=8000)
    for i, location in enumerate([-1.0, -0.3, 0.3, 1.0]):
        slope, steps = 0.8 + 0.2 * i, np.array([-0.9, 0.2, 0.7])
        data[f"r{i}"] = draw(rng, theta, location)
        data[f"h{i}"] = draw(rng, 0.5 * theta, 0.5 * location + steps)
        data[f"p{i}"] = draw(rng, theta, location + steps, slope)
        data[f"g{i}"] = choose(
            rng, -np.diff(expit(slope * theta[:, None] - location - steps), prepend=1, append=0)
        )
        data[f"t{i}"] = (rng.random(8000) < 0.2 + 0.8 * expit(2 * slope * theta - location - 1)) * 1
        data[f"n{i}"] = choose(
            rng, softmax(np.outer(theta, [0, slope, -0.5]) + np.array([0, location, 0.3]), axis=1)
        )
        truth |= {f"item[{kind}{i}]": location for kind in "rhpg"}
        truth |= {f"slope[{kind}{i}]": slope for kind in "pg"}
        truth |= {
            f"item*step[{kind}{i},{k + 1}]": step for kind in "hpg" for k, step in enumerate(steps)
        }
        truth |= {f"threshold[g{i},1]": location + steps[0], f"difficulty[p{i}]": location / slope}
        truth |= {f"item[t{i}]": location + 1, f"slope[t{i}]": 2 * slope, f"guess[t{i}]": 0.2}
        truth |= {f"slope[n{i},1]": slope, f"slope[n{i},2]": -0.5, f"intercept[n{i},1]": location}
    spec = """
        items g0 to t3;
        score ! items(h0 to h3), per_step=0.5;
        family gpcm ! items(p0 to p3);
        family graded ! items(g0 to g3);
        family 3pl ! items(t0 to t3);
        family nominal ! items(n0 to n3);
    """
    table = by_name(irtlang.fit(spec, pd.DataFrame(data).sort_index(axis=1))).loc[list(truth)]
    z = (table.estimate - pd.Series(truth)) / table.se
    assert z.abs().max() < 3.5
    assert z.std() == pytest.approx(1, abs=0.3)


def test_nominal_forms_that_no_person_links_all_point_the_same_way():
    rng = np.random.default_rng(0)
    theta, form = rng.normal(size=1500), np.arange(1500) % 3
    exponents = theta[:, None, None] * np.array([0, 0.8, 1.6]) + 0.7 * rng.normal(size=(15, 3))
    chosen = (exponents + rng.gumbel(size=exponents.shape)).argmax(axis=2)
    data = pd.DataFrame(chosen).add_prefix("q").where(form[:, None] == np.arange(15) // 5)
    eap = irtlang.fit("items q0 to q14; family nominal;", data, backend="numpy").persons.eap
    assert all(np.corrcoef(eap[form == k], theta[form == k])[0, 1] > 0.6 for k in range(3))
