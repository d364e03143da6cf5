"""Bad specs and their messages. `IRTLANG_REWRITE_SNAPSHOTS=1 pytest` rewrites the expected text."""

import os
import re
from pathlib import Path

import pytest

from irtlang.grammar.diagnostics import Refusal
from irtlang.spec import parse_spec
from irtlang.spec.lists import MAX_ERRORS
from irtlang.spec.lowering import MAX_SPEC_LENGTH
from tests.spec.test_language import EVERYTHING

BAD_SPECS = sorted((Path(__file__).parent / "spec_errors").glob("*.irt"))


def refusal_of(text, name="<spec>"):
    with pytest.raises(Refusal) as raised:
        parse_spec(text, name)
    return raised.value


@pytest.mark.parametrize("path", BAD_SPECS, ids=lambda path: path.stem)
def test_a_bad_spec_prints_its_expected_errors(path):
    printed = f"{refusal_of(path.read_text(encoding='utf-8'), path.name)}\n"
    expected = path.with_suffix(".expected")
    if os.environ.get("IRTLANG_REWRITE_SNAPSHOTS"):
        expected.write_text(printed, encoding="utf-8")
    assert printed == expected.read_text(encoding="utf-8")


def test_windows_line_ends_and_a_byte_order_mark_do_not_move_an_error():
    text = "id a b;\nitems q1;\nfamily 4pl;\n"
    assert str(refusal_of("\ufeff" + text.replace("\n", "\r\n"))) == str(refusal_of(text))


@pytest.mark.parametrize("index", range(EVERYTHING.count(";")))
def test_any_forgotten_semicolon_is_the_only_error(index):
    position = [match.start() for match in re.finditer(";", EVERYTHING)][index]
    (diagnostic,) = refusal_of(EVERYTHING[:position] + EVERYTHING[position + 1 :]).diagnostics
    assert "`;` is missing" in diagnostic.message
    assert diagnostic.span.start == position


def test_only_the_first_errors_are_reported():
    diagnostics = refusal_of("items q1;\n" + "family x;\nid;\n" * 50).diagnostics
    assert [each.span.line for each in diagnostics] == list(range(2, 2 + MAX_ERRORS))


DOUBLING = "".join(f"itemset s{n + 1} = s{n}, t{n}; itemset t{n} = s{n};" for n in range(60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("", "where the responses are", id="empty"),
        pytest.param(" " * (MAX_SPEC_LENGTH + 1), "longer than the limit", id="long spec"),
        pytest.param(f"items {'9' * 100_000}x;", "more than 1,000 characters", id="long name"),
        pytest.param(f"itemset s0 = a; {DOUBLING} items s60;", "expand to over", id="doubling"),
        pytest.param(f"items {'(' * 10_000};", "never closed", id="nesting"),
        pytest.param("items a; fix mean = 1e999;", "finite number", id="overflow"),
        pytest.param("items a; missing 0 - 4;", "written with `to`", id="spaced dash"),
        pytest.param("{\\rtf1\\ansi items a;}", "Rich Text Format", id="saved by TextEdit"),
        pytest.param("items a\x00;", "U+0000", id="control character"),
    ],
)
def test_extreme_text_is_refused(text, message):
    assert message in refusal_of(text).diagnostics[0].message
