"""Finding and timing the peers."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.bench import ROOT, Bench, median
from benchmarks.jobs import CDM, DEXTER, EARLIER, PY_MIRT, R_MIRT, TAM, THETA, Job
from benchmarks.processes import Command, Run, measure

_SCRIPTS = ROOT / "benchmarks" / "peers"
SLOW = 30.0  # seconds, beyond which a peer runs only once

PEERS = {  # the package and the script
    TAM: ("TAM", "fit_tam.R"),
    R_MIRT: ("mirt", "fit_mirt.R"),
    CDM: ("CDM", "fit_cdm.R"),
    DEXTER: ("dexterMML", "fit_dexter.R"),
    EARLIER: ("irtlang", "fit_earlier.py"),
    PY_MIRT: ("mirt", "fit_mirt.py"),
    THETA: ("theta-irt", "fit_theta.py"),
}


@dataclass(frozen=True)
class Rival:
    name: str
    interpreter: str
    version: str


@dataclass(frozen=True)
class Attempt:
    """One peer on the data of one seed."""

    name: str
    seed: int
    run: Run
    deviance: float | None  # integrated accurately, where the peer's script saves its estimates


def _output(command: Command, folder: Path = ROOT) -> str:
    done = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
    return done.stdout.strip()


def locate(name: str, options: argparse.Namespace) -> Rival | None:
    package, script = PEERS[name]
    if script.endswith(".R"):
        flag, given = "--rscript", options.rscript
        query = "-e", f"cat(packageDescription('{package}')$Version)"
    else:
        flag = "--earlier-python" if name == EARLIER else "--peer-python"
        given = options.earlier_python if name == EARLIER else options.peer_python
        query = "-c", f"import importlib.metadata as m; print(m.version('{package}'))"
    reason = f"cannot run {given}" if given else f"no {flag} was given"
    if found := given and shutil.which(given):
        interpreter = os.path.abspath(found)  # resolving links would leave a virtual environment
        try:
            return Rival(name, interpreter, _output([interpreter, *query], _SCRIPTS))
        except subprocess.CalledProcessError:
            reason = f"{given} has no package {package}"
    print(f"skipping {name}: {reason}", file=sys.stderr)
    return None


def attempt(rival: Rival, job: Job, bench: Bench) -> Attempt:
    responses, result = bench.folder / job.data_file, bench.folder / "peer.json"
    script, output = PEERS[rival.name][1], "full" if job.full_output else "bare"
    command: Command = [rival.interpreter, script, job.name, responses, result, output]
    result.unlink(missing_ok=True)
    runs = [measure(command, _SCRIPTS, timeout=bench.options.timeout)]
    while len(runs) < bench.options.repeats and runs[-1].finished and runs[0].seconds <= SLOW:
        runs.append(measure(command, _SCRIPTS, timeout=bench.options.timeout))
    run, deviance = median(runs), None
    if run.error:
        bench.failures.append(f"Failed: {rival.name} on {job.name}, {run.error}")
    elif run.finished:
        found = json.loads(result.read_text())
        accurate: Command = [sys.executable, "-m", "benchmarks.deviance", responses, result]
        deviance = float(_output(accurate)) if "loadings" in found else found["deviance"]
    return Attempt(rival.name, bench.seed, run, deviance)
