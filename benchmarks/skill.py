"""Rewrite the model card's measured tables: `python -m benchmarks.skill STORE docs/model-card.md`.

A forecaster is trained to the end of 2009 and forecasts 2010 to 2019, as NOAA did: at 22:00 for the next three days,
on the flux scale of those years. It has seen no magnetogram, since there were none before 2010.
"""

import re
import sys
import tempfile
from pathlib import Path

import flareless

YEARS = {"start": "2010-01-01", "end": "2019-12-09"}  # NOAA's classes changed scale on that day.
FOR_MIDNIGHT = YEARS | {"latency": 2, "days": 3, "by": "noaa"}
MEASURED = re.compile(r"(?<=<!-- make model-card: start -->\n).*(?=<!-- make model-card: end -->)", re.DOTALL)


def figure(score, sign=""):
    if score["mean"] is None:
        return "none"
    interval = "" if score["low"] is None else f" ({score['low']:{sign}.3f} to {score['high']:{sign}.3f})"
    return f"{score['mean']:{sign}.3f}{interval}".replace("-", "−")


def table(heading, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows]) + "\n"


def days_of(store, model, **options):
    rows = flareless.forecast(store=store, model=model, **options).to_pandas()
    return rows[rows["horizon_h"] == 24]


def beside_noaa(store, model, **options):
    """Each (class, lead, year) with our score, NOAA's and their difference. The year None is all of them."""
    rows = days_of(store, model, **FOR_MIDNIGHT, **options)
    verified = flareless.verify(rows[rows["noaa_ar"].isna()], against="noaa", by="year", store=store)
    found = {}
    for one in [*verified.scores, *verified.differences]:
        found.setdefault((one["goes_class"], one["lead_h"], one["part"]), []).append(one)
    return {key: three for key, three in found.items() if len(three) == 3}


def compared(name, three):
    ours, theirs, difference = three
    scores = (figure(one["metrics"]["bss"]) for one in (ours, theirs))
    return [name, f"{ours['positives']} of {ours['rows']:,}", *scores, figure(difference["metrics"]["bss"], "+")]


def regions(store, model):
    rows = days_of(store, model, by="noaa", start="2010-01-01T01:00", end=YEARS["end"])
    scores = flareless.verify(rows[rows["noaa_ar"].notna()], store=store).scores
    names = ("bss", "roc_auc")
    return table(
        ["NOAA regions at 01:00, day 1", "Flared", "Brier skill", "ROC area"],
        [
            [f"{one['goes_class']}+", f"{one['positives']:,} of {one['rows']:,}"]
            + [figure(one["metrics"][name]) for name in names]
            for one in scores
        ],
    )


def measured(store, model):
    flareless.train(
        model, store=store, features="history+sunspots", horizon=24, end=YEARS["start"], scale="operational"
    )
    ours, helped = beside_noaa(store, model), beside_noaa(store, model, with_noaa=True)
    columns = ["Days with a flare", "flareless", "NOAA", "Difference"]
    whole = [compared(f"{name}+, day {day + 1}", ours[name, 24 * day, None]) for name in "MX" for day in range(3)]
    whole.append(compared("M+, day 1, `--with-noaa`", helped["M", 0, None]))
    years = [compared(year, three) for (name, lead, year), three in ours.items() if (name, lead) == ("M", 0) and year]
    tables = [table(["Full disk, 2010 to 2019", *columns], whole), table(["M+, day 1", *columns], years)]
    return "\n".join([*tables, regions(store, model)])


def main(store, card):
    with tempfile.TemporaryDirectory() as folder:
        tables = measured(store, f"{folder}/model.json")
    print(tables)
    Path(card).write_text(MEASURED.sub(lambda _: f"\n{tables}\n", Path(card).read_text()))


if __name__ == "__main__":
    main(*sys.argv[1:])
