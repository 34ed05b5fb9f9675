"""The convolution kernel beside PyTorch and scipy.fft, on one core."""

import functools
import time

import numpy as np

from benchmarks.measure import DATA, best_times, header, row
from benchmarks.peers import TiledFft, Torch
from flareless import FilterBank, random_filters
from tests.oracles import assert_halves_agree, hmi_canvas

BANKS = {"9 channels, 14²": (9, 14, 100), "1 channel, 12²": (1, 12, 50), "1 channel, 6²": (1, 6, 50)}
ROUNDS = 6
CLOCK = time.process_time  # Everything here runs on one thread, and other programs must not count.


def line(name, ours, peer, peer_name):
    row(name, f"{1000 * ours:.1f} ms", f"{peer_name}: {1000 * peer:.0f} ms", f"{peer / ours:.1f}x")


def main():
    header("1024 filters", "flareless", "Peer", "Ratio")
    times = []
    for name, (channels, size, bias) in BANKS.items():
        filters = random_filters(1024, channels, size)
        image = np.random.default_rng(0).normal(0, 300, (channels, 256, 256)).astype(np.float32)
        banks = {"ours": FilterBank(filters, bias), "PyTorch": Torch.tuned(filters, bias, image)}
        banks |= {"scipy.fft": TiledFft(filters, bias)} if channels > 1 else {}
        for bank in banks.values():
            assert_halves_agree(bank.features(image), banks["ours"].features(image), 1e-3)
        times.append(
            best_times(ROUNDS, CLOCK, **{key: functools.partial(bank.features, image) for key, bank in banks.items()})
        )
        for peer in list(banks)[1:]:
            line(name, times[-1]["ours"], times[-1][peer], peer)
    line(
        "The paper's four banks",
        *(sum(one[key] for one in [*times, times[-1]]) for key in ("ours", "PyTorch")),
        "PyTorch",
    )
    real_canvases()


def real_canvases():
    stems = [str(path).removesuffix(".bitmap.fits") for path in sorted(DATA.glob("sharp/march2012/*.bitmap.fits"))]
    stems = [stem for stem in stems if all((DATA / f"{stem}.{name}.fits").exists() for name in ("Br", "Bp", "Bt"))]
    if not stems:
        return row("Real canvases", f"skipped: no data in {DATA}", "", "")
    canvases, boxes = [hmi_canvas(stem, "bitmap").astype(np.float32) for stem in stems], []
    for canvas in canvases:
        # The box with the margin that the filters reach into; outside it the response is constant.
        rows, columns = np.nonzero(canvas.any(axis=0))
        boxes.append(
            canvas[:, max(rows.min() - 13, 0) : rows.max() + 14, max(columns.min() - 13, 0) : columns.max() + 14].copy()
        )
    filters = random_filters(1024, 9, 14)
    ours, whole = FilterBank(filters), Torch.tuned(filters, 100, canvases[0])
    boxed = Torch.tuned(filters, 100, sorted(boxes, key=np.size)[len(boxes) * 2 // 3])
    best = best_times(
        ROUNDS,
        CLOCK,
        ours=lambda: [ours.features(canvas) for canvas in canvases],
        together=lambda: ours.features_of_each(canvases),
        whole=lambda: whole.features(canvases[0]),  # Its time does not depend on the pixels.
        boxed=lambda: [boxed.features(box) for box in boxes],
    )
    name, mean = f"Mean of {len(stems)} real canvases", best["ours"] / len(stems)
    line(name, mean, best["whole"], "PyTorch, whole canvas")
    line(name, mean, best["boxed"] / len(stems), "PyTorch, region's box")
    line("The same, taken together", best["together"] / len(stems), best["boxed"] / len(stems), "PyTorch, region's box")
