"""The text of `irtlang reliability`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from irtlang.grammar.diagnostics import counted, printable
from irtlang.render.text import bullets, number, paragraph, section, table

Row = Mapping[str, Any]

_RETEST = ("correlation", "correct", "kappa")
LEGEND = (
    "Accuracy is the chance that the reported status is the true one. Tetrachoric is Templin and "
    "Bradshaw's reliability of the probability of mastery.",
    "Correlation (tetrachoric or polychoric), correct and kappa compare a simulated retest with "
    "the original result, which is taken to be true, as by Thompson, Clark and Nash. A standard "
    "is compared on its number of skills mastered.",
    "Consistency is the chance of the same result on a second sitting. Unlike those three, it "
    "allows for errors in the original result.",
)


def reliability_text(summary: Row) -> str:
    title = "Reliability of mastery"
    lines = [printable(f"{summary['title']}: {title}" if summary["title"] else title)]
    lines += paragraph(
        f"{counted(summary['n_persons'], 'person')}; {summary['students']:,} simulated retests "
        f"with seed {summary['seed']}; mastered from a probability of {summary['threshold']:g}."
    )
    lines += [line for note in summary["notes"] for line in paragraph(note)]
    of_skills = ("mastered", "accuracy", "consistency", "tetrachoric", *_RETEST)
    lines += section("Skills", _figures(summary["skills"], "skill", "persons", of_skills))
    columns = (*_RETEST, "consistency")
    lines += section("Standards", _figures(summary["standards"], "standard", "skills", columns))
    for level in ("skills", "standards"):
        bands = [row for row in summary["bands"] if row["of"] == level]
        lines += section(f"Number of {level} in each band", _bands(bands))
    subject = summary["subject"][0]
    heading = f"Subject: {subject['subject']} ({counted(subject['n_skills'], 'skill')})"
    lines += section(heading, _subject(subject))
    for row in summary["achievement"]:
        figures = table(columns, [[number(row[name]) for name in columns]], left=())
        lines += section("Achievement levels", [*figures, "", *_crossing(summary["crossing"])])
    return "\n".join(lines + section("How to read this", bullets(LEGEND)))


def _figures(rows: Sequence[Row], name: str, count: str, columns: Sequence[str]) -> list[str]:
    body = [[r[name], f"{r[f'n_{count}']:,}", *(number(r[c]) for c in columns)] for r in rows]
    return table([name, count, *columns], body)


def _bands(rows: Sequence[Row]) -> list[str]:
    body = [
        [f"{row['lower']:.2f} to {row['upper']:.2f}", *(str(row[c] or "·") for c in _RETEST)]
        for row in rows
    ]
    return table(["band", *_RETEST], body)


def _subject(row: Row) -> list[str]:
    share = row["share_with_kappa"]
    qualifier = f" (for the {share:.0%} who have one)" * (share < 0.995)
    named = {
        "correlation": "Correlation of the number of skills mastered",
        "student_agreement": "Mean agreement of a student's skills",
        "student_kappa": f"Mean kappa of a student's skills{qualifier}",
        "retest_correlation": "Correlation between two sittings",
        "pattern_accuracy": "Accuracy of the likeliest whole profile",
    }
    return table(["", ""], [[words, number(row[key])] for key, words in named.items()])[1:]


def _crossing(rows: Sequence[Row]) -> list[str]:
    levels = list(dict.fromkeys(row["original"] for row in rows))
    body = [[x, *(f"{r['share']:.1%}" for r in rows if r["original"] == x)] for x in levels]
    return table(["original \\ retest", *levels], body)
