"""Times irtlang and its peers as whole processes, one at a time. Use an idle machine.

Install the peers apart from irtlang. dexterMML is built from its source on GitHub, with PEERS_R/bin
on the path. The jobs that no other program is known to fit are timed beside the first release.

    micromamba create -p PEERS_R -c conda-forge r-base=4.5 r-tam r-mirt r-cdm r-data.table \\
        r-sfsmisc r-dqrng r-sitmo r-rcpparmadillo r-bh r-rsqlite r-dplyr r-tidyr r-mass
    R CMD INSTALL dexter dexterMML  # clones of cran/dexter and dexter-psychometrics/dexterMML
    python -m venv PEERS_PY && PEERS_PY/bin/pip install mirt theta-irt pandas pyarrow
    python -m venv FIRST && FIRST/bin/pip install "git+file://$PWD@4c345d9"

Then, from the root of the repository:

    python -m benchmarks.run --rscript PEERS_R/bin/Rscript --earlier-python FIRST/bin/python

`--peers all --peer-python PEERS_PY/bin/python` adds the slower peers.

irtlang always computes scores, item fit and (but for `bank-bare`) standard errors, and writes its
result folder. Peers compute standard errors on `bank` and the one-dimensional neps jobs, where TAM
and mirt add scores and item fit. On the others they give just the estimates.

There is a row for each job and seed. The first seed chooses the fastest peer, which runs again on
the other seeds unless it took over 30 s. A peer that is stopped counts at the time limit. The
ratio is its time over irtlang's warm time, and the first run must beat it too. A refit is one
more call of `irtlang.fit` on the file, in a process that has fitted it before.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.bench import IRTLANG, OUT, Bench, chosen, conclude, median, memory, parser, seconds
from benchmarks.jobs import JOBS, Q_MATRIX, Job
from benchmarks.markdown import show
from benchmarks.processes import Run
from benchmarks.rivals import PEERS, SLOW, Attempt, Rival, attempt, locate

_EQUAL = 0.01  # deviances closer than this are the same maximum
_HEADER = ["Job", "Seed", "First", "Warm", "Memory", "Fastest peer", "Its time", "Ratio"]
_HEADER += ["Deviance", "Against the peer's", "Target", "Outcome"]


@dataclass(frozen=True)
class Ours:
    first: Run
    warm: Run
    deviance: float | None


def _ours(job: Job, bench: Bench) -> Ours:
    command = [*IRTLANG, "fit", f"{job.name}.irt", job.data_file, "--out", f"{OUT}/fit"]
    with tempfile.TemporaryDirectory() as cache:
        first = bench.once(command, Path(cache))
        count = bench.options.repeats * first.finished
        warm = median([bench.once(command, Path(cache)) for _ in range(count)] or [first])
    saved = bench.folder / OUT / "fit" / "fit.json"
    return Ours(first, warm, json.loads(saved.read_text())["deviance"] if warm.finished else None)


def _against(peer: Attempt | None, seed: int, run: Run) -> list[str]:
    if peer is None or not run.finished:
        return ["–"] * 3
    name = peer.name if peer.seed == seed else f"{peer.name}, on seed {peer.seed}"
    return [name, seconds(peer.run), f"{peer.run.seconds / run.seconds:.1f}×"]


def _outcome(missed: dict[str, bool], peer: Attempt | None) -> str:
    if names := [name for name, holds in missed.items() if holds]:
        return f"missed: {', '.join(names)}"
    return "met" if peer else "no peer"


def _row(job: Job, seed: int, ours: Ours, peer: Attempt | None) -> list[str]:
    first, warm, deviance = ours.first, ours.warm, ours.deviance
    missed = {"finishing": not warm.finished}
    missed["memory"] = max(first.peak_bytes, warm.peak_bytes) > job.gigabytes * 1e9
    maximum = "–"
    if peer:
        missed["ratio"] = peer.run.seconds < job.ratio * warm.seconds
        missed["first run"] = peer.run.seconds <= first.seconds
        if peer.seed == seed and deviance is not None and peer.deviance is not None:
            missed["maximum"] = (gap := deviance - peer.deviance) > _EQUAL
            word = "worse" if missed["maximum"] else "better"
            maximum = "equal" if abs(gap) <= _EQUAL else f"{word} by {abs(gap):.2f}"
    cells = [f"`{job.name}`", str(seed), seconds(first), seconds(warm), memory(first, warm)]
    cells += [*_against(peer, seed, warm), "–" if deviance is None else f"{deviance:.2f}", maximum]
    return [*cells, f"{job.ratio:g}×, {job.gigabytes:g} GB", _outcome(missed, peer)]


def _refit_row(job: Job, target: float, bench: Bench, peer: Attempt | None) -> list[str]:
    run = bench.call(f"fit('{job.name}.irt', '{job.data_file}').persons", "--again", "9")
    missed = {"finishing": not run.finished}
    missed["ratio"] = peer is not None and peer.run.seconds < target * run.seconds
    cells = [f"`{job.name}`, refit", str(bench.seed), "–", seconds(run), "–"]
    cells += [*_against(peer, bench.seed, run), "–", "–"]
    return [*cells, f"{target:g}×", _outcome(missed, peer)]


def _rows(job: Job, benches: Sequence[Bench], rivals: Sequence[Rival]) -> Iterator[list[str]]:
    peer = None
    for bench in benches:
        ours = _ours(job, bench)
        if peer is None or (peer.run.finished and peer.run.seconds <= SLOW):
            own = [rival for rival in rivals if peer is None or rival.name == peer.name]
            attempts = (found for x in own if not (found := attempt(x, job, bench)).run.error)
            peer = min(attempts, key=lambda found: found.run.seconds, default=None)
        yield _row(job, bench.seed, ours, peer)
        if job.refit_ratio:
            yield _refit_row(job, job.refit_ratio, bench, peer)


def _peers_for(job: Job, wanted: Sequence[str]) -> list[str]:
    return [
        name
        for name in (*job.contenders, *job.others)
        if "all" in wanted or name in wanted or ("fastest" in wanted and name in job.contenders)
    ]


def _options() -> argparse.Namespace:
    add = (made := parser(__doc__)).add_argument
    add(
        "--peers",
        nargs="+",
        choices=["fastest", "all", "none", *PEERS],
        default=["fastest"],
        help="by default, those known to be fastest on each job, or near it",
    )
    add("--rscript", metavar="PATH", help="an Rscript that has the R peers")
    add("--peer-python", metavar="PATH", help="a Python that has mirt and theta-irt")
    add("--earlier-python", metavar="PATH", help="a Python that has an earlier irtlang")
    add("--seeds", type=int, nargs="+", default=[1, 2, 3], help="of the data (default: 1 2 3)")
    add("--repeats", type=int, default=3, help="runs behind each median (default: 3)")
    options = made.parse_args()
    if min(options.repeats, options.timeout) <= 0:
        made.error("--repeats and --timeout must be positive")
    return options


def main() -> int:
    options, failures = _options(), list[str]()
    jobs = [job for job in JOBS.values() if chosen(job.name, options)]
    benches = [Bench(options, seed, failures) for seed in options.seeds]
    for bench in benches:
        specs = {f"{job.name}.irt": job.spec for job in jobs}
        bench.provide([Q_MATRIX, *(job.data_file for job in jobs)], specs)
    if options.prepare:
        return 0
    wanted = {job: _peers_for(job, options.peers) for job in jobs}
    names = dict.fromkeys(name for own in wanted.values() for name in own)
    found = [rival for name in names if (rival := locate(name, options))]
    rivals = {job: [x for x in found if x.name in own] for job, own in wanted.items()}
    show(_HEADER, (row for job in jobs for row in _rows(job, benches, rivals[job])))
    return conclude(failures, {rival.name: rival.version for rival in found})


if __name__ == "__main__":
    sys.exit(main())
