"""A made-up data set in the shape that a spec or a fit describes, for `simulate` to fill in."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from string import ascii_lowercase, ascii_uppercase

import numpy as np
import pandas as pd

from irtlang import text
from irtlang.analyses.simulation.raw_codes import (
    passing_values,
    raw_labels,
    refuse_booklets,
    unbound_condition,
)
from irtlang.coding import item_structure, limits, names
from irtlang.coding.parameter_files import OF_ONE_ITEM, anchor_table, read_values
from irtlang.coding.persons.design_columns import stated_or_default
from irtlang.coding.responses.composites import (
    Composites,
    find_composites,
    with_items_resolved,
    with_subtasks,
)
from irtlang.coding.schema import Column, Rows, Sampling, Schema
from irtlang.grammar.diagnostics import refusal
from irtlang.graph.arrays import Ints
from irtlang.model.discrete.q_matrix import read_qmatrix
from irtlang.spec.values import (
    Missing,
    Recode,
    Reference,
    Run,
    Sample,
    Scoped,
    Spec,
    Term,
    Word,
    span_of,
)

MOST_RESPONSES = 500_000_000
_MOST_CROSSED = 3  # raters who all rate everyone; among more, each person draws two
_CLUSTERS = 80  # of made-up persons, and their replicate weights where the spec gives no number
_NUMBERED = re.compile(r"(.*?)(\d+)(\D*)")


@dataclass(frozen=True, slots=True)
class SimulationDesign:
    """The columns of made-up data, with their levels or codes."""

    rows: Rows
    codes: dict[str, list[str]]  # item → the codes that it can show
    groups: dict[str, list[str]]  # column → its level in each combination that occurs
    of_person: dict[str, list[str]]  # column → its levels
    of_rating: dict[str, list[str]]
    numeric: dict[str, float]  # column → its mean
    constant: dict[str, str] = field(default_factory=dict)  # columns that the model does not use

    @property
    def most_levels(self) -> int:
        return max(map(len, (self.groups | self.of_person | self.of_rating).values()), default=1)

    def frame(self, n_persons: int, rng: np.random.Generator) -> pd.DataFrame:
        """Makes up the data. Levels are spread evenly, numbers are normal, codes arbitrary."""
        if not 1 <= n_persons * len(self.codes) <= MOST_RESPONSES:
            raise refusal(
                "invalid-value",
                f"a simulation has from 1 to {MOST_RESPONSES:,} responses",
                hint="change the number of persons",
            )
        frame = self._persons(n_persons, rng)
        for name, levels in self.of_rating.items():
            chosen = _raters(len(frame), len(levels), rng)
            frame = frame.loc[frame.index.repeat(chosen.shape[1])].reset_index(drop=True)
            frame[name] = np.array(levels)[chosen.ravel()]
        responses = {item: _any_of(codes, len(frame), rng) for item, codes in self.codes.items()}
        wide = pd.concat([frame, pd.DataFrame(responses)], axis=1)
        if self.rows.item is None or self.rows.response is None:
            return wide
        long = wide.melt(list(frame), None, self.rows.item, self.rows.response, ignore_index=False)
        return long.sort_index(kind="stable").reset_index(drop=True)

    def _persons(self, count: int, rng: np.random.Generator) -> pd.DataFrame:
        columns: dict[str, object] = {}
        if self.rows.id:
            columns[self.rows.id] = np.arange(1, count + 1)
        turn = rng.permutation(count)
        for name, levels in self.groups.items():
            columns[name] = np.array(levels)[turn % len(levels)]
        for name, levels in self.of_person.items():
            columns.setdefault(name, np.array(levels)[rng.permutation(count) % len(levels)])
        for name, mean in self.numeric.items():
            spread = rng.normal(size=count)
            columns.setdefault(name, (mean + spread - spread.mean() * (count > 1)).round(4))
        if self.rows.weight:
            columns[self.rows.weight.name] = 1
        made_up = dict(_design_columns(self.rows.sampling, count, rng))
        for name, value in (self.constant | made_up).items():
            if not text.matches(name, [*columns, *self.of_rating, *self.codes]):
                columns[name] = value
        return pd.DataFrame(columns, index=range(count))


def _design_columns(
    sampling: Sampling | None, count: int, rng: np.random.Generator
) -> Iterator[tuple[str, object]]:
    """The columns of a stated sample design. Persons are dealt into it at random."""
    if sampling is None or not sampling.stated:
        return
    n_replicates = len(sampling.replicates)
    cluster = rng.permutation(count) % (n_replicates or _CLUSTERS)
    yield from ((column.name, 1) for column in sampling.samples)
    yield from (
        (c.name, 1 + (cluster % 2 if sampling.paired else cluster)) for c in sampling.clusters
    )
    yield from ((c.name, 1 + cluster // (2 if sampling.paired else 10)) for c in sampling.strata)
    if not n_replicates:
        return
    in_replicate = cluster[:, None] == np.arange(n_replicates)
    halves = rng.permuted(np.resize([-1.0, 1.0], in_replicate.shape), axis=1)
    if sampling.factors:
        changes = halves / np.sqrt(max(1.0, np.resize(sampling.factors, n_replicates).sum()))
    elif sampling.method in ("brr", "bootstrap"):
        changes = halves
    elif sampling.method == "fay" or sampling.fay is not None:
        changes = halves * (0.5 if sampling.fay is None else 1 - sampling.fay)
    elif sampling.method == "jk2":
        changes = halves * in_replicate
    else:
        changes = (1 - n_replicates * in_replicate) / (n_replicates - 1)
    yield from zip(sampling.replicates, (1 + changes).round(6).T)


def _raters(n_rows: int, n_levels: int, rng: np.random.Generator) -> Ints:
    """(rows, ratings): the raters of each row."""
    if n_levels <= _MOST_CROSSED:
        return np.tile(np.arange(n_levels), (n_rows, 1))
    first = rng.permutation(n_rows)
    return np.column_stack([first, first + rng.integers(1, n_levels, n_rows)]) % n_levels


def _any_of(codes: Sequence[str], count: int, rng: np.random.Generator) -> pd.Categorical[str]:
    chosen = rng.integers(len(codes), size=count, dtype=np.int16)
    return pd.Categorical.from_codes(chosen, pd.Index(codes))


def _parts(facet: Column) -> Iterator[Column]:
    """The columns that a facet crosses, each with its levels."""
    for part in facet.crossed:
        levels = dict.fromkeys(facet.cell(level)[part.name] for level in facet.levels)
        yield replace(part, levels=tuple(levels), of_person=facet.of_person)


def of_schema(schema: Schema, blank: dict[str, str]) -> SimulationDesign:
    """The design of data that a fit can read. `blank` has columns that it does not use."""
    preparation = schema.preparation
    refuse_booklets([part.booklet.name for part in preparation.timed if part.booklet])
    omissions = {code for part in preparation.timed for code in part.codes}
    codes = {
        name: [
            next((c for c in coding.categories if c and c not in {*coding.wrong, *omissions}), "")
        ]
        for name, coding in schema.source_codings.items()
        if name not in schema.dropped
    }
    groups = zip(schema.groups.columns, zip(*schema.groups.cells))
    facets = [*(part for f in schema.facets for part in _parts(f)), *schema.facets]
    of_rating = [f for f in facets if not f.of_person and not f.crossed]
    of_person = [f for f in facets if f.of_person and not f.crossed]
    of_person += [column for column in schema.covariate_columns if not column.numeric]
    parts = schema.covariate_parts
    return SimulationDesign(
        schema.rows,
        codes,
        {column.name: raw_labels(column, levels) for column, levels in groups},
        {column.name: raw_labels(column, column.levels) for column in of_person},
        {column.name: raw_labels(column, column.levels) for column in of_rating},
        {p.column: p.fill for p in parts if p.level is None and not p.indicates_missing},
        blank | passing_values(preparation.conditions),
    )


@dataclass(frozen=True, slots=True)
class _Named:
    """What the names of a spec's parameters reveal about its data."""

    levels: dict[str, list[str]]  # by folded column name
    tops: dict[str | None, int]  # the highest category of an item; under None, of any
    categories: dict[str, list[str]]  # item → those that its `prob` parameters name

    def of(self, column: str) -> list[str]:
        """A column's levels, made up to two where fewer are named."""
        levels = self.levels.get(text.folded(column), [])
        spare = [level for level in ("1", "2") if level not in levels]
        return text.in_level_order([*levels, *spare][: max(2, len(levels))])

    def with_baseline(self, column: str) -> list[str]:
        """A factor's levels with a first one, which has no coefficient and so no mention."""
        levels = self.levels.get(text.folded(column))
        if not levels:
            return self.of(column)
        numbers = [n for level in levels if (n := text.number(level)) is not None]
        return [f"{min(numbers) - 1:g}" if len(numbers) == len(levels) else "0", *levels]


def of_spec(spec: Spec, n_categories: int | None) -> SimulationDesign:
    """The design with the columns and levels that the spec and its parameters mention."""
    mentioned, rows = _named(spec), _rows(spec)
    refuse_booklets([each.by.text for each in spec.unreached if each.by])
    lineup = find_composites(spec, _items(spec, mentioned))
    spec, items = with_items_resolved(spec, lineup), lineup.items
    population = _population(spec)
    cells = itertools.product(*map(mentioned.of, population))
    factors, numeric = _covariates(spec, mentioned)
    facets = {name: mentioned.of(name) for name in _facets(spec, items) if name not in rows.per}
    return SimulationDesign(
        rows,
        _codes(spec, lineup, mentioned, n_categories or 2),
        {name: list(levels) for name, levels in zip(population, zip(*cells))},
        {name: mentioned.with_baseline(name) for name in factors} | facets,
        {name: mentioned.of(name) for name in rows.per},
        dict.fromkeys(numeric, 0.0),
        blank_columns(spec) | passing_values([unbound_condition(each) for each in spec.selects]),
    )


def blank_columns(spec: Spec) -> dict[str, str]:
    """The columns that `! columns(...)` names, which must exist even if unused."""
    treatments: list[Missing | Recode] = [*spec.missing, *spec.recodes]
    return {name: "" for each in treatments for name in _expanded(each.columns or ())}


def _rows(spec: Spec) -> Rows:
    return Rows(
        spec.id.column.text if spec.id else None,
        tuple(word.text for word in spec.id.per) if spec.id else (),
        spec.responses.column.text if spec.responses else None,
        spec.responses.item.text if spec.responses else None,
        Column(spec.weight.column.text) if spec.weight and spec.weight.column else None,
        sampling=_sampling(spec.sample) if spec.sample else None,
    )


def _sampling(stated: Sample) -> Sampling:
    def described(*parts: Word | Run | None) -> tuple[Column, ...]:
        return tuple(map(Column, stated_or_default(_expanded(tuple(filter(None, parts))), [])))

    replicates = stated_or_default(_expanded(stated.replicates), [])
    if len(replicates) == 1:  # the start of their names
        count = len(stated.factors) if stated.factors[1:] else _CLUSTERS
        replicates = [f"{replicates[0].rstrip('*')}{k + 1}" for k in range(count)]
    clusters = described(*stated.clusters, stated.halves or stated.zones)
    strata = described(*stated.strata, stated.halves and stated.zones)
    replication = tuple(replicates), None, stated.method, stated.fay, stated.factors
    return Sampling(
        True, described(*stated.samples), clusters, strata, bool(stated.halves), *replication
    )


def _population(spec: Spec) -> list[str]:
    return [word.text for word in spec.population.columns] if spec.population else []


def _references(spec: Spec) -> Iterator[Reference]:
    yield from (reference for fix in spec.fixes for _, reference in fix.terms)
    yield from (reference for equal in spec.equals for reference in equal.parameters)
    yield from (statement.parameter for statement in spec.starts)
    yield from (statement.parameter for statement in spec.priors)
    for anchor in spec.anchors:
        yield from (row[0] for row in read_values(anchor_table(anchor), anchor.span))


def _named(spec: Spec) -> _Named:
    population = _population(spec)
    named = ((free.by.text, word.text) for free in spec.frees for word in free.levels)
    pairs = [pair for by, level in named for pair in zip(by.split("*"), level.split("*"))]
    listings = (each for each in spec.selects if each.comparison == "=")
    pairs += [(each.column.text, word.text) for each in listings for word in each.values]
    if spec.population and spec.population.reference:
        pairs += zip(population, spec.population.reference.text.split("*"))
    tops: dict[str | None, int] = {}
    categories: dict[str, list[str]] = {}
    for reference in _references(spec):
        levels = _levels_by_factor(reference)
        if spec.kind == "diagnostic":  # what follows the item is a pattern of skills
            levels.pop("step", None)
        elif spec.kind == "classes" and "step" in levels:
            categories.setdefault(levels["item"], []).append(levels["step"])
        pairs += levels.items()
        if spec.classes:  # what follows `@` is a class, and a share names its group
            pairs += zip(population, levels["share"].split("*") if "share" in levels else ())
        elif reference.group:
            pairs += zip(population or [f.by.text for f in spec.frees], reference.group.split("*"))
        for part in levels.get("regression", "").split("*"):
            column, _, level = part.partition("=")
            pairs += [(column, level)] if level else []
        if (top := levels.get("step", "").rpartition("-")[2]).isdecimal():
            tops[levels.get("item")] = max(tops.get(levels.get("item"), 1), int(top))
    by_column: dict[str, list[str]] = {}
    for column, level in dict.fromkeys((text.folded(column), level) for column, level in pairs):
        by_column.setdefault(column, []).append(level)
    return _Named(by_column, tops, categories)


def _levels_by_factor(reference: Reference) -> dict[str, str]:
    """The category of a nominal item's parameter counts as its step."""
    factors = [text.folded(part) for part in reference.kind if not part.startswith("numeric(")]
    if factors and factors[0] in (*OF_ONE_ITEM, "prob", "slip", "effect"):
        factors = ["item", "step"]
    return dict(zip(factors, reference.levels))


def _items(spec: Spec, mentioned: _Named) -> list[str]:
    """The items. In long data, they are all those that some statement names."""
    if spec.items:
        counted = (Word(name, span=spec.items[0].span) for name in _expanded(spec.items))
        return _expanded(with_subtasks(spec, tuple(counted)))
    scoped: tuple[Scoped, ...] = (
        *(*spec.dimensions, *spec.families, *spec.codes, *spec.properties),
        *(*spec.fixes, *spec.starts, *spec.attributes),
    )
    named = [item for statement in scoped for item in _expanded(statement.items or ())]
    named += [item for drop in spec.drops for item in _expanded(drop.selection)]
    named += read_qmatrix(spec.qmatrix)[1] if spec.qmatrix else ()
    if not (items := {*named, *mentioned.levels.get("item", ())}):
        raise refusal(
            "incomplete",
            "nothing names the items of these long data",
            span_of(spec.responses),
            "give their values, as in `start item[essay] = 0.5;`, or use `--like DATA`",
        )
    return text.in_natural_order(items)


def _facets(spec: Spec, items: Sequence[str]) -> list[str]:
    others = ["item", "items", "step", *item_structure.properties(spec, items)]
    others += [spec.responses.item.text] if spec.responses else []
    terms = spec.model.terms if spec.model else ()
    used = [variable.name.text for term in terms for variable in term.variables]
    used += [name for free in spec.frees for name in free.by.text.split("*")]
    return [name for name in used if not text.matches(name, others)]


def _covariates(spec: Spec, mentioned: _Named) -> tuple[list[str], list[str]]:
    """The categorical columns and the numeric ones."""
    factors, numeric = list[str](), list[str]()
    for term in (term for statement in spec.regressions for term in statement.terms):
        if not isinstance(term, Term):
            numeric += _expanded([term])
            continue
        for variable in term.variables:
            name = variable.name.text
            has_levels = variable.treat_as == "factor" or text.folded(name) in mentioned.levels
            (factors if has_levels else numeric).append(name)
    return factors, numeric


def _expanded(selection: Sequence[Word | Run]) -> list[str]:
    return [
        name
        for part in selection
        for name in (_counted_out(part) if isinstance(part, Run) else [part.text])
    ]


def _counted_out(run: Run) -> list[str]:
    """The names of a run, by counting: `q1 to q20`, or `q3a to q3d`."""
    start, stop = run.first.text, run.last.text
    for letters in (ascii_lowercase, ascii_uppercase):
        if start[:-1] == stop[:-1] and 0 <= letters.find(start[-1]) <= letters.find(stop[-1]):
            return [start[:-1] + letter for letter in letters if start[-1] <= letter <= stop[-1]]
    first, last = (_NUMBERED.fullmatch(word.text) for word in (run.first, run.last))
    if first and last and first.group(1, 3) == last.group(1, 3):
        stem, start, ending = first.groups()
        numbers = range(int(start), int(last[2]) + 1)
        if (count := numbers.stop - numbers.start) > 0:
            limits.check_count(
                count, limits.MOST_ITEM_COLUMNS, "names", run.span, "shorten the run"
            )
            return [f"{stem}{k:0{len(start)}}{ending}" for k in numbers]
    raise refusal(
        "invalid-value",
        "without data, a run must count upwards, as `q1 to q20` does",
        run.span,
        "list the names, or give a file of this shape with `--like DATA`",
    )


def _codes(
    spec: Spec, lineup: Composites, mentioned: _Named, n_categories: int
) -> dict[str, list[str]]:
    """Each column's codes: those that the spec lists, or 0, 1, ... as far as its steps reach."""
    items, sources = lineup.items, lineup.sources
    tops = mentioned.tops | item_structure.top_categories(spec.design, items)
    families = item_structure.families(spec, items)
    codes = {name: ["0", "1"] for name in sources}
    for item in items:
        top = max(tops.get(item, tops.get(None, 1)), n_categories - 1)
        top = 1 if families[item].asymptotes else top
        codes[item] = [str(k) for k in range(top + 1)]
        # In latent classes a binary item's parameter names its upper code; others name them all.
        named = text.in_level_order(set(mentioned.categories.get(item, ())))
        if len(named) >= max(3, n_categories):
            codes[item] = named
        elif named == [str(top)] and n_categories == 2:
            codes[item] = [str(top - 1), str(top)]
    whole_recodes = [r for r in spec.recodes if not r.columns and len(set(r.new)) > 1]
    listings: Sequence[tuple[Sequence[str], Sequence[tuple[Scoped, Sequence[Word]]]]] = (
        (items, [(score, score.codes) for score in spec.scores if score.codes]),
        (sources, [(recode, recode.old) for recode in whole_recodes]),
        (sources, [(statement, statement.codes) for statement in spec.codes]),
    )
    for among, listing in listings:  # the last is the closest to what a file holds
        for statement, words in sorted(listing, key=lambda pair: pair[0].items is not None):
            for item in names.scope(statement, among):
                codes[item] = list(dict.fromkeys(text.code(word.text) for word in words))
    return {name: codes[name] for name in sources}
