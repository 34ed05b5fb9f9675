"""What the stored results say: which comes first, what each is called, and the report's opening sentence."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from flareless.forecasting.verification import wording

Stored = Mapping[str, Any]

NONE = "This store has no scores yet: they take records, a flare list and enough flaring regions."

UNASKED = (["physical+history", "physical", "history"], ["ridge", "lasso"])
QUICK_FOLDS = 10

_ONE_DECAY = re.compile(r"history:\*_(\d+)h")


def decay_results(evaluation: Stored) -> dict[int, Stored]:
    """The results of a sweep over the history's decay time, if that is what this evaluation is."""
    matches = [_ONE_DECAY.fullmatch(result["features"]) for result in evaluation["results"]]
    by_hours = {int(match[1]): result for match, result in zip(matches, evaluation["results"], strict=True) if match}
    return dict(sorted(by_hours.items())) if all(matches) and len(by_hours) > 1 else {}


def in_time_order(evaluation: Stored) -> bool:
    return evaluation["settings"]["split"] not in ("harp", "row")


def tested(evaluation: Stored) -> Stored | None:
    """The `rows` and `positives` that the scores are of. Earlier releases did not count them for a split in time."""
    return evaluation["counts"].get("tested") if in_time_order(evaluation) else evaluation


def split_name(evaluation: Stored) -> str:
    split = evaluation["settings"]["split"]
    return f"by {split}" if split.isalpha() else f"split at {split[:10]}"


def prominence(evaluation: Stored) -> tuple[Any, ...]:
    """Current results come first, and among them the strictest test of the usual task."""
    settings = evaluation["settings"]
    lenient = (settings["split"] == "row", settings["protocol"] != "strict")
    special = (bool(decay_results(evaluation)), settings["catalogue"] == "ready-made")
    # What the report computes by itself gives way to what the user has run on the same task.
    unasked = (list(settings["features"]), list(settings["models"])) == UNASKED and settings["folds"] <= QUICK_FOLDS
    return not evaluation["current"], *special, *lenient, settings["horizon"] != 24, not settings["recipes"], unasked


def title(evaluation: Stored) -> str:
    settings = evaluation["settings"]
    task = f"{settings['goes_class']} and above within {settings['horizon']:g} h"
    if settings["catalogue"]:
        task = f"{settings['catalogue'].capitalize()} catalogue"
    features = "history by decay time" if decay_results(evaluation) else ", ".join(settings["features"])
    return f"{task}: {features} ({', '.join(settings['models'])}; {settings['protocol']}, {split_name(evaluation)})"


def of_evaluations(evaluations: Sequence[Stored]) -> str:
    """Of the first result that the user asked for, not the best: the best of many is biased upward."""
    scored = [one for one in evaluations if one["metrics"]["tss"]["mean"] is not None]
    if not scored:
        return ""
    evaluation = scored[0]
    settings, result = evaluation["settings"], evaluation["results"][0]
    regions = "simulated regions" if evaluation["simulated"] else "regions"
    where = {"harp": f"{regions} that it had not seen", "row": f"random rows of {regions} that it had seen"}.get(
        settings["split"], f"later {regions}"
    )
    test = tested(evaluation)
    if test and in_time_order(evaluation):
        where += f" ({test['first'][:10]} to {test['last'][:10]})"
    if settings["catalogue"]:
        where += f" in the {settings['catalogue']} catalogue"
    stale = "" if evaluation["current"] else ", before the data last changed"
    return (
        f"On {where}, {result['model']} with {result['features']} features forecast flares of class "
        f"{settings['goes_class']} and above within {settings['horizon']:g} hours with a true skill statistic of "
        f"{_with_interval(evaluation['metrics']['tss'])}{stale}."
    )


def completed(verification: Stored) -> Stored:
    """A stored verification, with what earlier releases did not record."""
    source = verification["source"]
    entry = {"method": source, "lead_h": 0, "in_sample": False, "part": None}
    whole = {"methods": [source], "in_sample": 0, "unshared": 0, "notes": [], "differences": [], "by": None}
    whole["threshold"] = verification["scores"][0]["threshold"]
    return {**whole, **verification, "scores": [entry | one for one in verification["scores"]]}


def of_verifications(verifications: Sequence[Stored]) -> str:
    """Of the first that has forecasts for a period that no model was trained on."""
    for verification in verifications:
        scores = [
            one
            for one in verification["scores"]
            if not one["in_sample"] and not one["part"] and one["metrics"]["bss"]["mean"] is not None
        ]
        if scores:
            return _of_scores(max(scores, key=_usualness), verification["differences"])
    if any(verification["in_sample"] for verification in verifications):
        return (
            "These forecasts are in-sample: their model was trained on the same period, so they are no test of skill."
        )
    return "The verified forecasts hold too few flares, or too few quiet windows, for a score." if verifications else ""


def _usualness(scores: Stored) -> tuple[bool, ...]:
    return scores["goes_class"] == "M", scores["horizon_h"] == 24, not scores["lead_h"], scores["scope"] == "full disk"


def _of_scores(one: Stored, differences: Sequence[Stored]) -> str:
    finding = (
        f"The {one['rows']:,} forecasts of “{one['method']}” for the {one['scope']}, of class {one['goes_class']} and "
        f"above {wording.window_name(one)}, have a Brier skill of {_with_interval(one['metrics']['bss'])}."
    )
    for pair in differences:
        same = (pair["of"], wording.task_name(pair)) == (one["method"], wording.task_name(one))
        if same and not pair["part"] and not pair["in_sample"] and pair["metrics"]["bss"]["mean"] is not None:
            difference = _with_interval(pair["metrics"]["bss"], "+")
            return f"{finding} The difference from “{pair['less']}” on the same windows is {difference}."
    return finding


def _with_interval(metric: Stored, sign: str = "") -> str:
    interval = (
        "" if metric["low"] is None else f" (95% interval {metric['low']:{sign}.2f} to {metric['high']:{sign}.2f})"
    )
    return f"{metric['mean']:{sign}.2f}{interval}"
