"""The tutorial on testing one's own model."""

import re
import shutil

from tests.tutorials.following import follow


def test_trees_and_a_sequence_model_are_compared_with_ridge_after_a_date(real_store, tmp_path):
    shutil.copytree(real_store, tmp_path / "sun")
    printed = follow("own-model.md", tmp_path)
    for model in ("ridge", "trees", "Recurrent"):
        assert 0.55 < float(re.search(rf"^physical\+history {model} +(\S+)", printed, re.MULTILINE)[1]) < 0.85
    assert len(set(re.findall(r"^Tested on .* from 2013-01", printed, re.MULTILINE))) == 1
    assert re.search(r"^2013-\S+ \S+ +X\d\.\d +0\.\d+ +0\.\d+", printed, re.MULTILINE)
