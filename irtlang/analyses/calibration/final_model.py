"""The model that the rounds of `misfit` and `release` arrive at, as a spec without either."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace
from pathlib import Path

from irtlang.analyses.calibration.anchor_drift import Unit
from irtlang.analyses.calibration.misfit import Freed
from irtlang.grammar.diagnostics import Span
from irtlang.model.anchors.reading import Anchors
from irtlang.model.build import Bound
from irtlang.render.outputs import FINAL_HEADER
from irtlang.results.storage import ANCHORS, DESIGN, FINAL_SPEC, PROPERTIES
from irtlang.spec.printing import print_spec
from irtlang.spec.values import File, Free, Scale, Spec, Word


def free_statements(first: Bound, freed: Freed) -> tuple[Free, ...]:
    """The `free` statements for the pairs that the rounds freed, one for each set of levels."""
    if (search := first.search) is None:
        return ()
    span, frees = search.statement.span, list[Free]()
    by = Word("*".join(search.columns), span=span)
    for item in (item.name for item in first.schema.items if item.name in freed):
        sets: dict[int, list[str]] = {}
        for level in (level for level in search.levels if level in freed[item]):
            sets.setdefault(freed[item][level], []).append(level)
        alone = [members[0] for members in sets.values() if len(members) == 1]
        for levels in filter(None, [alone, *(members for members in sets.values() if members[1:])]):
            words, shared = _words(levels, span), levels is not alone
            frees.append(Free(by, words, shared=shared, items=_words([item], span), span=span))
    return _merged(frees)


def _words(names: Iterable[str], span: Span) -> tuple[Word, ...]:
    return tuple(Word(name, span=span) for name in names)


def _merged(frees: Iterable[Free]) -> tuple[Free, ...]:
    """Joins the statements that differ only in their items."""
    merged: dict[Free, Free] = {}
    for free in frees:
        earlier = merged.get(rest := replace(free, items=None), rest)
        merged[rest] = replace(free, items=(*(earlier.items or ()), *(free.items or ())))
    return tuple(merged.values())


def plain_spec(first: Bound, freed: Freed, released: Set[Unit]) -> Spec:
    """The spec with what is `freed` and `released` written out.

    The anchors that stay are held in memory, under the names that they have in these data.
    """
    inherited = _merged(
        x
        for anchors in first.anchors
        for f in anchors.frees
        for x in _without_released(f, released)
    )
    files = [
        replace(anchors.file, items=None, rows=_anchor_rows(anchors, released))
        for anchors in first.anchors
    ]
    return replace(
        first.spec,
        misfit=None,
        frees=(*first.spec.frees, *inherited, *free_statements(first, freed)),
        anchors=tuple(file for file in files if len(file.rows or ()) > 1),
        scales=tuple(_scales(first)),
    )


def _without_released(free: Free, released: Set[Unit]) -> Iterator[Free]:
    """Splits a statement, so that a released level shares no value with anchored ones."""
    (item,) = (word.text for word in free.items or () if isinstance(word, Word))
    anchored = tuple(word for word in free.levels if (item, word.text) not in released)
    for levels in filter(
        None, (anchored, *((word,) for word in free.levels if word not in anchored))
    ):
        yield replace(free, levels=levels, shared=len(levels) > 1)


def _anchor_rows(anchors: Anchors, released: Set[Unit]) -> tuple[tuple[str, str], ...]:
    values = [(p, value) for p, value in anchors.values if (p.owner, p.group) not in released]
    values += anchors.effects if values else ()
    return (("name", "estimate"), *((str(p), repr(value)) for p, value in values))


def _scales(first: Bound) -> Iterator[Scale]:
    """The `scale` statements, with one that the anchors brought spelled out."""
    if all(plan.groups for plan in first.scales) or not first.anchors:
        yield from first.spec.scales
        return
    span, groups = first.anchors[0].file.span, first.schema.groups.names
    for plan in first.scales:
        scale, several = plan.scale, len(first.schema.dimensions) > 1
        stated = Scale(
            dimension=Word(scale.dimension, span=span) if several else None,
            cuts=scale.cuts,
            levels=_words(scale.levels, span),
            probability=scale.probability,
            span=span,
        )
        if plan.groups and plan.follows:
            yield stated
        elif plan.groups:
            reference = _words(filter(None, (groups[g] for g in plan.groups)), span)
            yield replace(stated, mean=scale.standard[0], sd=scale.standard[1], reference=reference)
        else:
            yield replace(stated, intercept=scale.intercept, slope=scale.slope)


def statements_text(frees: Sequence[Free]) -> list[str]:
    return [print_spec(Spec(frees=(free,))).strip() for free in frees]


def final_files(spec: Spec) -> dict[str, bytes]:
    """The spec for a result folder, and beside it the anchors that it keeps and its tables."""
    files, anchors = {}, spec.anchors[:1]

    def beside(file: File | None, name: str) -> File | None:
        if file is None or file.path.suffix.lower() != ".csv" or not file.path.is_file():
            return file and replace(file, path=file.path.absolute())
        files[name] = file.path.read_bytes()
        return replace(file, path=Path(name))

    if anchors:
        rows = [row for k, file in enumerate(spec.anchors) for row in (file.rows or ())[k > 0 :]]
        csv.writer(table := io.StringIO(), lineterminator="\n").writerows(rows)
        files[ANCHORS] = table.getvalue().encode()
        anchors = (replace(anchors[0], path=Path(ANCHORS), release=False),)
    tables = beside(spec.design, DESIGN), beside(spec.property_file, PROPERTIES)
    spec = replace(spec, anchors=anchors, design=tables[0], property_file=tables[1])
    return {FINAL_SPEC: print_spec(spec, header=FINAL_HEADER).encode(), **files}
