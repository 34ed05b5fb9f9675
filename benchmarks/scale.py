"""100 ridge folds through Lithops from stored Parquet, on simulated rows. The widest needs 65 GB of disk."""

import json
import re
import sys
import tempfile

from benchmarks.measure import header, program, row
from tests.rows import SLOT, write_rows

PAPER = dict.fromkeys(("hmi", "aia171", "aia193", "aia1600"), 2048)
ROWS_PER_HARP = 580
STAGES = ("design matrix", "moments", "solve", "score")
# The stages are timed by their progress bars, which show only on a terminal.
WITH_BARS = "import sys; from flareless.cli.main import main; sys.stderr.isatty = lambda: True; main()"
SIZES = {
    "small": (126_000, {"hmi": 512}, "hmi"),
    "long": (1_260_000, {"hmi": 512}, "hmi"),
    "wide": (100_000, {"hmi": 2048}, "physical+history+hmi"),
    "widest": (100_000, PAPER, "+".join(["physical", "history", *PAPER])),
}


def stage_seconds(stderr, stage):
    """From the stage's last progress bar."""
    clock = re.findall(rf"{stage}: 100%[^\[]*\[([\d:]+)<", stderr)[-1]
    return sum(int(part) * 60**power for power, part in enumerate(reversed(clock.split(":"))))


def main(names):
    header("Rows × columns", "Whole command", *STAGES, "Driver's peak", "A worker's peak")
    for name in names or SIZES:
        rows, widths, features = SIZES[name]
        with tempfile.TemporaryDirectory() as store:
            # One row in a hundred falls in a flash phase.
            write_rows(store, rows * 101 // 100 // ROWS_PER_HARP + 1, ROWS_PER_HARP, SLOT, widths)
            options = ("--store", store, "--features", features, "--distributed", "--json")
            run = program(sys.executable, "-c", WITH_BARS, "evaluate", *options)
        result = json.loads(run.stdout)
        row(
            f"{result['rows']:,} × {result['results'][0]['columns']}",
            f"{run.seconds:.0f} s",
            *(f"{stage_seconds(run.stderr, stage)} s" for stage in STAGES),
            *(f"{peak / 1e9:.1f} GB" for peak in (run.driver_bytes, run.worker_bytes)),
        )


if __name__ == "__main__":
    main(sys.argv[1:])
