"""The manual's examples, found in its pages and run."""

import inspect
import os
import re
import shlex
import shutil
from pathlib import Path
from typing import get_args

import pandas as pd
import pytest
from click.testing import CliRunner
from python_calamine import CalamineWorkbook

import irtlang
from irtlang.cli import main
from irtlang.grammar.diagnostics import Code
from irtlang.grammar.parser import parse, source_of
from irtlang.grammar.syntax import Statement
from irtlang.spec import parse_spec
from irtlang.spec.keywords import FORMS, RULES
from tests.support import ROOT

PAGES = {
    path: path.read_text("utf-8")
    for path in [ROOT / "README.md", ROOT / "specs/README.md", *sorted(ROOT.glob("docs/*.md"))]
}
LANGUAGE, PYTHON, TUTORIAL = (
    PAGES[ROOT / "docs" / f"{name}.md"] for name in ("language", "python", "tutorial")
)
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)


def blocks(page, *languages):
    return [found[2] for found in FENCE.finditer(page) if found[1] in languages]


def spec_blocks():
    """Those marked `irt`, and unmarked ones that are made of statements."""
    for path, page in PAGES.items():
        for found in FENCE.finditer(page):
            code = re.sub(r"#.*", "", found[2]).strip()
            is_statements = code.endswith(";") and code.split()[0] in RULES
            if found[1] == "irt" or (not found[1] and is_statements):
                line = page.count("\n", 0, found.start()) + 1
                yield pytest.param(found[2], id=f"{path.name}:{line}")


def assert_grammatical(text):
    parsed = list(parse(source_of(text, "<example>"), FORMS))
    assert parsed and all(isinstance(each, Statement) for each in parsed), text


@pytest.mark.parametrize("text", list(spec_blocks()))
def test_spec_examples(text):
    """Each is grammatical, a whole spec makes sense, and one that names its data binds to them."""
    assert_grammatical(text)
    if named := re.match(r"# Data: (\S+)", text):
        data = ROOT / named[1]
        assert irtlang.check(parse_spec(text, folder=data.parent), data).n_parameters > 0
    elif len(re.findall(r"\b(?:items|responses) \w", re.sub("#.*", "", text))) == 1:
        parse_spec(text)


def test_statements_quoted_in_the_language_reference_are_grammatical():
    quoted = re.findall(r"`((?!keyword)[a-z]+ [^`]*;)`", FENCE.sub("", LANGUAGE))

    assert len(quoted) > len(RULES)
    for text in quoted:
        assert_grammatical(text)


def test_the_language_reference_has_an_example_of_each_statement_and_names_each_option():
    examples = blocks(LANGUAGE, "irt")

    assert all(text.startswith("# Data: ") for text in examples)
    assert set(re.findall(r"^(\w+) ", "".join(examples), re.M)) == set(RULES)
    quoted = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", FENCE.sub("", LANGUAGE)))))
    assert {option for rule in RULES.values() for option in rule.readers} <= quoted


def call(name, function):
    """As the page writes it: no annotations, and `...` for a default that is a function."""
    own = [
        p.replace(annotation=p.empty)
        for p in inspect.signature(function).parameters.values()
        if p.name != "self"
    ]
    return re.sub(r"<function[^>]*>", "...", f"`{name}{inspect.Signature(own)}`")


@pytest.mark.parametrize("name", irtlang.__all__)
def test_the_python_page_has_each_public_name_with_its_arguments(name):
    public = getattr(irtlang, name)

    assert (f"`{name}`" if inspect.isclass(public) else call(name, public)) in PYTHON


def test_the_python_page_lists_exactly_the_codes_of_diagnostics():
    table = PYTHON.split("| Codes |")[1].split("\n\n")[0]
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE))
    assert sorted(re.findall("`(.*?)`", first_cells)) == sorted(get_args(Code))


def test_the_python_page_has_each_part_of_a_fit():
    internal = {"require_abilities", "require_converged", "to_files"}
    for name, member in inspect.getmembers(irtlang.Fit):
        if inspect.isfunction(member) and not name.startswith("_") and name not in internal:
            assert call(f"Fit.{name}", member) in PYTHON
        elif inspect.isdatadescriptor(member) and not name.startswith("_"):
            assert f"`{name}`" in PYTHON


@pytest.fixture
def clone(tmp_path, monkeypatch):
    for folder in ("reading", "conquest", "tutorial"):
        shutil.copytree(ROOT / "specs" / folder, tmp_path / "specs" / folder)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_python_examples_run_in_order(clone, capsys):
    names = {}
    for example in blocks(PYTHON, "python"):
        exec(example, names)

    assert "missing -9" in capsys.readouterr().out
    assert names["saved"].deviance == names["fit"].deviance
    assert names["made"].shape == (500, 11)


def test_links_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", FENCE.sub("", page), re.M)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    broken = []
    for path, page in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCE.sub("", page)):
            target = (path.parent / file).resolve() if file else path
            if not target.exists() or (anchor and anchor not in anchors(PAGES[target.resolve()])):
                broken.append(f"{path.name}: {file}#{anchor}")
    assert not broken


def follow(language, text, printed):
    """Does what one block of the tutorial says, and gives what the reader then has on screen."""
    if language == "sh":
        program, *arguments = shlex.split(text)
        if program == "cd":
            os.chdir(*arguments)
            return ""
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert (program, result.exit_code) == ("irtlang", 0), result.output
        return result.stdout or Path(arguments[-1]).read_text("utf-8")
    if language == "text":
        assert set(text.splitlines()) <= set(printed.splitlines())
    elif language == "diff":
        spec = Path("science.irt").read_text("utf-8")
        for old, new in re.findall(r"^-(.*)\n\+(.*)", text, re.M):
            assert old in spec
            spec = spec.replace(old, new)
        Path("science.irt").write_text(spec, "utf-8")
    else:
        exec(text, {})
    return printed


def test_the_tutorial_turns_the_spreadsheet_into_a_report(clone):
    printed = ""
    for language, text in FENCE.findall(TUTORIAL):
        printed = follow(language, text, printed)

    assert all(Path(file).is_file() for file in re.findall(r"`(report/\S+\.\w+)`", TUTORIAL))
    for extra in re.findall(r"\| `([^`]*;)` \|", TUTORIAL):
        irtlang.check(Path("science.irt").read_text("utf-8") + extra, "answers.xlsx")
    # The sheet's own totals were counted with the true key, before any answer went missing.
    scores = pd.read_csv("scores.csv", dtype={"id": str}).set_index("id")["wle"].dropna()
    book = CalamineWorkbook.from_path("answers.xlsx")
    rows = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
    totals = pd.Series({row[0]: row[-1] for row in rows if row[0].isdigit()})
    assert list(scores.index) == list(totals.index)
    assert scores.corr(totals) > 0.95
    assert pd.read_csv("report/fit/items.csv")["item_rest"].min() > 0.2
