"""Any text gives a meaning or a diagnostic, and a word processor does not change the meaning."""

import random
import re
from dataclasses import replace

import pytest

from irtlang.conquest.script.reading import read_script
from irtlang.files import read_text
from irtlang.spec import parse_spec
from tests.any_text import SCRIPTS, SPECS, is_script, is_spec, promptly

pytestmark = pytest.mark.slow

SPEC = """\
title "Prüfung";  # it's a comment
items q1 to q9, "größe a";
missing -97 ! reason="not reached";
model item + item*step - sex;
fix item[q3] = -1e-2;
"""
SCRIPT = """\
data "my größe.dat"; format sex 1 age 2-4 responses 5-24 (a2);
labels 2 "word problem" ! item;
dropcases -99 ! age; keepcases "f" ! sex;
dofor k = 1-2;
  recode (-9) (0) ! item(%k%, 4-6);
enddo;
score (0,1) (-1,1);
model item - sex; estimate ! minnode=-5;
"""


def test_changed_specs_are_refused_well_or_survive_printing():
    rng = random.Random(0)
    assert 200 < sum(promptly(is_spec, SPECS.draw(rng)) for _ in range(2500)) < 2300


def test_changed_scripts_are_refused_well_or_survive_saving(tmp_path):
    rng = random.Random(0)
    assert 200 < sum(promptly(is_script, SCRIPTS.draw(rng), tmp_path) for _ in range(2500)) < 2300


def test_one_piece_repeated_takes_no_time_to_speak_of(tmp_path):
    """A pattern that backtracks, or a parser that recurses, shows only on long text."""
    for piece in ["(", "[", '"', "“", "/*", "a*", "a,", "1", "-", "!", "%", "=", " \n", "id a "]:
        promptly(is_spec, f"items a; model {piece * 3000}a;")
        promptly(is_script, f"model {piece * 3000}a; codes {piece * 3000};", tmp_path)


def quotes(opening, closing):
    return lambda text: re.sub('"([^"]*)"', rf"{opening}\1{closing}", text).encode()


def replaced(old, new):
    return lambda text: text.replace(old, new).encode()


SAVED = {
    "English quotes": quotes("“", "”"),
    "German quotes": quotes("„", "“"),
    "single quotes": quotes("‘", "’"),
    "en dashes": replaced("-", "\N{EN DASH}"),
    "em dashes": replaced(" - ", " \N{EM DASH} "),
    "minus signs": replaced("-", "\N{MINUS SIGN}"),
    "no-break hyphens": replaced("-", "\N{NON-BREAKING HYPHEN}"),
    "no-break spaces": replaced(" ! ", "\xa0!\xa0"),
    "manual line breaks": replaced("\n", "\v"),
    "line separators": replaced("\n", "\u2028"),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "Windows-1252": lambda text: quotes("„", "“")(text).decode().replace("-", "–").encode("cp1252"),
}


@pytest.mark.parametrize("how", [*SAVED, "French quotes"])
def test_a_spec_means_the_same_however_it_was_saved(tmp_path, how):
    (tmp_path / "a.irt").write_bytes(SAVED.get(how, quotes("«\xa0", "\xa0»"))(SPEC))
    assert parse_spec(read_text(tmp_path / "a.irt")) == parse_spec(SPEC)


@pytest.mark.parametrize("how", SAVED)
def test_a_script_means_the_same_however_it_was_saved(tmp_path, how):
    def meaning(content):
        (tmp_path / "a.cqc").write_bytes(content)
        (found,) = read_script(tmp_path / "a.cqc").analyses
        return replace(found, text="", format=replace(found.format, text=""))

    assert meaning(SAVED[how](SCRIPT)) == meaning(SCRIPT.encode())
