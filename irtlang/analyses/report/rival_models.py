"""The models beside the report's own: the one with free slopes, and those that the user names."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from irtlang.analyses.calibration.fit import conclude, estimate, final_model
from irtlang.analyses.calibration.freeing import Outcome
from irtlang.analyses.classical.scales import classical_figures
from irtlang.analyses.comparison.compare import compare
from irtlang.analyses.inputs import SpecSource, read_spec
from irtlang.data.table import Table
from irtlang.estimation.mml import Maximum
from irtlang.estimation.search import Progress
from irtlang.estimation.warm_start import warmed
from irtlang.families import FAMILIES
from irtlang.families.partial_credit import GPCM
from irtlang.grammar.diagnostics import Refusal, Source, Span, counted, refusal
from irtlang.model.build import Bound, bind
from irtlang.results.fit import Fit, NotConverged
from irtlang.results.summary import describe
from irtlang.spec.values import Family, Spec
from irtlang.threads import serial_blas

BASE, FREE_SLOPES = "report's model", "free slopes"
Against = Sequence[SpecSource] | Mapping[str, SpecSource]


@dataclass(frozen=True)
class Rivals:
    """The rival models by name, as they are fitted."""

    fits: dict[str, Fit] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)  # why each could not be fitted
    unconverged: set[str] = field(default_factory=set)  # among the failures

    @contextmanager
    def noting_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except NotConverged as stopped:
            self.failures[name] = str(stopped)
            self.unconverged.add(name)
        except Refusal as refused:
            self.failures[name] = refused.diagnostics[0].message

    def comparison(self, base: Fit) -> pd.DataFrame:
        return compare({BASE: base, **self.fits}) if self.fits else pd.DataFrame()


def read_rivals(against: Against) -> dict[str, Spec]:
    """Each spec under a name of its own: its key, its file's name or its title."""
    specs: dict[str, Spec] = {}
    sources = against.items() if isinstance(against, Mapping) else [("", x) for x in against]
    for key, source in sources:
        spec, path = read_spec(source), path_of(source)
        name = stem = key or (path.stem if path else spec.title) or "rival"
        for k in range(2, len(specs) + 4):
            name = f"{stem} ({k})" if name in (BASE, FREE_SLOPES, *specs) else name
        specs[name] = spec
    return specs


def path_of(source: object) -> Path | None:
    """The file that a spec or the data come from, if they do."""
    named = isinstance(source, str | os.PathLike) and os.path.exists(os.path.expanduser(source))
    return Path(source).expanduser() if named else None  # type: ignore[arg-type]


def bind_rivals(specs: Mapping[str, Spec], table: Table, base: Bound) -> dict[str, Bound]:
    """Binds the rivals, and refuses one whose deviance could not be compared with `base`'s."""
    bounds = {name: bind(spec, table) for name, spec in specs.items()}
    compared = (base, *bounds.values()) if bounds else ()
    summaries = [describe(bound, (classical_figures(bound), {})) for bound in compared]
    sizes = [
        ", ".join(counted(summary[f"n_{noun}s"], noun) for noun in ("person", "item", "response"))
        for summary in summaries
    ]
    for name, summary, size in zip(bounds, summaries[1:], sizes[1:]):
        if summary["responses_hash"] != summaries[0]["responses_hash"]:
            raise refusal(
                "not-comparable",
                f"the rival `{name}` ({size}) does not model the same responses as the report "
                f"({sizes[0]}), so the two cannot be compared",
                hint="give both specs the same items, preparation, coding and weights",
            )
    return bounds


class BackgroundFits:
    """Searches for the rivals' maxima in a thread of its own, from `start` until `results`.

    They spend their time in XLA, which leaves Python free for the rest of the report.
    """

    def __init__(self, bounds: Mapping[str, Bound], table: Table) -> None:
        for classes in (bound.spec.classes for bound in bounds.values()):
            if classes and classes.least < classes.most:
                hint = "choose it from the enumeration that `irtlang fit` prints"
                raise refusal(
                    "incomplete", "this rival needs one number of classes", classes.span, hint
                )
        self._bounds, self._table, self._rivals = bounds, table, Rivals()
        self._searches: dict[str, Future[tuple[Bound, Maximum, Outcome]]] = {}
        self._resources, self._stopped, self._status = ExitStack(), False, "starting"

    def __enter__(self) -> BackgroundFits:
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped = True
        self._resources.close()

    def start(self, base: Bound, fit: Fit) -> None:
        bounds = self._bounds
        if any(not item.model.has_slopes for item in base.schema.items):
            with self._rivals.noting_failure(FREE_SLOPES):
                bounds = {FREE_SLOPES: bind(_with_free_slopes(base.spec), self._table), **bounds}
        self._resources.enter_context(serial_blas())
        pool = self._resources.enter_context(ThreadPoolExecutor(1))
        for name, bound in bounds.items():
            context = copy_context()  # which names the cluster, if one is in use
            self._searches[name] = pool.submit(context.run, self._search, bound, fit.values)

    def results(self, say: Progress) -> Rivals:
        for name, search in self._searches.items():
            while wait([search], 0.2).not_done:
                say(f"{name}: {self._status}")
            with self._rivals.noting_failure(name):
                bound, maximum, outcome = search.result()
                self._rivals.fits[name] = conclude(bound, maximum, outcome=outcome)
        return self._rivals

    def _search(self, bound: Bound, start: Mapping[str, float]) -> tuple[Bound, Maximum, Outcome]:
        if bound.search or any(file.release for file in bound.spec.anchors):
            bound, outcome = final_model(bound.spec, self._table, say=self._note)
        else:
            bound, outcome = replace(bound, graph=warmed(bound.graph, start)), Outcome()
        return bound, estimate(bound, say=self._note), outcome

    def _note(self, words: str) -> None:
        if self._stopped:
            raise CancelledError
        self._status = words


def _with_free_slopes(spec: Spec) -> Spec:
    """The spec with every Rasch item as a GPCM item."""
    families = [
        f if FAMILIES[f.name].has_slopes else replace(f, name=GPCM.name) for f in spec.families
    ]
    if all(family.items is not None for family in families):
        written = f"family {GPCM.name};"
        families.append(Family(GPCM.name, span=Span(Source(FREE_SLOPES, written), 0, len(written))))
    # Under `constraint none` nothing would set the unit. The default keeps what is fixed.
    constraint = spec.constraint if spec.constraint and spec.constraint.kind != "none" else None
    return replace(spec, families=tuple(families), constraint=constraint)
