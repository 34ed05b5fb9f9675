"""Evaluations, kept with their settings and with the state of the data that they saw."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from flareless.store import objects, own_features, schemas
from flareless.store.entry import new_name
from flareless.store.store import Store

_LABEL_TABLES = (schemas.RECORDS, schemas.REGIONS, schemas.FLARES, schemas.COVERAGE, schemas.CATALOGUE)


def data_version(store: Store) -> dict[str, str]:
    """Stamps that change when rows are added to the tables, to the features, or to each family of the user's."""
    keys = {
        "tables": [key for table in _LABEL_TABLES for key in store.keys(table.folder)],
        "features": store.keys("features"),
    }
    keys |= {f"own {name}": [key] for name, key in own_features.versions(store).items()}
    return {name: f"{objects.stamp_of(' '.join(found).encode()):016x}" for name, found in keys.items()}


def save(store: Store, evaluation: Mapping[str, Any], data: Mapping[str, str]) -> None:
    store.write_json(f"results/{new_name()}.json", {**evaluation, "data": data})


def load(store: Store) -> list[dict[str, Any]]:
    """The latest result for each settings, oldest first. `current` is false if the data have changed since."""
    now, latest = data_version(store), dict[str, Any]()
    for key in store.keys("results"):
        result = store.read_json(key)
        settings = result["settings"]
        used = ["tables", *["features"] * bool(settings["recipes"]), *(f"own {name}" for name in settings["own"])]
        latest.pop(identity := repr(settings), None)
        latest[identity] = result | {"current": all(result["data"][name] == now.get(name) for name in used)}
    return list(latest.values())


def save_verification(store: Store, verification: Mapping[str, Any]) -> None:
    store.write_json(f"verifications/{new_name()}.json", verification)


def verifications(store: Store) -> list[dict[str, Any]]:
    """The latest for each file name."""
    return list({one["source"]: one for one in map(store.read_json, store.keys("verifications"))}.values())
