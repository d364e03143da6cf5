"""The rounds of `anchor ! release` and `free ! misfit`: fit, free the worst, and fit again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace

from irtlang.analyses.calibration import final_model
from irtlang.analyses.calibration.anchor_drift import Drift, Unit, anchored_units, drift_row, drifts
from irtlang.analyses.calibration.misfit import WITH_THE_WORST, Choice, Round, fewest_links
from irtlang.analyses.item_fit.group_curves import group_curves
from irtlang.coding import names
from irtlang.coding.schema import Note
from irtlang.data.table import Table
from irtlang.estimation.mml import Maximum
from irtlang.estimation.search import Progress
from irtlang.estimation.warm_start import warmed
from irtlang.grammar.diagnostics import listed
from irtlang.model import misfit_search
from irtlang.model.build import Bound, bind
from irtlang.model.reporting_scale import plan_scales
from irtlang.results.calibration import Calibration
from irtlang.results.item_table import Row
from irtlang.results.item_table import plain as plain_number
from irtlang.spec.values import Spec

MOST_ROUNDS = 40
Fitter = Callable[[Bound, Progress], tuple[Maximum, Calibration]]


@dataclass(frozen=True, slots=True)
class Outcome:
    """What the rounds did."""

    drifted: Sequence[Row] = ()
    released: Sequence[Row] | None = None  # the item-group pairs; None where none were sought
    statements: Sequence[str] = ()
    files: dict[str, bytes] = field(default_factory=dict)
    iterations: int = 0


def in_rounds(spec: Spec, table: Table, fitter: Fitter, say: Progress) -> tuple[Bound, Outcome]:
    """The final model, to be started from the last round's estimates."""
    first = bind(spec, table)
    if not (first.search or any(file.release for file in first.spec.anchors)):
        return first, Outcome()
    bound, spec = first, final_model.plain_spec(first, {}, set())
    freed, released = dict[str, dict[str, int]](), set[Unit]()
    drifted, pairs = list[Row](), dict[tuple[str, str], Row]()
    iterations = 0
    for number in range(1, MOST_ROUNDS + 2):

        def tell(words: str, number: int = number) -> None:
            say(f"round {number}: {words}")

        maximum, calibration = fitter(bound, tell)
        iterations += maximum.iterations
        estimates = {str(p.key): x for p, x in zip(bound.graph.parameters, maximum.values.tolist())}
        tell("item fit in each group")
        curves = group_curves(calibration, bound.sample.group, bound.sample.n_groups)
        now = first.search and Round(
            curves, bound.statuses, first.search, freed, anchored_units(bound.anchors).keys()
        )
        checked = drifts(curves, bound.anchors, now.typical if now else None)
        leaving = list(_leaving(first, checked, released))
        choices = now.choices() if now and not leaving else []
        if not (leaving or choices) or number > MOST_ROUNDS:
            break
        drifted += [drift_row(drift, number) for drift in leaving]
        units = *(d.unit for d in leaving), *(u for choice in choices for u in choice.unanchored)
        released.update(_anchors_of(first, bound, units))
        for choice in choices:
            pairs.setdefault((choice.item, choice.level), _pair_row(choice, number))
            if not choice.unanchored:
                freed.setdefault(choice.item, {})[choice.level] = choice.value
        bound = bind(spec := final_model.plain_spec(first, freed, released), table)
        bound = replace(bound, graph=warmed(bound.graph, estimates))

    for (item, level), row in pairs.items():
        own = freed.get(item, {})
        row["shared_with"] = ", ".join(x for x in own if x != level and own[x] == own.get(level))
    left = list(_left_misfitting(now.misfitting)) if now else []
    passing = _standing(bound)
    notes = *(note for note in bound.notes if note not in passing), *_standing(first), *left
    final = replace(bound, graph=warmed(bound.graph, estimates), notes=notes, scales=first.scales)
    statements = final_model.statements_text(final_model.free_statements(first, freed))
    rows = list(pairs.values()) if first.search else None
    return final, Outcome(drifted, rows, statements, final_model.final_files(spec), iterations)


def _leaving(first: Bound, checked: Sequence[Drift], released: Set[Unit]) -> Iterator[Drift]:
    """The worst anchors of each dimension, as long as enough are left to hold it."""
    measures = {item.name: item.dimensions for item in first.schema.items}
    wide = [dimension.name for dimension in first.schema.dimensions if not dimension.nested]
    spare = {}
    for name in wide:
        held = sum(name in measures[d.unit[0]] for d in checked if d.unit[1] is None)
        gone = sum(name in measures[item] for item, level in released if level is None)
        spare[name] = held - fewest_links(held + gone)
    worst: dict[str, float] = {}
    for drift in sorted(checked, key=lambda drift: -drift.severity):
        own = [name for name in wide if name in measures[drift.unit[0]]]
        is_echo = any(drift.severity < WITH_THE_WORST * worst.get(name, 0) for name in own)
        is_common = drift.unit[1] is None
        is_needed = is_common and any(spare[name] <= 0 for name in own)
        if drift.severity and drift.file.release and not (is_echo or is_needed):
            for name in own:
                spare[name] -= is_common
                worst.setdefault(name, drift.severity)
            yield drift


def _anchors_of(first: Bound, bound: Bound, units: Iterable[Unit]) -> Iterator[Unit]:
    """The anchors that hold these units of a later round, as the `first` round names them."""
    earlier, now = ({item.name: item for item in b.schema.items} for b in (first, bound))
    facets = {facet.name: facet for b in (first, bound) for facet in b.schema.facets}
    shared = (free for own in first.anchors for free in own.frees if free.shared)
    parting = {item for free in shared for item in names.scope(free, list(earlier))}
    for name, level in units:
        if level is None:
            yield name, None
            continue
        cell = facets[now[name].own_column or ""].cell(level)
        label = "*".join(cell[x] for x in facets[earlier[name].own_column or ""].sources)
        # Sharing that the spec states holds on, so one anchor among its levels would hold them all.
        yield from (
            (name, x) for x in ((label,) if name in parting else earlier[name].sharing(label))
        )


def _pair_row(choice: Choice, number: int) -> Row:
    return {
        "item": choice.item,
        "group": choice.level,
        "round": number,
        "n": round(choice.n),
        "rmsd": choice.rmsd,
        "md": plain_number(choice.md),
        "gap": choice.gap,
        "was_anchored": bool(choice.unanchored),
    }


def _left_misfitting(pairs: Sequence[tuple[str, str]]) -> Iterator[Note]:
    if pairs:
        named = listed((f"{item}@{level}" for item, level in pairs), 12)
        yield Note(
            "caution",
            f"Still over the RMSD limit: {named}. Freeing these would leave a group too few common "
            "items, or they have their own parameters and the family cannot follow their curve.",
        )


def _standing(bound: Bound) -> list[Note]:
    """The notes on anchors and scales, which the spec of a later round no longer shows in full."""
    return [
        *(note for own in bound.anchors for note in own.notes),
        *plan_scales(bound.spec, bound.schema, bound.anchors, bound.graph)[1],
        *misfit_search.about(bound.spec, bound.schema, bound.search),
    ]
