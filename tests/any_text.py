"""What must hold of any text in either language, and a source of texts to try it on."""

import re
import time

from irtlang.conquest.script.reading import parse_script, read_analysis
from irtlang.conquest.script.table import FORMS, TABLE
from irtlang.grammar.diagnostics import Refusal
from irtlang.spec import parse_spec
from irtlang.spec.printing import print_spec
from tests.conquest.test_script import BASE, TIDY, UNTIDY
from tests.spec.test_language import EVERYTHING
from tests.spec.test_printing import DISCRETE, STATEMENTS

PATIENCE = 10  # seconds of CPU, thousands of times what these texts need
ODD = [*"'“”’#%\\:~\0\r\n−–{²٣İßﬁ\xa0\u200b\ufeff\u2028\x1b", "/*", "*/", '""', "1e999", "9" * 20]


def refused_well(refused):
    for each in refused.diagnostics:
        assert each.span and each.hint, each
        assert 0 <= each.span.start <= each.span.end <= len(each.span.source.text), each
    assert str(refused).replace("\n", "").isprintable()


def is_spec(text):
    """Any text is refused with places and hints, or is a spec that survives printing."""
    try:
        spec = parse_spec(text)
    except Refusal as refused:
        refused_well(refused)
        return False
    printed = print_spec(spec)
    assert parse_spec(printed) == spec, printed
    return True


def is_script(text, folder):
    """The same for a command file, whose analyses survive `put` and `get` as text."""
    try:
        script = parse_script(text, folder)
    except Refusal as refused:
        refused_well(refused)
        return False
    assert all(read_analysis(each.text, each.folder) == each for each in script.analyses)
    return True


def promptly(check, text, *more):
    start = time.process_time()
    try:
        verdict = check(text, *more)
        assert time.process_time() - start < PATIENCE
    except Exception as error:
        error.add_note(f"for the text {text[:2000]!r}")
        raise
    return verdict


def pieces_of(text):
    return re.findall(r"\w+|>>|<<|\W", text)


class Texts:
    """Good statements after an opening, with a few of their words and marks changed."""

    def __init__(self, openings, statements, closing="", words=()):
        self.openings, self.statements, self.closing = openings, statements, closing
        self.pieces = [*pieces_of(" ".join(statements)), *words, *ODD * 3]

    def changed(self, rng, text):
        parts = pieces_of(text)
        at = rng.randrange(len(parts) + 1)
        parts[at : at + rng.randint(0, 2)] = rng.sample(self.pieces, rng.randint(0, 2))
        return "".join(parts)

    def draw(self, rng):
        text = "\n".join(rng.sample(self.statements, rng.randint(1, 3)))
        for _ in range(rng.randint(1, 3)):
            text = self.changed(rng, text)
        return f"{rng.choice(self.openings)}\n{text}{self.closing}"


def _named(template):
    names = iter("abcdefghijklmnopqrstuvwxyz")
    return re.sub("NAMES?|CODES", lambda _: next(names), template).replace("REAL", "1.5")


SPECS = Texts(
    ["items q1 to q9; itemset shared = q1, q2;", "id p; responses r ! item=task;"],
    [*EVERYTHING.splitlines(), *map(_named, [*STATEMENTS, *DISCRETE])],
)
SCRIPTS = Texts(
    [BASE, f"{BASE} estimate;"],
    [
        *(example.replace("...", "about;") for _, example in FORMS.values()),
        *TIDY.splitlines(),
        *UNTIDY.splitlines()[:-1],
        "dofor k=1-2; let a = x%k%; title %a%; estimate; enddo;",
        "estimate;",
        "reset;",
    ],
    "; estimate; show;",
    re.findall(r"\w+", " ".join(row.names for rows in TABLE.values() for row in rows)),
)
