"""Invented flare lists and keyword tables, of the sizes and numbers that the real Sun has."""

import numpy as np
import pandas as pd

from flareless.sun import goes

FIRST = pd.Timestamp("2012-01-01")
FIRST_REGION = 11385


def busy_sun(days=365, first=FIRST, seed=0, a_day=5, least=1e-6):
    """Flares on a power law, from a new region every day and a half. One in ten names no region."""
    random, first = np.random.default_rng(seed), pd.Timestamp(first)
    count = int(days * a_day * 1e-6 / least)
    minutes = np.sort(random.choice(days * 96, count, replace=False)) * 15 + 30
    peak = first + pd.to_timedelta(minutes, "min")
    flux = np.minimum(least / random.uniform(size=count), 9e-4)
    region = FIRST_REGION + ((peak - FIRST).days / 1.5 + random.integers(0, 8, count)).astype(int)
    return pd.DataFrame(
        {
            "start": peak - pd.to_timedelta(random.integers(3, 25, count), "min"),
            "peak": peak,
            "class": [goes.class_name(value).replace("B10.0", "B9.9").replace("C10.0", "C9.9") for value in flux],
            "region": np.where(random.random(count) < 0.1, 0, region),
        }
    )


def keywords(harp=1449, first="2012-03-05", slots=30, seed=0, **constant):
    usflux = np.round(np.random.default_rng(seed).uniform(1, 5, slots), 6) * 1e22
    times = pd.date_range(first, periods=slots, freq="12min")
    return pd.DataFrame({"harpnum": harp, "t_rec": times, "usflux": [float(f"{v:.6e}") for v in usflux], **constant})
