import contextlib
import io
import tracemalloc

import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st

from flareless.errors import BadInput
from flareless.fits.image import FitsImage
from tests import oracles
from tests.real_files import level_1_header, simulated_disk, stem_377


def written(hdu, **options):
    hdu.writeto(content := io.BytesIO(), **options)
    return content.getvalue()


def with_card(content, name, value):
    at = content.rindex(f"{name:8}=".encode(), 0, 30_000)
    return content[:at] + f"{name:8}= {value}".ljust(80).encode() + content[at + 80 :]


def test_every_real_file_reads_as_in_astropy(data):
    paths = [path for path in sorted(data.rglob("*.fits")) if path.parent.name != "damaged"]
    assert len(paths) > 100
    for path in paths:
        np.testing.assert_array_equal(
            FitsImage.from_bytes(path.read_bytes()).pixels(), oracles.read(path).astype(np.float32)
        )


def test_every_damaged_file_is_refused(data):
    for path in data.glob("sharp/damaged/*"):
        with pytest.raises(BadInput, match=r"empty|cut short|damaged"):
            FitsImage.from_bytes(path.read_bytes()).pixels()


@given(
    dtype=st.sampled_from([np.uint8, np.int16, np.int32]),
    shape=st.tuples(st.integers(1, 6), st.integers(1, 300)),
    bits=st.integers(0, 32),
    spikes=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_rice_rows_and_any_window_of_them(dtype, shape, bits, spikes, seed):
    random = np.random.default_rng(seed)
    pixels = random.integers(0, 1 << bits, shape) * (random.random(shape) < 0.02 if spikes else 1)
    pixels = pixels.astype(dtype)
    image = FitsImage.from_bytes(written(fits.CompImageHDU(pixels)))
    assert image._rice_settings
    np.testing.assert_array_equal(image.pixels(), pixels.astype(np.float32))
    window = tuple(slice(start := int(random.integers(n)), int(random.integers(start, n)) + 1) for n in shape)
    np.testing.assert_array_equal(image.pixels(*window), pixels[window].astype(np.float32))


@pytest.mark.parametrize(
    "wrap",
    [
        fits.PrimaryHDU,
        lambda pixels: fits.HDUList([fits.PrimaryHDU(), fits.ImageHDU(pixels)]),
        fits.CompImageHDU,
        lambda pixels: fits.CompImageHDU(pixels, tile_shape=(7, 9)),
        lambda pixels: fits.CompImageHDU(pixels, compression_type="GZIP_2"),
    ],
)
@pytest.mark.parametrize("checksum", [False, True])
def test_layout_does_not_change_scaled_pixels_or_blanks(wrap, checksum):
    raw = np.arange(-300, 300, dtype=np.int16).reshape(20, 30)
    hdu = wrap(raw)
    (hdu[1] if isinstance(hdu, fits.HDUList) else hdu).header.update(BLANK=-300, BSCALE=0.5, BZERO=10)
    expected = np.where(raw == -300, np.nan, raw * 0.5 + 10)
    np.testing.assert_array_equal(FitsImage.from_bytes(written(hdu, checksum=checksum)).pixels(), expected)


def test_blank_means_nothing_on_floats():
    hdu = fits.PrimaryHDU(np.array([[-32768.0, np.nan, np.inf]]))
    hdu.header["BLANK"] = -32768
    with pytest.warns(fits.verify.VerifyWarning):
        content = written(hdu, output_verify="warn")
    np.testing.assert_array_equal(FitsImage.from_bytes(content).pixels(), [[-32768, np.nan, np.nan]])


@pytest.mark.parametrize("segment", ["Br", "bitmap"])
def test_a_real_file_edited_with_astropy_is_not_taken_for_damaged(data, tmp_path, segment):
    pixels, header = fits.getdata(f"{stem_377(data)}.{segment}.fits", header=True)
    pixels[5] = 3
    content = written(fits.PrimaryHDU(pixels.astype(np.float32), header), output_verify="silentfix")
    assert FitsImage.from_bytes(content).pixels()[5] == pytest.approx(3)


@pytest.mark.parametrize("segment", ["Br", "bitmap", "conf_disambig"])
def test_half_a_file_of_zeros_is_noticed(data, segment):
    with open(f"{stem_377(data)}.{segment}.fits", "rb") as file:
        content = file.read()
    zeroed = content[: len(content) // 2].ljust(len(content), b"\0")
    for damaged in [zeroed] + [with_card(zeroed, "DATASUM", "")] * (segment != "bitmap"):
        with pytest.raises(BadInput, match="damaged"):
            FitsImage.from_bytes(damaged).pixels()


@pytest.mark.parametrize(
    ("name", "value"), [("ZNAXIS1", 2_000_000_000), ("ZNAXIS2", 9000), ("PCOUNT", 10**15), ("NAXIS2", -5)]
)
def test_an_absurd_size_is_refused_before_memory_is_taken(name, value):
    content = with_card(written(fits.CompImageHDU(np.ones((4, 4), np.int16))), name, value)
    tracemalloc.start()
    with pytest.raises(BadInput):
        FitsImage.from_bytes(content).pixels()
    assert tracemalloc.get_traced_memory()[1] < 1e6
    tracemalloc.stop()


@pytest.mark.parametrize("seed", range(4))
def test_scrambled_bytes_give_pixels_or_a_reason(seed):
    random = np.random.default_rng(seed)
    content = written(fits.CompImageHDU(random.integers(0, 3000, (20, 90)).astype(np.int32)))
    refused = 0
    for _ in range(300):
        scrambled = np.frombuffer(content, np.uint8).copy()
        scrambled[random.integers(0, len(content), 3)] = random.choice([0, 255, *b"0189-.T "], 3)
        with contextlib.suppress(BadInput):
            refused += 1
            image = FitsImage.from_bytes(scrambled.tobytes())
            assert image.pixels().shape == image.shape
            refused -= 1
    assert refused > 10


def test_a_region_of_a_full_disk_takes_two_reads_and_a_fraction_of_the_file(data):
    pixels = simulated_disk()
    content, reads = written(fits.CompImageHDU(pixels, level_1_header(data))), []

    def read(start, length):
        reads.append(length)
        return content[start : start + length]

    window = slice(1500, 1900), slice(2200, 3000)
    np.testing.assert_array_equal(FitsImage(read, len(content)).pixels(*window), pixels[window])
    assert len(reads) == 2 and sum(reads) < len(content) / 7
