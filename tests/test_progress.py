"""The estimates of the time left, on a clock that the test moves."""

import itertools
import re
from types import SimpleNamespace

import irtlang
from irtlang import progress
from tests.support import base_data


def set_clock(monkeypatch, times):
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=iter(times).__next__))


def test_what_is_left_is_in_proportion_to_what_is_done(monkeypatch):
    set_clock(monkeypatch, [100, 101, 110, 130, 400])
    countdown = progress.Countdown()
    assert [countdown.step(k, 10) for k in (2, 1, 4, 3)] == [
        "2 of 10",
        "1 of 10",
        "4 of 10 (about 70 s left)",
        "3 of 10 (about 20 min left)",
    ]


def test_a_search_foresees_its_end(monkeypatch):
    """Each iteration takes ten seconds."""
    set_clock(monkeypatch, itertools.count(0, 10))
    said = []
    fit = irtlang.fit("items q1 to q10; family 2pl;", base_data(), progress=said.append)
    done = (count := fit.summary["iterations"]) // 2 + 1
    middle = next(x for x in said if x.startswith(f"iteration {done},"))
    seconds = int(re.search(r"about (\d+) s left", middle)[1])
    assert 0.5 < seconds / (10 * (count - done)) < 2


def test_starts_count_down(monkeypatch):
    set_clock(monkeypatch, itertools.count(0, 10))
    said = []
    spec = "items q1 to q10; classes 2; estimate ! starts=3;"
    irtlang.fit(spec, base_data(), progress=said.append)
    assert any(
        re.match(r"start 2 of 3 \(about \d+ \w+ left\), iteration 1, [^(]*$", x) for x in said
    )
