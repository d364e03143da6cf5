"""Writing all or nothing, whatever stops it."""

import itertools
import os
import shutil
import sys
import threading
from functools import partial
from pathlib import Path

import pytest

from irtlang import files
from irtlang.files import check_folder, write_file, write_folder
from irtlang.grammar.diagnostics import Refusal

EARLIER = {"fit.json": b"old", "notes.txt": b"mine", "plots/mine.svg": b"mine", "pv.csv": b"old"}
NEW = {"fit.json": b"new", "items.csv": b"new", "figures/map.svg": b"new"}
LATER = NEW | {"notes.txt": b"mine", "plots/mine.svg": b"mine"}


def contents(folder):
    paths = filter(Path.is_file, folder.rglob("*"))
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in paths}


def visible(folder):
    return {name: x for name, x in contents(folder).items() if not name.startswith(".")}


@pytest.fixture
def out(tmp_path):
    write_folder(tmp_path / "out", EARLIER)
    return tmp_path / "out"


def test_a_new_folder_has_parents_and_normal_permissions(tmp_path):
    write_folder(tmp_path / "a" / "b", {"fit.json": b"new"})
    assert contents(tmp_path) == {"a/b/fit.json": b"new"}
    assert (tmp_path / "a" / "b").stat().st_mode == (tmp_path / "a").stat().st_mode


def test_rewriting_keeps_the_users_files_and_drops_stale_ones(out):
    new = {"fit.json": b"new", "plots/ours.svg": b"new"}
    write_folder(out, new, stale=lambda: ["pv.csv"])
    assert contents(out) == {**new, "notes.txt": b"mine", "plots/mine.svg": b"mine"}
    assert os.listdir(out.parent) == ["out"]


CHANGING = {"mkdir", "write", "writelines", "link", "rename", "replace", "unlink", "rmdir", "chmod"}
CHANGING |= {"symlink"}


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
    write_folder(out, NEW | {"items.csv": [b"n", b"ew"]}, stale=lambda: ["pv.csv"])


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(files, "_SECONDS_TO_MOVE", 0)


def after_each_kill(folder, write, tmp_path_factory):
    """Copies of `folder`, as a kill at each moment of `write` would leave it."""
    copies = []

    def copy():
        left = tmp_path_factory.mktemp("killed") / "out"
        copies.append(shutil.copytree(folder, left, symlinks=True))

    at_each_system_call(copy, write)
    assert len(copies) > 20
    return copies


def has_links(folder):
    return any(path.is_symlink() for path in folder.rglob("*"))


def test_a_kill_at_any_moment_leaves_one_whole_result(out, tmp_path_factory):
    for left in after_each_kill(out, lambda: rewrite(out), tmp_path_factory):
        assert visible(left) in (EARLIER, LATER)
        files.recover(left)
        assert visible(left) in (EARLIER, LATER) and not has_links(left)


@pytest.mark.parametrize("lacking", ["symlink", "link"])
def test_without_links_a_kill_leaves_part_of_one_result_and_recovery_the_rest(
    out, tmp_path_factory, monkeypatch, lacking
):
    real = getattr(os, lacking)

    def unsupported(source, target, *arguments, **options):
        if Path(target).is_relative_to(out):
            raise PermissionError
        real(source, target, *arguments, **options)

    monkeypatch.setattr(os, lacking, unsupported)
    for left in after_each_kill(out, lambda: rewrite(out), tmp_path_factory):
        assert visible(left).items() <= EARLIER.items() or visible(left).items() <= LATER.items()
        assert {"notes.txt", "plots/mine.svg"} <= visible(left).keys()
        files.recover(left)
        assert visible(left) in (EARLIER, LATER)
    assert contents(out) == LATER


def test_a_second_run_waits_for_its_turn(out):
    def stale():
        second.start()
        second.join(0.3)
        assert second.is_alive() and visible(out) == EARLIER
        return ["pv.csv"]

    second = threading.Thread(target=write_folder, args=(out, EARLIER, lambda: NEW))
    write_folder(out, NEW, stale)
    second.join()
    assert contents(out) == EARLIER


def test_a_folder_that_another_run_makes_meanwhile_is_replaced(tmp_path):
    def pieces():
        write_folder(tmp_path / "out", EARLIER)
        yield b"new"

    write_folder(tmp_path / "out", NEW | {"fit.json": pieces()}, lambda: ["pv.csv"])
    assert contents(tmp_path / "out") == LATER and os.listdir(tmp_path) == ["out"]


def interrupt(_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("event", [interrupt, files.recover], ids=["Ctrl-C", "taken for dead"])
def test_a_run_that_is_stopped_at_any_moment_leaves_one_whole_result(tmp_path, monkeypatch, event):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    for moment in itertools.count():
        write_folder(out := tmp_path / str(moment), EARLIER)
        calls, allowed = itertools.count(), [LATER]

        def stop(calls=calls, moment=moment, out=out):
            if next(calls) == moment:
                event(out)

        try:
            at_each_system_call(stop, partial(rewrite, out))
        except (KeyboardInterrupt, Refusal):
            allowed.append(EARLIER)
        assert visible(out) in allowed
        if next(calls) <= moment:
            break
    assert moment > 20


def test_a_scratch_folder_is_removed_once_it_is_a_day_old(out):
    (scratch := out / ".irtlang-writing-killed").mkdir()
    rewrite(out)
    assert scratch.exists()
    os.utime(scratch, (0, 0))
    rewrite(out)
    assert not list(out.glob(".*"))


def test_stale_names_reach_nothing_outside_the_folder(out):
    (mine := out.parent / "mine.csv").write_text("mine")
    (out / "up").symlink_to(out.parent)
    stale = ["../mine.csv", str(mine), "up/mine.csv", "plots"]
    write_folder(out, {"fit.json": b"new"}, lambda: stale)
    assert mine.exists() and (out / "plots/mine.svg").exists()


def test_files_are_on_the_disk_before_they_take_the_place(out, monkeypatch):
    flushed, fsync = {}, os.fsync

    def recorded(handle):
        fsync(handle)
        flushed[os.fstat(handle).st_ino] = (out / "fit.json").read_bytes()

    monkeypatch.setattr(os, "fsync", recorded)
    rewrite(out)
    assert flushed[(out / "items.csv").stat().st_ino] == b"old"
    assert flushed[out.stat().st_ino] == b"new"


def test_a_full_disk_leaves_the_earlier_result(out):
    resource = pytest.importorskip("resource")
    usual, large = resource.getrlimit(resource.RLIMIT_FSIZE), bytes(2_000_000)
    writes = [
        lambda: write_folder(out, {"fit.json": b"new", "pv.csv": large}),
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
        write_file(out / "other.csv", b"beside it")
        yield b"w"

    write_folder(out, {"fit.json": pieces()})
    assert contents(out) == EARLIER | {"fit.json": b"new", "other.csv": b"beside it"}


def test_the_users_files_and_folders_stay_the_same_ones(out):
    (out / "data.csv").symlink_to("nowhere.csv")
    mine = [out, out / "notes.txt", out / "data.csv", out / "plots"]
    before = [path.lstat().st_ino for path in mine]
    rewrite(out)
    assert [path.lstat().st_ino for path in mine] == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text", ["", "é", "©", "°\n0,é", "id;Größe\n" + "1;0\n" * 9000 + "€;1"], ids=len
)
def test_text_is_decoded_however_unlike_prose_it_is(tmp_path, text, encoding):
    (tmp_path / "file").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert files.read_text(tmp_path / "file") == text


@pytest.mark.parametrize("target", ["notes.txt", "notes.txt/below"])
def test_a_file_is_no_place_for_a_folder(out, target):
    with pytest.raises(Refusal, match="is a file"):
        check_folder(out / target)


def test_a_users_folder_named_like_a_result_is_not_replaced(out):
    with pytest.raises(Refusal, match="in the way"):
        write_folder(out, {"plots": b"new"})
    assert contents(out) == EARLIER


def test_links_are_written_through(out, tmp_path):
    folder, file = tmp_path / "folder", tmp_path / "file"
    folder.symlink_to(out)
    file.symlink_to(out / "pv.csv")
    write_folder(folder, {"fit.json": b"new"})
    write_file(file, b"new")
    assert folder.is_symlink() and file.is_symlink()
    assert contents(out) == {**EARLIER, "fit.json": b"new", "pv.csv": b"new"}


def test_write_file_makes_parents_and_refuses_a_folder(tmp_path):
    write_file(tmp_path / "a" / "b.csv", b"new")
    assert contents(tmp_path) == {"a/b.csv": b"new"}
    with pytest.raises(Refusal, match="is a folder"):
        write_file(tmp_path / "a", b"new")
