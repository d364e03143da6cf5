"""One job in another release of irtlang. The arguments are described in common.R."""

import json
import sys
import tempfile
from pathlib import Path

import irtlang

job, data, result = sys.argv[1:4]
fit = irtlang.fit(Path(data).with_name(f"{job}.irt"), data)
with tempfile.TemporaryDirectory() as folder:
    fit.save(Path(folder) / "fit")
Path(result).write_text(json.dumps({"deviance": fit.deviance}))
