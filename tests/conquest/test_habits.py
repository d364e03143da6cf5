"""What teams do with command files: restarts, bounded scores, blank variables and sparse steps."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit, logsumexp

import irtlang
from tests.conquest_files import Show, read_cases, read_equivalence
from tests.lowering_support import fitted, lines, lowered, marks, notices

pytestmark = pytest.mark.slow

N = 400
FREE = "set constraints=cases; model item ! scoresfree"


def answers():
    """The first item is steep, and the last is keyed the wrong way round."""
    rng = np.random.default_rng(8)
    exponents = np.outer(rng.normal(size=N), [2.6, 1, 1.2, 0.9, 1, -0.6]) - np.linspace(-1, 1, 6)
    return 1 * (rng.random(exponents.shape) < expit(exponents))


def run(folder, script, data):
    (folder / "a.dat").write_text(lines(data))
    (folder / "a.cqc").write_text(f"data a.dat; format responses 1-{data.shape[1]}; {script}")
    return irtlang.run(folder / "a.cqc")


def bounded_2pl(data, lowest, highest):
    """The deviance and the slopes, from an optimiser that takes bounds."""
    nodes, count = np.linspace(-7, 7, 141), data.shape[1]
    prior = -(nodes**2) / 2 - logsumexp(-(nodes**2) / 2)

    def deviance(x):
        z = np.outer(x[:count], nodes) - x[count:, None]
        return -2 * logsumexp(data @ z - np.logaddexp(0, z).sum(axis=0) + prior, axis=1).sum()

    bounds = [(lowest, highest)] * count + [(None, None)] * count
    found = minimize(deviance, [1] * count + [0] * count, bounds=bounds, tol=1e-13)
    return found.fun, found.x[:count]


@pytest.mark.parametrize(
    ("options", "lowest", "highest"),
    [(", positivescores=yes; set scoresmax=1.5", 0, 1.5), ("", None, 5)],
    ids=["stated", "a repeated item meets the default"],
)
def test_scores_stay_within_their_bounds(tmp_path, options, lowest, highest):
    data = answers()
    data[:, 1] = data[:, 1 if options else 0]
    outputs = "export tau >> a.tau; put >> a.cqs; reset; get << a.cqs; show >> a.shw; show cases;"
    done = run(tmp_path, f"{FREE}{options}; estimate; {outputs}", data)
    deviance, slopes = bounded_2pl(data, lowest, highest)
    shown = Show.read(tmp_path / "a.shw")
    assert slopes[0] == highest and shown.deviance == pytest.approx(deviance, abs=0.01)
    assert_allclose(np.loadtxt(tmp_path / "a.tau", usecols=1), slopes, atol=0.002)
    assert shown.summary["Total number of estimated parameters"] == "12"
    assert any(f"held at {highest}" in notice for notice in done.notices)

    ported = irtlang.port(tmp_path / "a.cqc", tmp_path / "out")
    again = irtlang.fit(tmp_path / "out" / "a.irt", tmp_path / "out" / "a.csv")
    assert again.deviance == pytest.approx(deviance, abs=0.01) and "held at" in ported.text


def test_case_estimates_stay_within_mle_max(tmp_path):
    outputs = "show cases ! estimates=mle >> a.mle; equivalence mle >> a.equ; export par >> a.prm;"
    run(tmp_path, f"set constraints=cases, mle_max=2; model item; estimate; {outputs}", answers())
    p = expit(2 - np.loadtxt(tmp_path / "a.prm", usecols=1))
    wanted = [2, (p @ (1 - p)) ** -0.5]
    cases = read_cases(tmp_path / "a.mle").to_numpy()[:, -2:]
    assert cases[:, 0].min() == -2
    assert_allclose(cases[cases[:, 0].argmax()], wanted, atol=1e-4)
    assert_allclose(read_equivalence(tmp_path / "a.equ")[0][-1][1:], wanted, atol=1e-4)


def test_a_run_restarts_from_the_files_that_it_exports(tmp_path):
    kinds = "parameters", "reg_coefficients", "covariance", "tau"
    files = "".join(f"import init_{x} << {x}.txt; export {x} >> {x}.txt;" for x in kinds)
    script = f"{files} {FREE}; estimate;"
    first, second = (run(tmp_path, script, answers()) for _ in range(2))
    assert sum("starts nothing" in notice for notice in first.notices) == 4
    assert not any("starts nothing" in notice for notice in second.notices)
    assert second.fits[0].deviance == pytest.approx(first.fits[0].deviance, abs=1e-3)

    shorter = run(tmp_path, f"delete ! item(6); {script}", answers())
    assert any("not used" in notice for notice in shorter.notices)
    assert len(np.loadtxt(tmp_path / "parameters.txt", usecols=1)) == 5


@pytest.mark.parametrize("scores", ["0, .5, 1", "0, 1, 3"])
def test_an_estimated_slope_multiplies_the_category(tmp_path, scores):
    data, model = lines(marks(12, [3] * 5)), "model item + item*step ! scoresfree;"
    plain, scored = (
        lowered(tmp_path, f"format responses 1-5; set constraints=cases; {model} {more}", data)
        for more in ("", f"score (0,1,2) ({scores});")
    )
    assert_allclose(fitted(scored).values, fitted(plain).values, atol=1e-6)
    assert "only their order" in notices(scored)


@pytest.mark.parametrize(
    "use", ["model item - a + item*a + b", "model item; regression a b", "model item; caseweight b"]
)
@pytest.mark.parametrize("as_csv", [False, True])
def test_the_advice_on_blank_variables_works(tmp_path, use, as_csv):
    values = marks(4, [2] * 4)
    a, b = (np.array(list("12" * 80)), np.array(list("1122" * 40)))
    a[:3], b[3:5], b[5] = " ", " ", "."
    script, data = f"format a 1 b 2 responses 3-6; {use};", lines(a, b, values)
    if as_csv:
        script = f"datafile d.csv ! filetype=csv, responses=q0 to q3, keeps=a b; {use};"
        table = pd.DataFrame(values).add_prefix("q").assign(a=a, b=b)
        data = table.replace(" ", None).to_csv(index=False, na_rep="NA")
    with pytest.raises(irtlang.Refusal, match="blank or a dot") as refused:
        lowered(tmp_path, script, data)
    (advice,) = re.findall("`(dropcases .*;)`", refused.value.diagnostics[0].hint)
    assert len(lowered(tmp_path, script + advice, data).cases) == (157 if "weight" in use else 154)


def test_sparse_steps_are_not_blamed_on_a_term_that_is_there(tmp_path):
    values, rater = marks(5, [4] * 3), np.arange(160) % 2 + 1
    values[rater == 1, 1:] = np.minimum(values[rater == 1, 1:], 2)
    values[rater == 2, 0] = np.minimum(values[rater == 2, 0], 2)
    script = "format rater 1 responses 2-4; model item + rater + step + item*step + rater*step;"
    with pytest.raises(irtlang.Refusal, match="not identified") as refused:
        lowered(tmp_path, script, lines(rater, values))
    assert "merge rare categories" in refused.value.diagnostics[0].hint


def test_too_few_items_for_their_scores_get_advice_for_a_command_file(tmp_path):
    script = f"format responses 1-2; codes 0,1,2; {FREE.replace('item', 'item + item*step')};"
    with pytest.raises(irtlang.Refusal) as refused:
        lowered(tmp_path, script, lines(marks(5, [3] * 2)))
    (mistake,) = refused.value.diagnostics
    assert mistake.code == "not-identified"
    assert mistake.hint.startswith("add items, or anchor the variance")


def test_codes_that_list_the_values_before_a_recode_are_pointed_out(tmp_path):
    data, script = lines(marks(5, [3] * 3) + 1), "format responses 1-3; model item + item*step;"
    found = lowered(tmp_path, f"{script} codes 1,2,3; recode (1,2,3) (0,1,2);", data)
    assert "`1` is recoded to `0`, which `codes` leaves out" in notices(found)
    with pytest.raises(irtlang.Refusal, match="after `recode`"):
        lowered(tmp_path, f"{script} codes 1,2,3; recode (1,2,3) (4,5,6);", data)


def test_a_group_statement_splits_descriptives(tmp_path):
    data = answers()
    script = "format g 6 responses 1-5; group g; model item; estimate; descriptives; itanal >> i;"
    done = run(tmp_path, script, data)
    assert re.findall("Group: (.*)", done.screen) == ["All Students", "g 0", "g 1"]
    sizes = [int(n) for n in re.findall(r"PV 1 +(\d+)", done.screen)]
    assert sizes == [N, *np.bincount(data[:, 5])]
    assert any("`! group=g`" in notice for notice in done.notices)


def test_the_log_and_the_history_follow_the_iterations(tmp_path):
    """R wrappers plot the log's `Deviance=` lines, and take a last `quit;` for success."""
    start = "export logfile >> a.log; set constraints=cases; model item; estimate; put >> a.cqs;"
    exports = "export history >> a.his; export par >> a.prm; get << a.cqs; export history >> b.his;"
    data = answers()
    run(tmp_path, f"{start} {exports} quit;", data)
    log, history = (tmp_path / "a.log").read_text().splitlines(), np.loadtxt(tmp_path / "a.his")
    logged = [float(line.partition("=")[2]) for line in log if "eviance=" in line]
    assert log[-1] == "quit;" and len(logged) > 2
    assert_allclose(history[:, :2], list(enumerate(logged, 1)), atol=0.001)
    assert_allclose(history[-1, 4:], np.loadtxt(tmp_path / "a.prm", usecols=1))
    assert (tmp_path / "b.his").read_text() == (tmp_path / "a.his").read_text()

    nodes = np.linspace(-7, 7, 141)
    prior = -(nodes**2) / 2 - logsumexp(-(nodes**2) / 2)
    for _, deviance, mean, variance, *locations in history:
        z = mean + nodes * variance**0.5 - np.array(locations)[:, None]
        joint = data @ z - np.logaddexp(0, z).sum(axis=0) + prior
        assert deviance == pytest.approx(-2 * logsumexp(joint, axis=1).sum(), abs=0.01)

    run(tmp_path, start, data)
    assert "quit;" not in (tmp_path / "a.log").read_text()


def test_output_options_that_change_no_result_do_not_stop_a_run(tmp_path):
    outputs = """export threshold ! filetype=csv >> t.csv; export par >> a.prm;
        show ! tables=1:3:10 >> a.shw; plot tinfo ! ginlabels=yes >> p_;"""
    done = run(tmp_path, f"set constraints=cases; model item; estimate; {outputs}", answers())
    thresholds = pd.read_csv(tmp_path / "t.csv")["Estimate"]
    assert_allclose(thresholds, np.loadtxt(tmp_path / "a.prm", usecols=1), atol=1e-4)
    assert len(Show.read(tmp_path / "a.shw").sections) == 2
    for words in ("table 10 is not written", "`ginlabels` has no effect"):
        assert any(words in notice for notice in done.notices)


def test_anchors_that_leave_an_interaction_open_are_not_asked_for_again(tmp_path):
    script = """format sex 1 responses 2-7; set constraints=none; import anchor_par << a.prm;
        model item - sex + item*sex;"""
    with pytest.raises(irtlang.Refusal, match="no term sums to 0"):
        fitted(lowered(tmp_path, script, lines(np.arange(N) % 2, answers()), a_prm="1 -0.5\n"))


def test_a_loop_analyses_the_data_that_it_generates(tmp_path):
    (script := tmp_path / "a.cqc").write_text(
        """dofor k = 1, 2; generate ! npersons=2000, nitems=6 >> sim.dat; data sim.dat;
        format responses 1-6; set constraints=cases; model item; estimate; reset; enddo;"""
    )
    irtlang.port(script, ported := tmp_path / "ported")
    assert not (tmp_path / "sim.dat").exists()
    first, second = irtlang.run(script).fits
    written = np.array(list(map(list, (tmp_path / "sim.dat").read_text().split())), int)
    assert written.shape == (2000, 6) and first.deviance != second.deviance
    assert (pd.read_csv(ported / "a-2.csv") == written).all(axis=None)
    assert second.deviance == pytest.approx(
        irtlang.fit(ported / "a-2.irt", ported / "a-2.csv").deviance
    )
    assert second.parameters.set_index("name")["estimate"]["variance"] == pytest.approx(1, abs=0.25)


def test_a_facet_that_keepcases_leaves_one_level_adds_nothing(tmp_path):
    data = lines(np.arange(N) % 2, answers())
    start = "format sex 1 responses 2-7; keepcases 1 ! sex; model item"
    plain, faceted = (lowered(tmp_path, f"{start}{x};", data) for x in ("", " + sex + item*sex"))
    assert fitted(faceted).deviance == pytest.approx(fitted(plain).deviance)
    assert len(faceted.xsi) == 5 and "single level" in notices(faceted)
