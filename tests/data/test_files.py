"""Writing all or nothing, whatever stops it."""

import itertools
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from irtlang import files
from irtlang.files import check_folder, write_file, write_files, write_folder
from irtlang.grammar.diagnostics import Refusal

EARLIER = {"fit.json": b"old", "notes.txt": b"mine", "plots/mine.svg": b"mine", "pv.csv": b"old"}
LATER = {"fit.json": b"new", "items.csv": b"new", "notes.txt": b"mine", "plots/mine.svg": b"mine"}


def is_ours(path):
    return (path / "fit.json").exists()


def contents(folder):
    found = filter(Path.is_file, folder.rglob("*"))
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in found}


@pytest.fixture
def out(tmp_path):
    write_folder(tmp_path / "out", EARLIER, is_ours)
    return tmp_path / "out"


def test_a_new_folder_has_parents_and_normal_permissions(tmp_path):
    write_folder(tmp_path / "a" / "b", {"fit.json": b"new"}, is_ours)
    assert contents(tmp_path) == {"a/b/fit.json": b"new"}
    assert (tmp_path / "a" / "b").stat().st_mode == (tmp_path / "a").stat().st_mode


def test_rewriting_keeps_the_users_files_and_drops_stale_ones(out):
    new = {"fit.json": b"new", "plots/ours.svg": b"new"}
    write_folder(out, new, is_ours, stale=["pv.csv"])
    assert contents(out) == {**new, "notes.txt": b"mine", "plots/mine.svg": b"mine"}
    assert os.listdir(out.parent) == ["out"]


CHANGING = {"mkdir", "write", "writelines", "link", "rename", "replace", "unlink", "rmdir", "chmod"}


def at_each_system_call(action, write):
    """Runs `action` before and after each call that `write` makes to change the disk."""

    def watch(_frame, event, called):
        if event in ("c_call", "c_return") and called.__name__ in CHANGING:
            action()

    sys.setprofile(watch)
    try:
        write()
    finally:
        sys.setprofile(None)


def rewrite(out):
    write_folder(out, {"fit.json": b"new", "items.csv": [b"n", b"ew"]}, is_ours, stale=["pv.csv"])


@pytest.fixture(params=["exchange", "two renames"])
def exchanges(request, monkeypatch, tmp_path_factory):
    if request.param == "two renames":
        monkeypatch.setattr(files, "_exchanged", lambda *_: False)
    return files._exchanged(tmp_path_factory.mktemp("a"), tmp_path_factory.mktemp("b"))


def after_each_kill(folder, write, tmp_path_factory):
    """Copies of `folder`, as a kill at each moment of `write` would leave it."""
    states = []

    def remember():
        if (state := contents(folder)) not in states:
            states.append(state)

    at_each_system_call(remember, write)
    assert len(states) > 6
    for state in states:
        left = tmp_path_factory.mktemp("killed")
        (left / ".irtlang-writing-empty").mkdir()
        for name, content in state.items():
            (left / name).parent.mkdir(parents=True, exist_ok=True)
            (left / name).write_bytes(content)
        yield left


def test_a_kill_never_leaves_an_old_file_beside_a_new_one(out, tmp_path_factory):
    new = dict.fromkeys(["fit.json", "items.csv", "pv.csv"], b"new")
    for left in after_each_kill(out, lambda: write_files(out, new), tmp_path_factory):
        assert len({content for name, content in contents(left).items() if name in new}) <= 1
        files.tidy(left)
        assert contents(left) in (EARLIER, EARLIER | new)


def test_a_kill_at_any_moment_leaves_one_whole_result(out, exchanges, tmp_path_factory):
    for left in after_each_kill(out.parent, lambda: rewrite(out), tmp_path_factory):
        assert contents(left / "out") in (EARLIER, LATER, *([] if exchanges else [{}]))
        check_folder(left / "out", is_ours)  # the first thing that the next run does
        assert contents(left / "out") in (EARLIER, LATER)
        assert os.listdir(left) == ["out"]


@pytest.mark.parametrize("several", [False, True])
def test_an_interrupt_at_any_moment_leaves_one_whole_result(
    tmp_path, monkeypatch, exchanges, several
):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    for moment in itertools.count():
        write_folder(out := tmp_path / str(moment) / "out", EARLIER, is_ours)
        calls, new = itertools.count(), {"fit.json": b"new", "items.csv": b"new"}

        def interrupt(calls=calls, moment=moment):
            if next(calls) == moment:
                raise KeyboardInterrupt

        with suppress(KeyboardInterrupt):
            write = partial(write_files, out, new) if several else partial(rewrite, out)
            at_each_system_call(interrupt, write)
        files.tidy(out if several else out.parent)
        found = {name: x for name, x in contents(out).items() if not name.startswith(".")}
        assert found in (EARLIER, EARLIER | new if several else LATER)
        if next(calls) <= moment:
            break
    assert moment > 20


def test_files_are_on_the_disk_before_they_take_the_place(out, monkeypatch):
    flushed, fsync = {}, os.fsync

    def recorded(handle):
        fsync(handle)
        flushed[os.fstat(handle).st_ino] = (out / "fit.json").read_bytes()

    monkeypatch.setattr(os, "fsync", recorded)
    rewrite(out)
    assert {flushed[path.stat().st_ino] for path in (out, out / "items.csv")} == {b"old"}
    assert flushed[out.parent.stat().st_ino] == b"new"


def test_a_full_disk_leaves_the_earlier_result(out):
    resource = pytest.importorskip("resource")
    usual, large = resource.getrlimit(resource.RLIMIT_FSIZE), bytes(2_000_000)
    writes = [
        lambda: write_folder(out, {"fit.json": b"new", "pv.csv": large}, is_ours),
        lambda: write_files(out, {"fit.json": b"new", "pv.csv": large}),
        lambda: write_file(out / "fit.json", large),
    ]
    for write in writes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, usual[1]))
        try:
            with pytest.raises(Refusal, match=r"(?s)cannot write.*free space"):
                write()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        assert contents(out) == EARLIER
        assert not list(out.parent.rglob(".*"))


def test_a_run_that_is_still_writing_is_not_tidied_away(out):
    def pieces():
        yield b"ne"
        write_file(out.parent / "other.csv", b"beside it")
        yield b"w"

    write_folder(out, {"fit.json": pieces()}, is_ours)
    assert contents(out) == EARLIER | {"fit.json": b"new"}


def test_the_users_files_and_folders_stay_the_same_ones(out, exchanges):
    (out / "data.csv").symlink_to("nowhere.csv")
    own = [out / "notes.txt", out / "data.csv", *[out / "plots"] * exchanges]
    before = [path.lstat().st_ino for path in own]
    rewrite(out)
    assert [path.lstat().st_ino for path in own] == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text", ["", "é", "©", "°\n0,é", "id;Größe\n" + "1;0\n" * 9000 + "€;1"], ids=len
)
def test_text_is_decoded_however_unlike_prose_it_is(tmp_path, text, encoding):
    (tmp_path / "file").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert files.read_text(tmp_path / "file") == text


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (".", "you are in it"),
        ("..", "you are in it"),
        ("plots", "not earlier results"),
        ("notes.txt", "is a file"),
        ("notes.txt/below", "is a file"),
    ],
)
def test_unsuitable_folders_are_refused_up_front(out, monkeypatch, target, message):
    monkeypatch.chdir(out)
    with pytest.raises(Refusal, match=message):
        check_folder(Path(target), is_ours)


def test_a_users_folder_named_like_a_result_is_not_replaced(out):
    with pytest.raises(Refusal, match="in the way"):
        write_folder(out, {"plots": b"new"}, is_ours)
    assert contents(out) == EARLIER


def test_links_are_written_through(out, tmp_path):
    folder, file = tmp_path / "folder", tmp_path / "file"
    folder.symlink_to(out)
    file.symlink_to(out / "pv.csv")
    write_folder(folder, {"fit.json": b"new"}, is_ours)
    write_file(file, b"new")
    assert folder.is_symlink() and file.is_symlink()
    assert contents(out) == {**EARLIER, "fit.json": b"new", "pv.csv": b"new"}


def test_write_file_makes_parents_and_refuses_a_folder(tmp_path):
    write_file(tmp_path / "a" / "b.csv", b"new")
    assert contents(tmp_path) == {"a/b.csv": b"new"}
    with pytest.raises(Refusal, match="is a folder"):
        write_file(tmp_path / "a", b"new")
