"""Small ConQuest analyses, written to a folder, lowered and fitted."""

import numpy as np

from irtlang.analyses.calibration.fit import estimate
from irtlang.conquest.lowering.model import lower
from irtlang.conquest.script.reading import parse_script
from tests.support import draw


def marks(seed, sizes, n=160, shift=0.0):
    """(cases, items), where item i has `sizes[i]` categories."""
    rng = np.random.default_rng(seed)
    theta = 1.1 * rng.normal(size=n) + shift
    spots = np.linspace(-0.5, 0.5, len(sizes))
    steps = [
        spot + np.linspace(-0.5, 0.5, size - 1) * (size > 2) for spot, size in zip(spots, sizes)
    ]
    return np.column_stack([draw(rng, theta, own) for own in steps])


def lines(*blocks):
    """Fixed-width text from arrays, each cell written as it is."""
    rows = np.column_stack([np.asarray(block).astype(str) for block in blocks])
    return "".join("".join(row) + "\n" for row in rows)


def analysis_of(folder, script, files):
    for name, content in files.items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return parse_script(f"{script} estimate;", folder).analyses[0]


def lowered(folder, script, data, **files):
    """The data are in `d.dat`, unless the script has its own `datafile`, which names `d.csv`."""
    own = "datafile" in script
    files = {name.replace("_", "."): content for name, content in files.items()}
    files["d.csv" if own else "d.dat"] = data
    return lower(analysis_of(folder, script if own else f"datafile d.dat; {script}", files))


def fitted(found):
    maximum = estimate(found.bound, "numpy")
    assert maximum.failure is None
    return maximum


def n_parameters(found):
    return len(found.bound.graph.constraints.free)


def notices(found):
    return "\n".join(notice.message for notice in found.notices)
