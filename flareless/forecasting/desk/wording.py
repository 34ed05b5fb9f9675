"""The words and figures that the page and the terminal table share."""

from __future__ import annotations

from collections import Counter, defaultdict

from flareless.forecasting.result import Chance, Entry, Forecast, Outlook

CLASSES = ("C", "M", "X")


def percent(probability: float | None) -> str:
    """Never 0% or 100%, which no forecast means.

    >>> [percent(p) for p in (0, 0.0123, 0.456, 1, None)]
    ['<0.1%', '1.2%', '46%', '>99%', '']
    """
    if probability is None:
        return ""
    if probability < 0.001:
        return "<0.1%"
    if probability > 0.99:
        return ">99%"
    return f"{probability:.1%}" if probability < 0.0995 else f"{probability:.0%}"


def spread(one: Chance) -> str:
    if one["low"] is None or percent(one["low"]) == percent(one["high"]):
        return ""
    return f"{percent(one['low']).removesuffix('%')} to {percent(one['high'])}"


def minute(time: str) -> str:
    return time[:16].replace("T", " ")


def name(entry: Entry) -> str:
    """A model of HARPs alone gives no NOAA regions, and a HARP then goes by the first that it holds."""
    if entry["noaa_ars"]:
        return str(entry["noaa_ars"][0]) + ("+" if len(entry["noaa_ars"]) > 1 else "")
    return f"HARP {entry['harpnum']}" if entry["harpnum"] else "Full disk"


def days(entry: Entry) -> dict[int, dict[str, Chance]]:
    """The chances by day, from 1, and then by class."""
    found: dict[int, dict[str, Chance]] = defaultdict(dict)
    for one in entry["chances"]:
        found[one["lead_h"] // 24 + 1][one["goes_class"]] = one
    return dict(found)


def flare_counts(entry: Entry) -> str:
    """As "1X 3M 12C"."""
    if entry["flares"] is None:
        return "unknown"
    counts = Counter(flare["goes_class"][0] for flare in entry["flares"])
    return " ".join(f"{counts[letter]}{letter}" for letter in reversed(CLASSES) if counts[letter]) or "none"


def magnetic_class(entry: Entry, letters: str) -> str:
    """Mount Wilson's class in `letters`, which stand for alpha, beta, gamma and delta."""
    spelt = (entry["mount_wilson"] or "").lower()
    found = [letter for letter, word in zip(letters, ("alpha", "beta", "gamma", "delta"), strict=True) if word in spelt]
    return "".join(found) or spelt[:4].upper()


def caveats(forecast: Forecast, outlook: Outlook) -> list[str]:
    """Each note once, after the names of the regions that it concerns unless it concerns them all."""
    entries = [outlook["disk"], *outlook["regions"], *outlook["unnumbered"]]
    concerned: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        for note in entry["notes"]:
            concerned[note].append(entry)
    counted = {note for target in forecast.targets for note in target["notes"]}
    said = [sentence(note) for note in forecast.notes if not note.endswith((*counted, *concerned))]
    for note, some in concerned.items():
        said.append(sentence(note) if len(some) == len(entries) else f"{_names(some, outlook)}: {note}.")
    return list(dict.fromkeys(said))


def _names(entries: list[Entry], outlook: Outlook) -> str:
    names = [name(entry) for entry in entries if entry not in outlook["unnumbered"]]
    regions = [name(entry) for entry in outlook["regions"]]
    if len(regions) > 1 and set(regions) <= set(names):
        names = [*(one for one in names if one not in regions), "Every NOAA region"]
    harps = [name(entry) for entry in entries if entry in outlook["unnumbered"]]
    return ", ".join(names + (harps if len(harps) < 4 else [f"{len(harps)} HARPs with no NOAA number"]))


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:].removesuffix(".") + "."
