"""Copy FITS files into the store. A file is kept only once all of its pixels have been decoded."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from flareless.archive.fetch.http import Damaged, Service
from flareless.archive.fetch.jsoc import Jsoc, RefusedTogether
from flareless.errors import BadInput
from flareless.fits.image import FitsImage
from flareless.store.storage import objects
from flareless.store.store import Store

RECORDS_PER_EXPORT = 50
OFFLINE = "NoDataDirectory"


@dataclass(frozen=True)
class Segment:
    """One file of a JSOC record. `keys` are the record's two prime keys, as JSOC spells them."""

    series: str
    keys: tuple[str, str]
    name: str


class Downloads:
    """A file's key follows from its name, so one that a killed fetch had written is found and not asked for again."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._keys = functools.lru_cache(4)(lambda folder: set(store.keys(folder)))
        self.bytes = 0

    def copy(self, service: Service, path: str, day: str, name: str) -> tuple[FitsImage, dict[str, Any]]:
        """The image, and the cells that say where it is. Raises BadInput if the service has no sound copy."""
        key = f"images/{day}/{name}"
        if key in self._keys(f"images/{day}"):
            image, content = _checked(self._store.read(key))
        elif not path.startswith("/"):
            raise BadInput(f"JSOC has no file online ({path})")
        else:
            try:
                image, content = service.get(path, {}, _checked)
            except Damaged as error:
                raise BadInput(str(error)) from None
            self._store.write(key, content)
            self.bytes += len(content)
        return image, {"stamp": objects.stamp_of(content), "size": len(content), "copy": key}

    def has(self, day: str, name: str) -> bool:
        return f"images/{day}/{name}" in self._keys(f"images/{day}")


def _checked(content: bytes) -> tuple[FitsImage, bytes]:
    image = FitsImage.from_bytes(content)
    image.pixels()
    return image, content


def export_groups(segments: Sequence[Segment]) -> list[list[Segment]]:
    """Files that one export can bring: of one HARP, or of one wavelength."""
    groups: dict[tuple[str, ...], dict[tuple[str, str], list[Segment]]] = defaultdict(lambda: defaultdict(list))
    for segment in segments:
        groups[segment.series, *filter(str.isdecimal, segment.keys)][segment.keys].append(segment)
    return [
        [segment for record in records[first : first + RECORDS_PER_EXPORT] for segment in record]
        for records in (list(group.values()) for group in groups.values())
        for first in range(0, len(records), RECORDS_PER_EXPORT)
    ]


def exported(client: Jsoc, group: Sequence[Segment]) -> dict[Segment, str]:
    """Each file's path once exported, or else why it has none."""
    keys = "".join(f"[{','.join(dict.fromkeys(segment.keys[at] for segment in group))}]" for at in (0, 1))
    names = ",".join(dict.fromkeys(segment.name for segment in group))
    try:
        files = client.export(f"{group[0].series}{keys}{{{names}}}")
    except BadInput as error:
        records = list(dict.fromkeys(segment.keys for segment in group))
        if isinstance(error, RefusedTogether) and len(records) > 1:
            half = [segment.keys for segment in group].index(records[len(records) // 2])
            return exported(client, group[:half]) | exported(client, group[half:])
        return dict.fromkeys(group, str(error))
    by_record = defaultdict(list)
    for record, path in files:
        by_record[tuple(re.findall(r"\[([^\]]*)\]", record))].append(path)
    return {
        segment: next(
            (path for path in by_record[segment.keys] if re.search(rf"[./]{segment.name}(_lev1)?\.fits$", path)),
            "the export did not bring it",
        )
        for segment in group
    }
