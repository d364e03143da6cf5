"""What the names of columns, and the words in their cells, usually mean."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping
from typing import Literal

Role = Literal[
    "process", "replicate", "weight", "count", "sex", "rater", "item", "booklet", "group",
    "covariate", "total", "score", "id",
]  # fmt: skip

CLUSTER = (
    r"school(id)?|u?idschool|(cnt)?schid|class(id|room)?|idclass|cluster|psu|schule|klasse|ecole"
    r"|classe|escuela"
)

# Whole words of a name. The first role that matches holds, so `school_id` is no person's id.
_ROLES: dict[Role, str] = {
    "process": r"time|timing|rt|duration|seconds|secs|latency|date|timestamp|clicks|actions|visits"
    r"|progress|finished|dauer|zeit|datum|dob|birthdate"
    r"|^c[a-z] \d{3} q \d\d (tt?|a|f|vs?)$",  # PISA's, beside the score CM033Q01S
    "replicate": r"rep|repl|replicate|repw(gh?)?t|rwgt|rw|fsturwt|fstr|srwt|srwgt|spfwt|brr|jk\w*"
    r"|wvarstrr",
    "weight": r"weights?|wt|^w|\w*wgh?t\w*|fstuwt|senwt|origwt|pweight|gewicht|poids|peso",
    "count": r"freq|frequency|count|anzahl|^n$",
    "sex": r"sex|gender|female|male|girl|boy|itsex|geschlecht|sexe|sexo|genero|geslacht|sesso"
    r"|st 004 d 01 t",
    "rater": r"rater(id)?|marker|judge|scorer|examiner|grader|assessor|coder|bewerter|korrektor",
    "item": r"item(id)?|question|task|criterion|criteria|trait|aufgabe|frage|variable",
    "booklet": r"booklet|book(id)?|idbook|form|version|testheft|heft",
    "group": rf"{CLUSTER}|group|country|cnt|cntry(id)?|idcntry|state|region|district|idgrade"
    r"|teacher|wave|cycle|year|cohort|occasion|language|lang|migra\w*|immig\w*|ethnic\w*|race|track"
    r"|stratum|treatment|treat|condition|consent|site|mode|education|gruppe|land|pays|grupo|pais",
    "covariate": r"age|ses|escs|hisei|isei|income|books|height|alter|edad|leeftijd",
    "total": r"total\w*|tot|sum\w*score|sum|summe|gesamt\w*|mean|average|avg|percent\w*|pct|theta"
    r"|ability|wle|eap|mle|pv|logit|rank|pass(ed)?|rawscore|gpa|stanine|band",
    "score": r"scores?|marks?|points?|rating|grade|level|result|correct|resp|response|answer|value"
    r"|punkte|note|antwort",
    "id": r"id|[psu]id|\w*(stu|stud|student|person|case|user|subject|seq)id|id(stud|no|nr)"
    r"|student|pupil|person|candidate|examinee|respondent|participant|subject|case|learner|user"
    r"|essay|name|email|schueler|schuler|^(lfd )?(nr|no|nummer)$",
}
_PATTERNS = {role: re.compile(rf"\b({words})\b") for role, words in _ROLES.items()}
_MOST_WORDS = 4  # a longer heading is a question, which may be about anything
_PROCESS_TITLE = re.compile(r"\((.*timing|.*time|.*number of .*(actions|visits))\)", re.IGNORECASE)

NO_RESPONSE = re.compile(
    r"[-?*/_#.–—]+|n\.? ?a\.?|k\.? ?a\.?|nr|dk|null|blank|abs(ent)?|.*\b(miss(ing)?|omit(ted)?"
    r"|skip(ped)?|invalid|refused|no (response|answer)|do(n.?t| not) know|fehlend|keine angabe"
    r"|not (reached|administered|applicable|presented|answered)|nicht erreicht|ausgelassen)\b.*"
)

_SCALES = (
    "incorrect|wrong|falsch, partial|partly correct|partially correct, correct|right|richtig",
    "incorrect|wrong|falsch|false|f|no|n|nein|non|fail, correct|right|richtig|true|t|wahr|yes|y|ja"
    "|oui|pass",
    "-|✗|✘|w, +|✓|✔|r",
    "no credit, partial credit, full credit",
    "strongly disagree, disagree, somewhat disagree|slightly disagree, neutral|undecided|neither"
    "|neither agree nor disagree, somewhat agree|slightly agree, agree, strongly agree",
    "never, almost never, rarely|seldom, sometimes|occasionally, often, very often, almost always"
    ", always",
)
_RANKS = [
    {word: rank for rank, step in enumerate(scale.split(", ")) for word in step.split("|")}
    for scale in _SCALES
]


def words(name: str) -> list[str]:
    """The words and numbers of a name: `StudentID_2` is student, id and 2."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"([a-z])([A-Z])", r"\1 \2", plain).casefold())


def role(name: str, title: str = "") -> Role | None:
    """What a column's name suggests, or else its `title` in an SPSS or Stata file."""
    if _PROCESS_TITLE.search(title):
        return "process"
    for parts in (words(name), words(title)):
        if sum(not part.isdigit() for part in parts) <= _MOST_WORDS:
            joined = " ".join(parts)
            if matched := next((r for r, p in _PATTERNS.items() if p.search(joined)), None):
                return matched
    return None


def is_named(name: str, pattern: str) -> bool:
    return any(re.fullmatch(pattern, part) for part in words(name))


def occasion(stem: str) -> set[str]:
    """The words of a name that say when it was measured, such as `pre` and `post`."""
    return set(re.findall(r"\b(pre|post|follow|re(?=test))(?:test|up)?\b", " ".join(words(stem))))


def credits(labels: Mapping[str, str]) -> dict[str, int]:
    """The score of each code whose value label says right or wrong."""
    return {c: _RANKS[0][x] for c in labels if (x := labels[c].casefold()) in _RANKS[0]}


def ranks(labels: list[str]) -> dict[str, int] | None:
    """The order of ratings in words, where it is known: `never` to `always`, or `1 = poor`."""
    leading = [re.match(r"\(?(\d{1,2})\)? ?[-=:.)]? ?[^\W\d]{2}", label) for label in labels]
    if all(leading):
        return {label: int(match[1]) for label, match in zip(labels, leading) if match}
    scale = next((scale for scale in _RANKS if scale.keys() >= set(labels)), None)
    return scale and {label: scale[label] for label in labels}
