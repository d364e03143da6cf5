"""From the text of a ConQuest command file to its meaning."""

import re
from dataclasses import is_dataclass
from pathlib import Path

import pytest

from irtlang.conquest.script import paths, steps
from irtlang.conquest.script import values as v
from irtlang.conquest.script.labels import read_labels
from irtlang.conquest.script.reading import parse_script, read_analysis, read_script
from irtlang.grammar.diagnostics import Refusal
from irtlang.spec.values import Word
from tests.support import SHARED, needs_shared

BASE = "datafile t.dat; format pid 1-3 Sex 4 age 5-6 ses 7 responses 11-14; model item;"

TIDY = """\
title Reading: "form A" = grade 5!;
datafile data/read.dat;
format pid 1-6 sex 8 age 9-10 responses 11-16;
labels << read.lab;
labels 2 "word problem" ! item;
codes 0,1,2,9;
recode (9) (0) ! item(1,2,3,6);
score (0,1,2) (0,0.5,1) () ! item(1,2,3);
score (0,1,2) () (0,1,2) ! item(4,5,6);
dropcases 99, blank ! age;
group sex;
regression age;
set constraints=cases, n_plausible=10;
import anchor_parameters << read.anc;
model item - sex + item*step;
estimate ! method=quadrature, iterations=200, convergence=0.001, fit=no;
export parameters >> read.prm;
show parameters ! estimates=latent, tables=1:2:3 >> read.shw;
show cases ! estimates=wle >> read.wle;
descriptives ! estimates=latent, group=sex >> read.dsc;
plot icc ! gins=1:2:4, bins=5 >> read;
put >> read.cqs;
"""
UNTIDY = """\
/* größer; kleiner */ LET Stem = "read" ; execute;;
Set Constraint = CASES
    n_plaus=1e+01;Export par>>%stem%.prm;
MODEL Item-SEX
\t+ items * Step ;
Title   Reading: "form A" = grade 5!  ;
label<<%STEM%.lab; Labels 2 “word problem”!Items;
reg AGE; Group sex;  drop 99 BLANK!Age;
Data <<data/%stem%.dat;
Format PID 1 - 6, sex 8 /* 1; 2 */ age 9-10
   Responses 11-13,14-16(A1);
Codes 0 1 2 9, ;
Recode ( 9 )( 0 )!Items ( 1-3 ,6 );
Score (0 1 2)(0 .5 1)( )!items(1 - 3); scores (0-2),(),(0,1,2) ! ITEM(4) item(05-06);
import anchor_par<<"read.anc";
est!meth=quad,iter = 200,converge=1e-03 , fit=FALSE;
show >> read.shw ! estimate=LATENT, table=3,1-2;
Show Cases!est=wle>>read.wle; desc!estimates=pv,group=SEX>>read.dsc;
plot ICC!Gins=1-2:4,bins=5,filesave=yes>>read;
put ! compress=no >> read.cqs;
exit; what follows is not read
"""


def analysis_of(text):
    (analysis,) = parse_script(f"{BASE} {text}; estimate;").analyses
    return analysis


def steps_of(text):
    return parse_script(f"{BASE} estimate; {text}").steps[1:]


def plain(value):
    """Words as their text, and other values as tuples of their fields."""
    if isinstance(value, Word | v.FileName):
        return value.text
    if is_dataclass(value):
        return tuple(plain(getattr(value, name)) for name in value.__match_args__)
    return tuple(map(plain, value)) if isinstance(value, tuple) else value


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_an_untidy_script_means_what_the_tidy_one_does(tmp_path, encoding, ending):
    (tmp_path / "run.cqc").write_bytes(UNTIDY.replace("\n", ending).encode(encoding))
    untidy, tidy = read_script(tmp_path / "run.cqc"), parse_script(TIDY, tmp_path)
    echoes = r"text='[^']*(responses|step)[^']*'"
    assert [re.sub(echoes, "", repr(step), flags=re.I) for step in untidy.steps] == [
        re.sub(echoes, "", repr(step)) for step in tidy.steps
    ]
    assert [comment.text for comment in untidy.comments] == ["größer; kleiner", "1; 2"]


@pytest.mark.parametrize(
    ("text", "field", "meaning"),
    [
        ('title = a, (b) "c ! d >> 5% of 10%', "title", '= a, (b) "c ! d >> 5% of 10%'),
        ("title one\n  two", "title", "one two"),
        ('codes A b " " dot -1 08-10', "codes", (("A", "b", " ", ".", "-1", "08", "09", "10"),)),
        ("key 1a3X", "keys", (("1a3X", ("1", "a", "3", "X"), "1"),)),
        ("key 12\n 34!2", "keys", (("1234", ("1", "2", "3", "4"), "2"),)),
        ('key "1 34"', "keys", (("1 34", ("1", " ", "3", "4"), "1"),)),
        ("format responses 1-4 (a2); key 0112", "keys", (("0112", ("01", "12"), "1"),)),
        ("format responses 1-4 (a2); key 1, 12", "keys", (("112", ("1", "12"), "1"),)),
        ("recode (a b a)(1 0 1)", "recodes", ((("a", "b"), ("1", "0"), ()),)),
        (
            "score (0 1)(0 -1.5) ! sex(f)",
            "scores",
            ((("0", "1"), ((0, -1.5),), (("Sex", ("f",)),)),),
        ),
        ("delete ! items(1, 3-4)", "deletes", (((("item", ("1", "3", "4")),),),)),
        ('keepcases 5 "5" ! age', "filters", ((True, (("number", "5"), ("text", "5")), ("age",)),)),
        ("dropcases . ! age, SEX", "filters", ((False, (("dot", "."),), ("age", "Sex")),)),
        ("caseweight SES", "caseweight", "ses"),
        ("caseweight ses; caseweight", "caseweight", None),
        ("regression sex to ses", "regressors", (("Sex", ()), ("age", ()), ("ses", ()))),
        ("score (1)(1)(1); regression age(2), ses", "regressors", (("age", (2,)), ("ses", ()))),
        ("regression age; regression", "regressors", ()),
        ("reg ses; categorise ses(3)", "categorised", (("ses", ("1", "2", "3"), "dummy"),)),
        ('reg ses; cat ses("b":a) ! effect', "categorised", (("ses", ("b", "a"), "effect"),)),
        ("model -Sex * step!bock", "model", ("-sex*step", ((("Sex", "step"), -1),), "bock", False)),
        ('labels 03 "a; b!" ! items', "labels", (("item", "3", "a; b!"),)),
        ("labels 1 maths ! dimensions", "labels", (("dimension", "1", "maths"),)),
        (
            "import anchor_beta << a b.txt",
            "imports",
            (("anchor_reg_coefficients", "a b.txt", "text"),),
        ),
        ("import amatrix << a; import design << b", "imports", (("designmatrix", "b", "text"),)),
    ],
)
def test_what_a_definition_means(text, field, meaning):
    assert plain(getattr(analysis_of(text), field)) == meaning


@pytest.mark.parametrize("name", ["x.dat", "<< x.dat", ">>x.dat", '"x.dat"', "x.dat >> copy.txt"])
def test_the_ways_to_name_the_data(name):
    assert analysis_of(f"datafile {name}").datafile.file.text == "x.dat"


def test_a_csv_file_declares_its_variables_in_options():
    analysis = analysis_of(
        "datafile w.csv ! filetype=csv, pid=Id, responses=q1 to q4 extra, keeps=Age, school,"
        "facets=task(5) rater(1), header=no, width=2; key 0102030405; model TASKS + age + other"
    )
    assert plain(analysis.datafile)[1:] == (
        *("csv", (("q1", "q4"), "extra"), "Id", ("Age", "school")),
        *((("task", 5), ("rater", 1)), False, False, 2),
    )
    assert plain(analysis.model.terms) == ((("task",), 1), (("Age",), 1), (("other",), 1))
    assert plain(analysis.keys[0].answers) == ("01", "02", "03", "04", "05")
    assert analysis.format is None


def test_a_block_of_responses_goes_on_over_lines():
    text = "data a; format id 1 responses 2-3 / / 1-2 (a2) x 3; model item; estimate;"
    layout = parse_script(text).analyses[0].format
    (block,) = layout.blocks
    assert [(c.record, c.first, c.last) for c in block.responses] == [
        (1, 2, 2),
        (1, 3, 3),
        (3, 1, 2),
    ]
    assert layout.records == block.fields[1].columns.record == 3


def test_each_block_has_its_own_occurrence_of_a_repeated_variable():
    layout = analysis_of(
        "format pid 1-2 judge 3 responses 5-8 (a2) / judge 4 responses 1-2, 7-8 (a2) / ! trait(2);"
        "model trait + judge"
    ).format
    assert plain(layout.blocks) == (
        (((5, 6, 1), (7, 8, 1)), (("pid", (1, 2, 1)), ("judge", (3, 3, 1)))),
        (((1, 2, 2), (7, 8, 2)), (("pid", (1, 2, 1)), ("judge", (4, 4, 2)))),
    )
    assert (plain(layout.implicit), layout.records) == ((("trait", 2),), 3)


@pytest.mark.parametrize(
    ("text", "method", "nodes"),
    [
        ("estimate", "gauss", 15),
        ("regression age; estimate", "quadrature", 15),
        ("estimate ! method=montecarlo", "montecarlo", 1000),
    ],
)
def test_the_defaults_of_estimate(text, method, nodes):
    estimation = parse_script(BASE + text).analyses[0].estimation
    assert (estimation.method, estimation.nodes) == (method, nodes)


@pytest.mark.parametrize(
    ("text", "kind", "meaning"),
    [
        ("show", steps.Show, {"target": None, "tables": (1, 2, 3, 4, 5), "estimates": None}),
        ("show par ! table=7 >> a", steps.Show, {"target": "a.txt", "tables": (7,)}),
        (
            "show ! filetype=xlsx >> v1.2\\a",
            steps.Show,
            {"target": "v1.2\\a.xlsx", "filetype": "excel"},
        ),
        ("set addextension=no; show cases >> a", steps.ShowCases, {"target": "a"}),
        ("show res ! estimates=eap", steps.ShowResiduals, {"estimates": "eap"}),
        ("itanal ! format=summary, group=sex by age", steps.Itanal, {"groups": ("Sex", "age")}),
        ("equiv mle", steps.Equivalence, {"estimates": "mle"}),
        (
            "export amatrix!filetype=csv>>a",
            steps.Export,
            {"what": "designmatrix", "target": "a.csv"},
        ),
        (
            "plot exp ! gins=all, keep=0:1 >> p_",
            steps.Plot,
            {"gins": (), "keep": ("0", "1"), "target": "p_"},
        ),
        ("fit >> a.res", steps.ItemFit, {"target": "a.res"}),
        ("put >> a", steps.Put, {"file": "a.cqs"}),
    ],
)
def test_what_an_output_means(text, kind, meaning):
    (step,) = steps_of(text)
    assert type(step) is kind
    assert {name: plain(getattr(step, name)) for name in meaning} == meaning


def test_an_output_has_the_settings_and_title_of_its_moment():
    first, second = steps_of("show cases; set seed=7, zero/perfect=.5; title B; show cases")
    assert (first.settings, first.title) == (v.Settings(), None)
    assert (second.settings, second.title) == (v.Settings(seed=7, zero_perfect=0.5), "B")


def test_definitions_persist_until_reset():
    text = f"{BASE} key aaaa; set constraints=none; est; model item+sex; key bbbb; est; reset;"
    found = parse_script(f"{text} {BASE} est").analyses
    assert [(a.model.text, len(a.keys), a.settings.constraints) for a in found] == [
        ("item", 1, "none"),
        ("item+sex", 2, "none"),
        ("item", 0, None),
    ]


@pytest.mark.parametrize(
    ("text", "order"),
    [
        ("export par >> a.p; est; show", "Estimate a.p Show"),
        ("export par >> a.p; est; est; reset; %base% est", "Estimate a.p Estimate a.p Estimate"),
        ("est; export par >> a.p; model item+sex; est", "Estimate a.p Estimate"),
        ("export par >> a.p; est; codes 1; export par >> b.p; est", "Estimate a.p Estimate b.p"),
        ("export par >> a.p; export par >> b.p; est", "Estimate a.p b.p"),
        ("est; codes 1; export par >> a.p", "Estimate a.p"),
    ],
)
def test_when_an_export_is_met(text, order):
    found = parse_script(BASE + text.replace("%base%", BASE)).steps
    named = [x.target.text if isinstance(x, steps.Export) else type(x).__name__ for x in found]
    assert " ".join(named) == order


def test_labels_and_groups_after_estimate_reach_its_reports():
    script = parse_script(f"{BASE} est; labels 1 one ! item; group age; itanal ! group=sex")
    (analysis,) = script.analyses
    assert (plain(analysis.labels), plain(analysis.groups)) == (
        (("item", "1", "one"),),
        ("age", "Sex"),
    )
    assert read_analysis(analysis.text, analysis.folder) == analysis
    assert not script.notices


def test_get_restores_what_the_script_put():
    text = f"{BASE} key abcd; est; put >> a; reset; get << a; model item + sex; est"
    first, second = parse_script(text).analyses
    assert (second.keys, second.model.text) == (first.keys, "item+sex")


def test_an_analysis_is_stored_as_text(tmp_path):
    (tmp_path / "Wave").mkdir()
    (analysis,) = parse_script("chdir wave; reset;" + UNTIDY, tmp_path).analyses
    assert read_analysis(analysis.text, analysis.folder) == analysis
    assert analysis.datafile.file.folder == tmp_path / "Wave"


def test_loops_nest_and_their_tokens_outlive_a_reset():
    script = parse_script(
        f"let s=x; let s=%s%y; dofor a = 08-09, %s%; dofor B = p q; reset all; {BASE}"
        "title %a%%b%; /* once */ est; enddo; enddo"
    )
    assert [a.title for a in script.analyses] == ["08p", "08q", "09p", "09q", "xyp", "xyq"]
    assert len(script.comments) == 1


def test_only_reset_all_clears_tokens():
    assert parse_script(f"let a=1; reset; {BASE} codes %a%; est").analyses[0].codes
    with pytest.raises(Refusal, match="`%a%` has no value"):
        parse_script("let a=1; reset all; codes %a%;")
    assert re.fullmatch(r"\d{4}-\d\d-\d\d", analysis_of("title %date%").title)


def test_a_submitted_file_shares_the_state_and_may_quit(tmp_path):
    (tmp_path / "Common.cqc").write_text(f"{BASE} title %name%; /* shared */")
    (tmp_path / "end.cqc").write_text("estimate; quit;")
    (tmp_path / "run.cqc").write_text("let name=A; submit COMMON.CQC; submit end.cqc; estimate;")
    script = read_script(tmp_path / "run.cqc")
    assert [analysis.title for analysis in script.analyses] == ["A"]
    assert [path.name for path in script.sources] == ["run.cqc", "Common.cqc", "end.cqc"]
    assert script.comments[0].span.source is script.analyses[0].model.span.source


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        ("set update=yes, logestimates=no; est", "`update` and `logestimates` have no effect"),
        ("est ! matrixout=m", "`matrixout` has no effect"),
        ("est; write m_history ! filetype=csv >> h.csv", "`h.csv` is not written"),
        ("est; plot infomap >> maps", "`plot infomap` has no effect, and `maps` is not written"),
        ("generate ! maxscat=9 >> sim.dat; est", "`sim.dat` is not written"),
        ("est; show cases ! tables=1", "`tables` has no effect"),
        ("codes 1; codes 2; est", "line 1 replaces it"),
        ("est; recode (1) (0); show", "this `recode` has no effect: no `estimate` follows"),
        ("est; reset; export par >> a", "this `export` has no effect"),
        ("labels 1 a ! booklet; est", "there is no variable `booklet`"),
        ("categorise ses(3); est", "`ses` is not a regressor"),
        ("title A\nset constraints=cases; est", "`set` is part of the title"),
        ("dofor i = 1-3; about; enddo; est", "`about` has no effect"),
        ("est; show >> Q:\\a.shw; itanal >> Q:\\a.itn", "the folder `Q:\\` is not here"),
    ],
)
def test_nothing_is_ignored_in_silence(text, notice):
    (said,) = parse_script(BASE + text).notices
    assert notice in str(said)
    assert str(said).startswith("script:1: ")


@pytest.mark.parametrize(
    ("written", "read", "write"),
    [
        ("..\\DATA\\Test.DAT", "data/test.dat", "data/test.dat"),
        ("D:\\work\\Study\\Data\\test.dat", "data/test.dat", "data/test.dat"),
        ("C:\\elsewhere\\here.dat", "input/here.dat", "input/here.dat"),
        ("\\\\server\\share\\OUT\\here.dat", "input/here.dat", "input/out/here.dat"),
        ("/Users/nobody/tests/here.dat", "input/here.dat", "input/here.dat"),
        ("new\\a.shw", None, "input/new/a.shw"),
    ],
)
def test_where_a_windows_path_leads(tmp_path, written, read, write):
    study = tmp_path / "study"
    (study / "input" / "out").mkdir(parents=True)
    (study / "data").mkdir()
    (study / "data" / "test.dat").touch()
    (study / "input" / "here.dat").touch()
    name = parse_script(f"get << {written}", study / "input").steps[0].file
    assert paths.to_write(name).resolve() == study / write
    if read:
        assert paths.to_read(name).resolve() == study / read
    else:
        with pytest.raises(Refusal, match="there is no file"):
            paths.to_read(name)


@pytest.mark.parametrize(
    ("text", "folder"),
    [
        ("chdir WAVE; chdir ..\\wave", "wave"),
        ("set directory = C:\\My tests\\wave\\", "wave"),
        ("chdir wave; chdir C:\\elsewhere", ""),
    ],
)
def test_a_change_of_folder(tmp_path, text, folder):
    (tmp_path / "wave").mkdir()
    assert parse_script(f"{text}; get << a", tmp_path).steps[0].file.folder == tmp_path / folder


def test_two_files_of_another_machine_never_become_one(tmp_path):
    text = "datafile C:\\2019\\test.dat; datafile C:\\2020\\test.dat;"
    with pytest.raises(Refusal, match="would be the same file here"):
        parse_script(text, tmp_path)


def test_a_label_file_as_people_type_it(tmp_path):
    text = '\n===>Items\n01\t"Größe, cm"  \n2   two words /* old */\n3 x\n\n===> SEX\nf girl\n'
    (tmp_path / "a.lab").write_bytes(text.replace("\n", "\r\n").encode("cp1252"))
    script = parse_script(f"{BASE} labels << A.LAB; labels 3 y ! item; est", tmp_path)
    assert plain(read_labels(script.analyses[0])) == (
        ("item", "1", "Größe, cm"),
        ("item", "2", "two words"),
        ("item", "3", "y"),
        ("Sex", "f", "girl"),
    )
    (tmp_path / "a.lab").write_text("1 one\n")
    with pytest.raises(Refusal, match="belongs to no variable"):
        read_labels(script.analyses[0])


@needs_shared
def test_published_scripts_are_read_without_a_notice():
    scripts = [read_script(path) for path in Path(SHARED, "conquest").glob("*/*.cqc")]
    assert scripts
    assert all(script.analyses and not script.notices for script in scripts)
