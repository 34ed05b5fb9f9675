"""Ingest beside its peers: the real keyword archive, a recorded HEK reply, and growth with ten times the input."""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

from benchmarks.measure import DATA, best_times, command, header, row

ARCHIVE = DATA / "keywords/sharp_cea_720s_2010-2014.tar.gz"
ROUNDS = 5
HEK_ROWS = 210


def read_with_pandas(path):
    """The peer. It stores nothing, and leaves the UTC times as astropy holds them."""
    import pandas as pd
    from astropy.time import Time
    from astropy.utils import iers

    iers.conf.auto_download = False
    with tarfile.open(path) as tar:
        table = pd.concat(pd.read_csv(tar.extractfile(one), na_values="MISSING") for one in tar if one.isfile())
    iso = table["TRUE_TIME"].str[:19].str.replace(".", "-").str.replace("_", "T")
    print(len(Time(iso.to_numpy("S19"), format="isot", scale="tai").utc))


def ingest(kind, path):
    with tempfile.TemporaryDirectory() as store:
        return command("ingest", kind, path, "--store", store, "--json")


def quickest(runs):
    return min(runs, key=lambda run: run.seconds)


def keyword_archive():
    pairs = [(ingest("keywords", ARCHIVE), command(ARCHIVE, module="benchmarks.ingest")) for _ in range(ROUNDS)]
    ours, peer = pairs[0]
    count = json.loads(ours.stdout)["counts"]["records"]
    assert count == int(peer.stdout)
    for clock, name in (("seconds", "elapsed"), ("cpu_seconds", "CPU")):
        mine, theirs = (min(getattr(run, clock) for run in runs) for runs in zip(*pairs, strict=True))
        row(
            f"{count:,} records, {name}", f"{mine:.2f} s", "pandas, astropy", f"{theirs:.2f} s", f"{theirs / mine:.1f}x"
        )


def hek_reply():
    """Both clients get the same bytes over loopback: the recorded rows repeated, with all of their fields."""
    from sunpy.net import attrs
    from sunpy.net.hek import HEKClient

    from flareless.archive.fetch import flare_services
    from flareless.archive.fetch.http import Patience
    from tests.services import HekServer

    reply = json.loads((DATA / "replies/hek_FL_2013_10_28.json").read_text("latin-1"))
    content = json.dumps(reply | {"result": reply["result"] * (HEK_ROWS // len(reply["result"]))}).encode()
    with HekServer() as server:
        server.answer = lambda *_: content

        def ours():
            assert len(flare_services.Hek(Patience()).search((0, 1)).rows) == HEK_ROWS

        def sunpy():
            assert len(HEKClient(f"{server.url}?").search(attrs.Time("2013-10-28", "2013-10-29"))) == HEK_ROWS

        best = best_times(2, ours=ours, sunpy=sunpy)
    mine, theirs = best["ours"], best["sunpy"]
    row(f"HEK reply of {HEK_ROWS} rows", f"{mine:.3f} s", "sunpy", f"{theirs:.2f} s", f"{theirs / mine:.0f}x")


def keyword_copies(folder, copies):
    """The archive's files, again under other HARP numbers."""
    with tarfile.open(ARCHIVE) as tar:
        for number, member in enumerate(tar):
            if number % 2:
                content = tar.extractfile(member).read()
                for copy in range(copies):
                    (folder / f"{10_000 * copy + int(member.name[:-4])}.csv").write_bytes(content)


def image_links(folder, copies):
    for copy in range(copies * 200):
        (folder / str(copy)).mkdir()
        for path in (DATA / "sharp/harp377").iterdir():
            os.symlink(path.resolve(), folder / str(copy) / path.name)


def growth():
    header("Ingest", "Input", "Time", "Peak memory", "Ten times the input", "Time", "Peak memory")
    for kind, make, unit in (("keywords", keyword_copies, "records"), ("images", image_links, "segments")):
        cells = []
        for copies in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                make(Path(folder), copies)
                run = quickest([ingest(kind, folder) for _ in range(2)])
            count = json.loads(run.stdout)["counts"][unit]
            cells += [f"{count:,} {unit}", f"{run.seconds:.1f} s", f"{run.driver_bytes / 1e9:.2f} GB"]
        row(kind, *cells)


def main():
    header("Task", "flareless", "Peer", "Its time", "Ratio")
    keyword_archive()
    hek_reply()
    growth()


if __name__ == "__main__":
    read_with_pandas(sys.argv[1]) if sys.argv[1:] else main()
