"""From an empty store to a score, through the command, on a simulated Sun behind the loopback servers."""

import subprocess

from flareless.archive.simulated import SimulatedSun
from tests.archive.fetch.simulated_sun import serve
from tests.command import command_line, run_json


def test_fetch_featurize_and_evaluate_survive_two_kills(jsoc, noaa, store):
    records = serve(SimulatedSun(regions=24, slots=4), jsoc, noaa)
    fetch = ["fetch", "--start", "2012-12-30", "--end", "2013-01-16", "--images", "--store", store]
    for when, after in (("rs_list", 1), ("/SUM", 3 * records)):
        jsoc.stalled.clear()
        jsoc.fail("stall", when, times=1, after=after)
        with subprocess.Popen(command_line(*fetch), stderr=subprocess.DEVNULL) as process:
            try:
                assert jsoc.stalled.wait(120)
            finally:
                process.kill()
    assert run_json(*fetch)["remaining"] == 0
    # Only the request that each kill cut off was made twice.
    assert (len(jsoc.asked("/SUM")), len(jsoc.asked("USFLUX"))) == (6 * records + 1, 2 + 1)
    assert len(set(noaa.requests)) == len(noaa.requests)
    assert run_json("featurize", "--features", "computed", "--store", store)["done"] == records
    result = run_json("evaluate", "--features", "computed", "--folds", 5, "--store", store)
    assert 0 < result["positives"] < result["rows"] <= records
    assert result["metrics"]["roc_auc"]["mean"] > 0.6
