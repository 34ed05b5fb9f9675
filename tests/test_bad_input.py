"""Mistakes and bad luck, in every command: a clear message or the right result, and nothing lost."""

import json
import os
import resource
import shutil
import subprocess
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import flareless
from flareless import FlarelessError
from flareless.errors import UsageError
from flareless.store.contents import summary_cache
from tests.command import command_line, run, run_json
from tests.rows import write_rows

AT = ("--at", "2011-01-10")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    write_rows(folder / "store", widths={"hmi": 64})
    flareless.evaluate(store=folder / "store", folds=3)
    flareless.train(folder / "model.json", store=folder / "store", horizon=24)
    flareless.forecast(store=folder / "store", start="2011-01-03", end="2011-01-15", out=folder / "forecasts.csv")
    (folder / "flares.csv").write_text("peak,class,region\n2011-01-05 10:00,M1.0,20001\n2011-01-06 10:00,M2.0,20002\n")
    return folder


@pytest.fixture(autouse=True)
def here(made, tmp_path, monkeypatch):
    shutil.copytree(made, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FLARELESS_STORE", "store")


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*") if path.name != "status.json"}


def limited(kind, amount):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (amount, amount))}


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("status --store typo", 1, "there is no store at"),
        ("forecast --no-fetch --store typo", 1, "there is no store at"),
        ("status --store s3://", 2, "names no folder or bucket"),
        ("status --store=", 2, "no store is named"),
        ("ingest regions flares.csv --store new", 1, "no regions could be read"),
        ("ingest keywords absent.csv --store new", 1, "no such file"),
        ("ingest features absent.py", 1, "absent.py does not run"),
        ("forecast --at 2011-01-10 --model=", 2, "--model is empty"),
        ("forecast --at 2011-01-10 --model model.json --out model.json", 2, "is the model"),
        ("forecast --at 2011-01-10 --out s3://bucket/x.csv", 2, "on this machine"),
        ("forecast --at 2011-01-10 --nrt", 1, "no near-real-time records"),
        ("forecast --at 2011-01-10 --model /dev/zero", 1, "too large"),
        ("forecast --start 1990-01-01 --end 2020-01-01 --every 1m", 2, "the limit is 200,000"),
        ("train --out store/flareless.json", 2, "belongs to a store"),
        ("train --out flares.csv/model.json", 1, "is no folder"),
        ("export records store/tables/records/x.parquet", 2, "belongs to a store"),
        ("export flares x.csv --features hmi", 2, "not for flares"),
        ("report --figures s3://bucket/figures", 2, "on this machine"),
        ("demo --store new --out x.pdf", 2, "ends in .html"),
        ("evaluate --start 2020-01-01", 1, "the store's are from 2011-01-01"),
        ("evaluate --start 03/04/2011", 2, "either number could be the day"),
        ("evaluate --features totusjh", 2, "physical:totusjh"),
        ("evaluate --recipe gabor", 2, "none of these families"),
        ("featurize --harp 99999999999999999999999", 2, "whole numbers"),
        ("fetch --start 2012-01-01 --end 2012-01-02 --retries -1", 2, "--retries is -1"),
        ("verify store", 1, "the store's own"),
    ],
)
def test_a_mistake_names_its_cause_and_changes_nothing(arguments, status, cause):
    before = contents()
    done = run(*arguments.split(), "--json", status=status, **limited(resource.RLIMIT_DATA, 4 << 30))
    assert cause in done.stderr and cause in json.loads(done.stdout)["error"]
    assert contents() == before


@pytest.mark.parametrize(
    "call",
    [
        *(flareless.status, flareless.evaluate, flareless.featurize, flareless.report, flareless.forecast),
        lambda: flareless.ingest("flares", "flares.csv"),
        lambda: flareless.fetch(start="2012-01-01", end="2012-01-02"),
        lambda: flareless.fetch(start="2012-01-01", end="2012-01-02", dry_run=True),
        lambda: flareless.export("records", "x.csv"),
        lambda: flareless.train("x.json"),
        lambda: flareless.verify("forecasts.csv"),
        lambda: flareless.reproduce("jonas"),
        flareless.demo,
    ],
)
def test_a_store_of_a_newer_format_is_left_alone(call):
    Path("store/flareless.json").write_text('{"format": 99}')
    before = contents()
    with pytest.raises(FlarelessError, match=r"format 99.*upgrade flareless"):
        call()
    assert contents() == before


def test_a_read_only_store_gives_results_and_refuses_additions():
    subprocess.run(["chmod", "-R", "a-w", "store"], check=True)
    without_privilege = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)

    def attempt(*arguments):
        return subprocess.run([*without_privilege, *command_line(*arguments)], capture_output=True, text=True)

    for arguments in (("evaluate", "--folds", 3), ("verify", "forecasts.csv"), ("report",)):
        done = attempt(*arguments)
        assert done.returncode == 0 and done.stdout and "not kept for the report" in done.stderr, done.stderr
    assert "lasso" in Path("report.html").read_text()
    done = attempt("ingest", "flares", "flares.csv")
    assert done.returncode == 1 and "is read-only" in done.stderr
    subprocess.run(["chmod", "-R", "u+w", "store"], check=True)


@pytest.mark.parametrize(
    "arguments", ["ingest flares flares.csv", "export dataset forecasts.csv", "train --out model.json"]
)
def test_a_full_disk_leaves_every_file_as_it_was(arguments):
    before = contents()
    assert "cannot write" in run(*arguments.split(), status=1, **limited(resource.RLIMIT_FSIZE, 1000)).stderr
    assert contents() == before


def test_output_that_does_not_arrive_whole_is_an_error():
    def attempt(target, *arguments, **options):
        with open(target, "w") as stdout:
            return subprocess.run(command_line(*arguments), stdout=stdout, stderr=subprocess.PIPE, text=True, **options)

    unbuffered = {"env": os.environ | {"PYTHONUNBUFFERED": "1"}}
    for done in (
        attempt("cut.csv", "forecast", *AT, "--format", "csv", **unbuffered, **limited(resource.RLIMIT_FSIZE, 500)),
        attempt("/dev/full", "status", "--json"),
    ):
        assert done.returncode == 1 and done.stderr.splitlines()[-1].startswith("flareless: [Errno")


def test_links_and_the_home_folder_are_followed(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    os.symlink("real.csv", "link.csv")
    for out in ("link.csv", "~/here.csv"):
        flareless.forecast(at="2011-01-10", out=out)
    assert Path("link.csv").is_symlink() and Path("home/here.csv").read_text() == Path("real.csv").read_text()
    assert Path("real.csv").read_text().startswith("issue_time,harpnum,")
    assert run_json("forecast", *AT, "--out", "too.csv")["forecasts"]
    assert Path("too.csv").read_text() == Path("real.csv").read_text()


def test_damage_inside_a_stored_file_is_never_read_as_values():
    path = min(Path("store/features").iterdir())
    content = path.read_bytes()
    path.write_bytes(content[:20_000] + bytes(100) + content[20_100:])
    with pytest.raises(FlarelessError, match=f"cannot read .*{path.name}.*delete it"):
        flareless.export("features", "out.parquet", features="hmi")


def test_litter_a_broken_cache_and_one_broken_result_stop_nothing(caplog):
    before, part = flareless.status(), next(Path("store/tables/records").iterdir())
    for stray in ("features/desktop.ini", "ledgers/notes.txt", "results/1.json~", f"tables/flares/Copy of {part.name}"):
        Path("store", stray).parent.mkdir(exist_ok=True)
        shutil.copy(part, Path("store", stray))
    next(Path("store/feature_index").iterdir()).write_text("cut")
    assert flareless.status() == before
    Path("store/results/0.json").write_text("{}")
    assert "true skill statistic" in flareless.report().finding and "0.json (it holds no scores)" in caplog.text


def test_a_remembered_status_is_the_same_until_the_store_changes(monkeypatch):
    monkeypatch.setattr(summary_cache, "SLOW_SECONDS", -1)
    first = flareless.status()
    kept = Path("store/status.json").stat().st_mtime_ns
    assert flareless.status() == first and Path("store/status.json").stat().st_mtime_ns == kept
    flareless.ingest("flares", "flares.csv")
    assert flareless.status().flares["count"] == first.flares["count"] + 2
    min(Path("store/features").iterdir()).unlink()
    assert flareless.status().features[0]["rows"] == first.features[0]["rows"] - 256


def test_a_file_name_that_is_not_utf_8_costs_only_its_file():
    os.mkdir("lists")
    for name in (b"lists/caf\xe9.csv", b"lists/good.csv"):
        shutil.copy(b"flares.csv", name)
    result = flareless.ingest("flares", "lists", store="new")
    assert result.counts["flares"] == 2 and result.reasons[0].endswith(r"caf\xe9.csv: its name is not UTF-8; rename it")


def test_commands_at_once_on_one_store_all_count():
    for day in range(1, 5):
        Path(f"{day}.csv").write_text(f"peak,class,region\n2012-01-0{day} 10:00,X1.0,20001\n")
    before = flareless.status()
    commands = [("ingest", "flares", f"{day}.csv") for day in range(1, 5)]
    commands += [("evaluate", "--folds", 3), ("evaluate", "--folds", 4), ("forecast", *AT), ("status",)]
    running = [subprocess.Popen(command_line(*one), stdout=subprocess.DEVNULL) for one in commands]
    assert [one.wait() for one in running] == [0] * len(commands)
    after = run_json("status")
    assert (after["flares"]["count"], after["results"]) == (before.flares["count"] + 4, before.results + 2)


def test_a_table_past_the_limit_of_lines_is_refused_within_little_memory():
    Path("blank.csv").write_bytes(b"HARPNUM,T_REC,USFLUX" + b"\n" * 30_000_000)
    done = run("ingest", "keywords", "blank.csv", status=1, **limited(resource.RLIMIT_DATA, 2 << 30))
    assert "more than 20,000,000 lines" in done.stderr


def test_functions_take_what_python_users_have_at_hand():
    plain = flareless.evaluate("physical", folds=3, seed=1, split="time")
    given = flareless.evaluate(np.array(["physical"]), folds=np.int64(3), seed=np.uint8(1), split="Time")
    assert given.to_pandas().equals(plain.to_pandas()) and len(repr(given)) < 2000
    assert given.to_pandas().loc[("physical", "ridge", "tss"), "mean"] == plain.metrics["tss"]["mean"]
    forecast = flareless.forecast(start=pd.Timestamp("2011-01-03"), end=np.datetime64("2011-01-15"), every=timedelta(1))
    from_frame, from_file = flareless.verify(forecast.to_pandas()), flareless.verify([Path("forecasts.csv")])
    assert [one["metrics"] for one in from_frame.scores] == [one["metrics"] for one in from_file.scores] != []
    assert flareless.ingest("flares", pd.read_csv("flares.csv"), store="new").counts["flares"] == 2
    assert (
        flareless.export("features", "x.parquet", features=["physical:-usflux", "history:*_1h"]).columns == 2 + 24 + 5
    )


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: flareless.evaluate(horizon="24h"), "horizon is '24h'"),
        (lambda: flareless.evaluate(seed=None), "seed is None"),
        (lambda: flareless.evaluate(top=2.5), "top is 2.5"),
        (lambda: flareless.train("x.json", horizon=[]), "--horizon"),
        (lambda: flareless.export("records", None), "out is None"),
        (lambda: flareless.verify(flareless.status()), "paths or data frames"),
        (lambda: flareless.random_filters(10**7, 9, 128), "the limit is"),
        (lambda: flareless.FilterBank(np.ones((1, 3, 3)), pool=(2, 2)), r"pool is \(2, 2\)"),
    ],
)
def test_a_wrong_type_is_a_usage_error(call, cause):
    with pytest.raises(UsageError, match=cause):
        call()
