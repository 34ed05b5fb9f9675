"""What a store holds, as plain values."""

from flareless.store import schemas
from flareless.store.store import Store
from flareless.sun import goes


def rows(store, table, *names):
    """Tuples of the named columns, with times as ISO text."""
    held = Store.open(store).table(table)
    held = goes.distinct(held) if table is schemas.FLARES else held
    return [
        tuple(cell.isoformat()[:19] if hasattr(cell, "isoformat") else cell for cell in row.values())
        for row in held.select(names).to_pylist()
    ]
