import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flareless import FlarelessError
from flareless.learn.data.windows import Grid, RecentPast
from flareless.store.schemas import HOUR, SLOT
from flareless.sun import slots, times

LEAP_SECOND = times.parse("2012-07-01")


@given(st.sets(st.tuples(st.integers(-30, 30), st.integers(1, 3)), min_size=1), st.sampled_from([1, 2, 5]))
def test_each_step_has_its_harps_latest_record_since_the_step_before(present, stride):
    slot, harp = np.array(sorted(present)).T
    records = pa.table({"harpnum": harp, "time": slots.nearest(LEAP_SECOND + slot * SLOT)})
    rows = np.arange(len(slot))[::-2]
    places = RecentPast(Grid(3 * stride * SLOT, stride * SLOT), records, records.take(rows)).places(
        np.arange(len(rows))
    )
    for row, found in zip(rows, places, strict=True):
        ends = slot[row] - stride * np.array([3, 2, 1, 0])
        within = [np.flatnonzero((harp == harp[row]) & (slot <= end) & (slot > end - stride)) for end in ends]
        assert found.tolist() == [some[-1] if len(some) else -1 for some in within]


@pytest.mark.parametrize(("window", "step"), [("12h", HOUR), ("1d", 2 * HOUR), ("1h", SLOT), ("6h", 2 * SLOT)])
def test_the_usual_step(window, step):
    assert Grid.of(window, None).step == step


@pytest.mark.parametrize(
    ("window", "step", "cause"),
    [("30m", None, "12 minutes"), ("12h", "5h", "divides"), (None, "1h", "needs --window"), ("20d", "12m", "1,000")],
)
def test_a_grid_that_cannot_be_regular_is_refused(window, step, cause):
    with pytest.raises(FlarelessError, match=cause):
        Grid.of(window, step)
