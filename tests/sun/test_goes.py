"""When the rows of several lists are one flare, and which region it is in."""

import itertools

import pandas as pd
import pytest

import flareless


def merged(tmp_path, lists):
    store = tmp_path / "-".join(lists)
    for name, rows in lists.items():
        (tmp_path / f"{name}.csv").write_text("\n".join(["start,peak,class,region,satellite", *rows]))
        flareless.ingest("flares", tmp_path / f"{name}.csv", store=store)
    flareless.export("flares", tmp_path / "out.csv", store=store)
    flares = pd.read_csv(tmp_path / "out.csv")
    return list(zip(flares.goes_class, flares.noaa_ar, strict=True)), flareless.sources(store=store).disagreements


def row(goes_class="X1.0", region=11893, peak="10:26", start="10:14", satellite=""):
    return f"2013-11-19 {start},2013-11-19 {peak},{goes_class},{region},{satellite}"


@pytest.mark.parametrize(
    ("regions", "agreed"),
    [
        ({"hek": 11893, "mine": 11893, "ngdc": 11983}, 11893),
        ({"swpc": 11893, "ngdc": 11983}, 11893),
        ({"swpc": 11893, "mine": 11897, "yours": 11897}, 11897),
        ({"swpc": 0, "hek": 11893, "ngdc": 11983}, 11893),
    ],
)
def test_most_lists_decide_a_region_and_swpc_breaks_a_tie(tmp_path, regions, agreed):
    for order in itertools.permutations(regions):
        flares, disagreements = merged(tmp_path, {name: [row(region=regions[name])] for name in order})
        assert flares == [("X1.0", agreed)]
        assert [(len(one["says"]), one["kept"]) for one in disagreements] == [(len(regions), f"X1.0 in {agreed}")]


@pytest.mark.parametrize(
    ("lists", "count"),
    [
        ({"a": [row("C4.1", satellite="G16"), row("C4.0", satellite="G18")]}, 1),
        ({"a": [row("C4.1", satellite="G16"), row("C4.0", 11897, satellite="G16")]}, 2),
        ({"a": [row()], "b": [row(peak="10:29")]}, 1),
        ({"a": [row()], "b": [row("C2.0", 11897, peak="10:33", start="10:30")]}, 2),
        ({"a": [row(), row("M1.0", peak="10:27")], "b": [row(), row("M1.0", peak="10:27")]}, 2),
    ],
    ids=["two satellites", "two regions", "a revised peak", "a neighbour", "both lists hold both"],
)
def test_one_flare_counts_once(tmp_path, lists, count):
    assert len(merged(tmp_path, lists)[0]) == count
