"""A ported spec and its data are the model that `run` fits."""

import os
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import irtlang
from irtlang import Refusal
from irtlang.cli import main
from irtlang.spec import parse_spec
from tests.support import ROOT, SHARED, assert_same_fit, by_name, draw, needs_shared

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "specs/conquest"
# Columns: pid 1-4, sex 6, age 8-11, weight 13-15, six answers 17-22, six marks 24-29.
ANSWERS = "data test.dat; format pid 1-4 sex 6 age 8-11 w 13-15 responses 17-22; key abcdab ! 1;\n"
MARKS = "data test.dat; format pid 1-4 sex 6 age 8-11 w 13-15 responses 24-29; codes 0,1,2;\n"
PCM = "model item + item*step; estimate;\n"
SCRIPTS = {
    "key": f"{ANSWERS} labels << test.lab; codes a,b,c,d; model item; estimate;",
    "two keys": f"{ANSWERS} key xxaxxc ! 2; {PCM}",
    "free slopes": f"{ANSWERS} set lconstraints=cases; model item ! scoresfree; estimate;",
    "dif": f"{ANSWERS} labels << test.lab; model item - sex + item*sex; estimate;",
    "slopes by sex": f"{ANSWERS} set constraints=cases; model item + sex ! scoresfree; estimate;",
    "cases": f"{MARKS} dropcases 2 ! sex; delete ! item(2); caseweight w; regression age; {PCM}",
    "categorised": f'{MARKS} categorise sex("1":"2"); regression sex age; {PCM}',
    "rating scale": f"{MARKS} labels << test.lab; model item + step; estimate;",
    "step dif": f"{MARKS} model item + sex + item*sex + item*step*sex; estimate;",
    "ordered partition": f"{MARKS} score (0,1,2) (0,1,1) ! item(1); {PCM}",
    "bock": f"{MARKS} set constraints=cases; model item + item*step ! bock; estimate;",
    "dimensions": f"""{MARKS} labels 1 "space and shape" ! dimension;
        score (0,1,2) (0,1,2) () ! items(1-3); score (0,1,2) () (0,.5,1) ! items(4-6);
        import anchor_covariance << test.cov; {PCM}""",
    "implicit facets": """data test.dat; format responses 24-29 ! task(3), rater(2); codes 0,1,2;
        model task + rater + task*step; estimate;""",
    "blocks": """data test.dat; format pid 1-4 judge 31 responses 24-26 judge 32 responses 27-29;
        codes 0,1,2; model item + judge + step; estimate;""",
    "csv": f"""datafile test.csv ! filetype=csv, pid=id, keeps=sex, responses=m1 to m6,
        columnlabels=yes; codes 0,1,2; group sex; {PCM}""",
    "long": """datafile long.csv ! filetype=csv, pid=id, keeps=task, responses=mark; codes 0,1,2;
        model task + step; estimate;""",
    "omissions": f"""data test.dat; format responses 24-29; codes 0,1,2,-;
        recode (-) (0) ! items(1-3); recode (-) (9) ! items(4-6); {PCM}""",
    "few anchors": f"{MARKS} set constraints=none; import anchor_parameters << few.prm; {PCM}",
    "many anchors": f"""{MARKS} labels << test.lab; set constraints=none;
        import anchor_parameters << many.prm; import init_parameters << few.prm; {PCM}""",
    "design": f"""{ANSWERS} set constraints=cases; import designmatrix << test.des;
        model item; estimate;""",
    "chain": f"""{MARKS} keepcases 1 ! sex; set constraints=cases; export par >> boys.prm; {PCM}
        reset; {MARKS} keepcases 2 ! sex; set constraints=none;
        import anchor_par << boys.prm; {PCM}""",
}


@pytest.fixture
def folder(tmp_path):
    rng, n = np.random.default_rng(0), 400
    sex, age = rng.integers(1, 3, n), rng.normal(15, 1, n)
    theta = rng.normal(size=n) + 0.3 * sex + 0.3 * (age - 16)
    right = np.column_stack([draw(rng, theta, b) for b in np.linspace(-1, 1, 6)])
    answers = (np.arange(6) + (1 - right) * rng.integers(1, 4, (n, 6))) % 4
    answers = np.where(rng.random((n, 6)) < 0.03, "9", np.array(list("abcd"))[answers])
    marks = np.column_stack([draw(rng, theta, [b - 0.5, b + 0.5]) for b in np.linspace(-1, 1, 6)])
    marks = np.where(rng.random((n, 6)) < 0.03, "-", marks.astype(str))
    lines = [
        f"{k + 1:4} {sex[k]} {age[k]:4.1f} {1 + k % 3 / 2:3.1f} {''.join(answers[k])} "
        f"{''.join(marks[k])} {'ABC'[k % 3]}{'BCA'[k % 3]}"
        for k in range(n)
    ]
    wide = pd.DataFrame(marks, columns=[f"m{i}" for i in range(1, 7)]).assign(id=range(n), sex=sex)
    anchors = [*np.linspace(-1, 1, 6).round(2), *[-0.5] * 5]
    texts = {
        "test.dat": "\n".join(lines),
        "test.lab": '===> item\n1 "sums, easy"\n2 =B2\n3 to\n4 größe\n5 größe\n'
        "===> sex\n1 boy\n2 girl",
        "test.cov": "1 2 0.5",
        "test.des": "2\n" + "".join(f"0 0\n-1 {-k}\n" for k in range(6)),
        "few.prm": "1 -1.0\n7 -0.5",
        "many.prm": "".join(f"{k} {value}\n" for k, value in enumerate(anchors, 1)),
        "test.csv": wide.to_csv(index=False),
        "long.csv": wide.melt(["id", "sex"], var_name="task", value_name="mark").to_csv(
            index=False
        ),
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text, "utf-8")
    return tmp_path


def script(folder, text, name="job.cqc"):
    (folder / name).write_text(text, "utf-8")
    return folder / name


def body(text):
    """The lines of a spec under its header."""
    return text.partition("\n\n")[2].splitlines()


def assert_ports_faithfully(path, out):
    ported = irtlang.port(path, out)
    fits = [irtlang.fit(out / name, out / data) for name, data in ported.data.items()]
    for fit, expected in zip(fits, irtlang.run(path).fits, strict=True):
        assert fit.deviance == pytest.approx(expected.deviance, abs=1e-4)
        assert_same_fit(fit, expected)
    return ported, fits


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_ported_pair_gives_the_fit_of_run(folder, name):
    assert_ports_faithfully(script(folder, SCRIPTS[name]), folder / "ported")


@needs_shared
@pytest.mark.parametrize(
    "path", sorted(SHARED.glob("conquest/*/*.cqc")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_published_command_files_port(path, tmp_path):
    for each in filter(os.path.isfile, path.parent.iterdir()):
        (tmp_path / each.name).symlink_to(each)  # `run` writes beside its script
    (tmp_path / path.name).unlink()
    assert_ports_faithfully(script(tmp_path, path.read_text()), tmp_path / "ported")


def test_the_example_gives_the_fit_of_a_spec_written_from_its_description(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    _, (fit,) = assert_ports_faithfully(tmp_path / "maths.cqc", tmp_path / "ported")
    data = pd.read_fwf(
        EXAMPLE / "maths.dat", colspecs=[(k, k + 1) for k in range(9, 23)], header=None
    )
    data.columns = [f"q{k}" for k in range(1, 15)]
    spec = """items q1 to q14; itemset complex = q4, q9, q12;
        collapse (0, 1) ! items(complex); score ! items(complex), per_step=0.5;"""
    expected = irtlang.fit(spec, data)
    assert fit.deviance == pytest.approx(expected.deviance, abs=1e-4)
    assert fit.n_parameters == expected.n_parameters == 14 + 5 + 1
    assert all((tmp_path / f"maths.{ending}").stat().st_size for ending in ("shw", "wle", "itn"))


def test_the_guide_shows_what_the_example_gives():
    assert irtlang.port(EXAMPLE / "maths.cqc").text in (ROOT / "docs/conquest.md").read_text(
        "utf-8"
    )


def test_the_commands_in_the_header_work(folder, monkeypatch):
    outputs = "group sex; model item; estimate; show cases ! estimates=latent; itanal;"
    path = script(folder, f"{ANSWERS} {outputs} show cases ! estimates=mle;", "my job.cqc")
    text = irtlang.port(path, folder).text
    monkeypatch.chdir(folder)
    lines = [shlex.split(line[1:], comments=True) for line in text.splitlines() if "  irtl" in line]
    assert [words[1] for words in lines] == ["fit", "score", "itanal", "score"]
    for words in lines:
        assert CliRunner().invoke(main, words[1:]).exit_code == 0


def test_many_anchors_go_to_a_file_by_name(folder):
    text = SCRIPTS["many anchors"].replace("labels << test.lab;", "")
    ported = irtlang.port(script(folder, text), folder / "ported")
    anchors = pd.read_csv(folder / "ported/job-anchors.csv", index_col="name").estimate
    assert (anchors["item[item2]"], anchors["item*step[item5,2]"], len(anchors)) == (-0.6, 0.5, 15)
    assert body(ported.text)[-2:] == ['anchor "job-anchors.csv";', "fix item[item6] = 1;"]
    assert any("starting values are left out" in notice for notice in ported.notices)


def test_anchors_from_an_earlier_analysis_are_its_estimates(folder):
    ported = irtlang.port(script(folder, SCRIPTS["chain"]), folder / "ported")
    assert not (folder / "boys.prm").exists()
    first, second = (
        by_name(irtlang.fit(folder / "ported" / name, folder / "ported" / data)).filter(
            like="item", axis=0
        )
        for name, data in ported.data.items()
    )
    assert set(second.status) == {"fixed"}
    np.testing.assert_allclose(second.estimate, first.estimate, atol=1e-5)
    assert "`boys.prm` comes from the `estimate` on line 2" in ported.specs["job-2.irt"]


def test_analyses_get_telling_names_and_share_their_data(folder):
    plain = ANSWERS.replace("sex 6", "")
    text = f"""{plain} model item; estimate; show >> out/rasch.shw; reset;
        {ANSWERS} model item + sex + item*sex; estimate; show >> out/dif.shw; reset;
        {MARKS} {PCM} show >> marks.shw;"""
    ported = irtlang.port(script(folder, text), folder / "ported")
    assert ported.data == {
        "job-rasch.irt": "job-rasch.csv",
        "job-dif.irt": "job-rasch.csv",
        "job-marks.irt": "job-marks.csv",
    }
    assert_ports_faithfully(folder / "job.cqc", folder / "ported")


def test_comments_stay_with_their_statements(folder):
    text = f"""/*****************
         * Field trial   *
         *****************/
        {MARKS}
        /* Sparse at the top; see the report. */
        recode (2) (1) ! item(1);
        recode (2) (1) ! item(2); /* only 12 cases */
        recode (0,1) (1,0) ! item(6); /* reversed */
        model item /* not yet by sex */ + item*step;
        estimate;
        /* For the public file. */
        show cases ! estimates=wle >> a.wle;
        reset;
        /* The second model */
        title Shared steps;
        {MARKS} model item + step; estimate;"""
    first, second = irtlang.port(script(folder, text)).specs.values()
    assert first.startswith("# Field trial\n")
    lines = first.splitlines()
    at = lines.index("# Sparse at the top; see the report.")
    assert lines[at + 1 : at + 4] == [
        "# item(2): only 12 cases",
        "recode (2) (1) ! items(item1, item2);",
        "recode (0, 1) (1, 0) ! items(item6);  # reversed",
    ]
    assert "model item + item*step;  # not yet by sex" in lines
    assert lines[-1] == "# At `show cases ! estimates=wle >> a.wle`: For the public file."
    assert body(second)[:2] == ["# The second model", 'title "Shared steps";']
    assert "second model" not in first and "Sparse" not in second


def test_a_loop_and_a_submitted_file(folder):
    script(folder, "format sex 6 responses 24-29;\ncodes 0,1,2; /* - is no mark */", "common.cqc")
    text = """/* By sex */\r\ndofor g = 1,2; data TEST.DAT; submit common.cqc; keepcases %g% ! sex;
        delete ! item(2,3); model item + step; estimate; show >> sex%g%.shw; reset; enddo;"""
    specs = irtlang.port(script(folder, text)).specs
    assert list(specs) == ["job-sex1.irt", "job-sex2.irt"]
    for sex, text in enumerate(specs.values(), 1):
        assert text.startswith("# By sex\n") and "codes 0, 1, 2;  # - is no mark\n" in text
        assert f"# The data hold only the cases whose sex is {sex}.\n" in text
        assert "# The data lack item 2 and 3, which the script deletes.\n" in text


def test_without_the_data_the_spec_is_the_same_and_says_so(tmp_path):
    for name in ("maths.cqc", "maths.lab"):
        shutil.copy(EXAMPLE / name, tmp_path)
    ported = irtlang.port(tmp_path / "maths.cqc", tmp_path / "ported")
    assert [path.name for path in ported.written] == ["maths.irt"]
    assert "`maths.dat` is not there" in ported.notices[0] and "# TO DO" in ported.text
    irtlang.port(EXAMPLE / "maths.cqc", whole := tmp_path / "whole")
    specs = ported.written[0], whole / "maths.irt"
    assert_same_fit(*(irtlang.fit(spec, whole / "maths.csv") for spec in specs))


@pytest.mark.parametrize("name", SCRIPTS)
def test_any_script_ports_without_its_files(tmp_path, name):
    ported = irtlang.port(script(tmp_path, SCRIPTS[name]))
    for text in ported.specs.values():
        assert parse_spec(text).model or name == "bock"
        assert "# TO DO, for `" in text
    needs_data = "anchor_par" in SCRIPTS[name] or "designmatrix" in SCRIPTS[name]
    assert "# TO DO, for `import" in ported.text or not needs_data
    assert list(tmp_path.iterdir()) == [tmp_path / "job.cqc"]


def test_an_input_keeps_its_name_in_the_script_s_own_folder(folder, monkeypatch):
    before = (folder / "test.csv").read_bytes()
    monkeypatch.chdir(folder)
    ported = irtlang.port(script(folder, SCRIPTS["csv"], "test.cqc"), ".")
    assert ported.data == {"test.irt": "test-ported.csv"}
    assert (folder / "test.csv").read_bytes() == before


def test_only_an_untouched_port_is_replaced(folder):
    out, spec = folder / "ported", folder / "ported/job.irt"
    irtlang.port(script(folder, MARKS + PCM), out)
    irtlang.port(script(folder, f"{MARKS} regression age; {PCM}"), out)
    assert "regression age;" in spec.read_text()
    spec.write_text(spec.read_text() + "family 2pl;")
    before = {path: path.read_bytes() for path in out.iterdir()}
    with pytest.raises(Refusal, match="edited since"):
        irtlang.port(script(folder, SCRIPTS["key"]), out)
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_a_file_of_the_user_s_stops_all_writing(folder):
    (folder / "job.csv").write_text("mine")
    with pytest.raises(Refusal, match=r"job\.csv is there already"):
        irtlang.port(script(folder, MARKS + PCM), folder)
    assert (folder / "job.csv").read_text() == "mine" and not (folder / "job.irt").exists()


def test_a_failure_while_writing_leaves_the_earlier_port_whole(folder, monkeypatch):
    irtlang.port(script(folder, MARKS + PCM), out := folder / "ported")
    (out / "notes.txt").write_text("mine")
    before, rename = {path: path.read_bytes() for path in out.iterdir()}, os.rename

    def failing(source, destination):
        if out / "job.csv" in (source, destination):
            raise OSError("a spreadsheet holds it")
        rename(source, destination)

    monkeypatch.setattr(os, "rename", failing)
    monkeypatch.setattr(os, "replace", failing)
    with pytest.raises(Refusal, match="spreadsheet holds it"):
        irtlang.port(script(folder, SCRIPTS["key"]), out)
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_a_script_without_a_model_is_refused(folder):
    with pytest.raises(Refusal, match="no `estimate`"):
        irtlang.port(script(folder, "title nothing;"))


def test_the_command_prints_the_spec_and_says_how_to_get_the_data(folder):
    result = CliRunner().invoke(main, ["port", str(script(folder, MARKS + PCM))])
    assert parse_spec(result.stdout).id.column.text == "pid"
    assert "`--out DIR` writes job.irt and job.csv" in result.stderr
