"""`demo`: the whole pipeline on a simulated Sun, offline."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from flareless import progress, rendering
from flareless.archive.ingest.command import ingest
from flareless.archive.simulated import REGIONS, SLOTS, SimulatedSun
from flareless.arguments import typed
from flareless.errors import FlarelessError
from flareless.featurizing.command import Featurized, featurize
from flareless.learn.evaluate import Evaluation, evaluate
from flareless.store import outputs
from flareless.store.schemas import SIMULATED_SUN
from flareless.store.store import Location, Store

_FEATURE_SETS = ("hmi", "physical", "history", "physical+history", "aia171")
_FOLDS = 10


@dataclass(frozen=True)
class Demo(rendering.Tabular):
    store: str
    featurize: Featurized
    evaluate: Evaluation
    report: str
    simulated: bool = True

    def to_pandas(self) -> Any:
        return self.evaluate.to_pandas()


def simulate(store: Location, regions: int = REGIONS, slots: int = SLOTS, shuffled: bool = False) -> Store:
    """Write a simulated Sun's files under the store, unless they are there, and ingest them."""
    opened, wanted = (
        Store.open(store, create=True, simulated=True),
        {"regions": regions, "slots": slots, "shuffled": shuffled},
    )
    marker = opened.read_json(SIMULATED_SUN) if opened.keys(SIMULATED_SUN) else {"sun": wanted, "written": False}
    if not opened.simulated or marker["sun"] != wanted:
        raise FlarelessError(f"{opened.root} holds other data; give the demo a --store of its own")
    if not marker["written"]:
        opened.write_json(SIMULATED_SUN, marker)
        with ThreadPoolExecutor(8) as pool, progress.bar("simulate", None, "files") as bar:
            writes = []
            for name, content in SimulatedSun(regions, slots, shuffled=shuffled).files():
                writes.append(pool.submit(opened.write, f"simulated/{name}", content))
                bar.update()
        for write in writes:
            write.result()
        opened.write_json(SIMULATED_SUN, marker | {"written": True})
    for kind in ("regions", "flares", "calibration", "images"):
        ingest(kind, opened.uri(f"simulated/{kind}"), store=opened.root)
    return opened


@typed
def demo(*, store: Location = None, out: str | os.PathLike[str] | None = None, shuffled: bool = False) -> Demo:
    """Simulate, ingest, featurize, evaluate and report. The store defaults to ./flareless-demo.

    `shuffled` gives each region another one's flares, and the magnetograms' skill should vanish.
    """
    from flareless.reporting.page import PAGE_SUFFIXES, report

    progress.log.info("This Sun is simulated. Its scores say nothing of the real one.")
    name = "flareless-demo-shuffled" if shuffled else "flareless-demo"
    page = outputs.output_path(out or f"{name}.html", *PAGE_SUFFIXES)
    root = simulate(store or os.environ.get("FLARELESS_STORE") or name, shuffled=shuffled).root
    featurized = featurize(store=root)
    evaluation = evaluate(_FEATURE_SETS, store=root, folds=_FOLDS)
    return Demo(root, featurized, evaluation, report(page, store=root).path)
