"""The forecaster's gate: M and above at 24 h, on rolling forward splits within 2010 to May 2014.

Each split trains up to a date and forecasts the next half year every 6 hours. Region rows are those of
groups first seen after that date. Scores pool the splits, and differences are paired.
"""

import tempfile
from itertools import pairwise

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import flareless
from benchmarks.measure import header, paper_tables, row
from flareless.forecasting import tiers
from flareless.forecasting.situations import Situations
from flareless.forecasting.verification import skill
from flareless.learn.data.dataset import Target, assemble, labelled
from flareless.learn.data.labels import DISK
from flareless.learn.models import ordinal
from flareless.store.schemas import DAY, HOUR
from flareless.store.store import Store
from flareless.sun import times

CUTS = ("2011-07-01", "2012-01-01", "2012-07-01", "2013-01-01", "2013-07-01", "2014-01-01", "2014-05-31")


def interval(figure, sign=""):
    return "{0:{3}.3f} ({1:{3}.3f} to {2:{3}.3f})".format(*figure.values(), sign)


def hindcast(store, start, end):
    flareless.train(model := f"{store}/model.json", store=store, end=start, horizon=24)
    rows = pd.DataFrame(flareless.forecast(store=store, model=model, start=start, end=end, every="6h").forecasts)
    rows = rows[rows["goes_class"] == "M"].assign(harpnum=lambda rows: rows["harpnum"].fillna(DISK).astype(int))
    return rows.assign(time=[times.parse(text) for text in rows["issue_time"]]).set_index(["time", "harpnum"])[
        "probability"
    ]


def variants(dataset, now):
    """The forecaster's own inputs, and the additions that were tried."""
    own = now.inputs({"physical": dataset.families["physical"]}, 90)
    yesterday = pd.DataFrame(own["physical"], pd.MultiIndex.from_arrays([now.time + DAY, now.harps]))
    change = own["physical"] - yesterday.reindex(pd.MultiIndex.from_arrays([now.time, now.harps])).to_numpy()
    history = np.empty((len(now), 35))
    now.events.write_history(now.harps, now.time, history)
    base = np.hstack([own["physical"], own["history"]])
    return base, {
        "Add 24 h changes of the parameters": np.nan_to_num(change),
        "Add whole-Sun activity": now.disk_history()[now.issue],
        "Add all 35 history features, flare size among them": np.log1p(history),
    }


def main():
    with tempfile.TemporaryDirectory() as store:
        paper_tables(store)
        ours = pd.concat([hindcast(store, *period) for period in pairwise(CUTS)])
        cuts = [times.parse(cut) for cut in CUTS]
        dataset = labelled(assemble(Store.open(store), ["physical+history"], (0, cuts[-1])), Target.of(24, "M"))
    events, matrix = dataset.events, dataset.matrix()
    records = dataset.records.append_column("lon_fwt", [np.zeros(len(dataset))])
    now = Situations.at(dataset.store, events, records, np.arange(times.parse("2010-05-02"), cuts[-1], 6 * HOUR))
    labels = np.column_stack([events.flaring(now.harps, now.time, now.time + DAY, level) for level in tiers.LEVELS])
    base, additions = variants(dataset, now)
    raw = np.hstack(
        [np.column_stack([now.records[name] for name in dataset.families["physical"].names]), np.empty((len(now), 35))]
    )
    events.write_history(now.harps, now.time, raw[:, -35:])
    group = events.groups(now.harps)
    born = pd.Series(dataset.column("time")).groupby(dataset.column("group")).min()[group].to_numpy()
    tested, others = np.zeros(len(now), bool), {}
    for start, end in pairwise(cuts):
        # Rows with a fresh record, since the paper's model has no fallback.
        train, test = (
            (now.time + DAY < start) & (now.age <= HOUR),
            (born >= start) & (now.time < end) & (now.age <= HOUR),
        )
        tested |= test
        known = dataset.column("time") + DAY < start
        ridge = make_pipeline(SimpleImputer(strategy="median"), StandardScaler(), Ridge(100))
        found = {"The paper's ridge": ridge.fit(matrix[known], dataset.column("label")[known]).predict(raw[test])}
        for name, x in {
            "Uncalibrated": base,
            **{name: np.hstack([base, more]) for name, more in additions.items()},
        }.items():
            x = make_pipeline(SimpleImputer(), StandardScaler()).fit(x[train]).transform(x)
            weights, intercepts = ordinal.fit(x[train], labels[train], 1 / 3)
            found[name] = ordinal.probability(x[test] @ weights + intercepts[1])
            if name == "Uncalibrated":
                weights, intercepts = ordinal.fit(x[train], labels[train, 1:2], 1 / 3)
                found["Fit M flares alone"] = ordinal.probability(x[test] @ weights + intercepts[0])
        trees = HistGradientBoostingClassifier(
            learning_rate=0.04,
            max_iter=150,
            max_depth=3,
            min_samples_leaf=100,
            max_features=0.3,
            early_stopping=False,
            random_state=0,
        )
        found["Boosted trees instead"] = trees.fit(base[train], labels[train, 1]).predict_proba(base[test])[:, 1]
        found["Average with boosted trees"] = (found["Boosted trees instead"] + found["Uncalibrated"]) / 2
        for name, values in found.items():
            others.setdefault(name, np.zeros(len(now)))[test] = values
    label, others = labels[tested, 1] == 1, {name: values[tested] for name, values in others.items()}
    forecast = ours[pd.MultiIndex.from_arrays([now.time[tested], now.harps[tested]])].to_numpy()
    scores = skill.score(forecast, label, group[tested], {"ridge": others.pop("The paper's ridge")}, 0.5)
    header(f"{scores['rows']:,} rows, {scores['positives']} positive", "Peak TSS", "PR area", "Brier skill")
    names, ridge = ("peak_tss", "pr_auc", "bss"), scores["baselines"]["ridge"]
    row("The forecaster", *(interval(scores["metrics"][name]) for name in names))
    row("The paper's ridge", *(interval(ridge["metrics"][name]) for name in names[:2]), "")
    row("Gain", *(interval(ridge["gain"][name], "+") for name in names[:2]), "")
    header("Change to the uncalibrated fit", "Peak TSS", "PR area", "Brier skill")
    unchanged = others.pop("Uncalibrated")
    for name, values in others.items():
        gain = skill.score(values, label, group[tested], {"base": unchanged}, 0.5)["baselines"]["base"]["gain"]
        row(name, *(interval(gain[name], "+") for name in names))
    full_disk(events, ours, forecast, label)


def full_disk(events, ours, forecast, label):
    disk = ours.xs(DISK, level="harpnum")
    time = disk.index.to_numpy()
    product = 1 - (1 - ours.drop(DISK, level="harpnum")).groupby("time").prod().reindex(time, fill_value=1).to_numpy()
    flared = events.flaring(np.full(len(time), DISK), time, time + DAY, 1e-5) == 1
    scores = skill.score(disk.to_numpy(), flared, time // skill.ROTATION, {"product": product}, 0.5)
    header(f"Full disk, {scores['rows']:,} forecasts", "Brier skill")
    row("The forecaster", interval(scores["metrics"]["bss"]))
    row("1 − Π(1 − p) over its regions", interval(scores["baselines"]["product"]["metrics"]["bss"]))
    row("Gain", interval(scores["baselines"]["product"]["gain"]["bss"], "+"))
    header("Forecast", "Regions: mean forecast, observed, rows", "Full disk: mean forecast, observed, rows")
    for low, high in pairwise((0, 0.01, 0.1, 0.3, 0.5, 1)):
        bins = [
            (p[(p >= low) & (p < high)], y[(p >= low) & (p < high)])
            for p, y in ((forecast, label), (disk.to_numpy(), flared))
        ]
        row(
            f"{low:.0%} to {high:.0%}",
            *(f"{p.mean():.1%}, {y.mean():.1%}, {len(p):,}" if len(p) else "none" for p, y in bins),
        )


if __name__ == "__main__":
    main()
