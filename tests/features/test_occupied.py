import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from flareless import FilterBank, random_filters
from flareless.features.occupied import Occupied

_SPAN = st.tuples(st.integers(0, 40), st.integers(0, 40)).map(lambda ends: slice(*sorted(ends)))


@given(st.integers(1, 9), _SPAN, _SPAN, st.integers(0, 99))
def test_packing_keeps_every_bit(channels, rows, columns, seed):
    image = np.zeros((channels, 40, 33), np.float32)
    box = image[:, rows, columns].view(np.uint32)
    box[:] = np.random.default_rng(seed).integers(0, 1 << 32, box.shape)  # NaN and subnormal numbers among them.
    unpacked = Occupied.unpack(Occupied.of(image).pack())
    assert unpacked.pixels.size == box.size
    assert unpacked.whole().tobytes() == image.tobytes()


@given(_SPAN, _SPAN, st.integers(1, 3))
def test_a_bank_gives_the_same_bits_for_a_box_as_for_its_image(rows, columns, pool):
    bank, image = FilterBank(random_filters(3, 1, 6), 5, pool), np.zeros((1, 40, 40), np.float32)
    image[:, rows, columns] = np.random.default_rng(0).normal(0, 300, image[:, rows, columns].shape)
    image[0, 39, 0] = np.nan
    assert bank.features(Occupied.of(image)).tobytes() == bank.features(np.nan_to_num(image)).tobytes()
