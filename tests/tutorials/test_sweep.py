"""The tutorial on sweeps."""

import re

import flareless
from flareless.jobs.demo import simulate
from tests.tutorials.following import follow


def test_a_researcher_sweeps_under_a_budget(s3, tmp_path):
    s3.create_bucket(Bucket="my-lab")
    simulate("s3://my-lab/demo", regions=40, slots=6)
    printed = follow("sweep.md", tmp_path)
    held = flareless.status(store="s3://my-lab/store")
    assert held.simulated and [(one["rows"], one["missing"]) for one in held.features] == [(240, 0)] * 6
    assert "exit status 3" in printed and float(re.search(r"ROC area (\S+)", printed)[1]) > 0.7
