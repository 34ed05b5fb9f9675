"""Each tutorial's commands, run as they are written. A block of output must have the shape of what they print."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd

from tests.services import SHARP

TUTORIALS = Path(__file__).parents[2] / "docs" / "tutorials"


def follow(name, folder):
    """Run the `sh` and `python` blocks in one shell. A block that starts with a file's name is saved under it."""
    script, shown = ["set -e"], []
    for kind, block in re.findall(r"^```(\w+)\n(.*?)^```$", (TUTORIALS / name).read_text(), re.DOTALL | re.MULTILINE):
        if named := re.match(r"# (\w+\.(py|toml))\n", block):
            (folder / named[1]).write_text(block)
        elif kind in ("sh", "python"):
            script.append(block if kind == "sh" else f"python - <<'END'\n{block}END")
        elif kind == "text":
            shown += [line for line in block.splitlines() if line != "…"]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", "\n".join(script)], cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    printed = set(map(shape, done.stdout.splitlines()))
    assert shown and [line for line in shown if shape(line) not in printed] == []
    return done.stdout


def shape(line):
    """Without its numbers, and so without its plurals."""
    return " ".join(re.sub(r"[-+]?\d[\d,.]*", "0", re.sub(r"s\b", "", line)).split())


def serve(jsoc, hek, records, flares, series=SHARP, later=None):
    later = later or pd.Timedelta(0)
    for record in records.to_dict("records"):
        jsoc.add_sharp(
            record.pop("harpnum"), record.pop("t_rec") + later, series, **{k.upper(): v for k, v in record.items()}
        )
    for flare in flares.fillna({"noaa_ar": 0}).itertuples():
        start, peak = (moment.tz_localize(None) + later for moment in (flare.start, flare.peak))
        hek.add(peak, flare.goes_class, int(flare.noaa_ar), start)
