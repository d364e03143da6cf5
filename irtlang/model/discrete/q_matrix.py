"""What a spec says about skills: the Q-matrix, prerequisites, the structure and the standards."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from irtlang import text
from irtlang.coding import names
from irtlang.coding.item_structure import cells_of, item_table
from irtlang.coding.limits import MOST_ATTRIBUTES, check_count
from irtlang.coding.schema import Diagnosis, Item, Note, Schema
from irtlang.grammar.diagnostics import Span, counted, listed, refusal
from irtlang.graph.arrays import Flags, Ints
from irtlang.graph.latent.profiles import allowed_profiles, linked_skills
from irtlang.spec.values import WITH_TRAIT, File, Spec, span_of

MOST_SHARES, MOST_PROFILES = 1024, 4096  # in a block: saturated, and under any other structure
_MOST_INTERACTING = 8
_NEEDED = dict.fromkeys(("1", "true", "yes", "y", "x"), True)
_NEEDED |= dict.fromkeys(("0", "false", "no", "n", ""), False)


def read_qmatrix(
    file: File, items: Sequence[str] | None = None
) -> tuple[tuple[str, ...], dict[str, tuple[str, ...]]]:
    """The skills, and those of each item. With `items`, other rows are passed over."""
    table, listed_items = item_table(file, items)
    columns = {c: cells_of(table, c) for c in table.columns if text.folded(c) != "item"}
    columns = {name: cells for name, cells in columns.items() if not _is_description(cells)}
    with_zeros = {name for name, cells in columns.items() if "0" in map(text.code, cells)}
    needs: dict[str, tuple[str, ...]] = {}
    for row, item in enumerate(listed_items):
        if item is None:
            continue
        if item in needs:
            message = f"{table.name} lists `{item}` again on {table.place(row)}"
            raise refusal("duplicate", message, file.span, "keep one row for each item")
        for skill, cells in columns.items():
            if text.code(cells[row]) not in _NEEDED or (not cells[row] and skill in with_zeros):
                shown = f"`{cells[row]}`" if cells[row] else "no value"
                raise refusal(
                    "malformed-data",
                    f"{table.place(row)} of {table.name} has {shown} under `{skill}`",
                    file.span,
                    "each column but `item` is an attribute: 1 where the item needs it, else 0",
                )
        needs[item] = tuple(s for s, cells in columns.items() if _NEEDED[text.code(cells[row])])
    return tuple(columns), needs


def _is_description(cells: Sequence[str]) -> bool:
    """Whether a column holds only words, and too many different ones to mean yes and no."""
    words = {text.code(cell) for cell in cells if cell}
    return len(words) > 2 and not any(x in _NEEDED or text.number(x) is not None for x in words)


def with_skills(spec: Spec, schema: Schema) -> Schema:
    """The schema with its skills. An `attribute` overrides the Q-matrix's column of that name."""
    items = [item.name for item in schema.items]
    members: dict[str, set[str]] = {}
    rows: Mapping[str, tuple[str, ...]] = {}
    if spec.qmatrix:
        in_file, rows = read_qmatrix(spec.qmatrix, items)
        members = {skill: {item for item in rows if skill in rows[item]} for skill in in_file}
    spans = dict.fromkeys(members, span_of(spec.qmatrix))
    scopes = names.each(lambda statement: names.scope(statement, items), spec.attributes)
    for statement, chosen in zip(spec.attributes, scopes):
        name = next(iter(text.matches(statement.name.text, list(members))), statement.name.text)
        members[name], spans[name] = set(chosen), statement.span
    where = (spec.qmatrix or spec.attributes[-1]).span
    check_count(len(members), MOST_ATTRIBUTES, "attributes", where, "fit them in smaller sets")
    needs = {item: tuple(s for s in members if item in members[s]) for item in items}
    if bare := [item for item in items if not needs[item]]:
        unlisted = spec.qmatrix and not any(item in rows for item in bare)
        raise refusal(
            "incomplete",
            f"the Q-matrix has no row for {names.runs(bare, items)}"
            if unlisted
            else f"{names.runs(bare, items)} need{'s' * (len(bare) == 1)} no attribute",
            where,
            "give each item an attribute, or take it out of `items`",
        )
    _refuse_unneeded(members, spans, schema)
    skills = tuple(members)
    diagnosis = Diagnosis(skills, "saturated", _prerequisites(spec, skills), on_evidence=True)
    diagnosis = _with_standards(spec, diagnosis)
    with_needs = tuple(replace(item, skills=needs[item.name]) for item in schema.items)
    for item in with_needs:
        if (rule := item.model.rule) and not rule.condense and len(item.skills) > _MOST_INTERACTING:
            raise refusal(
                "too-large",
                f"`{item.name}` needs {len(item.skills)} attributes, and the most under "
                f"`{item.family}` is {_MOST_INTERACTING}",
                spans[item.skills[-1]],
                f"write `family dina ! items({item.name});`",
            )
    return _with_structure(spec, replace(schema, items=with_needs, diagnosis=diagnosis))


def _refuse_unneeded(
    members: Mapping[str, set[str]], spans: Mapping[str, Span | None], schema: Schema
) -> None:
    def check(skill: str) -> None:
        if members[skill] <= schema.dropped.keys():
            gone = [f"`{item}` ({schema.dropped[item]})" for item in sorted(members[skill])]
            but = f" but {listed(gone)}" if gone else ""
            hint = "give it items, or take it out"
            raise refusal(
                "incomplete", f"no item{but} needs the attribute `{skill}`", spans[skill], hint
            )

    names.each(check, members)


def _prerequisites(spec: Spec, skills: Sequence[str]) -> tuple[tuple[str, str], ...]:
    order: TopologicalSorter[str] = TopologicalSorter()
    pairs: dict[tuple[str, str], Span] = {}
    for statement in spec.prerequisites:
        first = names.selected(statement.selection, skills, "attribute")
        for later in names.selected(statement.of, skills, "attribute"):
            order.add(later, *first)
            pairs |= {(earlier, later): statement.span for earlier in first}
    try:
        order.prepare()
    except CycleError as error:
        cycle = error.args[1]
        raise refusal(
            "contradiction",
            f"the prerequisites run in a circle: {' before '.join(f'`{x}`' for x in cycle)}",
            pairs[cycle[0], cycle[1]],
            "take one of them out",
        ) from None
    return tuple(sorted(pairs))


def _with_standards(spec: Spec, diagnosis: Diagnosis) -> Diagnosis:
    skills = diagnosis.skills
    chosen = names.each(lambda s: names.selected(s.members, skills, "attribute"), spec.standards)
    standards = {
        s.name.text: tuple(dict.fromkeys(members)) for s, members in zip(spec.standards, chosen)
    }
    threshold = spec.mastery.threshold if spec.mastery else diagnosis.threshold
    diagnosis = replace(diagnosis, threshold=threshold, standards=standards, subject_skills=skills)
    if (subject := spec.subject) is None:
        return diagnosis
    noun = "standard" if standards else "attribute"
    parts = names.selected(subject.members, list(standards or skills), noun)
    members = tuple(
        dict.fromkeys(skill for part in parts for skill in standards.get(part, (part,)))
    )
    cuts = tuple(map(int, subject.cuts))
    if cuts and cuts[-1] > len(members):
        message = f"nobody can reach the cut {cuts[-1]}, as the subject has"
        hint = "a cut is a number of mastered skills"
        raise refusal(
            "contradiction", f"{message} {counted(len(members), 'skill')}", subject.span, hint
        )
    levels = [word.text for word in subject.levels] or [
        f"level{k + 1}" for k in range(len(cuts) + 1)
    ]
    named = tuple(levels) if cuts else ()
    return replace(
        diagnosis, subject=subject.name.text, subject_skills=members, cuts=cuts, levels=named
    )


def _with_structure(spec: Spec, schema: Schema) -> Schema:
    """The schema with its structure: by default saturated, or correlated if that is too large."""
    assert schema.diagnosis is not None
    for kind in [spec.structure.kind] if spec.structure else ["saturated", "correlated"]:
        schema = replace(schema, diagnosis=replace(schema.diagnosis, structure=kind))  # type: ignore[arg-type]
        if not (large := [skills for skills, profiles in skill_blocks(schema) if profiles is None]):
            _refuse_nodes(spec, kind)
            return schema
    assert schema.diagnosis is not None
    shown = listed(f"`{schema.diagnosis.skills[k]}`" for k in large[0])
    hint = "fit them in smaller sets, or rule profiles out with `prerequisite`"
    unsaturated = replace(schema, diagnosis=replace(schema.diagnosis, structure="correlated"))
    if all(profiles is not None for _, profiles in skill_blocks(unsaturated)):
        hint = f"write `structure correlated;` or `structure higher_order;`, {hint}"
    raise refusal(
        "too-large",
        f"the attributes {shown} make more than {_most_profiles(schema.diagnosis):,} profiles, "
        "which would have to be weighed together",
        (spec.structure or spec.qmatrix or spec.attributes[-1]).span,
        hint,
    )


def _refuse_nodes(spec: Spec, structure: str) -> None:
    if spec.settings.nodes and structure not in WITH_TRAIT:
        hint = "take it out, or write `structure higher_order;`"
        where = (spec.qmatrix or spec.attributes[-1]).span
        raise refusal(
            "unsupported", f"{structure} skills have no integral for `nodes`", where, hint
        )


def _most_profiles(diagnosis: Diagnosis) -> int:
    return MOST_SHARES if diagnosis.structure in ("saturated", "blocks") else MOST_PROFILES


def used_items(schema: Schema) -> list[Item]:
    return [item for item in schema.items if item.name not in schema.dropped]


def numbered_prerequisites(diagnosis: Diagnosis) -> tuple[tuple[int, int], ...]:
    number = diagnosis.skills.index
    return tuple((number(earlier), number(later)) for earlier, later in diagnosis.prerequisites)


def skill_blocks(schema: Schema) -> list[tuple[Ints, Flags | None]]:
    """The skills that are weighed together, with their profiles unless those are too many."""
    diagnosis = schema.diagnosis
    assert diagnosis is not None
    pairs, sets = numbered_prerequisites(diagnosis), [np.arange(len(diagnosis.skills))]
    if diagnosis.structure != "saturated":
        needs = [[skill in i.skills for skill in diagnosis.skills] for i in used_items(schema)]
        sets = linked_skills(np.array(needs), pairs)
    return [(skills, allowed_profiles(skills, pairs, _most_profiles(diagnosis))) for skills in sets]


def skill_pairs(
    schema: Schema, skills: Sequence[str], profiles: Flags, state: Ints
) -> tuple[tuple[int, int], ...]:
    """The pairs of a set's skills that get an association.

    An item must need both, and the items must tell their four patterns apart. Prerequisites come
    first, so that no pairs run in a circle.
    """
    determined = [
        k for k, has in enumerate(profiles.T) if not np.intersect1d(state[has], state[~has]).size
    ]
    # More profiles hold a skill than hold one that needs it.
    order = sorted(determined, key=lambda k: -profiles[:, k].sum())
    needs = [set(item.skills) for item in used_items(schema) if item.skills[0] in skills]
    return tuple(
        (j, k)
        for j, k in itertools.combinations(order, 2)
        if any({skills[j], skills[k]} <= of_item for of_item in needs)
        and len(np.unique(profiles[:, [j, k]], axis=0)) == 4
    )


def about(schema: Schema) -> Iterator[Note]:
    """The notes on the skills, their structure and how mastery is reported."""
    diagnosis = schema.diagnosis
    assert diagnosis is not None
    yield Note("model", f"Attributes, in the order of a profile: {listed(diagnosis.skills, 20)}.")
    if diagnosis.prerequisites:
        pairs = listed(
            (f"{earlier} before {later}" for earlier, later in diagnosis.prerequisites), 12
        )
        yield Note("model", f"Prerequisites: {pairs}. No profile breaks them.")
    n_blocks = len(skill_blocks(schema))
    structure = {
        "saturated": "saturated, so each profile has its own share",
        "independent": "independent"
        + ", but for the prerequisites" * bool(diagnosis.prerequisites),
        "higher_order": "higher-order; the logit of mastery is slope × θ - attribute, with θ "
        "standard normal",
        "blocks": f"saturated within each of {n_blocks} sets that no item or prerequisite links, "
        "which are independent",
        "correlated": "correlated; the logit of mastery is slope × θ - attribute, with θ standard "
        "normal, and skills that an item needs together have an association of their own",
    }[diagnosis.structure]
    yield Note("model", f"Structure: {structure}.")
    yield Note(
        "model", f"A skill counts as mastered from a probability of {diagnosis.threshold:g}."
    )
    if diagnosis.standards:
        sizes = (f"{name} ({len(skills)})" for name, skills in diagnosis.standards.items())
        yield Note("model", f"Standards, with their numbers of skills: {listed(sizes, 12)}.")
    if diagnosis.cuts:
        starts = listed(f"{x} from {n}" for x, n in zip(diagnosis.levels, (0, *diagnosis.cuts)))
        total = len(diagnosis.subject_skills)
        yield Note("model", f"Levels in {diagnosis.subject}, of {total} skills: {starts}.")
