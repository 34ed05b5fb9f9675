import numpy as np
import pyarrow as pa

from flareless.store import columns, schemas
from flareless.store.store import Store
from flareless.sun import plausibility


def test_a_missing_or_zero_value_is_possible_and_a_negative_flux_is_not():
    table = pa.table({"usflux": [None, 0, 1e22, -1e22, 0.6, 1e22], "meanjzd": [None, 0, -0.5, 0, 0, 1e38]})
    assert plausibility.impossible_rows(table).tolist() == [False, False, False, True, True, True]


def test_no_real_record_or_short_run_of_records_is_doubted(real_store):
    records = Store.open(real_store).table(schemas.RECORDS).sort_by([("harpnum", "ascending"), ("time", "ascending")])
    assert not plausibility.impossible_rows(records).any()
    values = {
        name: columns.array(records, name) for name in plausibility.RANGES if records[name].null_count < len(records)
    }
    for first in np.random.default_rng(0).integers(len(records) - 12, size=500):
        assert plausibility.foreign_columns({name: column[first : first + 12] for name, column in values.items()}) == {}
