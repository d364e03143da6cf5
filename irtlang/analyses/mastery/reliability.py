"""`reliability`: of a diagnostic model's results, at each level at which they are reported."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from irtlang.analyses.inputs import DataSource
from irtlang.analyses.item_fit.item_fit import FitSource, under_estimates
from irtlang.analyses.mastery import retests
from irtlang.analyses.mastery.agreement import correct_rate, kappa, pearson, polychoric
from irtlang.analyses.mastery.result import Reliability
from irtlang.analyses.mastery.retests import Assessment, ExpectedAccuracy, Retests
from irtlang.coding.schema import Diagnosis
from irtlang.estimation.search import Progress
from irtlang.grammar.diagnostics import listed, refusal
from irtlang.graph.arrays import Floats
from irtlang.results.fit import Fit, load
from irtlang.threads import serial_blas

FEWEST_STUDENTS, MOST_STUDENTS = 100, 100_000_000
_BANDS = 20  # between 0 and 1
_BANDED = ["correlation", "correct", "kappa"]


def reliability(
    fit: FitSource,
    data: DataSource | None = None,
    *,
    students: int = 100_000,
    seed: int = 1,
    progress: Progress | None = None,
) -> Reliability:
    """Estimates the reliability of each skill and standard, the subject and its levels.

    `fit` is a diagnostic `Fit`, or its folder with the `data`. As many `students` are drawn from
    the data, in proportion to their weights, and retested by simulation.
    """
    if not FEWEST_STUDENTS <= students <= MOST_STUDENTS or seed < 0:
        raise refusal(
            "invalid-value",
            f"there are from {FEWEST_STUDENTS} to {MOST_STUDENTS:,} simulated students, and the "
            "seed is not negative",
        )
    say, fit = progress or (lambda _: None), load(fit)
    if (diagnosis := fit.schema.diagnosis) is None:
        raise refusal(
            "unsupported",
            "this is the reliability of skills, and the fit has none",
            hint="`irtlang fit` prints the reliability of abilities and the entropy of classes; "
            "skills come from `attribute` or `qmatrix`",
        )
    fit.require_converged("reliability")
    say("scoring")
    assessment = _assessment(fit, diagnosis, data)
    counts = (
        assessment.sample.weights
        if fit.schema.rows.frequencies
        else np.ones(len(assessment.sample))
    )
    skills, standards = diagnosis.skills, diagnosis.standards
    groups = [*((skill,) for skill in skills), *standards.values(), diagnosis.subject_skills]
    sets = np.array([np.isin(skills, group) for group in groups])
    with serial_blas():
        expected = retests.expected(assessment, counts)
        retested = retests.retests(assessment, expected.reported, sets, int(students), seed, say)

    simulated = pd.DataFrame(map(_agreement, retested.from_status[:-1], retested.from_posterior))
    of_skills = _skill_table(diagnosis, expected).join(simulated)
    sizes = pd.DataFrame({"standard": list(standards), "n_skills": sets[len(skills) : -1].sum(1)})
    of_standards = sizes.join(simulated[len(skills) :].reset_index(drop=True))
    tables = {
        "skills": of_skills,
        "standards": of_standards,
        "bands": _bands({"skills": of_skills, "standards": of_standards}),
        "subject": _subject_table(diagnosis, expected, retested),
        **_level_tables(diagnosis, retested),
    }
    return Reliability(
        **tables,
        title=fit.summary["title"],
        n_persons=round(counts.sum()),
        students=int(students),
        seed=seed,
        threshold=diagnosis.threshold,
        notes=tuple(_notes(fit, assessment, of_skills, round(counts.sum()))),
    )


def _assessment(fit: Fit, diagnosis: Diagnosis, data: DataSource | None) -> Assessment:
    if data is not None:
        encoded, graph, point = under_estimates(fit, data)
        sample = encoded.everyone.take(np.flatnonzero(encoded.everyone.weights > 0))
    elif (calibration := fit.calibration) is not None:
        encoded, graph, point, sample = (
            calibration.encoded,
            calibration.graph,
            calibration.point,
            calibration.sample,
        )
    else:
        hint = "pass the data too, as in `reliability(folder, 'responses.csv')`"
        raise refusal("needs-data", "a saved fit holds no responses", hint=hint)
    needs = np.array([np.isin(diagnosis.skills, cell.item.skills) for cell in encoded.cells])
    # As in the persons' table, a probability that equals the threshold survives rounding.
    return Assessment(
        graph, point, sample, needs, diagnosis.threshold - 1e-9, diagnosis.on_evidence
    )


def _agreement(from_status: Floats, from_posterior: Floats) -> dict[str, float]:
    return {
        "n_simulated": round(from_status.sum()),
        "correlation": polychoric(from_status),
        "correct": float(correct_rate(from_status)),
        "kappa": float(kappa(from_status)),
        "consistency": float(correct_rate(from_posterior)),
    }


def _skill_table(diagnosis: Diagnosis, expected: ExpectedAccuracy) -> pd.DataFrame:
    table = expected.against_truth
    total = table.sum(axis=(1, 2))
    return pd.DataFrame(
        {
            "skill": diagnosis.skills,
            "n_persons": expected.n_measured.round().astype(int),
            "mastered": table[:, 1].sum(axis=1) / np.where(total > 0, total, np.nan),
            "accuracy": correct_rate(table),
            "accuracy_map": correct_rate(expected.likeliest_against_truth),
            "tetrachoric": [polychoric(draws) for draws in expected.twice],
        }
    )


def _bands(levels: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Counts the skills and standards by band. Each holds its lower end, and the highest 1 too."""
    rows = []
    for level, table in levels.items():
        band = np.floor(table[_BANDED].to_numpy(float) * _BANDS + 1e-9).clip(max=_BANDS - 1)
        for k in range(_BANDS - 1, int(np.nanmin(band, initial=_BANDS)) - 1, -1):
            rows.append((level, k / _BANDS, (k + 1) / _BANDS, *(band == k).sum(axis=0)))
    return pd.DataFrame(rows, columns=["of", "lower", "upper", *_BANDED])


def _subject_table(
    diagnosis: Diagnosis, expected: ExpectedAccuracy, retested: Retests
) -> pd.DataFrame:
    row = {
        "subject": diagnosis.subject or "all skills",
        "n_skills": len(diagnosis.subject_skills),
        "n_simulated": round(retested.from_status[-1].sum()),
        "correlation": pearson(retested.from_status[-1]),
        "student_agreement": retested.student_agreement,
        "student_kappa": retested.student_kappa,
        "share_with_kappa": retested.share_with_kappa,
        "retest_correlation": pearson(retested.from_posterior[-1]),
        "pattern_accuracy": expected.pattern_accuracy,
    }
    return pd.DataFrame([row])


def _level_tables(diagnosis: Diagnosis, retested: Retests) -> dict[str, pd.DataFrame]:
    starts, names = (0, *diagnosis.cuts), diagnosis.levels
    status, posterior = (
        _merged(tables[-1], starts) for tables in (retested.from_status, retested.from_posterior)
    )
    summary = pd.DataFrame([{"n_levels": len(names), **_agreement(status, posterior)}])
    shares = status / max(status.sum(), 1)
    rows = [(a, b, shares[i, j]) for i, a in enumerate(names) for j, b in enumerate(names)]
    return {
        "achievement": summary.head(1 if names else 0),
        "crossing": pd.DataFrame(rows, columns=["original", "retest", "share"]),
    }


def _merged(table: Floats, starts: Sequence[int]) -> Floats:
    return np.add.reduceat(np.add.reduceat(table, starts, axis=0), starts, axis=1)


def _notes(fit: Fit, assessment: Assessment, skills: pd.DataFrame, n_persons: int) -> Iterator[str]:
    yield (
        "These figures assume that the model fits and that its estimates are exact, and so are "
        "upper bounds."
    )
    if n_persons != fit.n_persons:
        yield f"The fit had {fit.n_persons:,} persons, and these data have {n_persons:,}."
    if fit.schema.rows.weight:
        yield f"Persons count in proportion to `{fit.schema.rows.weight.name}`."
    if (skills["n_persons"] < n_persons).any():
        yield "A student counts for a skill or a standard only after answering an item on it."
    if len(same := skills["skill"][skills["mastered"].isin((0, 1))]):
        yield (
            f"Everyone has the same status on {listed(same, 12)}, so the retests agree only "
            "trivially, and have no correlation."
        )
    if any(b.state is not None and b.n_states < len(b.state) for b in assessment.blocks):
        yield (
            "Profiles that the items cannot tell apart count as one in the accuracy of the whole "
            "profile, and as equally likely in that of a skill."
        )
