"""Bad command files and their messages, and the table of commands in the manual.

`IRTLANG_REWRITE_SNAPSHOTS=1 pytest` rewrites the expected text and the table.
"""

import os
import re

import pytest

from irtlang.conquest.script import names
from irtlang.conquest.script.expansion import MAX_LENGTH
from irtlang.conquest.script.reading import parse_script, read_script
from irtlang.conquest.script.table import FORMS, TABLE, Status
from irtlang.grammar.diagnostics import Refusal
from irtlang.spec.lists import MAX_ERRORS
from tests.conquest.test_script import BASE, TIDY
from tests.support import ROOT

REWRITE = os.environ.get("IRTLANG_REWRITE_SNAPSHOTS")
BAD_SCRIPTS = sorted((ROOT / "tests" / "conquest" / "script_errors").glob("*.cqc"))


def refusal_of(text, **where):
    with pytest.raises(Refusal) as raised:
        parse_script(text, **where)
    return raised.value


@pytest.mark.parametrize("path", BAD_SCRIPTS, ids=lambda path: path.stem)
def test_a_bad_script_prints_its_expected_errors(path):
    printed = f"{refusal_of(path.read_text(encoding='utf-8'), name=path.name)}\n"
    expected = path.with_suffix(".expected")
    if REWRITE:
        expected.write_text(printed, encoding="utf-8")
    assert printed == expected.read_text(encoding="utf-8")


@pytest.mark.parametrize("line", range(1, TIDY.count("\n") - 1))
def test_a_forgotten_semicolon_is_the_only_error(line):
    lines = TIDY.splitlines()
    lines[line] = lines[line].removesuffix(";")
    (diagnostic,) = refusal_of("\n".join(lines)).diagnostics
    assert "`;` is missing" in diagnostic.message
    assert diagnostic.span.line == line + 1


@pytest.mark.parametrize("first", ["execute", "set progress=no", "let a = 1", "codes 0 1"])
def test_a_statement_that_takes_any_words_does_not_swallow_the_next(first):
    assert "`;` is missing before `regression`" in str(refusal_of(f"{first}\nregression age;"))


def test_only_the_first_errors_are_reported():
    diagnostics = refusal_of("nonsense;\n" * 100).diagnostics
    assert [each.span.line for each in diagnostics] == list(range(1, 1 + MAX_ERRORS))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param(" " * (MAX_LENGTH + 1), "longer than the limit", id="long script"),
        pytest.param("dofor i=1-999999999; enddo;", "999,999,999 values", id="long loop"),
        pytest.param("dofor i=1-300;" * 3 + "enddo;" * 3, "50,000 statements", id="nested loops"),
        pytest.param("dofor i=1;" * 30 + "enddo;" * 30, "nested more than", id="deep loops"),
        pytest.param("let a=xx;" + "let a=%a%%a%;" * 40, "expands to more", id="doubling"),
        pytest.param(
            BASE + "".join(f"export par >> {k};" for k in range(1000)) + "estimate;" * 1000,
            "20,000,000 characters",
            id="standing exports",
        ),
        pytest.param("format responses 1-999999;", "the limit is 100,000", id="wide format"),
        pytest.param(f"delete ! item(1-{'9' * 5000});", "1,000 characters", id="long value"),
        pytest.param("/* nothing */", "no statements", id="empty"),
        pytest.param(f"score {'(' * 10_000};", "cannot stand here", id="nesting"),
        pytest.param("score (1) (1e999);", "finite number", id="overflow"),
        pytest.param("datafile a\0b;", "not a file name", id="control character"),
    ],
)
def test_extreme_text_is_refused(text, message):
    assert message in refusal_of(text).diagnostics[0].message


def test_files_that_submit_each_other_are_refused(tmp_path):
    (tmp_path / "a.cqc").write_text("submit b.cqc;")
    (tmp_path / "b.cqc").write_text("submit A.cqc;")
    with pytest.raises(Refusal, match="submits itself"):
        read_script(tmp_path / "a.cqc")


def test_every_supported_command_has_a_form():
    known = names.spellings("").values()
    assert {each.name for each in known if each.status == Status.SUPPORTED} == set(FORMS)


def manual_table():
    def spelled(entry):
        name, _, values = entry.removeprefix("!").partition("=")
        first, *others = name.split("|")
        text = f"`{first}{'=' * entry.startswith('!')}`" + "".join(f" (`{x}`)" for x in others)
        return " ".join([text, " / ".join(map(spelled, values.split(",")))]) if values else text

    lines = ["| Command | Argument or option | Status | Note |", "| --- | --- | --- | --- |"]
    for command, rows in TABLE.items():
        for row in rows:
            cells = [
                spelled(command) * (row is rows[0]),
                ", ".join(map(spelled, row.names.split())),
            ]
            lines.append("| " + " | ".join([*cells, row.status, row.note]) + " |")
    return "\n".join(lines) + "\n"


def test_the_manual_holds_the_table_of_commands():
    page = ROOT / "docs" / "conquest-commands.md"
    text = page.read_text(encoding="utf-8")
    (table,) = re.findall(r"^\| Command \|.*\n(?:\|.*\n)*", text, flags=re.MULTILINE)
    if REWRITE:
        page.write_text(text.replace(table, manual_table()), encoding="utf-8")
    else:
        assert table == manual_table()
