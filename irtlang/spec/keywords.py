"""The table of statements. A new statement is a row here, a handler, and a field of `Spec`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from irtlang.grammar.diagnostics import Diagnostic, suggestion
from irtlang.grammar.syntax import Form, Shape, Statement, Token
from irtlang.spec import (
    coding,
    declarations,
    discrete,
    formulas,
    options,
    parameters,
    preparation,
    scales,
)
from irtlang.spec.lists import Context
from irtlang.spec.options import Options, Reader
from irtlang.spec.values import METHODS, Written

Handler = Callable[[Statement[Any], Options, Context], Written]


@dataclass(frozen=True, slots=True)
class Rule:
    form: Form
    handler: Handler
    readers: Mapping[str, Reader]


def _rule(shape: Shape, handler: Handler, example: str, /, **readers: Reader) -> Rule:
    aliases = [alias for alias, name in options.ALIASES.items() if name in readers]
    lists_names = declarations.items, preparation.drop, discrete.prerequisite
    lists_codes = shape == "LISTING" and handler not in lists_names
    return Rule(
        Form(shape, example, frozenset([*readers, *aliases]), lists_codes), handler, readers
    )


_ITEMS: dict[str, Reader] = {"items": options.items}

RULES: Mapping[str, Rule] = {
    "title": _rule("SINGLE", declarations.title, 'title "Reading, grade 4";'),
    "id": _rule("SINGLE", declarations.person_id, "id student;", per=options.names),
    "weight": _rule(
        "OPTIONAL",
        declarations.weight,
        "weight w;",
        kind=options.choice("sampling", "frequency"),
        senate=options.flag,
    ),
    "sample": _rule(
        "SETTINGS",
        declarations.sample,
        "sample ! clusters=school, strata=region;",
        clusters=options.crossed,
        strata=options.crossed,
        replicates=options.columns,
        method=options.choice(*METHODS),
        fay=options.real,
        factors=options.numbers,
        zones=options.name,
        halves=options.name,
        samples=options.crossed,
    ),
    "responses": _rule(
        "SINGLE", declarations.responses, "responses rating ! item=task;", item=options.name
    ),
    "items": _rule("LISTING", declarations.items, "items q1 to q20, extra;"),
    "itemset": _rule("DEFINITION", declarations.itemset, "itemset trend = q1 to q9;"),
    "codes": _rule("LISTING", coding.codes, "codes 0, 1, 2 ! items(q1 to q5);", **_ITEMS),
    "missing": _rule(
        "LISTING",
        coding.missing,
        'missing 9, -97 ! reason="omitted";',
        **_ITEMS,
        columns=options.columns,
        reason=options.text,
        wrong=options.flag,
    ),
    "key": _rule("LISTING", coding.key, "key (a, c, d) ! items(q1 to q3);", **_ITEMS),
    "recode": _rule(
        "LISTING",
        coding.recode,
        "recode (0,1,2) (0,0,1) ! items(q4);",
        **_ITEMS,
        columns=options.columns,
    ),
    "select": _rule("CONDITION", preparation.select, "select age >= 15;"),
    "unreached": _rule(
        "LISTING",
        preparation.unreached,
        "unreached 9 ! by=booklet;",
        **_ITEMS,
        by=options.name,
        except_first=options.flag,
    ),
    "combine": _rule("DEFINITION", preparation.combine, "combine c1 = c1a to c1d;"),
    "drop": _rule("LISTING", preparation.drop, "drop q7, q9;"),
    "require": _rule(
        "SETTINGS", preparation.require, "require ! responses=3;", responses=options.whole(1)
    ),
    "collapse": _rule(
        "LISTING", coding.collapse, "collapse (0,1) ! items(q4);", **_ITEMS, below=options.whole(1)
    ),
    "score": _rule(
        "LISTING",
        coding.score,
        "score (0,1,2) (0,.5,1) ! items(q5);",
        **_ITEMS,
        per_step=options.positive,
        dimension=options.name,
        apart=options.flag,
    ),
    "model": _rule(
        "FORMULA",
        formulas.model,
        "model item + item*step - sex;",
        missing=options.choice("drop", "level"),
        categories=options.choice("shared", "observed"),
    ),
    "facet": _rule(
        "SINGLE", declarations.facet, "facet mode ! of=test;", of=options.choice("test", "persons")
    ),
    "family": _rule("SINGLE", declarations.family, "family 2pl ! items(q1 to q9);", **_ITEMS),
    "dimension": _rule(
        "SINGLE",
        declarations.dimension,
        "dimension reading ! items(q1 to q9);",
        **_ITEMS,
        independent=options.flag,
    ),
    "population": _rule(
        "SINGLE",
        declarations.population,
        "population country*cycle ! reference=AUS*2015;",
        reference=options.label,
        missing=options.choice("drop", "group"),
    ),
    "regression": _rule(
        "PREDICTORS",
        formulas.regression,
        "regression age, factor(school) ! by=country;",
        by=options.name,
        missing=options.choice("drop", "indicator"),
        valid=options.numbers,
        components=options.share(whole=True),
    ),
    "constraint": _rule("SINGLE", declarations.constraint, "constraint cases;"),
    "properties": _rule("SINGLE", declarations.file, 'properties "items.csv";'),
    "design": _rule("SINGLE", declarations.file, 'design "design.csv";'),
    "anchor": _rule(
        "SINGLE",
        declarations.file,
        'anchor "2015/parameters.csv";',
        **_ITEMS,
        release=options.flag,
        rmsd=options.share(whole=True),
        displacement=options.positive,
    ),
    "property": _rule(
        "DEFINITION",
        declarations.item_property,
        "property format = mc ! items(q1 to q9);",
        **_ITEMS,
    ),
    "fix": _rule("EQUATION", parameters.fix, "fix item[q3] = 0.5;", **_ITEMS),
    "equal": _rule("REFERENCES", parameters.equal, "equal slope[q1], slope[q2];", **_ITEMS),
    "start": _rule("ASSIGNMENT", parameters.start, "start slope[q1] = 1.5;", **_ITEMS),
    "prior": _rule("PRIOR", parameters.prior, "prior guess ~ beta(5, 17);", **_ITEMS),
    "free": _rule(
        "REFERENCES",
        parameters.free,
        "free ! items(q7), by=country;",
        **_ITEMS,
        by=options.label,
        levels=options.labels,
        shared=options.flag,
        misfit=options.flag,
        rmsd=options.share(whole=False),
        apart=options.flag,
    ),
    "scale": _rule(
        "SETTINGS",
        scales.scale,
        "scale ! mean=500, sd=100;",
        mean=options.real,
        sd=options.positive,
        reference=options.labels,
        anew=options.flag,
        intercept=options.real,
        slope=options.positive,
        dimension=options.name,
        cuts=options.numbers,
        levels=options.labels,
        probability=options.share(whole=False),
    ),
    "classes": _rule("LISTING", discrete.classes, "classes 3;", bootstrap=options.whole(19, 9999)),
    "attribute": _rule("SINGLE", discrete.attribute, "attribute borrow ! items(q1, q4);", **_ITEMS),
    "qmatrix": _rule("SINGLE", declarations.file, 'qmatrix "q.csv";'),
    "prerequisite": _rule(
        "LISTING", discrete.prerequisite, "prerequisite count ! of(add);", of=options.columns
    ),
    "structure": _rule("SINGLE", discrete.structure, "structure higher_order;"),
    "standard": _rule("DEFINITION", discrete.standard, "standard fractions = borrow, simplify;"),
    "subject": _rule(
        "DEFINITION",
        discrete.subject,
        "subject maths = fractions, geometry ! cuts(3, 6);",
        cuts=options.numbers,
        levels=options.labels,
    ),
    "mastery": _rule(
        "SETTINGS", discrete.mastery, "mastery ! threshold=0.8;", threshold=options.positive
    ),
    "estimate": _rule(
        "SETTINGS",
        declarations.estimate,
        "estimate ! nodes=41, iterations=500;",
        nodes=options.whole(2, 2000),
        iterations=options.whole(1),
        starts=options.whole(1, 1000),
        seed=options.whole(0),
        stderr=options.choice("observed", "sandwich", "none"),
    ),
}

_CONQUEST = {
    "datafile": "name the data file on the command line: `irtlang fit SPEC DATA`",
    "format": "columns are read by their headers: name them with `items` and `id`",
    "labels": "items and levels take their names from the data file",
    "show": "remove it; `irtlang fit` prints the tables, and `--out DIR` saves them",
    "export": "remove it; `irtlang fit SPEC DATA --out DIR` writes the parameters and scores",
    "itanal": "remove it; `irtlang itanal SPEC DATA` prints the item analysis",
    "import": 'use `anchor "parameters.csv";`, `design "design.csv";` or `start`',
    "set": "use `constraint cases;` for the constraint, and `estimate ! ...;` for other settings",
    "group": "use `population COLUMN;` to give each group its own mean and variance",
    "caseweight": "use `weight COLUMN;`",
    "pid": "use `id COLUMN;`",
    "delete": "use `drop ITEM;`",
    "keepcases": "use `select COLUMN = VALUE;`",
    "dropcases": "use `select COLUMN != VALUE;`",
    **dict.fromkeys(
        ("quit", "reset", "plot", "print", "descriptives", "put", "get", "let", "execute"),
        "remove it; a spec describes one model and runs no commands",
    ),
}

FORMS: Mapping[str, Form | None] = {keyword: rule.form for keyword, rule in RULES.items()}


def unknown_keyword(token: Token) -> tuple[Diagnostic, frozenset[str]]:
    """The mistake, and the keywords that may have been meant."""
    word = token.text.casefold()
    if word in _CONQUEST:
        message = f"`{word}` is a ConQuest command, which has no place in a spec"
        return Diagnostic("unknown-name", message, token.span, _CONQUEST[word]), frozenset()
    hint = suggestion(word, list(RULES), "statements")
    message = f"there is no statement `{token.text}`"
    return Diagnostic("unknown-name", message, token.span, hint), frozenset(RULES)
