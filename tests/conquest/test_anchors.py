"""Anchors by number where an item has no estimate, the default constraint, and DIF headings."""

import re

import numpy as np
import pytest

import irtlang
from irtlang.conquest.lowering.model import lower
from tests.judging import says
from tests.lowering_support import fitted, lines, lowered, marks, n_parameters, notices

SEX = np.arange(160) % 2 + 1
LABELS = "===> item\n" + "".join(f"{k} Q{k}\n" for k in range(1, 7))
HEAD = "format sex 1 responses 2-7; labels << d.lab;"
IMPORT = "import anchor_parameters << a.prm;"


def responses(sizes=(2,) * 6, **columns):
    """`q2=1` makes the second item constant, and `q2="."` leaves it unanswered."""
    values = marks(3, list(sizes)).astype(str)
    for name, value in columns.items():
        values[:, int(name[1:]) - 1] = value
    return values


def anchored(folder, script, anchors, values):
    data = lines(SEX, values)
    return lowered(folder, f"{HEAD} {script} {IMPORT}", data, d_lab=LABELS, a_prm=anchors)


def estimates(found, only_anchored=False):
    rows = [row.parameter for term in found.terms for row in term.rows if row.parameter]
    rows = [
        own for own in (*rows, *(x.parameter for x in found.taus)) if own.anchored >= only_anchored
    ]
    return dict(zip((own.label for own in rows), found.estimates(rows, fitted(found).values)))


def file_of(values):
    return "".join(f"{k} {x} /* {label} */\n" for k, (label, x) in enumerate(values.items(), 1))


BANK = {"item Q1": -1.5, "item Q2": -3, "item Q3": -0.5, "item Q4": 0, "item Q5": 0.5}
WITHOUT_Q2 = {label: value for label, value in BANK.items() if label != "item Q2"}
FILES = {
    "numbered": file_of(BANK),
    "closed up": file_of(WITHOUT_Q2),
    "one comment": "1 -1.5\n3 -.5\n4 0 /* ITEM q4 */\n5 .5\n",
    "labels alone": "1 -1.5\n2 -.5 /* Q3 */\n3 0\n4 .5 /* the last */\n",
    "level numbers": "1 -1.5\n3 -.5 /* item 3 */\n4 0\n5 .5\n",
    "csv": "P,Estimate,Label\n1,-1.5, item q1\n3,-.5, item q3\n4,0, item q4\n5,.5, item q5\n",
}


@pytest.mark.parametrize("q2", [1, 0, "."])
@pytest.mark.parametrize("anchors", FILES.values(), ids=FILES)
def test_the_comments_say_how_the_anchors_are_numbered(tmp_path, anchors, q2):
    found = anchored(tmp_path, "set constraints=none; model item;", anchors, responses(q2=q2))
    assert estimates(found, only_anchored=True) == pytest.approx(WITHOUT_Q2)


@pytest.mark.parametrize(
    ("anchors", "values", "phrase"),
    [
        ("1 -1.5\n3 -.5\n", responses(q2=1), "is item Q4 or item Q3"),
        ("1 -1.5 /* item Q1 */\n3 -.5\n", responses(q2="."), "as in `/* item Q3 */`"),
        ("3 -.5 /* item Q3 */\n4 0 /* item Q5 */\n", responses(q2=1), "but in these data"),
        (file_of(WITHOUT_Q2), responses(), "says `item Q3`, but in these data parameter 2 is"),
        ("7 .1 /* item 1 step 1 */", responses((2, 3, 2, 2, 2, 2)), "is item Q2 category 1"),
    ],
)
def test_a_doubt_is_refused(tmp_path, anchors, values, phrase):
    with pytest.raises(irtlang.Refusal) as refused:
        anchored(tmp_path, "set constraints=none; model item + item*step;", anchors, values)
    says(refused.value, phrase)


def test_without_a_doubt_no_comments_are_needed(tmp_path):
    script = "set constraints=none; model item;"
    found = anchored(tmp_path, script, "1 -1\n2 .5\n", responses(q4=1))
    assert estimates(found, True) == pytest.approx({"item Q1": -1, "item Q2": 0.5})
    found = anchored(tmp_path, script, "3 -1\n6 .5\n", responses(q2=1))  # five have no number 6
    assert estimates(found, True) == pytest.approx({"item Q3": -1, "item Q6": 0.5})


def test_anchors_that_were_numbered_anew_by_hand_go_by_their_numbers(tmp_path):
    found = anchored(tmp_path, "set constraints=none; model item;", "2 1 /* item 5 */", responses())
    assert estimates(found, True) == pytest.approx({"item Q2": 1})
    assert "The number holds" in notices(found)


def test_starting_values_in_doubt_are_left_unused(tmp_path):
    script = f"{HEAD} model item; import init_parameters << a.prm;"
    found = lowered(tmp_path, script, lines(SEX, responses(q2=1)), d_lab=LABELS, a_prm="3 .5")
    assert not found.spec.starts and "not used" in notices(found)


TWO = "score (0,1) (0,1) () ! items(1-3); score (0,1) () (0,1) ! items(4-6);"
MODELS = {
    "items": ("model item;", (2,) * 6),
    "cases": ("set constraints=cases; model item;", (2,) * 6),
    "steps": ("model item + item*step;", (3, 4, 3, 2, 3, 3)),
    "dimensions": (f"{TWO} model item;", (2,) * 6),
    "dif": ("model item - sex + item*sex;", (2,) * 6),
    "item second": ("set constraints=cases; model sex + item + sex*item;", (2,) * 6),
}


@pytest.mark.parametrize("idle", [{"q2": 1}, {"q6": 0}, {"q1": ".", "q5": 1}], ids=str)
@pytest.mark.parametrize(("script", "sizes"), MODELS.values(), ids=MODELS)
def test_a_calibration_holds_in_a_sample_where_items_are_idle(tmp_path, script, sizes, idle):
    """Also for the constrained parameters, which its file gives only through their sums."""
    whole = lowered(tmp_path, HEAD + script, lines(SEX, responses(sizes)), d_lab=LABELS)
    bank = estimates(whole)
    anchors = file_of({own.label: f"{bank[own.label]:.5f}" for own in whole.xsi})
    again = estimates(anchored(tmp_path, script, anchors, responses(sizes, **idle)))
    assert len(again) >= 4
    assert again == pytest.approx({label: bank[label] for label in again}, abs=1e-4)


def test_a_calibration_holds_where_one_group_all_solve_an_item(tmp_path):
    script, values = MODELS["dif"][0], responses()
    whole = lowered(tmp_path, HEAD + script, lines(SEX, values), d_lab=LABELS)
    bank = estimates(whole)
    values[SEX == 1, 1] = 1
    anchors = file_of({own.label: bank[own.label] for own in whole.xsi})
    again = estimates(anchored(tmp_path, script, anchors, values))
    del bank["item Q2 sex 1"]
    assert again == pytest.approx(bank, abs=1e-9)


def test_anchored_slopes_follow_their_comments_too(tmp_path):
    script = f"{HEAD} set constraints=cases; model item ! scoresfree; import anchor_tau << a.tau;"
    data, anchors = lines(SEX, responses(q2=1)), "2 .7 /* item Q2 */\n3 1.25 /* item Q3 */\n"
    found = lowered(tmp_path, script, data, d_lab=LABELS, a_tau=anchors)
    assert estimates(found, True) == pytest.approx({"item Q3": 1.25})


def test_a_port_has_the_anchors_of_the_run(tmp_path):
    anchored(tmp_path, "model item;", file_of(BANK), responses(q2=1))
    (script := tmp_path / "s.cqc").write_text(
        f"datafile d.dat; {HEAD} model item; {IMPORT} estimate;"
    )
    irtlang.port(script, tmp_path / "out")
    values = irtlang.fit(tmp_path / "out/s.irt", tmp_path / "out/s.csv", backend="numpy").values
    wanted = [-1.5, -0.5, 0, 0.5, -sum(BANK.values())]
    assert [values[f"item[Q{k}]"] for k in (1, 3, 4, 5, 6)] == pytest.approx(wanted)


def test_an_anchored_mean_alone_sets_the_origin_by_default(tmp_path):
    script, data = "format responses 1-6; model item;", lines(responses())
    free = lowered(tmp_path, script, data)
    script += "import anchor_reg_coefficients << a.reg;"
    moved = lowered(tmp_path, script, data, a_reg="1 0 1.5")
    assert n_parameters(moved) == n_parameters(free) == 7
    assert fitted(moved).deviance == pytest.approx(fitted(free).deviance, abs=1e-4)
    both = lowered(tmp_path, f"set constraints=items; {script}", data, a_reg="1 0 1.5")
    assert n_parameters(both) == 6 and "although a constant is anchored" in notices(both)


def test_a_system_file_keeps_the_reading_under_which_it_was_estimated(tmp_path):
    script = f"{HEAD} model item; import anchor_reg_coefficients << a.reg; {IMPORT}"
    files = {"d_lab": LABELS, "a_reg": "1 0 0", "a_prm": "3 .5 /* item Q3 */"}
    found = lowered(tmp_path, script, lines(SEX, responses(q2=1)), **files)
    stored = found.stored()
    assert lower(found.analysis, stored).xsi == found.xsi
    del stored["<checked>"]  # as the first release wrote it
    early = lower(found.analysis, stored)
    assert early.constraints == "items"
    assert [own.label for own in early.xsi if own.anchored] == ["item Q4"]


def test_itanal_names_the_group_before_the_item(tmp_path):
    (tmp_path / "d.dat").write_text(lines(SEX, responses()))
    (tmp_path / "d.lab").write_text(LABELS)
    script = f"datafile d.dat; {HEAD} model item - sex + item*sex; estimate; itanal;"
    (tmp_path / "s.cqc").write_text(script)
    headings = re.findall(r"^\S+:\d.*\)", irtlang.run(tmp_path / "s.cqc").screen, re.MULTILINE)
    assert headings == [f"sex:{g} ({g}) item:{k} (Q{k})" for k in range(1, 7) for g in (1, 2)]


@pytest.mark.parametrize(
    "use", ["model item + g", 'model item; regression g; categorise g("1":"2":"9")']
)
def test_a_level_that_looks_like_a_missing_code_is_real(tmp_path, use):
    data = lines(np.resize([1, 2, 9], 160), responses())
    assert n_parameters(lowered(tmp_path, f"format g 1 responses 2-7; {use};", data)) == 9


def test_records_whose_pid_is_a_missing_marker_are_cases_of_their_own(tmp_path):
    pids = ["NA "] * 3 + [f"{k:03}" for k in range(157)]
    found = lowered(tmp_path, "format pid 1-3 responses 4-9; model item;", lines(pids, responses()))
    assert len(found.cases) == 160 and "blank in 3 records" in notices(found)
