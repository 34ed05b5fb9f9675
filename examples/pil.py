"""The length of the strong-field polarity inversion lines: `flareless featurize --features pil.py:pil`."""

import numpy as np

STRONG_GAUSS = 150  # The threshold of Schrijver (2007).


def pil(record):
    """`length` in Mm of the line Br = 0 where strong fields of both signs lie within two pixels of it.

    `gradient` is the integral of |∇Br| along that line, in gauss.
    """
    from scipy.ndimage import binary_dilation

    br = np.where(record.bitmap >= 30, record.br, np.nan)
    positive, negative = (binary_dilation(sign * br > STRONG_GAUSS, np.ones((5, 5))) for sign in (1, -1))
    strong = positive & negative
    # The line crosses |cos θ| pixel edges of one direction and |sin θ| of the other for each pixel of its length,
    # where θ is the angle of the field's gradient. Weighting each crossing by the same factor sums to cos² + sin² = 1.
    length = gradient = 0.0
    for field, near in ((br, strong), (br.T, strong.T)):
        left, right = field[:, :-1], field[:, 1:]
        rows, columns = np.nonzero(near[:, :-1] & ((left > 0) & (right <= 0) | (left <= 0) & (right > 0)))
        across = np.abs(right[rows, columns] - left[rows, columns])
        above, below = np.minimum(rows + 1, len(field) - 1), np.maximum(rows - 1, 0)
        rise = left[above, columns] + right[above, columns] - left[below, columns] - right[below, columns]
        along = np.nan_to_num(rise / (2 * (above - below)))
        length += np.sum(across / np.hypot(across, along))
        gradient += np.sum(across)
    megametres = np.radians(record.keywords["CDELT1"]) * record.keywords["RSUN_REF"] / 1e6
    return {"length": length * megametres, "gradient": gradient}
