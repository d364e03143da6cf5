"""A small declarative language for item response models.

>>> result = irtlang.fit("items q1 to q20; family 2pl;", "responses.csv")
>>> result.parameters, result.persons
"""

import importlib
import time
from pathlib import Path
from typing import TYPE_CHECKING

__version__ = "0.1.0"
_IMPORTED_AT = time.time()  # a source file changed since then may not be the code that runs

# In a checkout, `backends/` and `grammar/` are siblings of this folder and not inside it.
_root = Path(__file__).parent.parent
if (_root / "grammar" / "irt.lark").is_file():
    __path__.append(str(_root))

if TYPE_CHECKING:
    from irtlang.analyses.calibration.check import check
    from irtlang.analyses.calibration.fit import fit
    from irtlang.analyses.calibration.score import score
    from irtlang.analyses.classical.itanal import itanal
    from irtlang.analyses.classical.missing_responses import missing_responses
    from irtlang.analyses.comparison.compare import compare
    from irtlang.analyses.curves.thresholds import information, item_map, thresholds
    from irtlang.analyses.dif.dif import dif
    from irtlang.analyses.item_fit.group_fit import group_fit, plot_group_fit
    from irtlang.analyses.item_fit.item_fit import item_fit, person_fit, q3
    from irtlang.analyses.likelihood.likelihood import likelihood
    from irtlang.analyses.linking.link import link
    from irtlang.analyses.linking.result import Link, load_link
    from irtlang.analyses.mastery.reliability import reliability
    from irtlang.analyses.report.report import report
    from irtlang.analyses.simulation.simulate import simulate
    from irtlang.analyses.survey.result import Population
    from irtlang.analyses.survey.summarise import summarise
    from irtlang.cluster.connection import machines
    from irtlang.conquest.port.port import port
    from irtlang.conquest.run.run import run
    from irtlang.grammar.diagnostics import Refusal
    from irtlang.results.fit import Fit, NotConverged, load
    from irtlang.starter.drafting import init

__all__ = [
    "Fit",
    "Link",
    "NotConverged",
    "Population",
    "Refusal",
    "check",
    "compare",
    "dif",
    "fit",
    "group_fit",
    "information",
    "init",
    "itanal",
    "item_fit",
    "item_map",
    "likelihood",
    "link",
    "load",
    "load_link",
    "machines",
    "missing_responses",
    "person_fit",
    "plot_group_fit",
    "port",
    "q3",
    "reliability",
    "report",
    "run",
    "score",
    "simulate",
    "summarise",
    "thresholds",
]

# Imported on first use, so that `irtlang --help` and `irtlang check SPEC` start at once.
_HOMES = {
    "likelihood": "analyses.likelihood.likelihood",
    "check": "analyses.calibration.check",
    "compare": "analyses.comparison.compare",
    "fit": "analyses.calibration.fit",
    "init": "starter.drafting",
    "score": "analyses.calibration.score",
    "reliability": "analyses.mastery.reliability",
    "simulate": "analyses.simulation.simulate",
    "run": "conquest.run.run",
    "port": "conquest.port.port",
    "itanal": "analyses.classical.itanal",
    "missing_responses": "analyses.classical.missing_responses",
    "machines": "cluster.connection",
    "dif": "analyses.dif.dif",
    "report": "analyses.report.report",
    "item_fit": "analyses.item_fit.item_fit",
    "person_fit": "analyses.item_fit.item_fit",
    "q3": "analyses.item_fit.item_fit",
    "thresholds": "analyses.curves.thresholds",
    "item_map": "analyses.curves.thresholds",
    "information": "analyses.curves.thresholds",
    "link": "analyses.linking.link",
    "summarise": "analyses.survey.summarise",
    "Population": "analyses.survey.result",
    **dict.fromkeys(("Link", "load_link"), "analyses.linking.result"),
    **dict.fromkeys(("group_fit", "plot_group_fit"), "analyses.item_fit.group_fit"),
    "Refusal": "grammar.diagnostics",
    **dict.fromkeys(("Fit", "NotConverged", "load"), "results.fit"),
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'irtlang' has no attribute {name!r}")
    return getattr(importlib.import_module(f"irtlang.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
