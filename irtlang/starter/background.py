"""The columns that are no items: the id, and groups and covariates on offer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from irtlang import text
from irtlang.coding.validation.missing_codes import CUSTOMARY, missing_codes
from irtlang.data.table import Table
from irtlang.grammar.diagnostics import counted, listed
from irtlang.graph.arrays import Floats
from irtlang.spec.spelling import identifier, number, word
from irtlang.starter import association, vocabulary
from irtlang.starter.answers import says_missing
from irtlang.starter.profiles import Profile, repeats
from irtlang.starter.wording import codes, comment, named, offer, runs, statement

_MOST_OFFERS = 8
_MOST_LEVELS, _MOST_NUMBERED_LEVELS = 100, 12
_SMALLEST_GROUP, _SMALLEST_FOR_DIF = 5, 50  # persons
_UNLIKE = "named or coded unlike them, and so taken as background"
_REASONS = {
    "process": "times or other process data",
    "replicate": "replicate weights or their zones",
    "weight": "a further weight",
    "total": "a total or a derived score",
    "score": "a total or a derived score",
    "id": "a further identifier",
}


@dataclass(frozen=True, slots=True)
class Identity:
    """The columns that say who a row is, and the lines of the spec about them."""

    lines: Sequence[str]
    id: Profile | None = None
    rater: Profile | None = None
    task: Profile | None = None  # what a rater rates several of for one person


def identity(table: Table, others: Sequence[Profile]) -> Identity:
    """Finds the id of wide data, and the rater and task if a person has several rows."""
    keys = [p for p in others if p.role in ("id", None) and p.n_distinct > 1]
    keys = [p for p in keys if p.role == "id" or not p.has_fractions]
    rater = next((p for p in others if p.role == "rater" and p.n_distinct > 1), None)
    unique = [p for p in keys if p.n_distinct == table.n_rows]
    called_id = sorted((p for p in keys if p.role == "id"), key=lambda p: -p.n_distinct)
    # A row number beside a repeated id must not hide that the persons recur.
    if unique and (not called_id or called_id[0] in unique):
        chosen = min(unique, key=lambda p: (p.role != "id", "name" in p.name.casefold()))
        why = comment(f"`{chosen.name}` differs in every row, so it is taken as the id.")
        return Identity([why, statement(f"id {identifier(chosen.name)};")], chosen, rater)
    for person in called_id or sorted(keys, key=lambda p: -p.n_distinct)[:1]:
        # Empty ids among several rows a person are for the user to fill in.
        if rater and repeats(table, [person, rater]) < max(person.n_blank, 1):
            why = comment(f"Each {person.name} has a row for each {rater.name}.")
            line = statement(f"id {identifier(person.name)} ! per={identifier(rater.name)};")
            return Identity([why, line], person, rater)
        if rater and (task := _task(table, person, rater, others)):
            why = comment(f"Each {person.name} has a row for each {rater.name} and {task.name}.")
            per = f"{identifier(rater.name)}, {identifier(task.name)}"
            line = statement(f"id {identifier(person.name)} ! per({per});")
            return Identity([why, line], person, rater, task)
    numbered = "persons are known by their row."
    if not called_id:
        return Identity([comment(f"No column looks like an id, so {numbered}")], None, rater)
    person, line = called_id[0], f"id {identifier(called_id[0].name)}"
    if person.n_blank:
        why = f"{person.name} is empty in {counted(person.n_blank, 'row')}, so {numbered}"
        return Identity([comment(why), offer(f"{line};", "once it is filled in")], person, rater)
    for p in sorted(others, key=lambda p: p.n_distinct)[:20]:
        if p is not person and 2 * p.n_distinct < table.n_rows and _tells_apart(table, person, p):
            why = f"{person.name} recurs for each {p.name}. Each row counts as a person."
            joined = offer(f"{line} ! per={identifier(p.name)};", "if they share one ability")
            return Identity([comment(why), joined], person, rater)
    why = f"{person.name} looks like the id, although some of its values recur."
    return Identity([comment(why), statement(f"{line};")], person, rater)


def _task(
    table: Table, person: Profile, rater: Profile, others: Sequence[Profile]
) -> Profile | None:
    """The column with the fewest levels that tells apart one rater's rows for one person."""
    if person.role != "id" or repeats(table, [person, rater]) < table.n_rows / 10:
        return None  # a few rows that were entered twice
    possible = (p for p in others if p.role in (None, "item") and not p.n_blank)
    few = sorted((p for p in possible if p.n_distinct <= _MOST_LEVELS), key=lambda p: p.n_distinct)
    return next((p for p in few if not repeats(table, [person, rater, p])), None)


def _tells_apart(table: Table, person: Profile, other: Profile) -> bool:
    """Whether `other` separates a person's rows, beyond a few that were entered twice."""
    return person.n_distinct < 0.9 * table.n_rows and not repeats(table, [person, other])


def gaps(profile: Profile) -> list[str]:
    """The codes of a background column that seem to mean no value."""
    numbers = profile.numbers[~np.isnan(profile.numbers)]
    among_words = len(numbers) < profile.n_distinct and np.isin(numbers, CUSTOMARY).all()
    far = numbers[numbers != 0] if among_words else missing_codes(profile.numbers, profile.sizes)
    worded = [code for code in profile.counts if says_missing(profile, code)]
    return list(dict.fromkeys([*worded, *map(number, sorted(far))]))


def offers(
    others: Sequence[Profile], order: Sequence[str], total: Floats | None, model: str
) -> tuple[list[list[str]], dict[str, str]]:
    """Paragraphs that offer groups and covariates, and why each other column is left out."""
    groups, covariates, left = [], [], {}
    for p in others:
        levels = _levels(p)
        most = _MOST_NUMBERED_LEVELS if p.is_numeric and p.role != "group" else _MOST_LEVELS
        is_measure = p.is_numeric and (p.has_fractions or p.role == "covariate") and len(levels) > 6
        is_grade = p.role == "score" and {"grade", "level"} & set(vocabulary.words(p.name))
        if not p.n_distinct or len(levels) == 1:
            left[p.name] = "the same in every row" if p.n_distinct else "empty"
        elif p.is_numeric and p.n_distinct > 2 and _is_derived(p, total):
            left[p.name] = "as close to the items as a score made of them"
        elif p.role in _REASONS and not is_grade:
            left[p.name] = f"{_REASONS[p.role]}, by the name"
        elif not _can_be_named(p.name):
            left[p.name] = "a name that a spec cannot spell"
        elif levels and len(levels) <= min(most, p.n_rows / _SMALLEST_GROUP) and not is_measure:
            groups.append(p)
        elif p.is_numeric and p.role != "group" and (p.has_fractions or p.n_distinct < p.n_rows):
            covariates.append(p)
        else:
            left[p.name] = "too many different values for an item or a group"
    groups.sort(key=lambda p: (p.role != "sex", p.role is None))
    left |= {p.name: _UNLIKE for p in (*groups, *covariates)}
    groups = groups[:_MOST_OFFERS]
    paragraphs = [_groups(groups, model), _covariates(covariates, order)]
    return [list(_cleaning([*groups, *covariates], order)), *map(list, paragraphs)], left


def _levels(profile: Profile) -> dict[str, int]:
    gone = gaps(profile)
    return {code: count for code, count in profile.counts.items() if code not in gone}


def _can_be_named(name: str) -> bool:
    return name.replace("\xa0", " ").isprintable() and not {'"', "'"} <= set(name)


def _is_derived(profile: Profile, total: Floats | None) -> bool:
    """Whether the column is as close to the responses as only a score made of them is."""
    if total is None:
        return False
    gone = [text.number(code) for code in gaps(profile)]
    values = profile.sampled()
    values[np.isin(values, [x for x in gone if x is not None])] = np.nan
    r = association.correlations(np.column_stack([values, total]))[0][0, 1]
    return bool(abs(r) > association.DERIVED)


def _lacks_values(profile: Profile) -> bool:
    return bool(profile.n_blank or gaps(profile))


def _cleaning(profiles: Sequence[Profile], order: Sequence[str]) -> Iterator[str]:
    by_gaps: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for p in profiles:
        by_gaps[tuple(gaps(p))].append(p.name)
    if by_gaps.keys() - {()}:
        yield comment("Taken to mean no value in the other columns.")
    for gone, names in by_gaps.items():
        if gone:
            yield statement(f"missing {codes(gone)} ! columns({runs(names, order)});")
    for p in profiles:
        usual: dict[str, str] = {}
        for label in sorted(p.labels, key=p.labels.__getitem__, reverse=True):
            usual.setdefault(text.code(label), label)
        if odd := [label for label in p.labels if usual[text.code(label)] != label]:
            old, new = (" ".join(map(word, x)) for x in (odd, [usual[text.code(y)] for y in odd]))
            yield comment(f"Spellings of {p.name} that are taken to be one.")
            yield statement(f"recode ({old}) ({new}) ! columns({identifier(p.name)});")


def _groups(groups: Sequence[Profile], model: str) -> Iterator[str]:
    if not groups:
        return
    yield comment("To give each group its own mean and variance, take one `#` away.")
    for p in groups:
        levels = _levels(p)
        written = {text.code(label): label for label in sorted(p.labels, key=p.labels.__getitem__)}
        shown = (p.codebook.labels.get(c, written[c]) for c in text.in_level_order(levels))
        name, why = identifier(p.name), listed((label[:20] for label in shown), 3)
        lacking = p.n_rows - sum(levels.values())
        if min(levels.values()) < _SMALLEST_GROUP:
            ending = " ! missing=indicator;" if lacking else ";"
            yield offer(f"regression factor({name}){ending}", f"{why}; some too small for more")
        else:
            keep = " ! missing=group;" if lacking >= _SMALLEST_GROUP else " ! missing=drop;"
            yield offer(f"population {name}{keep if lacking else ';'}", why)
    large = [p for p in groups if model and p.n_rows >= _SMALLEST_FOR_DIF * len(_levels(p))]
    for p in large[:1]:
        name, ending = identifier(p.name), " ! missing=drop;" if _lacks_values(p) else ";"
        yield offer(f"model {model} + {name} + item*{name}{ending}", "or DIF, in place of that")


def _covariates(covariates: Sequence[Profile], order: Sequence[str]) -> Iterator[str]:
    if covariates:
        ending = " ! missing=indicator;" if any(map(_lacks_values, covariates)) else ";"
        yield comment("Numbers that could predict ability.")
        yield offer(f"regression {runs([p.name for p in covariates], order)}{ending}")


def left_out(reasons: Mapping[str, str], order: Sequence[str]) -> Iterator[str]:
    """Comments that say why each column is no item."""
    by_reason: dict[str, list[str]] = defaultdict(list)
    for name, reason in reasons.items():
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        yield comment(f"Left out of the items: {named(names, order, len(names))} ({reason}).")
