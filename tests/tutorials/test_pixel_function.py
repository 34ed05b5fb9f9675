"""The tutorial on a user's own pixel function."""

import re

import pandas as pd

from flareless.jobs.demo import simulate
from tests.tutorials.following import follow


def test_a_researcher_goes_from_ten_lines_to_a_paired_interval(tmp_path):
    simulate(tmp_path / "sun")
    printed = follow("pixel-function.md", tmp_path)
    # Shear alone sets the simulated flare rate, so the gain over flare history must be clear.
    gain = re.search(r"^history\+shear ridge .*\]$", printed, re.MULTILINE)
    _, _, least_pr_auc, _ = map(float, re.findall(r"\[(\S+),", gain[0]))
    assert least_pr_auc > 0
    table = pd.read_csv(tmp_path / "shear.csv")
    assert len(table) == 624 and table["shear_fraction"].dropna().between(0, 1).all()
