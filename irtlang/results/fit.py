"""`Fit`, and the description of a model that has not been fitted."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

from irtlang.coding.schema import Schema
from irtlang.coding.schema_json import damaged
from irtlang.data.deferred import pd
from irtlang.data.writing import Columns, as_frame, csv_pieces
from irtlang.files import Content
from irtlang.grammar.diagnostics import counted, refusal
from irtlang.render import html, outputs
from irtlang.results import storage
from irtlang.results.bank import Bank, bank_of
from irtlang.results.calibration import Calibration
from irtlang.results.discrete.tables import COLUMNS
from irtlang.results.summary import Summary
from irtlang.results.text.overview import report

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NUMBERS = ("se", "lower", "upper", "p", "entropy", "bootstrap_p")  # columns that can be all None
_DRIFT_FIGURES = "rmsd", "md", "displacement", "se"
_MISFIT_FIGURES = "rmsd", "md", "gap"
# The tables of the summary that only some fits have.
_OPTIONAL = {
    "drift": ("item", "group", "n", *_DRIFT_FIGURES, "drifted", "round"),
    "released": ("item", "group", "round", "n", *_MISFIT_FIGURES, "was_anchored", "shared_with"),
    "shares": ("group", "items", "common", "shared", "unique", "share_common"),
    **COLUMNS,
}
_HEADERS = {"parameters": ("name", "estimate", "se", "status", "note"), **_OPTIONAL}


@dataclass(frozen=True, eq=False)
class Model:
    """A spec as understood on its data. `summary` holds everything as plain values."""

    summary: Summary = field(repr=False)
    schema: Schema = field(repr=False)

    @property
    def kind(self) -> str:
        """`irt`, `classes`, `mixture` or `diagnostic`."""
        return self.schema.kind

    @property
    def n_parameters(self) -> int:
        return int(self.summary["n_parameters"])

    @property
    def n_persons(self) -> int:
        return int(self.summary["n_persons"])

    @property
    def size(self) -> str:
        """The numbers of persons, items and responses, in words."""
        nouns = "person", "item", "response"
        return ", ".join(counted(self.summary[f"n_{noun}s"], noun) for noun in nouns)

    @property
    def notes(self) -> list[str]:
        return [note["text"] for note in self.summary["notes"]]

    @property
    def parameters(self) -> pd.DataFrame:
        """One row for each parameter: name, estimate, se, status, and why it is not estimable."""
        return self._table("parameters").astype({"estimate": float, "se": float})

    @property
    def items(self) -> pd.DataFrame:
        table = pd.DataFrame(self.summary["items"])
        return table.astype(dict.fromkeys(table.columns[4:-1], float))

    @property
    def codes(self) -> pd.DataFrame:
        """One row for each item and code: its count, and its category or why it is missing."""
        return pd.DataFrame(self.summary["codes"]).astype({"category": "Int64", "score": float})

    def _table(self, name: str) -> pd.DataFrame:
        return pd.DataFrame(self.summary.get(name) or [], columns=list(_HEADERS[name]))

    def __str__(self) -> str:
        return report(self.summary, self.schema)

    def _repr_html_(self) -> str:
        words, tables = self._shown()
        return html.notebook(self.summary["title"] or self.summary["model"], tables, words)

    def _shown(self) -> tuple[list[str], dict[str, pd.DataFrame]]:
        cautions = [note["text"] for note in self.summary["notes"] if note["topic"] == "caution"]
        return [f"{self.size}.", *cautions], {"Items": self.items, "Parameters": self.parameters}

    def to_json(self) -> str:
        return json.dumps(self.summary, indent=1, allow_nan=False)


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Model):
    """A fitted model. Printing it gives the tables of `irtlang fit`."""

    spec_text: str = field(repr=False)
    read_persons: Callable[[], Columns | pd.DataFrame] = field(repr=False)
    calibration: Calibration | None = field(default=None, repr=False)  # None once saved and loaded
    final_files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    inputs: tuple[Path, ...] = field(default=(), repr=False)  # which `save` must not replace
    folder: Path | None = None  # from which it was loaded

    @property
    def converged(self) -> bool:
        return bool(self.summary["converged"])

    @property
    def deviance(self) -> float:
        return float(self.summary["deviance"])

    @property
    def aic(self) -> float:
        return float(self.summary["aic"])

    @property
    def bic(self) -> float:
        return float(self.summary["bic"])

    @property
    def integration_error(self) -> float | None:
        """How far the deviance moves on a finer rule."""
        return self.summary["integration_error"]  # type: ignore[no-any-return]

    @property
    def values(self) -> dict[str, float]:
        """Each estimate by name."""
        return {
            r["name"]: r["estimate"]
            for r in self.summary["parameters"]
            if r["estimate"] is not None
        }

    @property
    def reliability(self) -> pd.DataFrame:
        table = pd.DataFrame(self.summary["reliability"], columns=["dimension", "eap", "wle"])
        return table.astype({"eap": float, "wle": float})

    @property
    def populations(self) -> pd.DataFrame:
        """Each group's mean and SD on each dimension, in logits, and in points where `_scaled`."""
        return pd.DataFrame(self.summary.get("populations", []))

    @property
    def drift(self) -> pd.DataFrame:
        """The check of each anchor, and the `round` in which it was released, if it was."""
        figures = dict.fromkeys(_DRIFT_FIGURES, float)
        return self._table("drift").astype({**figures, "drifted": bool, "round": "Int64"})

    @property
    def released(self) -> pd.DataFrame:
        """The item-group pairs that `free ! misfit` freed, with their fit before."""
        return self._table("released")

    @property
    def shares(self) -> pd.DataFrame:
        """How many of each group's items have common parameters, where some items do not."""
        return self._table("shares")

    @property
    def final_spec(self) -> str:
        """The spec with the outcome of `misfit` and `release` written out, as in `final.irt`."""
        return self.final_files.get(storage.FINAL_SPEC, b"").decode() or self.spec_text

    def item_map(self, probability: float | None = None) -> pd.DataFrame:
        """Where each score of each item is reached, by default at the scale's probability."""
        from irtlang.analyses.curves.item_map import item_map

        self.require_converged("item map")
        return item_map(self._bank(), probability)

    @property
    def classes(self) -> pd.DataFrame:
        """Each class's share, the persons most likely in it, and their mean posterior."""
        return self._of_states("classes")

    @property
    def probabilities(self) -> pd.DataFrame:
        """Of each response in each `state`: a class, or a pattern of the item's skills."""
        return self._of_states("probabilities")

    @property
    def odds_ratios(self) -> pd.DataFrame:
        """Of each class against the first, with 95% intervals."""
        return self._of_states("odds_ratios")

    @property
    def skills(self) -> pd.DataFrame:
        """Each skill's prevalence, and the share of persons reported to have `mastered` it."""
        return self._of_states("skills")

    @property
    def profiles(self) -> pd.DataFrame:
        """Shares of profiles. Each includes those `merged` with it, which no item tells apart."""
        return self._of_states("profiles")

    @property
    def enumeration(self) -> pd.DataFrame:
        """A row for each number in `classes 1 to 5`; this fit is the `chosen` one."""
        return self._of_states("enumeration")

    def _of_states(self, name: str) -> pd.DataFrame:
        """Empty where the model has no such thing."""
        table = self._table(name)
        return table.astype({column: float for column in _NUMBERS if column in table})

    @cached_property
    def persons(self) -> pd.DataFrame:
        """One row for each person, in the order of the data."""
        self.require_converged("scores")
        persons = self.read_persons()
        return as_frame(persons) if isinstance(persons, Mapping) else persons

    def require_converged(self, wanted: str) -> None:
        """Refuses to give what is `wanted` from a search that ended early."""
        if not self.converged:
            raise refusal(
                "not-converged",
                f"a fit that has not converged gives no {wanted}: {self.summary['failure']}",
                hint="fit again with a higher `estimate ! iterations=...;`",
            )

    def require_abilities(self, wanted: str) -> None:
        """Refuses what is `wanted` from a model with classes or skills."""
        self.schema.require_abilities(wanted)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes all of the result folder or nothing. `load` reads it back."""
        outputs.FIT.write(Path(folder), self._content(), self.inputs)

    def to_files(self) -> dict[str, bytes]:
        """What `save` writes, by name."""
        content = self._content().items()
        return {name: own if isinstance(own, bytes) else b"".join(own) for name, own in content}

    def _content(self) -> dict[str, Content]:
        tables: dict[str, Columns | pd.DataFrame] = {}
        for name in ("parameters", "items", "codes", *_OPTIONAL):
            if (rows := self.summary.get(name, [])) or name not in _OPTIONAL:
                header = _HEADERS.get(name) or rows[0]
                tables[name] = {column: [row.get(column) for row in rows] for column in header}
        tables |= {"item_map": self.item_map()} if self.schema.scales else {}
        content: dict[str, Content] = {
            **storage.content(self.to_json(), self.schema, self.spec_text, tables),
            **self.final_files,
        }
        if self.converged:  # with whatever the user has added to the DataFrame
            persons = self.persons if "persons" in vars(self) else self.read_persons()
            content["persons.csv"] = csv_pieces(persons)
        return content

    def plot_items(
        self,
        items: str | Sequence[str] | None = None,
        kind: Literal["expected", "categories", "codes", "information"] = "expected",
        by: str | None = None,
    ) -> Figure:
        """A panel for each item. Points are observed, in each level of the column `by` if given."""
        from irtlang.analyses.curves import plots

        return plots.ItemPlots(self._with_data(), by).draw(kind, items)

    def plot_wright_map(self, dimension: str | None = None) -> Figure:
        """Persons beside the items' thresholds, by default on the first dimension."""
        from irtlang.analyses.curves import plots

        return plots.wright_map(self._with_data(), dimension)

    def plot_information(self) -> Figure:
        """The test's information and standard error of measurement."""
        from irtlang.analyses.curves import plots

        return plots.information(self._bank())

    def plot_test_curve(self) -> Figure:
        """The expected total score."""
        from irtlang.analyses.curves import plots

        return plots.score_curve(self._bank())

    def plot_q3(self, limit: float = 0.2) -> Figure:
        """The posterior Q3 of each pair of items."""
        from irtlang.analyses.curves import plots
        from irtlang.analyses.item_fit.q3 import q3_pairs

        return plots.q3(self.schema, q3_pairs(self._calibration()), limit)

    def plot_item_map(
        self, dimension: str | None = None, probability: float | None = None
    ) -> Figure:
        """The items on the reporting scale, among its levels; by default on the first dimension."""
        from irtlang.analyses.curves import plots

        return plots.item_map(self.item_map(probability), self.schema, dimension)

    def plot_profiles(self, items: str | Sequence[str] | None = None) -> Figure:
        """Each class's probabilities or difficulties; or those with and without the skills."""
        from irtlang.results.discrete.figures import profiles_of

        return profiles_of(self).draw(items)

    def _with_data(self) -> Calibration:
        self.require_abilities("this figure")
        return self._calibration()

    def _calibration(self) -> Calibration:
        self.require_converged("figures")
        if self.calibration is None:
            hint = "draw it from the result of `irtlang.fit`"
            raise refusal(
                "needs-data", "this figure needs the responses, which a saved fit lacks", hint=hint
            )
        return self.calibration

    def _bank(self) -> Bank:
        self.require_abilities("this figure")
        self.require_converged("figures")
        return bank_of(self.schema, self.values)

    def _shown(self) -> tuple[list[str], dict[str, pd.DataFrame]]:
        words, tables = super()._shown()
        state = f"Deviance {self.deviance:.3f}, AIC {self.aic:.3f}, BIC {self.bic:.3f}."
        if not self.converged:
            state = f"NOT CONVERGED, so these are not estimates: {self.summary['failure']}."
        more = {"Drift": self.drift, "Freed for misfit": self.released, "Shares": self.shares}
        more |= {"Reporting scale": self.populations} if self.schema.scales else {}
        more |= {name.replace("_", " ").capitalize(): self._of_states(name) for name in COLUMNS}
        more |= {"Reliability": self.reliability}
        tables |= {name: table for name, table in more.items() if len(table)}
        return [state, *words], tables

    def __str__(self) -> str:
        try:
            return super().__str__()
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            if self.folder is None:
                raise
            # `load` checks what analyses need. Only the tables need every entry.
            raise damaged(self.folder, "fit.json lacks an entry, or has a wrong one") from error

    def __repr__(self) -> str:
        state = f"deviance {self.deviance:.3f}" if self.converged else "not converged"
        return f"<Fit: {self.summary['model']}, {self.n_parameters} parameters, {state}>"


FitSource: TypeAlias = Fit | str | os.PathLike[str]  # a fit, or the folder it was saved to


class NotConverged(RuntimeError):
    """The search ended short of a maximum. `fit` holds where it stopped, and no scores."""

    def __init__(self, fit: Fit) -> None:
        super().__init__(fit)
        self.fit = fit

    def __str__(self) -> str:
        return f"not converged: {self.fit.summary['failure']}"


def load(folder: FitSource) -> Fit:
    """The fit saved in a folder. Its persons are read when they are first used."""
    if isinstance(folder, Fit):
        return folder
    path = Path(folder).expanduser()
    summary, schema, spec_text = storage.read(path)
    read_persons = partial(storage.read_persons, path.absolute(), schema, summary)
    return Fit(
        summary, schema, spec_text, read_persons, None, storage.read_final(path), folder=path
    )
