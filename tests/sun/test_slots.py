import numpy as np
import pyarrow as pa
from astropy.time import Time
from hypothesis import given, settings
from hypothesis import strategies as st

from flareless.store.schemas import SLOT
from flareless.sun import slots, times
from flareless.sun.slots import Selection


def records(*rows):
    return pa.table({"harpnum": [harp for harp, _ in rows], "time": [times.parse(f"{at}_TAI") for _, at in rows]})


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(1_764_000, 2_400_000), st.integers(-SLOT // 2 + 2000, SLOT // 2 - 2000))
def test_a_time_near_a_slot_is_that_slot_as_astropy_reckons_it(number, offset):
    utc = Time(np.datetime64(number * SLOT, "ms"), scale="tai").utc.isot
    assert slots.nearest(times.parse(utc) + offset) == times.parse(utc)


def test_a_step_whose_first_record_is_spoilt_gives_its_next():
    good = records(
        *((7, f"2012.03.01_{clock}:00") for clock in ("06:24", "06:12", "12:00", "12:12")),
        *((8, f"2012.03.01_{clock}:00") for clock in ("06:00", "06:12", "17:48", "18:36")),
    )
    kept = Selection.of(None, None, None, "6h").keeps(good)
    assert kept.tolist() == [False, True, True, False, True, False, True, True]
    assert Selection.of(None, None, 7, "6h").keeps(good).sum() == 2


def test_the_start_of_the_period_does_not_change_which_record_a_step_gives():
    good = records(*((7, f"2012.03.01_{clock}:00") for clock in ("00:00", "00:12", "06:00")))
    assert Selection.of("2012-03-01", None, None, "6h").keeps(good).tolist() == [False, False, True]
    assert Selection.of("2012-03-01", None, None, None).keeps(good).tolist() == [False, True, True]
