"""Evaluations, kept with their settings and with the state of the data that they saw."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from flareless import progress
from flareless.errors import StorageError
from flareless.store import schemas
from flareless.store.contents import own_features, recipes
from flareless.store.storage import objects
from flareless.store.storage.entry import new_name
from flareless.store.store import Store, damaged

_LABEL_TABLES = (schemas.RECORDS, schemas.REGIONS, schemas.FLARES, schemas.COVERAGE, schemas.CATALOGUE, schemas.SOURCES)


def data_version(store: Store) -> dict[str, str]:
    """Stamps that change when rows are added to the tables, to the features, or to each family of the user's."""
    keys = {
        "tables": [key for table in _LABEL_TABLES for key in store.keys(table.folder)],
        "sunspots": store.keys(schemas.SUNSPOTS.folder),
        "features": store.keys("features"),
    }
    keys |= {f"own {name}": [key] for name, key in own_features.versions(store).items()}
    return {name: f"{objects.stamp_of(' '.join(found).encode()):016x}" for name, found in keys.items()}


def save(store: Store, evaluation: Mapping[str, Any], data: Mapping[str, str]) -> None:
    _keep(store, "results", {**evaluation, "data": data})


def load(store: Store) -> list[dict[str, Any]]:
    """The latest result for each settings, oldest first. `current` is false if the data have changed since."""
    now, latest = data_version(store), dict[str, Any]()
    superseded = {one.hash for one in recipes.stored(store) if one.superseded}
    for result in _kept(store, "results", "settings"):
        settings = result["settings"]
        used = ["tables", *(f"own {name}" for name in settings["own"])]
        if settings["recipes"]:
            used.append("features")
        if any("sunspots" in features for features in settings["features"]):
            used.append("sunspots")
        current = all(result["data"].get(name) == now.get(name) for name in used)
        identity = repr({name: value for name, value in settings.items() if value})
        latest.pop(identity, None)
        latest[identity] = result | {"current": current and superseded.isdisjoint(settings["recipes"].values())}
    return list(latest.values())


def save_verification(store: Store, verification: Mapping[str, Any]) -> None:
    _keep(store, "verifications", verification)


def verifications(store: Store) -> list[dict[str, Any]]:
    """The latest for each file name."""
    return list({one["source"]: one for one in _kept(store, "verifications", "source")}.values())


def _keep(store: Store, folder: str, scores: Mapping[str, Any]) -> None:
    """Scores are worth having even from a store that is read-only or full."""
    try:
        store.write_json(f"{folder}/{new_name()}.json", scores)
    except StorageError as error:
        progress.log.warning("These scores are not kept for the report: %s", error)


def _kept(store: Store, folder: str, field: str) -> Iterator[dict[str, Any]]:
    for key in store.keys(folder):
        try:
            scores = store.read_json(key)
            if not isinstance(scores, dict) or field not in scores:
                raise damaged(store.uri(key), "it holds no scores")
        except StorageError as error:
            progress.log.warning("Left out: %s", error)
        else:
            yield scores
