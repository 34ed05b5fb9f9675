"""Invented reports, laid out as SWPC lays out its own."""

from datetime import timedelta


def summary(day, spots=(), plages=()):
    return "\n".join(
        [
            f":Product: {day:%m%d}SRS.txt",
            f":Issued: {day:%Y %b %d} 0030 UTC",
            f"SRS Number {day:%j} Issued at 0030Z on {day:%d %b %Y}",
            f"I.  Regions with Sunspots.  Locations Valid at {day - timedelta(1):%d}/2400Z",
            "Nmbr Location  Lo  Area  Z   LL   NN Mag Type",
            *(spots or ["None"]),
            "IA. H-alpha Plages without Spots.",
            "Nmbr  Location  Lo",
            *(plages or ["None"]),
            "II. Regions Due to Return",
            "Nmbr Lat    Lo",
            "1001 N16    231\n",
        ]
    )


def report(day, m=(40, 30, 20), x=(10, 5, 1)):
    return "\n".join(
        [
            f":Product: {day:%m%d}RSGA.txt",
            f":Issued: {day:%Y %b %d} 2200 UTC",
            f"SDF Number {day:%j} Issued at 2200Z on {day:%d %b %Y}",
            "IA.  There was one",
            "Class M5 flare.",
            f"III.  Event Probabilities {day + timedelta(1):%d %b}-{day + timedelta(3):%d %b}",
            "Class M    {:02}/{:02}/{:02}".format(*m),
            "Class X    {:02}/{:02}/{:02}".format(*x),
            "Proton     01/01/01\n",
        ]
    )


def predictions(day, m=(40, 30, 20), x=(10, 5, 1), regions=()):
    return "\n".join(
        [
            f":Issued: {day:%Y %b %d} 2200 UTC",
            ":Prediction_dates:   " + "   ".join(f"{day + timedelta(ahead):%Y %b %d}" for ahead in (1, 2, 3)),
            ":Whole_Disk_Flare_Prob:",
            "Class_M {:19}{:14}{:14}".format(*m),
            "Class_X {:19}{:14}{:14}".format(*x),
            f":Reg_Prob: {day:%Y %b %d}",
            *("{:6}{:11}{:10}{:14}             1".format(*region) for region in regions),
            "",
        ]
    )


def events(day, created, flares=()):
    """Each flare is its start, peak, end, class and region."""
    goes = "G16" if day.year > 2019 else "G15"
    lines = [
        f"{10 * at:4} +     {start:%H%M}   {peak:%H%M}      {end:%H%M}  {goes}  5   XRA  1-8A      {size}    4.1E-03   "
        + (f"{region % 10_000:04}" if region else "")
        for at, (start, peak, end, size, region) in enumerate(flares, 1)
    ]
    return "\n".join(
        [
            f":Product: {day:%Y%m%d}events.txt",
            f":Created: {created:%Y %b %d %H%M} UT",
            f":Date: {day:%Y %m %d}",
            f"#                            Edited Events for {day:%Y %b %d}",
            "#Event    Begin    Max       End  Obs  Q  Type  Loc/Frq   Particulars       Reg#",
            "#" + "-" * 79,
            "",
            *(lines or ["NO EVENT REPORTS."]),
            "",
        ]
    )
