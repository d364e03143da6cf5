"""Past a limit of docs/limits.md the refusal names it, and comes before the memory is taken."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import irtlang
from irtlang.coding import limits
from tests.judging import TEN, says
from tests.support import ROOT, base_data

MANUAL = (ROOT / "docs/limits.md").read_text("utf-8")
THREE = "dimension a ! items(q1 to q3); dimension b ! items(q4 to q6);"
THREE += "dimension c ! items(q7 to q10);"


def random_data(n_persons, n_items):
    codes = np.random.default_rng(0).integers(0, 2, (n_persons, n_items))
    return pd.DataFrame(codes, columns=[f"q{k + 1}" for k in range(n_items)])


def each_item(count, statement):
    return f"items q1 to q{count};" + "".join(statement.format(k + 1) for k in range(count))


def linked_skills(count):
    spec = each_item(count, "attribute a{0} ! items(q{0}, extra);")
    return spec.replace(";", ", extra; family dina;", 1)


def with_columns(n_persons=4000, **sizes):
    rng = np.random.default_rng(1)
    columns = {name: rng.permutation(n_persons) % size for name, size in sizes.items()}
    return random_data(n_persons, 10).assign(**columns)


PAST = {
    "spec": (TEN + "#" * 5_000_000, base_data, "5,000,000"),
    "range": (TEN + "codes 0 to 1000000000;", base_data, "1,000"),
    "categories": (TEN, lambda: base_data().assign(q1=np.arange(500) % 200), "101"),
    "nodes on an axis": (TEN + "estimate ! nodes=1000000;", base_data, "2,000"),
    "nodes": (TEN + THREE + "estimate ! nodes=500;", base_data, "60,000"),
    "starts": (TEN + "estimate ! starts=100000;", base_data, "1,000"),
    "classes": (TEN + "classes 1000;", base_data, "30"),
    "replicates": (TEN + "classes 1 to 2 ! bootstrap=1000000;", base_data, "9,999"),
    "dimensions": (
        each_item(13, "dimension d{0} ! items(q{0});"),
        lambda: random_data(30, 13),
        "12",
    ),
    "testlets": (
        each_item(200, "dimension d{0} ! items(q{0}), independent;") + "dimension all;",
        lambda: random_data(30, 200),
        "200",
    ),
    "saturated profiles": (
        linked_skills(12) + "structure saturated;",
        lambda: random_data(30, 12).assign(extra=[0, 1] * 15),
        "1,024",
    ),
    "profiles": (linked_skills(13), lambda: random_data(30, 13).assign(extra=[0, 1] * 15), "4,096"),
    "attributes": (
        TEN + "".join(f"attribute a{k} ! items(q{k % 10 + 1});" for k in range(1001)),
        base_data,
        "1,000",
    ),
    "covariates": (
        TEN + "regression factor(g)*factor(h);",
        lambda: with_columns(g=90, h=90),
        "2,000",
    ),
    "coefficients": (
        TEN + "population g; regression factor(h) ! by=g;",
        lambda: with_columns(g=700, h=1500),
        "1,000,000",
    ),
}


@pytest.mark.parametrize(("spec", "data", "limit"), PAST.values(), ids=PAST)
def test_the_refusal_comes_before_the_memory_is_taken(spec, data, limit):
    fit, data = irtlang.fit, data()
    tracemalloc.start()
    try:
        with pytest.raises(irtlang.Refusal) as caught:
            fit(spec, data, backend="numpy")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    says(caught.value, limit)
    assert limit in MANUAL
    assert peak < 40e6


@pytest.mark.parametrize(
    ("limit", "spec", "phrase"),
    [
        ("MOST_ITEM_COLUMNS", TEN, "10 items"),
        ("MOST_TOGETHER", TEN + "classes 2;", "22 parameters"),
        ("MOST_TOGETHER", TEN + "estimate ! stderr=sandwich;", "stderr=none"),
        ("MOST_TOGETHER", TEN + "estimate ! nodes=21;", "with `nodes`"),
        ("MOST_PARAMETERS", TEN + "model item + g + item*g;", "`item*g` has over 18"),
    ],
)
def test_limits_that_would_be_slow_to_reach(monkeypatch, limit, spec, phrase):
    assert f"{getattr(limits, limit):,}" in MANUAL
    monkeypatch.setattr(limits, limit, 9)
    with pytest.raises(irtlang.Refusal) as caught:
        irtlang.check(spec, with_columns(500, g=5))
    says(caught.value, phrase, "is 9")


@pytest.mark.parametrize(
    "options", [{"persons": 10**12}, {"categories": 10**9}], ids=lambda own: next(iter(own))
)
def test_a_simulation_has_limits(options):
    with pytest.raises(irtlang.Refusal, match=r"500,000,000|101"):
        irtlang.simulate(TEN, **options)
