"""The objects through which a run's workers and driver speak: claims, receipts, repeats and the stop flag."""

from __future__ import annotations

import base64
import dataclasses
import json
import pickle
import uuid
from collections.abc import Collection
from dataclasses import dataclass

from flareless.fanout.calls import Receipt
from flareless.store.store import Store


@dataclass(frozen=True)
class Mailbox:
    store: Store
    folder: str

    def _read(self, key: str) -> str:
        try:
            return self.store.read(f"{self.folder}/{key}").decode()
        except FileNotFoundError:
            return ""

    def claim(self, call: str, exclusive: bool) -> bool:
        """Whether this delivery should do the call. A platform's retry may, unless the call has ended."""
        first = self.take(call) if exclusive else not self._read(f"receipts/{call}")
        if not first:
            self.store.write(f"{self.folder}/repeats/{call}-{uuid.uuid4().hex[:8]}", b" ")
        return first

    def take(self, call: str) -> bool:
        """Whether nobody had claimed the call. From now on nobody can."""
        return self.store.swap(f"{self.folder}/claims/{call}", b"", None) is not None

    def repeats(self) -> int:
        return len(self.store.names(f"{self.folder}/repeats"))

    def post(self, call: str, receipt: Receipt) -> None:
        value = base64.b64encode(pickle.dumps(receipt.value)).decode()
        self.store.write(f"{self.folder}/receipts/{call}", json.dumps(vars(receipt) | {"value": value}).encode())

    def posted(self, calls: Collection[str]) -> list[str]:
        """Those that have a receipt. Names sort by age, so the listing skips what was settled long ago."""
        return [name for name in self.store.names(f"{self.folder}/receipts", min(calls)) if name in calls]

    def receipt(self, call: str) -> Receipt:
        receipt = Receipt(**json.loads(self.store.read(f"{self.folder}/receipts/{call}")))
        return dataclasses.replace(receipt, value=pickle.loads(base64.b64decode(receipt.value)))

    def discard(self, calls: Collection[str]) -> None:
        for call in calls:
            self.store.delete(f"{self.folder}/receipts/{call}")

    def stop(self, last_call: str) -> None:
        """Later calls are not stopped: they belong to a driver that has taken the run over."""
        self.store.write(f"{self.folder}/stop", last_call.encode())

    def stopped(self, call: str) -> bool:
        return call <= self._read("stop")
