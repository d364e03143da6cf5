"""How a script's data, codes and imports are read, and what is refused."""

import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import irtlang
from irtlang.conquest.lowering.model import lower, outline
from irtlang.data.reading import read_table
from irtlang.data.writing import csv_bytes
from irtlang.grammar.diagnostics import Refusal
from irtlang.spec.printing import print_spec
from tests.lowering_support import analysis_of, lines, lowered, marks, notices

N = 40
VALUES = marks(1, [2, 3, 2, 3], N)
PID = np.arange(100, 100 + N)
PLAIN = "format pid 1-3 responses 4-7; model item + item*step;"
CSV = "datafile d.csv ! filetype=csv, pid=id, responses=q1 to q4; model item + item*step;"
FRAME = pd.DataFrame(VALUES, columns=["q1", "q2", "q3", "q4"]).assign(id=PID)


def scores(found):
    """(cases in ConQuest's order, generalised items), with -1 where there is no response."""
    table = np.full((len(found.cases), len(found.gins)), -1.0)
    for g, gin in enumerate(found.gins):
        given = found.responses(gin)
        table[given.persons, g] = [gin.categories[k].scores[0] for k in given.categories]
    by_fit = np.diff(found.bound.encoded.everyone.responses.indptr)
    assert by_fit.tolist() == (table[:, [bool(g.cells) for g in found.gins]] >= 0).sum(1).tolist()
    return table[found.cases.persons]


def changed(cells):
    values = VALUES.astype(object)
    for place, code in cells.items():
        values[place] = code
    return values


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n") + "\r\n  \r\n\x1a",
        lambda text: text.rstrip(),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", " Jörg\n").encode("cp1252"),
    ],
)
def test_fixed_width_as_people_save_it(tmp_path, saved):
    assert (scores(lowered(tmp_path, PLAIN, saved(lines(PID, VALUES)))) == VALUES).all()


def test_ranges_overlaps_and_wide_responses(tmp_path):
    wide = np.char.rjust((5 * VALUES).astype(str), 2)
    script = """format first 1-2 responses 1-4,6-9 (a2); score (0,5,10) (0,1,2); group first;
        model item + item*step;"""
    found = lowered(tmp_path, script, lines(wide[:, :2], ["-"] * N, wide[:, 2:]))
    assert (scores(found) == VALUES).all()
    assert found.cases.variables["first"].labels == ("0", "5")


def test_short_lines_blanks_and_dots(tmp_path):
    data = lines(PID, changed({(0, 3): "", (1, 0): " ", (2, 0): "."}))
    assert (
        scores(lowered(tmp_path, PLAIN, data)) == changed({(0, 3): -1, (1, 0): -1, (2, 0): -1})
    ).all()
    for respmiss, blank, dot in (("none", 0, 0), ("dot", 0, -1), ("blank", -1, 0)):
        found = lowered(tmp_path, PLAIN + f"set respmiss={respmiss}; key 1212 ! 1;", data)
        assert scores(found)[[0, 1, 2], [3, 0, 0]].tolist() == [blank, blank, dot]
        assert irtlang.check(print_spec(found.spec), found.frame()).n_parameters == 5


@pytest.mark.parametrize("encoding", ["bytes", "letters", "cp1252"])
def test_names_with_accents_before_the_responses(tmp_path, encoding):
    names = ["Jörg " if encoding == "bytes" else "Jörg  ", *["Anna  "] * (N - 1)]
    data = lines(names, VALUES).encode("cp1252" if encoding == "cp1252" else "utf-8")
    found = lowered(tmp_path, "format name 1-6 responses 7-10; model item + item*step;", data)
    assert (scores(found) == VALUES).all()
    assert found.cases.variables["name"].labels == ("Anna", "Jörg")


def test_pid_joins_records_and_orders_cases_as_text(tmp_path):
    pid = np.char.ljust((np.arange(N) * 3 + 1).astype(str), 3)
    data = lines(pid, VALUES[:, :2]) + lines(pid, ["  "] * N, VALUES[:, 2:])
    found = lowered(tmp_path, PLAIN, data)
    assert found.cases.pid[:3] == ["1", "10", "100"]
    assert (scores(found) == VALUES[np.argsort(pid)]).all()
    assert not found.notices


def test_a_repeated_pid_is_one_case_unless_the_script_says_otherwise(tmp_path):
    data = lines(np.minimum(PID, PID[-2]), VALUES)
    joined, apart = (lowered(tmp_path, PLAIN + x, data) for x in ("", "set uniquepid=yes;"))
    assert (len(joined.cases), len(apart.cases)) == (N - 1, N)
    assert joined.bound.sample.lengths[-1] == 8
    assert "uniquepid=yes" in notices(joined)


def test_a_case_without_responses_stays_in_the_list(tmp_path):
    found = lowered(tmp_path, PLAIN, "099\n" + lines(PID, VALUES))
    assert (len(found.cases), len(found.bound.sample)) == (N + 1, N)


def test_codes_that_a_spec_would_take_for_one(tmp_path):
    raw = np.array(["01", " 1", "NA"])[VALUES]
    script = """format responses 1-8 (a2); recode (01, 1, NA) (0, 1, 2); model item + item*step;"""
    found = lowered(tmp_path, script, lines(raw))
    assert (scores(found) == VALUES).all()
    assert (found.bound.sample.responses.toarray() - 1 == VALUES).all()


def test_signs_survive_a_csv_file(tmp_path):
    raw = np.array(["00", "-0", " +"])[VALUES]
    script = """format g 1 responses 2-9 (a2); recode ("-0", "+") (1, 2);
        model item + g + item*step;"""
    found = lowered(tmp_path, script, lines(np.array(["-", "+"])[PID % 2], raw))
    (tmp_path / "ported.csv").write_bytes(csv_bytes(found.frame()))
    ported = irtlang.check(print_spec(found.spec), tmp_path / "ported.csv")
    assert (scores(found).reshape(N, 4, 2).max(axis=2) == VALUES).all()
    assert ported.n_parameters == len(found.xsi) + 2


def test_recodes_apply_in_order(tmp_path):
    script = PLAIN + "recode (1,2,3) (0,1,2); recode (0,1,2) (0,0,1) ! item(2);"
    found = lowered(tmp_path, script, lines(PID, VALUES + 1))
    assert (scores(found)[:, 1] == (VALUES[:, 1] == 2)).all()
    assert "an earlier `recode`" in notices(found)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (FRAME.to_csv(index=False), ""),
        (FRAME.astype({"q2": float}).to_csv(index=False, sep=";"), ""),
        (FRAME.to_csv(index=False, header=False), "header=no, pid=v5, responses=v1 to v4"),
    ],
)
def test_csv(tmp_path, data, options):
    script = CSV.replace("pid=id, responses=q1 to q4", options) if options else CSV
    assert (scores(lowered(tmp_path, script, data)) == VALUES).all()


def test_declared_missing_values_of_an_spss_file_are_no_scores(tmp_path):
    frame = FRAME.astype(float)
    frame.loc[0, "q1"], frame.loc[1, "q2"], frame.loc[2, "q2"] = 9, 7, 8
    ranges = {"q1": [9], "q2": [{"lo": 6, "hi": 8}]}
    pyreadstat.write_sav(frame, tmp_path / "d.sav", missing_ranges=ranges)
    expected = changed({(0, 0): -1, (1, 1): -1, (2, 1): -1})
    script = CSV.replace("d.csv", "d.sav").replace("=csv", "=spss")
    assert (scores(lower(analysis_of(tmp_path, script, {}))) == expected).all()
    table = read_table(tmp_path / "d.sav")
    assert table.text("q2").to_pylist()[:3] == [str(VALUES[0, 1]), None, None]


def test_the_stored_files_stand_in_for_those_on_disk(tmp_path):
    script = PLAIN + "labels << t.lab; import anchor_parameters << a.prm;"
    first = lowered(tmp_path, script, lines(PID, VALUES), t_lab="===> item\n2 two", a_prm="1 0.5")
    stored = json.loads(json.dumps(first.stored()))
    for path in tmp_path.iterdir():
        path.unlink()
    again = lower(first.analysis, stored)
    assert (again.spec, again.xsi, again.gins) == (first.spec, first.xsi, first.gins)
    assert again.frame().equals(first.frame())


def test_the_spec_is_one_that_a_person_would_write(tmp_path):
    letters = np.array(list("abc"))[VALUES].astype(object)
    letters[0, 0] = "9"
    script = """format pid 1-3 sex 4 responses 5-8; codes a,b,c; key bcbc ! 1; labels << t.lab;
        model item - sex;"""
    labels = "===> item\n1 add\n2 take\n3 Add\n===> sex\n0 girl\n1 boy\n"
    found = lowered(tmp_path, script, lines(PID, PID % 2, letters), t_lab=labels)
    expected = """id pid; items add, take, Add_2, item4; missing 9; codes a, b, c; key (b, c, b, c);
        recode (0, 1) (girl, boy) ! columns(sex); model item - sex; constraint items;"""
    assert found.spec == irtlang.check(expected)
    assert found.frame()["add"].tolist() == letters[:, 0].tolist()


def test_an_outline_needs_no_data(tmp_path):
    script = PLAIN + "codes 0,1,2; score (0,1,2) (0,.5,1) ! items(2,4); set constraints=cases;"
    without = outline(analysis_of(tmp_path, "datafile d.dat;" + script, {}))
    assert without.spec == lowered(tmp_path, script, lines(PID, VALUES)).spec


def test_a_regressor_that_looks_like_a_missing_code_is_used_with_a_notice(tmp_path):
    script = "format age 1-2 responses 3-6; model item + item*step; regression age;"
    found = lowered(tmp_path, script, lines([99, *(10 + PID[1:] % 3)], VALUES))
    assert found.bound.sample.covariates[0, 0] == 99
    assert "dropcases 99 ! age" in notices(found)


FACETS = "format x 1 responses 2-5; "
BLANK_X = lines([" ", *PID[1:] % 2], VALUES)
WITH_X = lines(PID % 2, VALUES)


@pytest.mark.parametrize(
    ("script", "data", "expected"),
    [
        (FACETS + "model item + step; regression x;", BLANK_X, "line 1.*dropcases blank, dot ! x"),
        (FACETS + "model item + step; caseweight x;", BLANK_X, "dropcases blank, dot ! x"),
        (FACETS + "model item + step + x;", BLANK_X, "dropcases blank, dot ! x"),
        (FACETS + "model item + step; regression x;", lines(["m"] * N, VALUES), "categorise x"),
        (FACETS + "model item + step; keepcases 7 ! x;", WITH_X, "leaves no case"),
        (FACETS + "model item + step; codes a, b;", WITH_X, "no valid response"),
        (FACETS + "model item + step + x; regression x;", WITH_X, "both a main effect"),
        (FACETS + "model item + step; set constraints=none;", WITH_X, "set constraints=cases"),
        (FACETS + "model item + step; recode (0) (1) ! item(1), x(0);", WITH_X, "or those in any"),
        (
            FACETS + "model item + x + step ! bock; set constraints=none;",
            WITH_X,
            "set constraints=cases",
        ),
        (PLAIN, lines(PID, changed({(4, 1): "m"})), "`m`.*line 5.*`codes`"),
        (PLAIN + "recode (2) (0); recode (2) (1) ! item(2);", None, "in different ways"),
        (PLAIN + "key 1111 ! 1; key 1xxx ! 2;", None, "two keys"),
        (PLAIN + "score (0,1,2) (0,1,2) () ! items(1-2);", None, r"delete ! item\(3\)"),
        (PLAIN + "score (0,1,2) (0,1,2) (0,1,2);", None, "set constraints=cases"),
        (PLAIN + "import anchor_parameters << far.prm;", None, "line 2 of far.prm.*5 numbered"),
        (PLAIN + "import anchor_parameters << odd.prm;", None, "`item` on line 1 of odd.prm"),
        (PLAIN + "import designmatrix << a.des;", None, "2 rows.*10 categories"),
        ("format responses 1-2 / responses 1-2; model item;", "01\n10\n11\n", "each case takes 2"),
        (PLAIN, "\n", "is empty"),
    ],
)
def test_refusals(tmp_path, script, data, expected):
    files = {"far_prm": "1 0\n6 0", "odd_prm": "1 0 item one", "a_des": "1\n0\n-1"}
    with pytest.raises(Refusal, match=f"(?s){expected}") as refused:
        lowered(tmp_path, script, data or lines(PID, VALUES), **files)
    assert "`fix" not in str(refused.value)
