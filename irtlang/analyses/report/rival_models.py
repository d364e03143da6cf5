"""The models beside the report's own: the one with free slopes, and those that the user names."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from irtlang.analyses.calibration.fit import conclude, estimate, final_model
from irtlang.analyses.calibration.freeing import Outcome
from irtlang.analyses.comparison.compare import compare
from irtlang.analyses.inputs import SpecSource, read_spec
from irtlang.data.table import Table
from irtlang.estimation.mml import Maximum
from irtlang.estimation.search import Progress
from irtlang.estimation.warm_start import warmed
from irtlang.grammar.diagnostics import Refusal, Source, Span, counted, refusal
from irtlang.model.build import Bound, bind
from irtlang.results.fit import Fit, NotConverged
from irtlang.results.summary import describe
from irtlang.spec.values import Family, Spec
from irtlang.threads import serial_blas

OWN, FREE_SLOPES = "report's model", "free slopes"
Against = Sequence[SpecSource] | Mapping[str, SpecSource]


@dataclass(frozen=True)
class Rivals:
    fits: Mapping[str, Fit]
    failures: Mapping[str, str]  # name → why it could not be fitted

    def comparison(self, own: Fit) -> pd.DataFrame:
        return compare({OWN: own, **self.fits}) if self.fits else pd.DataFrame()


def read_rivals(against: Against) -> dict[str, Spec]:
    """Each spec under a name of its own: its key, its file's name or its title."""
    specs: dict[str, Spec] = {}
    given = against.items() if isinstance(against, Mapping) else [("", x) for x in against]
    for key, source in given:
        spec, path = read_spec(source), path_of(source)
        name = stem = key or (path.stem if path else spec.title) or "rival"
        for k in range(2, len(specs) + 4):
            name = f"{stem} ({k})" if name in (OWN, FREE_SLOPES, *specs) else name
        specs[name] = spec
    return specs


def path_of(source: object) -> Path | None:
    """The file that a spec or the data come from, if they do."""
    named = isinstance(source, str | os.PathLike) and os.path.exists(os.path.expanduser(source))
    return Path(source).expanduser() if named else None  # type: ignore[arg-type]


def bind_rivals(specs: Mapping[str, Spec], table: Table, own: Bound) -> dict[str, Bound]:
    """Refuses a rival with a mistake, or whose deviance could not be compared with `own`'s."""
    bounds = {name: bind(spec, table) for name, spec in specs.items()}
    found = [describe(bound) for bound in (own, *bounds.values())] if bounds else []
    sizes = [
        ", ".join(counted(summary[f"n_{noun}s"], noun) for noun in ("person", "item", "response"))
        for summary in found
    ]
    for name, summary, size in zip(bounds, found[1:], sizes[1:]):
        if summary["responses_hash"] != found[0]["responses_hash"]:
            raise refusal(
                "not-comparable",
                f"the rival `{name}` ({size}) does not model the same responses as the report "
                f"({sizes[0]}), so the two cannot be compared",
                hint="give both specs the same items, preparation, coding and weights",
            )
    return bounds


class Fitting:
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
        self._bounds, self._table, self._failures = bounds, table, dict[str, str]()
        self._searches: dict[str, Future[tuple[Bound, Maximum, Outcome]]] = {}
        self._held, self._stopped, self._news = ExitStack(), False, "starting"

    def __enter__(self) -> Fitting:
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped = True
        self._held.close()

    def start(self, own: Bound, fit: Fit) -> None:
        bounds = self._bounds
        if any(item.family == "rasch" for item in own.schema.items):
            with self._noting(FREE_SLOPES):
                bounds = {FREE_SLOPES: bind(_with_free_slopes(own.spec), self._table), **bounds}
        self._held.enter_context(serial_blas())
        pool = self._held.enter_context(ThreadPoolExecutor(1))
        for name, bound in bounds.items():
            self._searches[name] = pool.submit(self._search, bound, fit.values)

    def results(self, say: Progress) -> Rivals:
        fits = {}
        for name, search in self._searches.items():
            while wait([search], 0.2).not_done:
                say(f"{name}: {self._news}")
            with self._noting(name):
                bound, maximum, outcome = search.result()
                fits[name] = conclude(bound, maximum, outcome=outcome)
        return Rivals(fits, self._failures)

    def _search(self, bound: Bound, start: Mapping[str, float]) -> tuple[Bound, Maximum, Outcome]:
        if bound.search or any(file.release for file in bound.spec.anchors):
            bound, outcome = final_model(bound.spec, self._table, say=self._note)
        else:
            bound, outcome = replace(bound, graph=warmed(bound.graph, start)), Outcome()
        return bound, estimate(bound, say=self._note), outcome

    def _note(self, words: str) -> None:
        if self._stopped:
            raise CancelledError
        self._news = words

    @contextmanager
    def _noting(self, name: str) -> Iterator[None]:
        try:
            yield
        except NotConverged as stopped:
            self._failures[name] = str(stopped)
        except Refusal as refused:
            self._failures[name] = refused.diagnostics[0].message


def _with_free_slopes(spec: Spec) -> Spec:
    """Every Rasch item becomes a GPCM item."""
    families = [replace(f, name="gpcm") if f.name == "rasch" else f for f in spec.families]
    if all(family.items is not None for family in families):
        written = "family gpcm;"
        families.append(Family("gpcm", span=Span(Source(FREE_SLOPES, written), 0, len(written))))
    # Under `constraint none` nothing would set the unit. The default keeps what is fixed.
    constraint = spec.constraint if spec.constraint and spec.constraint.kind != "none" else None
    return replace(spec, families=tuple(families), constraint=constraint)
