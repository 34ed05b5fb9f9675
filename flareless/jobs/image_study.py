"""Do magnetogram images add to keywords and flare history? The smallest experiment that can say."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from flareless import progress
from flareless.archive.fetch.command import Fetched, fetch
from flareless.errors import Stopped
from flareless.featurizing.command import featurize
from flareless.learn.evaluate import Evaluation, evaluate
from flareless.store import schemas
from flareless.store.store import Store
from flareless.sun import times

FIRST_DAY = "2010-05-01"
SEGMENTS = ("Br", "Bp", "Bt", "bitmap", "conf_disambig")  # All that the `hmi` family reads.
WITHOUT_IMAGES = "physical+history"
DECIDING_METRIC = "peak_tss"  # The paper's own, named beforehand so that the answer is not the best of several.

# Assumed, since no live JSOC has been timed.
_BYTES_PER_SECOND, _SECONDS_PER_FILE = 10e6, 0.2


@dataclass(frozen=True)
class Sample:
    """One good record of each HARP in each step of `every`, with the AIA frames of its time if `aia` is set."""

    store: str
    start: times.When
    end: times.When
    every: times.Duration
    aia: bool

    @property
    def families(self) -> list[str]:
        return ["hmi", "aia171", "aia193", "aia1600"] if self.aia else ["hmi"]

    def fetch(self, dry_run: bool) -> Fetched:
        what: dict[str, Any] = {"images": True, "segments": SEGMENTS, "aia": self.aia, "aia_source": "synoptic"}
        return fetch(
            store=self.store, start=self.start, end=self.end, every=self.every, sunspots=False, dry_run=dry_run, **what
        )


@dataclass(frozen=True)
class Volume:
    """What is still to be fetched. Records are JSOC's count; `gigabytes` and `hours` are estimates."""

    records: int
    files: int
    gigabytes: float
    hours: float

    def __str__(self) -> str:
        if not self.files:
            return "The sample's images are all in the store."
        return (
            f"The sample needs {self.files:,} more files, for {self.records:,} records: roughly {self.gigabytes:,.1f} "
            f"GB, and {self.hours:,.1f} hours if JSOC sends {_BYTES_PER_SECOND / 1e6:g} MB/s. "
            "You can stop at any time; the same command goes on from there."
        )


def volume(sample: Sample) -> Volume:
    with progress.quiet():
        plan = sample.fetch(dry_run=True)
    if plan.lacking.get("keyword_days") and not Store(plan.store).keys(schemas.SEGMENT_FILES.folder):
        raise Stopped(f"the sample cannot be counted ({plan.problems[0]}); try again later")
    records, size = plan.planned.get("records_with_images", 0), plan.planned.get("estimated_bytes", 0)
    files = records * len(SEGMENTS) + plan.planned.get("frames", 0)
    return Volume(records, files, size / 1e9, (size / _BYTES_PER_SECOND + files * _SECONDS_PER_FILE) / 3600)


def run(sample: Sample, folds: int) -> tuple[Evaluation, Fetched]:
    """Each stage does only what the store lacks."""
    fetched = sample.fetch(dry_run=False)
    if not Store.open(sample.store).has(schemas.SEGMENT_FILES):
        raise Stopped(f"no image has come ({[*fetched.problems, 'JSOC has none of this period'][0]})")
    shared: dict[str, Any] = {"store": sample.store, "start": sample.start, "end": sample.end}
    featurize(features=sample.families, every=sample.every, **shared)
    images = "+".join(sample.families)
    compared = [WITHOUT_IMAGES, f"{WITHOUT_IMAGES}+{images}", images]
    return evaluate(compared, folds=folds, recipe="paper", **shared), fetched


def gain(evaluation: Evaluation) -> dict[str, dict[str, Any]]:
    """Each score with images less the same without, on the same rows and folds, with its 95% interval."""
    return dict(evaluation.differences[0]["metrics"])


def finding(evaluation: Evaluation) -> str:
    difference = gain(evaluation)[DECIDING_METRIC]
    basis = f"on {evaluation.rows:,} records, {evaluation.positives:,} of them before an M or X flare"
    if difference["low"] is None:
        return f"Too few regions flared to say whether images add to keywords and history, {basis}."
    verdict = "This sample does not show that images add to keywords and history"
    if difference["low"] > 0:
        verdict = "Images add to keywords and history"
    elif difference["high"] < 0:
        verdict = "Keywords and history do better without images"
    change = "{mean:+.3f} (95% interval {low:+.3f} to {high:+.3f})".format(**difference)
    return f"{verdict}: they change the 24 h peak TSS by {change}, {basis}."
