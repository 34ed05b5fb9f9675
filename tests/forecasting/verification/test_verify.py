import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import flareless
from flareless import FlarelessError
from flareless.forecasting.result import IN_SAMPLE
from tests.command import run, run_json
from tests.forecasting.verification.conftest import DAYS, bss, by_method, region_on

DAY = pd.Timedelta(1, "D")


def test_scores_and_baselines_match_a_plain_reading(rows, flared, store):
    y = flared[DAYS].to_numpy()
    (scores,) = flareless.verify(rows, store=store, threshold=0.4).scores
    baselines = {
        "climatology": flared.rolling(120).mean().shift(1)[DAYS],
        "persistence": flared.shift(1)[DAYS].astype(float),
    }
    for ours, p in [(scores, rows["probability"]), *((scores["baselines"][name], p) for name, p in baselines.items())]:
        expected = {
            "bss": 1 - metrics.brier_score_loss(y, p) / y.var(),
            "roc_auc": metrics.roc_auc_score(y, p.round(9)),
            "tss": metrics.balanced_accuracy_score(y, p >= 0.4, adjusted=True),
            "hss": metrics.cohen_kappa_score(y, p >= 0.4),
        }
        assert {name: ours["metrics"][name]["mean"] for name in expected} == pytest.approx(expected)
    assert scores["metrics"]["bss"]["low"] < scores["metrics"]["bss"]["mean"] < scores["metrics"]["bss"]["high"]
    assert sum(point["observed"] * point["rows"] for point in scores["reliability"]) == pytest.approx(y.sum())
    assert any(point["low"] and point["low"] < point["observed"] < point["high"] for point in scores["reliability"])
    counts = [scores["contingency"][name] for name in ("correct_nulls", "false_alarms", "misses", "hits")]
    assert counts == metrics.confusion_matrix(y, rows["probability"] >= 0.4).ravel().tolist()


def test_a_yes_starts_at_the_event_rate_and_the_command_says_so(rows, flared, store, tmp_path):
    rows.to_csv(tmp_path / "mine.csv")
    y = flared[DAYS]
    tss = metrics.balanced_accuracy_score(y, rows["probability"] >= y.mean(), adjusted=True)
    frame = flareless.verify(rows, store=store).to_pandas()
    assert frame[["threshold", "tss"]].values.tolist() == [pytest.approx([y.mean(), tss])]
    printed = run("verify", tmp_path / "mine.csv", "--store", store).stdout
    assert "climatological rate" in printed and f"{tss:.3f}" in printed and max(map(len, printed.splitlines())) <= 120


def test_later_days_are_scored_apart_and_their_baselines_know_only_the_past(rows, flared, store):
    first, third = flareless.verify(pd.concat([rows.assign(lead_h=0), rows.assign(lead_h=48)]), store=store).scores
    assert (first["lead_h"], third["lead_h"]) == (0, 48)
    assert third["metrics"]["bss"]["mean"] == bss(flared[DAYS + 2 * DAY], rows["probability"])
    assert third["baselines"]["persistence"]["metrics"]["bss"]["mean"] == bss(
        flared[DAYS + 2 * DAY], flared[DAYS - DAY]
    )


def test_a_window_that_no_list_covers_is_not_scored_even_if_it_flared(rows, flared, store):
    long = rows.assign(horizon_h=240)
    result = flareless.verify(pd.concat([long, rows.assign(goes_class="C")]), store=store)
    assert flared[-7:].any() and (result.rows, result.unknown) == (193, 207)
    assert result.notes[0].startswith("No C+ forecast is scored")


def test_an_uncovered_day_before_is_not_quiet_for_persistence(rows, store):
    first = rows[:1].assign(issue_time=pd.Timestamp("2012-01-01"))
    (scores,) = flareless.verify(pd.concat([first, rows]), store=store).scores
    squared = scores["baselines"]["persistence"]["metrics"]["brier"]["mean"] * scores["rows"]
    assert abs(squared - round(squared)) > 0.01  # It would be a whole number if every forecast were 0 or 1.


def test_bad_and_unknown_rows_are_counted(rows, store):
    odd = rows[:4].assign(
        probability=[1.5, 0.1, 0.1, 0.1], goes_class=["M", "Q", "M", "M"], harpnum=[None, None, 99, None]
    )
    late = rows[:1].assign(issue_time=pd.Timestamp("2020-01-01"))
    result = flareless.verify(pd.concat([rows, odd, late]), store=store)
    assert (result.rows, result.unknown, result.unknown_harps, result.set_aside) == (200, 2, 1, 3)
    with pytest.raises(FlarelessError, match="no forecast can be scored"):
        flareless.verify(rows.assign(harpnum=99), store=store)
    with pytest.raises(FlarelessError, match="probability"):
        flareless.verify(rows.drop(columns="probability"), store=store)


def test_each_forecast_is_verified_on_its_own_flux_scale(rows, flared, store):
    rows = rows.assign(goes_class="M2.5")
    result = flareless.verify(rows.assign(flux_scale="science"), against=rows, store=store)
    assert [one["positives"] for one in result.scores] == [flared[DAYS].sum(), 0]
    assert "flux scale that it forecast" in result.notes[0]
    forced = flareless.verify(rows.assign(flux_scale="science"), against=rows, store=store, scale="operational")
    assert [one["positives"] for one in forced.scores] == [0, 0] and "scale" not in " ".join(forced.notes)


def test_methods_are_compared_on_the_rows_that_they_share(rows, flared, store, tmp_path):
    rows[:180].to_csv(tmp_path / "mine.csv")
    rows[10:].assign(probability=0.25).to_csv(tmp_path / "flat.csv")
    rows.assign(issue_time=DAYS + pd.Timedelta(2, "min")).to_csv(tmp_path / "twin.csv")
    arguments = ["mine.csv", "--against", "flat.csv", "twin.csv", "--by", "year", "--store", store]
    result, y, p = run_json("verify", *arguments, cwd=tmp_path), flared[DAYS][10:180], rows["probability"][10:180]
    scores = {(one["method"], one["part"]): one["metrics"]["bss"]["mean"] for one in result["scores"]}
    assert (result["rows"], result["unshared"]) == (3 * 170, 10 + 20 + 30)
    assert scores["mine.csv", None] == bss(y, p) and scores["flat.csv", None] == bss(y, 0.25)
    assert scores["mine.csv", "2013"] == bss(y["2013"], p[y.index.year == 2013])
    flat, twin = (pair["metrics"]["bss"] for pair in result["differences"][:2])
    assert flat["low"] < flat["mean"] == pytest.approx(scores["mine.csv", None] - scores["flat.csv", None])
    assert twin == {"mean": 0, "low": 0, "high": 0}  # Paired: the chance that they share cancels.
    assert f"{flat['mean']:+.3f}" in run("verify", *arguments, cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("files", "names"),
    [
        (("a.csv", "a.csv", "b.csv", "b.csv"), ["a.csv", "b.csv"]),
        (("v1/1.csv", "v1/2.csv", "v2/1.csv", "v2/2.csv"), ["v1", "v2"]),
        (("v1_2012-08.csv", "v1_2012-11.csv", "v2_2012-08.csv", "v2_2012-11.csv"), ["v1.csv", "v2.csv"]),
    ],
)
def test_two_models_in_one_folder_are_each_scored(rows, flared, store, tmp_path, files, names):
    other = rows.assign(probability=0.25)
    for name, part in zip(files, (rows[:100], rows[100:], other[:100], other[100:]), strict=True):
        path = tmp_path / "all" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        part.to_csv(path, mode="a", index=False)
    expected = [bss(flared[DAYS], rows["probability"]), bss(flared[DAYS], 0.25)]
    assert by_method(flareless.verify(tmp_path / "all", store=store)) == dict(zip(names, expected, strict=True))


def test_two_models_in_one_file_are_each_scored_or_refused(rows, flared, store):
    both = pd.concat([rows.assign(run="a"), rows.assign(run="b", probability=0.25)])
    expected = {"a": bss(flared[DAYS], rows["probability"]), "b": bss(flared[DAYS], 0.25)}
    assert by_method(flareless.verify(both.rename(columns={"run": "Method"}), store=store)) == expected
    assert by_method(flareless.verify(both, store=store, column="model=run")) == expected
    with pytest.raises(FlarelessError, match="--column model="):
        flareless.verify(both, store=store)


def test_methods_with_no_window_in_common_are_scored_apart(rows, store):
    result = flareless.verify(rows[:100], against=rows[100:], store=store)
    assert [one["rows"] for one in result.scores] == [100, 100] and not result.differences
    assert "share no window" in result.notes[0]


def test_in_sample_forecasts_are_marked_and_kept_out_of_the_headline(rows, flared, store, tmp_path, opened):
    seen = np.arange(len(rows)) < 80
    rows = rows.assign(notes=np.where(seen, f"stale; {IN_SAMPLE}", ""))
    rows.loc[seen, "probability"] = flared[DAYS][seen].to_numpy(float)
    rows.to_csv(tmp_path / "<b>mine.csv")
    honest, flattered = flareless.verify(tmp_path / "<b>mine.csv", store=store).scores
    assert honest["metrics"]["bss"]["mean"] == bss(flared[DAYS][~seen], rows["probability"][~seen])
    assert (honest["in_sample"], flattered["in_sample"], flattered["metrics"]["bss"]["mean"]) == (False, True, 1)
    assert "IN-SAMPLE" in run("verify", tmp_path / "<b>mine.csv", "--store", store).stdout
    page = opened(flareless.report(tmp_path / "r.html", store=store).path, 360)
    assert f"Brier skill of {honest['metrics']['bss']['mean']:.2f}" in page.inner_text(".finding")
    assert "80 forecasts are in-sample" in page.inner_text(".warning")
    assert page.locator("h2").all_inner_texts() == ["Verified forecasts: <b>mine.csv"]
    assert "Reliability diagram" in page.inner_text("figure")
    rows[seen].to_csv(tmp_path / "<b>mine.csv")
    flareless.verify(tmp_path / "<b>mine.csv", store=store)
    assert "no test of skill" in flareless.report(tmp_path / "r.html", store=store).finding


@pytest.mark.parametrize("heading", ["noaa_ar", "harpnum"])
def test_flares_from_regions_with_no_forecast_are_counted(rows, flared, store, heading):
    wrong = np.arange(len(rows)) % 3 == 0
    numbers = region_on(DAYS) + wrong - (11000 if heading == "harpnum" else 0)
    (scores,) = flareless.verify(rows.assign(**{heading: numbers}), store=store).scores
    y = flared[DAYS]
    assert scores["missed"] == {"flares": y.sum(), "without_forecast": y[wrong].sum(), "without_region": 0}
    assert scores["positives"] == y[~wrong].sum()


def test_regions_are_split_by_the_longitude_of_their_summaries(rows, store):
    firsts = DAYS[np.r_[True, np.diff(region_on(DAYS)) > 0]][1:]
    spots = {"date": firsts, "region": region_on(firsts), "location": "N10E40", "area": 100, "mcintosh": "Dao"}
    flareless.ingest("sunspots", pd.DataFrame(spots), store=store)
    scores = flareless.verify(rows.assign(noaa_ar=region_on(DAYS)), store=store, by="longitude").scores
    # Each is at E40, E27, E14, E0.4 and W13 on its five days. The first has no summary, and the last is cut short.
    parts = {one["part"]: one["rows"] for one in scores}
    assert parts == {None: 200, "E60 to E30": 40, "E30 to 0": 119, "0 to W30": 39, "unknown": 2}
