"""`init`: a commented starter spec, tried against the data before it is handed over."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from irtlang.analyses.inputs import DataSource
from irtlang.data.reading import read_table
from irtlang.data.table import Table
from irtlang.grammar.diagnostics import Diagnostic, Refusal, counted, listed, refusal
from irtlang.model.build import bind
from irtlang.spec import parse_spec
from irtlang.spec.spelling import identifier, word
from irtlang.starter import association, background, coding, sampling
from irtlang.starter.answers import Item, scores_of
from irtlang.starter.choosing import FEWEST, LONGEST_SCALE, Test, choose
from irtlang.starter.long import Long, find_long, items_of
from irtlang.starter.profiles import Profile, is_key, profiles
from irtlang.starter.rows import Aside, asides, persons_of
from irtlang.starter.wording import comment, named, offer, runs, statement

Paragraphs = list[list[str]]
Draft = tuple[Paragraphs, Paragraphs, list[str]]  # before the coding, after it, and the doubts
_MOST_DIMENSIONS = 6


class Starter(str):
    """The text of a spec. `needs` says what it lacks, and is empty if it fits as it stands."""

    needs: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()


def init(data: DataSource) -> Starter:
    """A starter spec for these data, with each guess stated in a comment."""
    whole = read_table(data)
    aside = asides(whole)
    table = persons_of(whole, aside)
    keys = [each.key for each in aside if each.key]
    columns = profiles(table)
    test = choose(columns, keys[0] if len(keys) == 1 else {})
    # Columns that share no scale may be the numbers of an item and a rater, and a score.
    tops = [item.span[1] for item in test.items]
    long = find_long(table, columns, by_name=len(tops) > FEWEST or len(set(tops)) < len(tops))
    if long and not _outweighs(table, test, long):
        test, (top, foot, unsure) = Test(items_of(table, long)), _long(table, columns, long)
    elif test.items:
        top, foot, unsure = _wide(table, columns, test)
    else:
        raise _no_items(table)
    items = test.items
    scales = list(test.parts.values()) if test.traits_differ else []
    coded, doubts = coding.coding(items, len(keys) == 1, test.doubtful, scales)
    doubts += [*_doubts(test, table.columns), *unsure]
    paragraphs = [list(_selects(whole, aside)), *top, *coded, list(map(comment, doubts)), *foot]
    body = "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"

    needs = tuple(coding.needs(items))
    mistakes = () if needs else _mistakes(body, whole)
    needs += tuple("; ".join(filter(None, [each.message, each.hint])) for each in mistakes[:5])
    # Only the user knows how persons came to raters whom nobody links.
    if line := _facet_role(body, whole, mistakes):
        body += f"\n{offer(line, 'only if persons were allocated at random')}\n"
    size = f"{counted(table.n_rows, 'row')} and {counted(len(columns), 'column')}"
    heading = [
        comment(f"A starter spec for {PurePath(table.name).name}, which has {size}."),
        comment("It is made of guesses. Read each one before you use the results."),
        *(comment(f"TO DO before it fits: {need}.") for need in needs),
    ]
    starter = Starter("\n".join([*heading, "", body]))
    starter.needs = needs
    if len(keys) != 1 and any(item.certain and item.form == "options" for item in items):
        doubts.insert(0, "The key is a guess from the responses. Check it against the test's.")
    starter.cautions = tuple(doubts)
    return starter


def _doubts(test: Test, order: Sequence[str]) -> Iterator[str]:
    if test.doubtful:
        yield (
            f"Check {named(test.doubtful, order)}: left out, although like the items. "
            "If a column is an item, add it to `items`."
        )
    if others := [name for rival in test.rivals for name in rival]:
        yield f"Check {named(others, order)}: left out as another test or questionnaire."
    if test.traits_differ and not _has_dimensions(test):
        yield coding.SEVERAL_TRAITS


def _outweighs(table: Table, test: Test, long: Long) -> bool:
    """Whether the wide reading wins. In long data a seeming test is constant within persons."""
    keys = long.id, long.item, long.response, long.facet
    columns = [item.profile for item in test.items if all(item.name != p.name for p in keys if p)]
    is_test = len(columns) >= (1 if len(test.items) == 2 else FEWEST)
    return is_test and not all(_is_constant_within(table, long.id, p) for p in columns[:5])


def _mistakes(spec: str, table: Table) -> tuple[Diagnostic, ...]:
    try:
        bind(parse_spec(spec), table)
    except Refusal as refused:
        return refused.diagnostics
    return ()


def _facet_role(spec: str, table: Table, mistakes: Sequence[Diagnostic]) -> str | None:
    """The `facet` statement that would do away with the first of the mistakes, if any does."""
    if not (mistakes and mistakes[0].code in ("not-linked", "ambiguous")):
        return None
    model = parse_spec(spec).model
    facets = [term.variables[0].name.text for term in model.terms[2:]] if model else []
    lines = (f"facet {identifier(name)} ! of=test;" for name in facets)
    first = mistakes[0].message
    return next(
        (x for x in lines if all(m.message != first for m in _mistakes(spec + x, table))), None
    )


def _selects(table: Table, aside: Sequence[Aside]) -> Iterator[str]:
    for each in aside:
        yield comment(f"{table.place(each.row).capitalize()} holds {each.holds}, and is no person.")
        yield statement(f"select {identifier(each.column)} != {word(each.label)};")


def _wide(table: Table, columns: Sequence[Profile], test: Test) -> Draft:
    order, names = table.columns, [item.name for item in test.items]
    in_tests = {*names, *(name for rival in test.rivals for name in rival)}
    others = [p for p in columns if p.name not in in_tests]
    who = background.identity(table, others)
    task = who.task and who.task.name
    doubted = {name: why for name, why in test.rejected.items() if why and name != task}
    patterns = is_key(table, [item.profile for item in test.items])
    weight = sampling.weight_of(table, others, who.id, patterns)
    listing = [
        comment(
            f"{len(names)} columns are taken as items, by their names, codes and correlations."
        ),
        statement(f"items {runs(names, order)};"),
        *(
            offer(f"items {runs(rival, order)};", "another scale, in its place")
            for rival in test.rivals
        ),
    ]
    scores = scores_of(test.items)
    total = (association.standardised(scores) * association.directions(scores)).sum(axis=1)
    design, drawn = sampling.statements(table, weight, others, names)
    rest = [p for p in others if p not in (who.id, who.rater, who.task, weight.column)]
    rest = [p for p in rest if p.name not in {*test.copies, *drawn}]
    offered, left = background.offers(rest, order, total, "" if who.rater else "item + item*step")
    foot = [
        list(_model(test.items, who.rater, who.task)),
        list(_dimensions(test)),
        *offered,
        list(background.left_out(left | doubted | drawn, order)),
    ]
    doubts = list(weight.doubts)
    if task:
        doubts.append(
            f"Check {task}: it is taken as a task, with a difficulty for each and one ability for "
            "all. If it tells different persons or occasions apart, it belongs in the id."
        )
    return [list(who.lines), [*weight.lines, *design], listing], foot, doubts


def _long(table: Table, columns: Sequence[Profile], long: Long) -> Draft:
    person, item, response = (identifier(p.name) for p in (long.id, long.item, long.response))
    layout = [
        comment(
            f"Long data: a row holds one {long.response.name}, of one {long.id.name} "
            f"({long.id.n_distinct:,} in all) on one {long.item.name} ({long.item.n_distinct:,})."
        ),
        statement(f"id {person};"),
        statement(f"responses {response} ! item={item};"),
    ]
    others = [p for p in columns if p not in (long.id, long.item, long.response, long.facet)]
    of_persons = [p for p in others if _is_constant_within(table, long.id, p)]
    weight = sampling.weight_of(table, of_persons, long.id, False)
    design, drawn = sampling.statements(table, weight, of_persons, [long.response.name])
    rest = [p for p in of_persons if p is not weight.column and p.name not in drawn]
    model = "" if long.facet else "item + item*step"
    offered, left = background.offers(rest, table.columns, None, model)
    left |= {p.name: "differs within a person" for p in others if p not in of_persons}
    doubts = list(weight.doubts)
    if (long.item.role, long.response.role) != ("item", "score"):
        doubts.append(
            f"Check the layout: {long.item.name} is taken to name the item, and "
            f"{long.response.name} to hold the response."
        )
    foot = [
        list(_model((), long.facet)),
        *offered,
        list(background.left_out(left | drawn, table.columns)),
    ]
    return [layout, [*weight.lines, *design]], foot, doubts


def _is_constant_within(table: Table, person: Profile, column: Profile) -> bool:
    (of_row, first), values = table.identities(person.name), table.identities(column.name)[0]
    return bool(((values == values[first[of_row]]) | (values < 0) | (of_row < 0)).all())


def _model(
    items: Sequence[Item], facet: Profile | None, task: Profile | None = None
) -> Iterator[str]:
    is_binary = bool(items) and all(item.key or len(item.values) <= 2 for item in items)
    if facet is not None:
        yield comment(f"Each {facet.name} gets a severity, and the scores are net of it.")
        dropping = " ! missing=drop" * bool(facet.n_blank)
        terms = " + ".join(identifier(p.name) for p in (facet, task) if p)
        yield statement(f"model item + item*step + {terms}{dropping};")
    else:
        yield comment(f"The model is {'Rasch' if is_binary else 'partial credit'}. Others:")
    yield offer("family 2pl;", "a slope for each item")
    same_scale = len({item.span for item in items}) == 1 and not any(item.key for item in items)
    if facet is None and not is_binary and same_scale:
        yield offer("model item + step;", "a rating scale: the same steps for all items")


def _has_dimensions(test: Test) -> bool:
    is_covered = sum(map(len, test.parts.values())) == len(test.items)
    return 1 < len(test.parts) <= _MOST_DIMENSIONS and is_covered


def _dimensions(test: Test) -> Iterator[str]:
    if not _has_dimensions(test):
        return
    if test.traits_differ:
        yield comment("Some of these sets correlate below 0.5, so each has its own dimension.")
    else:
        yield comment("These sets are fitted together. To give each its own dimension:")
    items, write = [item.name for item in test.items], statement if test.traits_differ else offer
    for stem, members in test.parts.items():
        yield write(f"dimension {identifier(stem or 'first')} ! items({runs(members, items)});")


def _no_items(table: Table) -> Refusal:
    return refusal(
        "suspect-data",
        f"no test was found in {table.name}, whose columns are {listed(table.columns, 12)}",
        hint="it takes two or more numbered columns of letters or of scores up to "
        f"{LONGEST_SCALE}, under a header row, or long data with columns such as `id`, `item` and "
        "`score`. Otherwise write the spec yourself, starting from `items first to last;`",
    )
