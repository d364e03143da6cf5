"""The one scale on which `summarise` reports several cycles, and the errors of their links."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from irtlang import text
from irtlang.analyses.linking.calibrations import calibration_of
from irtlang.analyses.linking.result import Link, load_link
from irtlang.analyses.linking.routes import Route, routes
from irtlang.coding.schema import Scale
from irtlang.grammar.diagnostics import listed, refusal
from irtlang.graph.arrays import Floats
from irtlang.results.fit import Fit

_LOGITS = Scale("", 0.0, 1.0)
_OTHER_UNIT = 5  # times the SD of an earlier cycle, or that which a link expects


@dataclass(frozen=True)
class LinkError:
    """The uncertainty that a link adds to the reported values."""

    covariance: Floats  # of the slope and the shift of a line through the reported values
    df: float
    sd: float = np.nan  # of the population that was linked, in the unit of `covariance`


@dataclass(frozen=True)
class Domain:
    """A reported dimension, with its proficiency levels and link errors."""

    name: str  # empty where the only one has none
    cuts: Floats
    levels: Sequence[str]
    link_errors: list[LinkError]  # between the last cycle and each earlier one


class CommonScale:
    """The scale of `summarise`. `fits` has each file's fit, or None for plausible values."""

    def __init__(
        self,
        fits: Sequence[Fit | None],
        links: Sequence[Link],
        errors: Sequence[float],
        cuts: Sequence[float],
    ) -> None:
        if (links and errors) or not all(0 <= error < np.inf for error in errors):
            hint = "give either `--link` or `--link-error`, the latter in score points"
            raise refusal(
                "invalid-value", "the link error must be one number, and not negative", hint=hint
            )
        self.fits, self.links, self.errors, self.cuts = fits, links, errors, cuts
        self.n_links = len(links) + len(errors)
        self.routes = routes(fits, links)
        self.moved = any(self.routes.of_fits.values())
        self.domains: dict[str, tuple[Domain, Scale | None]] = {}
        self.spreads: dict[str, tuple[float, str]] = {}  # of each domain, in its first file

    def domain(self, file: int, name: str, count: int) -> tuple[Domain, float, float]:
        """One of a file's `count` domains, and the origin and unit that its values need."""
        fit = self.fits[file]
        if fit is not None and count == 1 and name not in _named_dimensions(fit):
            name = ""
        known = text.matches(name, list(self.domains))
        if not known and file and count == len(self.domains) == 1 and "" in (name, *self.domains):
            known = list(self.domains)
        if not known:
            self.domains[name] = self._domain(name, count)
        domain, scale = self.domains[known[0] if known else name]
        if fit is None:
            return domain, 0.0, 1.0
        conversion = self._through(self.routes.of_fits[fit], scale, name, count)
        return domain, conversion.intercept, conversion.slope

    def check_unit(self, domain: Domain, values: Floats, name: str) -> None:
        """Refuses values whose SD shows another unit. A table does not say which it holds."""
        if not self.n_links or not (sd := float(np.nanstd(values[:, 0]))):
            return
        first, source = self.spreads.setdefault(domain.name, (sd, name))
        remedy = "give the link error on the values' scale with `--link-error`"
        for other, whose, hint in (
            (first, f"those in {source}", "give all cycles in score points, or all in logits"),
            *((error.sd, "the link's population", remedy) for error in domain.link_errors),
        ):
            if sd > _OTHER_UNIT * other or sd < other / _OTHER_UNIT:
                raise refusal(
                    "suspect-data",
                    f"the values in {name} have an SD of {sd:.3g}, and {whose} of {other:.3g}, "
                    "so they are on another scale",
                    hint=hint,
                )

    def cautions(self) -> Iterator[str]:
        if self.links and not all(self.fits):
            yield (
                "A link does not move the values in a table. If they come from a separate "
                "calibration, draw them with `score --link`, or give their fit before the data."
            )
        released = {x for fit in self.routes.of_fits for x in _released(fit)}
        used = [x for link in self.links for x in link.items.query("used")["item"] if x in released]
        if used:
            yield (
                f"The link uses {listed(dict.fromkeys(used))}, which an anchored fit released, so "
                "its error is too large for these results. Link `--without` the released items."
            )

    def notes(self, several_cycles: bool) -> list[str]:
        words = []
        if any(self.fits):
            scaled = any(scale for _, scale in self.domains.values())
            words.append("Results are in " + ("score points." if scaled else "logits."))
        if self.moved:
            words.append("Linking puts the fits' values on the scale of the base fit.")
        elif self.links and several_cycles:
            words.append(
                "The values are taken to be on one scale, so the link gives only its error."
            )
        if self.n_links and several_cycles:
            words.append("Differences between cycles include the link error.")
        return words

    def _domain(self, name: str, count: int) -> tuple[Domain, Scale | None]:
        lines = [_line(link, name, count) for link in self.links]
        unmoved = (fit for fit, route in self.routes.of_fits.items() if not route)
        of_links = [link.scale(line["dimension"]) for link, line in zip(self.links, lines)]
        bases = self.routes.of_bases
        usable = (
            link_scale
            for link_scale, route in zip(of_links, bases)
            if route == () or not any(self.fits)
        )
        scale = next(filter(None, [*(_scale_of(fit, name) for fit in unmoved), *usable]), None)
        if count > 1 and any(self.errors):
            hint = "choose one domain with `--values`"
            raise refusal("invalid-value", "each domain has a link error of its own", hint=hint)
        errors = [LinkError(np.diag([0.0, error**2]), np.inf) for error in self.errors]
        for line, link_scale, route in zip(lines, of_links, bases):
            # Where no route leads from the link's base, its own score points are the best guide.
            unit = link_scale if route is None and scale and link_scale else scale
            errors.append(_link_error(line, self._through(route or (), unit, name, count)))
        cuts = list(self.cuts or (scale.cuts if scale else ()))
        levels = scale.levels if scale and scale.levels and not self.cuts else _ranges(cuts)
        return Domain(name, np.array(cuts, float), levels, errors), scale

    def _through(self, route: Route, scale: Scale | None, name: str, count: int) -> Scale:
        """The conversion from the logits at the start of a route to the reported values."""
        conversion = scale or _LOGITS
        for k, backwards in route:
            line = _line(self.links[k], name, count)
            slope, shift = line["slope"], line["shift"]
            slope, shift = (1 / slope, -shift / slope) if backwards else (slope, shift)
            origin = conversion.intercept + conversion.slope * shift
            conversion = replace(conversion, intercept=origin, slope=conversion.slope * slope)
        return conversion


def linked_scores(
    scores: pd.DataFrame, fit: Fit, link: Link | str | os.PathLike[str]
) -> pd.DataFrame:
    """Puts a table from `score` on the base scale of a link."""
    saved = load_link(link)
    if not calibration_of(fit, "").shares_scale(saved.marks["new"]):
        hint = "score from the second fit that `irtlang link` was given, or one anchored to it"
        raise refusal("fit-mismatch", "this fit is not the new fit of the link", hint=hint)
    linked = saved.apply(scores)
    notes = [*scores.attrs["notes"], f"{saved.title}: the scores are on that scale."]
    linked.attrs = scores.attrs | {"notes": notes}
    return linked


def _scale_of(fit: Fit, dimension: str) -> Scale | None:
    """The reporting scale of a fit's dimension. Its only one goes by any name."""
    named = (s for s in fit.schema.scales if text.matches(s.dimension, [dimension]))
    return next(iter(fit.schema.scales) if len(fit.schema.dimensions) == 1 else named, None)


def _named_dimensions(fit: Fit) -> list[str]:
    return [d.name for d in fit.schema.dimensions] * (len(fit.schema.dimensions) > 1)


def _ranges(cuts: Sequence[float]) -> list[str]:
    ends = [f"{cut:g}" for cut in cuts]
    between = (f"{low} to {high}" for low, high in pairwise(ends))
    return [f"below {ends[0]}", *between, f"from {ends[-1]}"] if ends else []


def _line(link: Link, domain: str, count: int) -> dict[Any, Any]:
    """The link's line for a domain."""
    lines = link.lines.replace({np.nan: None}).to_dict("records")
    matching = [
        x for x in lines if text.matches(domain, [x["dimension"] or "", x["new_dimension"]])
    ]
    if not matching and (count > 1 or len(lines) > 1):
        raise refusal(
            "fit-mismatch",
            f"the link is for {listed(x['dimension'] or 'one dimension' for x in lines)}, "
            f"and has nothing for `{domain or 'these values'}`",
            hint="choose the domains with `--values`",
        )
    return (matching or lines)[0]


def _link_error(line: dict[Any, Any], scale: Scale) -> LinkError:
    """The covariance of the link's line, restated for a line through the reported values."""
    covariance = [
        [line["slope_variance"], line["covariance"]],
        [line["covariance"], line["shift_variance"]],
    ]
    zero = scale.intercept + scale.slope * line["shift"]
    jacobian = np.array([[1 / line["slope"], 0.0], [-zero / line["slope"], scale.slope]])
    return LinkError(jacobian @ covariance @ jacobian.T, line["df"], scale.slope * line["sd"])


def _released(fit: Fit) -> list[str]:
    drift = fit.drift
    return list(drift["item"][drift["round"].notna() & drift["group"].isna()])
