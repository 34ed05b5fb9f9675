"""Put a simulated Sun behind the loopback servers."""

import csv
import io
from collections import defaultdict
from datetime import datetime

from astropy.io import fits


def serve(sun, jsoc, noaa):
    """Returns the count of records. Regions get numbers that NOAA's four digits can hold."""
    numbers, records = {region.noaa: 11_625 + region.harpnum for region in sun.regions} | {0: 0}, defaultdict(dict)
    for name, content in sun.files():
        if name.startswith("flares"):
            for row in csv.DictReader(io.StringIO(content.decode())):
                noaa.add(row["peak_time"][:-1], row["goes_class"], numbers[int(row["noaa_ar"])])
        elif "sharp" in name:
            records[tuple(name.split(".")[2:4])][name.split(".")[4]] = content
    for files in records.values():
        header = dict(fits.getheader(io.BytesIO(files["Br"])))
        header["NOAA_ARS"] = numbers[int(header["NOAA_ARS"])]
        time = datetime.strptime(header.pop("T_REC"), "%Y.%m.%d_%H:%M:%S_TAI")
        jsoc.add_sharp(header.pop("HARPNUM"), time, files=files, **header)
    return len(records)
