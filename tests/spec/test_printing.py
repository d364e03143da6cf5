"""A printed spec means what the spec meant."""

import dataclasses
import random
import re
from collections import defaultdict
from pathlib import Path

import pytest

from irtlang import Refusal
from irtlang.spec import parse_spec, values
from irtlang.spec.keywords import RULES
from irtlang.spec.printing import Comment, print_spec
from tests.support import ROOT

# NAME is any name, NAMES and CODES are lists, and REAL is a number above 0.
STATEMENTS = """\
title NAME;
weight NAME;
weight NAME ! kind=frequency;
missing CODES;
missing -99 to -90, "" ! reason=NAME, items(NAMES);
missing CODES ! columns(NAMES, NAME to NAME);
codes 0 to 7, NAME ! items(shared);
recode (NAME, "") (NAME, 1) ! items(shared);
recode (NAME) (NAME) ! columns(NAMES);
key (CODES) ! items(NAME to NAME);
missing CODES ! wrong;
select NAME != 1 to 9, CODES;
select NAME >= -REAL;
unreached CODES;
unreached "" ! items(shared), by=NAME, except_first;
combine NAME = shared, NAME to NAME;
drop shared, again;
drop NAMES;
require ! responses=3;
require ! responses=1;
collapse (0, 1) (NAME, NAME);
collapse ! items(shared, again), below=20;
score (NAME, NAME) (-REAL, REAL) ! apart, items(NAMES);
score ! per_step=REAL, dimension=first;
family 2pl ! items(shared);
family graded;
dimension NAME ! items(shared), independent;
property NAME = NAME ! items(NAMES);
property NAME = (CODES);
properties "tables/items 1.csv";
design "../a.csv";
anchor "/results/2015" ! items(NAMES);
model - NAME + item*step*NAME - numeric(NAME) + factor(NAME)*NAME ! missing=level;
model item + NAME ! categories=observed;
sample ! clusters=country*school, strata=region;
sample ! replicates(NAMES), factors(0.5, 0.5, 0.75), samples=none;
sample ! replicates=rw, method=fay, fay=0;
sample ! zones=NAME, halves=NAME;
model item + mode + sex; facet mode ! of=test; facet sex ! of=persons;
population NAME*NAME ! reference=NAME*NAME, missing=drop;
regression NAME, NAME*factor(NAME), NAME to NAME ! missing=indicator, valid(-REAL, 9);
population g ! reference=NAME; regression NAMES ! by=g;
constraint items;
constraint none;
fix NAME[NAME, NAME]@NAME = -REAL;
fix -REAL*item[NAME] + numeric(NAME)*NAME - slope[NAME] + REAL*step = REAL ! items(NAMES);
equal slope[NAME], variance@NAME*NAME ! items(shared);
equal NAME;
start mean[NAME] = -REAL ! items(NAMES);
start slope = REAL;
prior guess[NAME] ~ beta(5, 17) ! items(NAMES);
prior NAME ~ normal(-REAL, REAL);
prior slope ~ flat;
free ! items(NAMES), by=NAME, levels(NAME, NAME*NAME);
free slope ! by=NAME;
free mean, NAME[NAME];
free ! by=g*h, shared;
population g; free ! misfit; weight ! senate;
population g; free ! misfit, rmsd=0.2, by=g, levels(NAMES), apart, items(NAMES);
anchor "a" ! release, rmsd=0.2, displacement=REAL;
regression NAMES ! components=0.8;
population g; scale ! mean=-REAL, sd=REAL, reference(a*1, NAME), anew, dimension=first;
scale ! intercept=REAL, slope=REAL, cuts(-1, 2.5), levels(NAME, NAME, 3), probability=0.5;
estimate ! nodes=41, iterations=7, starts=3, seed=0, stderr=none;
""".splitlines()
OPENINGS = [
    "items NAME to NAME, NAMES;",
    "items shared, NAME to NAME; id NAME ! per(NAME, NAME);",
    "id NAME; responses NAME ! item=NAME;",
]
# These exclude most of the statements above, and each other.
DISCRETE = [
    "classes 3; regression NAMES;",
    "classes 2 to 5 ! bootstrap=99; family 2pl;",
    'qmatrix "q.csv"; structure independent; mastery ! threshold=0.8; subject NAME = NAMES;',
    "attribute NAME ! items(shared); attribute NAME; prerequisite NAMES ! of(NAME to NAME);"
    "structure higher_order; standard NAME = NAMES, NAME to NAME; mastery ! threshold=0.5;"
    "subject NAME = NAMES ! cuts(1, 3), levels(NAME, NAME, NAME); family dina;",
]
PIECES = [
    *("q", "1", "007", "-97", "+1", "1e5", ".5", "1,5", "to", "TO", "set1", "first_items", "ü"),
    *("e\u0301", "读", "id", "model", "items", "score", "numeric(x)", "/*", "*/", "\N{MINUS SIGN}"),
    *" \t.-_*#;,!=()[]@~%\\'“’\u200b\xa0\x0c",
]


def generated(rng):
    used = {"", "shared", "again", "first"}

    def name(_=None):
        text = ""
        while text.strip().casefold() in used:
            text = "".join(rng.choices(PIECES, k=rng.choice([1, 1, 2, 3, 6])))
        used.add(text.strip().casefold())
        return (
            "'" + text.replace("“", '"') + "'" if "“" in text and "'" not in text else f'"{text}"'
        )

    def filled(found):
        if found[0] == "REAL":
            return repr(rng.choice([1.0, 0.1 + 0.2, rng.lognormvariate(0, 20)]))
        return ", ".join(map(name, range(1 if found[0] == "NAME" else rng.choice([1, 3, 25]))))

    lines = [rng.choice(OPENINGS), *rng.sample(STATEMENTS, 5), "codes CODES; dimension first;"]
    lines[1:] = [rng.choice(DISCRETE)] if rng.random() < 0.1 else lines[1:]
    lines.append("itemset shared = again, NAMES; itemset again = NAME;")
    return re.sub("NAMES|NAME|CODES|REAL", filled, "\n".join(lines))


@pytest.fixture(scope="module")
def specs():
    rng, found = random.Random(0), []
    while len(found) < 300:
        try:
            found.append(parse_spec(generated(rng), folder=Path("here")))
        except Refusal:  # two statements that contradict each other, or two spellings of a code
            continue
    return found


def test_generated_specs_survive_printing(specs):
    for spec in specs:
        text = print_spec(spec, folder=Path("here"))
        assert parse_spec(text, folder=Path("here")) == spec, text


def test_the_generated_specs_vary_every_field_of_every_statement(specs):
    """A new statement or option fails here until `STATEMENTS` has it, and so tests its printing."""
    seen = defaultdict(set)

    def visit(value):
        for part in value if isinstance(value, tuple) else ():
            visit(part)
        for field in dataclasses.fields(value) if dataclasses.is_dataclass(value) else ():
            seen[type(value), field.name].add(getattr(value, field.name))
            visit(getattr(value, field.name))

    visit(tuple(specs))
    kinds = [kind for kind in vars(values).values() if dataclasses.is_dataclass(kind)]
    constant = {
        f"{kind.__name__}.{field.name}"
        for kind in kinds
        if kind.__module__ == values.__name__ and kind is not values.Scoped
        for field in dataclasses.fields(kind)
        if field.compare and len(seen[kind, field.name]) < 2
    }
    assert constant == {"File.rows", "Misfit.misfit"}  # no text varies these


@pytest.mark.parametrize("path", sorted(ROOT.glob("specs/*/*.irt")), ids=lambda path: path.stem)
def test_the_examples_survive_printing(path):
    spec = parse_spec(path.read_text("utf-8"), folder=path.parent)
    text = print_spec(spec, folder=path.parent)
    assert parse_spec(text, folder=path.parent) == spec
    assert max(map(len, text.splitlines())) <= 100


def test_every_keyword_is_printed(specs):
    starts = {line.split(" ")[0] for spec in specs for line in print_spec(spec).split("\n")}
    assert starts >= set(RULES)


def test_the_layout():
    many = ", ".join(f"question{k}" for k in range(1, 12))
    spec = parse_spec(f"""
        fix item["q 1"] = .50; MODEL item+item*step-"sex"; family 2pl ! items({many});
        dimension "reading" ! items({many}); codes 0 1 2 3 4 "9" "a b"; items "q 1" to "to";
    """)
    comments = [
        Comment("As in the field trial.", spec.model),
        Comment("9 is an omission", "codes", beside=True),
        Comment("The end.\n\x1b[2J"),
    ]
    assert print_spec(spec, header="Fit it:\n  irtlang fit a b", comments=comments) == (
        """\
# Fit it:
#   irtlang fit a b

items "q 1" to "to";
itemset reading_items = question1, question2, question3, question4, question5, question6, question7,
    question8, question9, question10, question11;

codes 0 to 4, 9, "a b";  # 9 is an omission

dimension reading ! items(reading_items);

# As in the field trial.
model item + item*step - sex;
family 2pl ! items(reading_items);

fix item[q 1] = 0.5;

# The end.
# \\x1b[2J
"""
    )


@pytest.mark.parametrize("title", ["two\nlines", """it's "this\"""", "x" * 1001])
def test_text_that_no_spec_can_hold_is_refused(title):
    with pytest.raises(Refusal, match="cannot spell"):
        print_spec(dataclasses.replace(parse_spec("items a;"), title=title))
