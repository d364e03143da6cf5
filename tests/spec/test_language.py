"""From text to meaning."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import pytest

from irtlang.spec import parse_spec
from irtlang.spec.keywords import RULES
from irtlang.spec.values import Reference, Run, Term, Variable, Word

EVERYTHING = """\
title "Computer literacy, grade 12";
id student ! per=rater;
weight w ! kind=frequency;
items q1 to q31, extra;
itemset complex = q16 to q31;
missing -97, -99 to -98 ! reason="omitted";
codes 0 to 4;
key (a, c) ! items(q1, q2);
recode (0,1,2) (0,0,1) ! items(q4);
select age >= 15;
unreached -97, "" ! by=booklet, except_first;
combine c1 = q20 to q22;
drop q30, extra;
require ! responses=3;
collapse ! items(complex), below=200;
score (0,1,2) (0,.5,1) ! dimension=reading;
model item + item*step - sex + numeric(length);
family 2pl ! items(complex);
dimension reading ! items(q1 to q9), independent;
population country*cycle ! reference=AUS*2015;
regression age, factor(school), x1 to x5 ! by=country, valid(-99);
constraint cases;
properties "items.csv";
design "a.csv";
anchor "2015/parameters.csv" ! items(complex);
property length = (3, 5) ! items(q1, q2);
fix item[q1] - 2*item*step[q3,1] = 0.5;
equal slope[q1], slope[q2];
start mean[reading]@AUS*2015 = -1;
prior guess ~ beta(5, 17);
free ! items(q7), by=country, levels(DEU, FRA);
free mean, variance;
estimate ! nodes=41, stderr=none;
"""


def plain(value):
    """A value as strings, lists and dicts, without spans or fields left at their defaults."""
    match value:
        case Word():
            return value.text
        case Run():
            return f"{value.first.text}..{value.last.text}"
        case Variable():
            return f"{value.treat_as}({value.name.text})" if value.treat_as else value.name.text
        case Term():
            return ("-" if value.sign < 0 else "") + "*".join(map(plain, value.variables))
        case Reference():
            return value.kind, value.levels, value.group
        case tuple():
            return [plain(each) for each in value]
    if not dataclasses.is_dataclass(value):
        return value
    return {
        field.name: plain(getattr(value, field.name))
        for field in dataclasses.fields(value)
        if field.compare and getattr(value, field.name) != field.default
    }


def meaning(text):
    return plain(parse_spec(f"items q1 to q9; {text}", folder=Path("specs")))


MEAN, SLOPE = (("mean",), (), None), (("slope",), (), None)
A, B = (("slope",), ("a",), None), (("slope",), ("b",), None)


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("items a b, c to e;", ["a", "b", "c..e"]),
        ("ITEMS (a TO c);", ["a..c"]),
        ("items q_1 q.2 3rd 4 größe e\u0301;", ["q_1", "q.2", "3rd", "4", "größe", "e\u0301"]),
        ("""items "q-1" 'a "b"' “c; d” ‘#e’;""", ["q-1", 'a "b"', "c; d", "#e"]),
        ("items id score model weight, to;", ["id", "score", "model", "weight", "to"]),
        ("items a\n  score b\nmodel\nc,\nkey d;", ["a", "score", "b", "model", "c", "key", "d"]),
        ("\ufeffitems\xa0a /* ; */ b # ;\r\n c;;", ["a", "b", "c"]),
        ("items all; itemset all = x, Few; itemset few = a to c;", ["x", "a..c"]),
        ("items a; items a;", ["a"]),
    ],
)
def test_items(text, items):
    assert plain(parse_spec(text)) == {"items": items}


@pytest.mark.parametrize(
    ("text", "field", "expected"),
    [
        ('title "A; b";', "title", "A; b"),
        ("id id;", "id", {"column": "id"}),
        ("id p ! PER=(a, b);", "id", {"column": "p", "per": ["a", "b"]}),
        ("weight weight ! kind=Frequency;", "weight", {"column": "weight", "kind": "frequency"}),
        ('codes -1 .5, A "";', "codes", [{"codes": ["-1", ".5", "A", ""]}]),
        ("codes 0 to 1 ! item=q1;", "codes", [{"codes": ["0", "1"], "items": ["q1"]}]),
        ("codes 0 1; codes 1.0, 0;", "codes", [{"codes": ["0", "1"]}]),
        ("missing 9,−99 to -98;", "missing", [{"codes": ["9", "-99", "-98"]}]),
        (
            "missing . ! column(age) reason=omitted;",
            "missing",
            [{"codes": ["."], "columns": ["age"], "reason": "omitted"}],
        ),
        ("codes a b; key (a, b, a);", "keys", [{"answers": ["a", "b", "a"]}]),
        ("recode (0 to 1) (1 to 0);", "recodes", [{"old": ["0", "1"], "new": ["1", "0"]}]),
        ("collapse (0,1) (3,4);", "collapses", [{"groups": [["0", "1"], ["3", "4"]]}]),
        ("collapse ! below=20;", "collapses", [{"below": 20}]),
        ("score (a b) (0 .5);", "scores", [{"codes": ["a", "b"], "scores": [0, 0.5]}]),
        (
            "itemset s = q2 to q4; score ! items(s), per_step=5e-1;",
            "scores",
            [{"items": ["q2..q4"], "per_step": 0.5}],
        ),
        ("model step;", "model", {"terms": ["step"]}),
        (
            "model -item+item*step-sex + Numeric(n) ! missing=level;",
            "model",
            {"terms": ["-item", "item*step", "-sex", "numeric(n)"], "missing": "level"},
        ),
        ("family 2PL; family gpcm;", "families", [{"name": "2pl"}]),
        ("dimension d ! independent;", "dimensions", [{"name": "d", "independent": True}]),
        (
            "population a*b ! reference=AUS*-1;",
            "population",
            {"columns": ["a", "b"], "reference": "AUS*-1"},
        ),
        (
            "regression age weight + a*b, factor(s) x1 to x5 ! valid(-99);",
            "regressions",
            [{"terms": ["age", "weight", "a*b", "factor(s)", "x1..x5"], "valid": [-99]}],
        ),
        ("constraint items;", "constraint", {"kind": "items"}),
        (r'anchor "old\new.csv";', "anchors", [{"path": Path("specs/old/new.csv")}]),
        ("properties items.csv;", "property_file", {"path": Path("specs/items.csv")}),
        ("property n = (3, 5);", "properties", [{"name": "n", "values": ["3", "5"]}]),
        ("fix mean = -1;", "fixes", [{"terms": [[1, MEAN]], "value": -1}]),
        ("fix -2*mean = 1;", "fixes", [{"terms": [[1, MEAN]], "value": -0.5}]),
        ("fix slope[a] = 2*slope[b];", "fixes", [{"terms": [[1, A], [-2, B]], "value": 0}]),
        ("fix slope[a] -2*slope[b] + 1 = 3;", "fixes", [{"terms": [[1, A], [-2, B]], "value": 2}]),
        ("equal slope[a] slope[b];", "equals", [{"parameters": [A, B]}]),
        ("start slope = -1.5;", "starts", [{"parameter": SLOPE, "value": -1.5}]),
        ("prior slope ~ flat;", "priors", [{"parameter": SLOPE, "distribution": "flat"}]),
        (
            "prior slope ~ logit_normal(-1, 2);",
            "priors",
            [{"parameter": SLOPE, "distribution": "logitnormal", "arguments": [-1, 2]}],
        ),
        ("free ! by=c, levels(A*1, B);", "frees", [{"by": "c", "levels": ["A*1", "B"]}]),
        ("free mean; free slope, mean;", "released", [MEAN, SLOPE]),
        ("estimate ! nodes=9; estimate ! seed=0 nodes=9;", "settings", {"nodes": 9, "seed": 0}),
    ],
)
def test_statements(text, field, expected):
    assert meaning(text)[field] == expected


@pytest.mark.parametrize(
    ("text", "kind", "levels", "group"),
    [
        ("item*step[q3, 0-2 ]", ("item", "step"), ("q3", "0-2"), None),
        ("sex[−1]", ("sex",), ("-1",), None),
        ('slope["a, b]",my scale]', ("slope",), ("a, b]", "my scale"), None),
        ("mean[reading]@AUS*2015", ("mean",), ("reading",), "AUS*2015"),
        ('mean@"New Zealand"', ("mean",), (), "New Zealand"),
        ("mean@-1", ("mean",), (), "-1"),
        ("regression[age*sex,reading]", ("regression",), ("age*sex", "reading"), None),
        ("regression[school=3]", ("regression",), ("school=3",), None),
        ("regression[missing(age)]", ("regression",), ("missing(age)",), None),
        ("rater[O'Brien #2]", ("rater",), ("O'Brien #2",), None),
        ("format*numeric(length)[mc]", ("format", "numeric(length)"), ("mc",), None),
    ],
)
def test_parameter_references(text, kind, levels, group):
    assert meaning(f"fix {text} = 1;")["fixes"] == [
        {"terms": [[1, (kind, levels, group)]], "value": 1}
    ]


def test_long_data():
    assert plain(parse_spec("id p; responses rating ! item=task;")) == {
        "id": {"column": "p"},
        "responses": {"column": "rating", "item": "task"},
    }


def test_the_order_of_statements_does_not_matter():
    assert parse_spec("\n".join(reversed(EVERYTHING.splitlines()))) == parse_spec(EVERYTHING)


@pytest.mark.parametrize("keyword", RULES)
def test_the_example_in_each_hint_is_a_good_statement(keyword):
    needs = {
        "items": "",
        "responses": "id p;",
        "key": "items a to z; codes a c d;",
        **dict.fromkeys(
            ("prerequisite", "structure", "standard", "subject", "mastery"),
            'items a to z; qmatrix "q.csv";',
        ),
        "regression": "items a to z; population country;",
        "facet": "items a to z; model item + mode;",
    }
    parse_spec(needs.get(keyword, "items a to z;") + RULES[keyword].form.example)


def test_parsing_loads_no_numeric_library():
    script = (
        "import sys; from irtlang.spec import parse_spec; parse_spec('items a;');"
        "assert not {'numpy', 'pandas', 'jax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
