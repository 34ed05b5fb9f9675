"""An invented Sun of May 2024, ingested as a user's tables."""

import pandas as pd

import flareless

NAMES = "usflux meangam meangbt meangbz meangbh meanjzd totusjz meanjzh totusjh absnjzh savncpp meanpot totpot"
NAMES = [*NAMES.split(), "meanshr", "shrgt45", "r_value", "area_acr"]
# A large, twisted region, and a small, relaxed one.
ACTIVE = [5e22, 52, 85, 95, 55, 0.1, 8e13, 0.012, 4500, 900, 3e13, 14000, 1.2e24, 45, 46, 5.0, 2000]
SMALL = [8e20, 28, 130, 130, 55, 0.4, 1e12, 0.002, 50, 5, 3e11, 2000, 4e21, 22, 5, 1.5, 40]
ACTIVE, SMALL = (dict(zip(NAMES, values, strict=True)) for values in (ACTIVE, SMALL))


class Sun:
    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.folder, self.store = folder, folder / "store"

    def ingest(self, kind, rows, **options):
        pd.DataFrame(rows).to_csv(self.folder / f"{kind}.csv", index=False)
        flareless.ingest(kind, self.folder / f"{kind}.csv", store=self.store, **options)

    def flares(self, rows, start="2024-01-01", end="2024-06-01"):
        """Rows of peak, class and region, from a list that holds every flare."""
        rows = [dict(zip(("peak", "class", "region"), row, strict=True)) for row in rows]
        self.ingest("flares", rows, start=start, end=end, whole_sun=True, floor="C")

    def summaries(self, rows):
        """Rows of date, region, place, area, McIntosh class, count and Mount Wilson class."""
        names = ("date", "noaa_number", "location", "area", "z_class", "nn", "mag_type")
        self.ingest("sunspots", [dict(zip(names, row, strict=True), ll=10) for row in rows])

    def forecast(self, **options):
        return flareless.forecast(store=self.store, **options)

    def m_flares(self, **options):
        """The chance of an M flare on day 1, by issue time and target. The full disk is the target 0."""
        rows = self.forecast(**options).to_pandas().query("goes_class == 'M' and horizon_h == 24")
        target = rows.columns[1]
        return rows.fillna({target: 0}).pivot(index="issue_time", columns=target, values="probability")


def records(harp, region, values, first, last, longitude=0):
    """One an hour, turning westward."""
    hours = pd.date_range(first, last, freq="h")
    common = values | {"harpnum": harp, "noaa_ars": region, "lat_fwt": -20}
    return [common | {"time": time, "lon_fwt": longitude + 0.55 * hour} for hour, time in enumerate(hours)]


def storm(region, first, last):
    hours = pd.date_range(first, last, freq="5h")
    return [(time, ("C3.0", "C7.0", "M2.0")[index % 3], region) for index, time in enumerate(hours)]
