"""Reports and profile plots for classes and skills."""

import numpy as np
import pandas as pd
import pytest

import irtlang
from tests.support import ROOT, base_data

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["types/classes", "types/mixture", "fractions/dina"])
def reported(request, tmp_path_factory):
    spec, out = ROOT / "specs" / f"{request.param}.irt", tmp_path_factory.mktemp("report") / "out"
    return spec, out, irtlang.report(spec, spec.parent / "data.csv", out)


def test_the_report_has_the_sections_of_its_model(reported):
    _, out, report = reported
    page, is_diagnostic = (out / "report.html").read_text(), report.fit.kind == "diagnostic"
    assert ("upper bounds" in page) == ("Achievement levels" in page) == is_diagnostic
    assert ("Classes and their profiles" in page) != is_diagnostic
    assert report.figures == ["profiles", "q3"]
    saved = pd.read_csv(out / "tables" / "parameters.csv")
    np.testing.assert_allclose(saved["estimate"], report.fit.parameters["estimate"], atol=1e-5)


def test_a_saved_fit_draws_its_estimates(reported):
    fit = irtlang.load(reported[1] / "fit")
    item = fit.schema.items[0].name
    drawn = [line.get_xdata()[0] for line in fit.plot_profiles(item).axes[0].lines]
    if fit.kind == "diagnostic":
        wanted = [fit.values[f"guess[{item}]"], 1 - fit.values[f"slip[{item}]"]]
    else:
        name = f"item[{item}]" if fit.kind == "mixture" else f"prob[{item},1]"
        wanted = [fit.values[f"{name}@{c}"] for c in fit.schema.classes]
    assert drawn == pytest.approx(wanted)


def test_a_fit_and_its_values_simulate_alike(reported):
    spec, _, report = reported
    like = spec.parent / "data.csv"
    from_fit = irtlang.simulate(report.fit, like=like)
    pd.testing.assert_frame_equal(
        from_fit, irtlang.simulate(spec, values=report.fit.values, like=like)
    )
    used = irtlang.simulate(spec, 50, values=report.fit.values).attrs["values"]
    assert used == pytest.approx({name: report.fit.values[name] for name in used})


def test_a_useless_item_is_flagged():
    spec = "items q1 to q6; attribute a ! items(q1 to q6); family dina;"
    data = irtlang.simulate(spec, 2000, values={"guess[q2]": 0.5, "slip[q2]": 0.5})
    report = irtlang.report(spec, data)
    assert report.flags[["check", "level", "item"]].values.tolist() == [["discrimination", 2, "q2"]]
    with pytest.raises(irtlang.Refusal, match="single ability scale"):
        irtlang.report(spec, data, limits={"item_rest": 0.25})


def test_a_range_of_classes_is_no_rival_for_a_scale():
    with pytest.raises(irtlang.Refusal, match="one number of classes"):
        irtlang.report("items q1 to q10;", base_data(), against="items q1 to q10; classes 1 to 3;")
