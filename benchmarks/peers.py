"""The image features as a careful user of PyTorch or SciPy would compute them, on one core."""

import functools
import itertools
import time

import numpy as np
import scipy.fft
import torch
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.measure import seconds

torch.set_num_threads(1)
torch.set_grad_enabled(False)


class Torch:
    """A few filters at a time, so that the response stays in cache; one rectifier half gives the other."""

    def __init__(self, filters, bias, at_once, layout):
        self.setting, self._layout = f"{at_once} at a time, {str(layout)[6:]}", layout
        self._chunks = [part.contiguous(memory_format=layout) for part in torch.tensor(filters).split(at_once)]
        self._bias = torch.full((at_once,), -float(bias))

    def features(self, image):
        pixels = torch.from_numpy(np.ascontiguousarray(image, np.float32))[None].contiguous(memory_format=self._layout)
        halves = []
        for filters in self._chunks:
            response = torch.nn.functional.conv2d(pixels, filters, self._bias[: len(filters)])
            mean, positive = response.mean((0, 2, 3)), response.relu_().mean((0, 2, 3))
            halves.append(torch.stack([positive, positive - mean]))
        return torch.cat(halves, 1).ravel().numpy()

    @classmethod
    def tuned(cls, filters, bias, image):
        """The quickest setting for images like this one, tried on a quarter of the filters."""
        settings = list(itertools.product((8, 16, 32, 64, 128), (torch.contiguous_format, torch.channels_last)))
        trials = [functools.partial(cls(filters[:256], bias, *setting).features, image) for setting in settings]
        times = np.min([[seconds(trial, time.process_time) for trial in trials] for _ in range(3)], axis=0)
        return cls(filters, bias, *settings[np.argmin(times)])


class TiledFft:
    """Overlap-save on 64² tiles in single precision, with the filters' spectra taken beforehand."""

    def __init__(self, filters, bias):
        self._bias, self._size = bias, filters.shape[-1]
        spectra = scipy.fft.rfft2(filters, (64, 64)).conj().reshape(*filters.shape[:2], -1)
        self._chunks = [np.ascontiguousarray(part.T) for part in np.split(spectra, len(filters) // 64)]

    def features(self, image):
        step = 65 - self._size
        valid = [side - self._size + 1 for side in image.shape[1:]]
        counts = [-(-side // step) for side in valid]
        padded = np.pad(image, [(0, 0), *((0, count * step - side) for count, side in zip(counts, valid, strict=True))])
        tiles = scipy.fft.rfft2(sliding_window_view(padded, (64, 64), (1, 2))[:, ::step, ::step])
        tiles, halves = np.ascontiguousarray(tiles.reshape(len(image), -1, 64 * 33).T), []
        for filters in self._chunks:
            products, sums = (tiles @ filters).reshape(64, 33, *counts, -1), 0
            for y, x in np.ndindex(*counts):
                rows = scipy.fft.ifft(products[:, :, y, x], axis=0)[: min(step, valid[0] - y * step)]
                response = scipy.fft.irfft(rows, axis=1)[:, : min(step, valid[1] - x * step)] - np.float32(self._bias)
                total, positive = response.sum((0, 1)), np.maximum(response, 0, out=response).sum((0, 1))
                sums += np.array([positive, positive - total])
            halves.append(sums)
        return np.concatenate(halves, axis=1).ravel() / np.prod(valid)
