"""Take sunpy maps wherever arrays are taken, without importing sunpy."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from flareless.errors import BadInput


def pixels_of(image: Any) -> NDArray[Any]:
    """The pixels of an array, a map or a list of either. Masked pixels become NaN."""
    if isinstance(image, list | tuple):
        parts = [pixels_of(part) for part in image]
        if len({part.shape for part in parts}) > 1:
            raise BadInput("the parts of an image or a bank must have one shape")
        return np.array(parts)
    if hasattr(image, "meta"):
        image = image.data if image.mask is None else np.ma.array(image.data, mask=image.mask)
    if np.ma.isMaskedArray(image):
        return np.ma.filled(image.astype(float), np.nan)
    pixels = np.asarray(image)
    if pixels.dtype.kind not in "biuf":
        raise BadInput(f"give an array of numbers or a sunpy map, not {image!r:.80}")
    return pixels
