"""How the persons were sampled: their weight, and the design."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from irtlang.coding.persons.design_columns import (
    SAMPLES,
    WEIGHTS,
    DesignOptions,
    Wording,
    find_sampling,
    known_columns,
)
from irtlang.coding.schema import Column
from irtlang.data.table import Table
from irtlang.grammar.diagnostics import Refusal, listed
from irtlang.spec.spelling import identifier
from irtlang.starter import vocabulary
from irtlang.starter.profiles import Profile
from irtlang.starter.wording import comment, offer, runs, statement

_FEWEST_CLUSTERS = 8  # fewer levels are more likely kinds of school


@dataclass(frozen=True, slots=True)
class Weight:
    lines: Sequence[str] = ()
    column: Profile | None = None
    is_sampling: bool = False  # stated as a sampling weight
    doubts: Sequence[str] = ()


def weight_of(
    table: Table, others: Sequence[Profile], person: Profile | None, are_patterns: bool
) -> Weight:
    """Finds the column of frequencies or sampling weights, and writes its lines."""
    numeric = [p for p in others if p.is_numeric and p.n_distinct > 1 and p is not person]
    whole = [p for p in numeric if not (p.has_fractions or p.n_blank) and p.numbers.min() >= 0]
    counts = [p for p in whole if p.role == "count" and (are_patterns or not person)]
    counts = counts or [p for p in whole if are_patterns and p.role in ("weight", "total", None)]
    if counts:
        why = comment(f"{counts[0].name} is taken as the number of persons with a row's responses.")
        line = statement(f"weight {identifier(counts[0].name)} ! kind=frequency;")
        doubt = f"Check the weight: {listed(p.name for p in counts)} may each count the persons."
        return Weight([why, line], counts[0], doubts=[doubt] * (len(counts) > 1))
    usual = known_columns(table, WEIGHTS)
    if not (weights := [p for p in numeric if p.role == "weight" or p.name in usual]):
        return Weight()

    def rank(p: Profile) -> tuple[int, bool, bool]:
        is_of_students = any(mark in p.name.casefold() for mark in ("stu", "final", "total"))
        return [*usual, p.name].index(p.name), not is_of_students, any(map(str.isdigit, p.name))

    chosen = min(weights, key=rank)
    line, words = f"weight {identifier(chosen.name)};", vocabulary.words(chosen.name)
    of_body = "kg" in words or any("height" in vocabulary.words(p.name) for p in others)
    is_code = not chosen.has_fractions and chosen.numbers.max() < 10
    if of_body or is_code or chosen.numbers.min() < 0 or (words[0] == "w" and rank(chosen)[2]):
        return Weight([offer(line, "if it is a sampling weight, which is in doubt")], chosen)
    why = comment(f"{chosen.name} is taken as a sampling weight, by its name.")
    doubt = f"Check {chosen.name}: if its whole numbers count persons, add `! kind=frequency`."
    return Weight([why, statement(line)], chosen, True, [doubt] * (chosen in whole and not person))


def statements(
    table: Table, weight: Weight, others: Sequence[Profile], items: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    """The design that `summarise` would find, and what its columns hold; or else an offer."""
    samples, design = known_columns(table, SAMPLES)[:1], None
    if weight.column and weight.is_sampling:
        with suppress(Refusal):  # which trying the draft meets again, and lists as to do
            column, say = Column(weight.column.name), Wording(in_spec=True)
            design = find_sampling(table, DesignOptions(), column, items, samples, Column, say)
    why = comment("The sample design, by the names of its columns. Standard errors follow it.")
    if design and design.replicates:
        line = f"sample ! replicates({runs(design.replicates, table.columns)});"
        return [why, statement(line)], dict.fromkeys(design.replicates, "replicate weights")
    if design:
        zones, halves = design.strata[0].name, design.clusters[0].name
        line = f"sample ! zones={identifier(zones)}, halves={identifier(halves)};"
        return [why, statement(line)], dict.fromkeys((zones, halves), "jackknife zones and halves")
    many = [p for p in others if _FEWEST_CLUSTERS <= p.n_distinct <= table.n_rows / 2]
    if not (schools := [p for p in many if vocabulary.is_named(p.name, vocabulary.CLUSTER)]):
        return [], {}
    school = min(schools, key=lambda p: vocabulary.is_named(p.name, r"class\w*|idclass|klasse"))
    strata = [p.name for p in others if vocabulary.is_named(p.name, "stratum|strata|idstrate")][:1]
    # Schools are often numbered afresh in each country.
    layers = [p.name for p in others if p.name in (*samples, *strata) and p.n_distinct > 1]
    within = f", strata={'*'.join(map(identifier, layers))}" * bool(layers)
    why = comment("Standard errors take the persons as independent.")
    line = f"sample ! clusters={identifier(school.name)}{within};"
    return [why, offer(line, "if these were sampled first")], {}
