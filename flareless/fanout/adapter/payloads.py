"""A Lithops payload, and the terms that we add to it under the key `flareless`."""

from __future__ import annotations

from typing import Any

Payload = dict[str, Any]


def one_call(payload: Payload, index: int) -> Payload:
    """The part of a job's payload that one of its calls needs."""
    terms = payload["flareless"]
    lists = {name: payload[name] for name in ("call_ids", "data_byte_ranges", "data_byte_strs") if payload[name]}
    own = {name: [items[index]] for name, items in lists.items()}
    return payload | own | {"flareless": terms | {"tickets": [terms["tickets"][index]]}}


def call_in(payload: Any) -> str | None:
    """The name of the one call in a payload, or None if someone else made it."""
    if isinstance(payload, dict) and "flareless" in payload:
        return payload["flareless"]["tickets"][0][0]
    return None
