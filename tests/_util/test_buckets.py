"""Outputs and tables on a mock S3 server."""

import itertools
import json
import os
import sys
from pathlib import Path, PurePosixPath
from unittest import mock

import pandas as pd
import pyarrow.fs
import pytest
from services import MockS3
from tables import customers

import sweep
from sweep._util import buckets
from sweep._util.locations import locate, read_start, replacing
from sweep.store import writer

GRID = {
    "task": "polynomial",
    "n_train": 20,
    "n_test": 10,
    "hidden": 3,
    "seeds": 2,
    "axes": {"epochs": [1, 2, 3]},
}


def run(out, grid=GRID, **options):
    return sweep.run(grid, out=out, progress=False, **options)


def put(url, content):
    with replacing(locate(url)) as file:
        file.write(content)


def is_part_upload(method, path):
    return method in ("PUT", "POST") and "/parts/runs-" in path


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(buckets, "_RETRY_PAUSES", (0, 0, 0))
    monkeypatch.setattr(buckets, "_OUTAGE_PAUSE", 0)


@pytest.fixture(autouse=True)
def no_inherited_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def proxy(s3, monkeypatch):
    """A server that stands for a proxy, which no variable names yet. It records each request and refuses."""
    for variable in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(variable)
    server = MockS3()
    server.refuses = lambda *_: True
    yield server
    server.close()


@pytest.mark.parametrize("name", ["churn.csv", "churn.parquet"])
def test_a_table_in_a_bucket_gives_the_runs_of_a_local_one(name, s3, tmp_path):
    frame = customers()
    grid = {"target": "churn", "epochs": 2}
    url = f"{s3.url}/in/{name}"
    put(url, frame.to_csv(index=False).encode() if "csv" in name else frame.to_parquet())
    remote = run(tmp_path, grid, data=url)
    local = run(tmp_path, grid, data=frame)
    assert remote["data"][0] == url
    pd.testing.assert_frame_equal(remote.drop(columns="data"), local.drop(columns="data"))
    with pytest.raises(sweep.InputError, match=f"no such file. It was looked for at {s3.url}/none.csv"):
        run(tmp_path, grid, data=f"{s3.url}/none.csv")


def test_every_command_works_on_a_bucket(s3, command, tmp_path):
    data, out = f"{s3.url}/churn.csv", f"{s3.url}/out/"
    put(data, customers().to_csv(index=False).encode())
    command("init", "sub/churn", "--data", data, "--target", "churn")
    command("run", "sub/churn.toml", "epochs=2", "hidden=3,4", "--out", out)
    assert "0 to train" in command("plan", "sub/churn.toml", "epochs=2", "hidden=3,4", "--out", out).stdout
    assert "hidden" in command("compare", out, "hidden", "--tune", "learning_rate,weight_decay").stdout
    command("predict", out, data, "--out", f"{s3.url}/predicted.csv")
    assert locate(f"{s3.url}/predicted.csv").read_bytes().count(b"\n") == 121
    assert "would be lost" in command("predict", out, data, "--out", data, status=2).stderr
    assert sweep.export(out, f"{s3.url}/model.onnx").path.exists()
    old = f"{out}report-figures/old.png"
    put(old, b"Software\0sweep report, old.png")
    report = sweep.report(out)
    assert locate(f"{out}report.html").read_bytes().decode() == report.html
    assert all(figure.exists() for figure in report.figures) and not locate(old).exists()
    assert len(sweep.load(out, "curves")) == 2 * len(sweep.load(out))
    assert [path.name for path in tmp_path.iterdir() if path.name != "state"] == ["sub"]


def test_a_failed_upload_is_retried(s3):
    attempts = itertools.count()
    s3.refuses = lambda *request: is_part_upload(*request) and next(attempts) < 3
    assert len(run(s3.url)) == 6 and next(attempts) > 3


@pytest.mark.parametrize("size", [0, 10, 21 << 20])
def test_an_upload_that_fails_at_any_request_raises_and_leaves_the_old_object(size, s3):
    url = f"{s3.url}/runs.parquet.gz"
    put(url, b"old")
    for n_answered in itertools.count():
        requests = itertools.count()
        s3.refuses = lambda method, _: method in ("PUT", "POST") and next(requests) >= n_answered  # noqa: B023
        try:
            put(url, b"x" * size)
            break
        except buckets.BucketError:
            assert locate(url).read_bytes() == b"old"
    assert n_answered == (1 if size < 100 else 5) and locate(url).read_bytes() == b"x" * size


def test_reads_are_retried_too(s3):
    runs = run(s3.url)
    requests = itertools.count()
    s3.refuses = lambda *_: next(requests) % 7 == 0
    pd.testing.assert_frame_equal(sweep.load(s3.url), runs)


def test_a_stop_does_not_wait_for_a_bucket_that_fails(s3, monkeypatch, tmp_path, caplog):
    def train_and_stop(*arguments, train=sweep.runtime.scheduler.train):
        train(*arguments)
        monkeypatch.setattr(buckets, "_RETRY_PAUSES", (1e6,))
        s3.refuses = lambda *_: True
        raise KeyboardInterrupt

    monkeypatch.setattr(writer, "_FIRST_INTERVAL", 1e6)
    monkeypatch.setattr(writer, "_LONGEST_INTERVAL", 1e6)
    monkeypatch.setattr(sweep.runtime.scheduler, "train", train_and_stop)
    with pytest.raises(KeyboardInterrupt):
        run(s3.url)
    [waiting] = tmp_path.glob("state/**/*.parquet")
    assert len(pd.read_parquet(waiting)) == 6 and "Finished runs wait in" in caplog.text


def test_nothing_trains_without_a_place_for_unsent_runs(s3, tmp_path):
    (tmp_path / "state").touch()
    with pytest.raises(sweep.SweepError, match="Set XDG_STATE_HOME"):
        run(s3.url)
    assert not locate(s3.url).glob("*")


def test_training_goes_on_through_an_outage(s3, monkeypatch, caplog):
    monkeypatch.setattr(writer, "_FIRST_INTERVAL", 0)
    s3.refuses = lambda *request: is_part_upload(*request) and "keeps trying" not in caplog.text
    assert len(run(s3.url)) == 6 and "keeps trying" in caplog.text


def test_runs_that_cannot_be_sent_are_kept_for_the_next_command(s3, tmp_path, monkeypatch):
    s3.refuses = is_part_upload
    monkeypatch.setattr(buckets, "_LONGEST_OUTAGE", 0)
    with pytest.raises(sweep.SweepError, match=r"(?s)Cannot write s3://.*Finished runs wait in"):
        run(s3.url)
    s3.refuses = lambda *_: False
    assert sweep.load(s3.url).empty
    monkeypatch.setattr(sweep.runtime.scheduler, "train", None)
    assert len(run(s3.url)) == 6
    assert not list(tmp_path.glob("state/**/*.parquet"))


def test_a_part_that_cannot_be_fetched_is_an_error_and_not_a_gap(s3):
    run(s3.url)
    s3.refuses = lambda method, path: method == "GET" and "/parts/runs-" in path
    with pytest.raises(sweep.SweepError, match="Cannot read s3://"):
        sweep.load(s3.url)


def test_a_damaged_part_is_retrained(s3, caplog):
    runs = run(s3.url)
    part = locate(f"{s3.url}/parts").glob("runs-*")[0]
    put(str(part), part.read_bytes()[:-20])
    pd.testing.assert_frame_equal(run(s3.url), runs)
    assert f"{part} is damaged" in caplog.text


def test_messages(s3, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put(f"{s3.url}/theirs/runs.parquet", b"")
    for out, message in [
        (f"{s3.url}/theirs", "would be overwritten"),
        (f"{s3.url}/theirs/runs.parquet", "is a file"),
        (f"{s3.url}-absent/out", "Check the bucket's name"),
        (Path(f"{s3.url}/out"), "needs two slashes"),
        ("s3://key:secret@bucket/out", "^(?!.*secret).*credentials"),
        ("s3:///out", "s3://BUCKET/NAME"),
    ]:
        with pytest.raises(sweep.SweepError, match=message):
            run(out)
    with pytest.raises(sweep.InputError, match="holds no sweep"):
        sweep.load(f"{s3.url}/nothing")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_failed_read_of_the_start_of_an_object_is_retried_and_then_named(s3):
    url = f"{s3.url}/file"
    put(url, b"content")
    refusals = [True] * 3
    s3.refuses = lambda method, path: method == "GET" and refusals and refusals.pop()
    assert read_start(locate(url), 4) == b"cont"
    assert not refusals
    s3.refuses = lambda method, path: method == "GET"
    with pytest.raises(buckets.BucketError, match=f"Cannot read {url}"):
        read_start(locate(url), 4)


@pytest.mark.parametrize("prefix", ["", "http://", "http://user:secret@"])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_requests_go_to_the_proxy(scheme, prefix, s3, proxy, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{scheme}://{s3.address}")
    monkeypatch.setenv(f"{scheme.upper()}_PROXY", prefix + proxy.address)
    s3.requests.clear()
    with pytest.raises(buckets.BucketError):
        locate(s3.url).glob("*")
    assert not s3.requests
    assert proxy.requests[0]["HTTP_HOST"] == s3.address
    assert ("HTTP_PROXY_AUTHORIZATION" in proxy.requests[0]) == ("secret" in prefix)


def test_a_host_in_no_proxy_is_reached_directly(s3, proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.endpoint)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    put(f"{s3.url}/file", b"content")
    assert locate(f"{s3.url}/file").read_bytes() == b"content"
    assert not proxy.requests


@pytest.mark.parametrize("no_proxy", ["", ".amazonaws.com"])
def test_the_region_is_looked_up_only_without_a_proxy(no_proxy, s3, proxy, monkeypatch):
    monkeypatch.setattr(pyarrow.fs, "S3FileSystem", mock.Mock())
    monkeypatch.setattr(pyarrow.fs, "resolve_s3_region", lambda bucket: "eu-west-1")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("HTTPS_PROXY", proxy.endpoint)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    locate(s3.url)
    options = pyarrow.fs.S3FileSystem.call_args.kwargs
    expected = ("eu-west-1", None) if no_proxy else (None, proxy.endpoint)
    assert (options["region"], options["proxy_options"]) == expected


@pytest.mark.parametrize("prefix", ["socks5://user:secret@", "http://user:secret word@"])
def test_an_unusable_proxy_is_refused_without_its_password(prefix, s3, proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", prefix + proxy.address)
    with pytest.raises(sweep.InputError, match=r"^(?!.*secret).*http://HOST:PORT"):
        locate(s3.url)


ROLE = "role_arn = arn:aws:iam::123456789012:role/train\n"


@pytest.mark.parametrize(
    ("file", "content", "variables", "named"),
    [
        ("config", f"[default]\n{ROLE}", {}, "default"),
        ("config", f"[profile lab]\n{ROLE}", {"AWS_PROFILE": "lab"}, "lab"),
        ("credentials", f"[lab]\n{ROLE}", {"AWS_PROFILE": "lab"}, "lab"),
        ("config", f"[profile lab]\n{ROLE}", {}, None),
        ("config", f"[default]\n{ROLE}", {"AWS_ACCESS_KEY_ID": "test"}, None),
        ("config", f"[default]\n{ROLE}web_identity_token_file = token", {}, None),
        ("config", "not a config file", {}, None),
    ],
)
def test_a_refusal_names_the_role_profile_in_use(file, content, variables, named, tmp_path, monkeypatch):
    (tmp_path / file).write_text(content)
    for variable in ("AWS_ACCESS_KEY_ID", "AWS_PROFILE"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    filesystem = mock.Mock()  # a real one might ask Amazon for the role
    filesystem.get_file_info.side_effect = OSError("ACCESS_DENIED")
    with pytest.raises(buckets.BucketError, match="ACCESS_DENIED") as caught:
        buckets.Remote("s3", PurePosixPath("bucket/out"), filesystem).glob("*")
    assert ("role_arn" in str(caught.value)) == (named is not None)
    assert (f'export-credentials --profile {named}"' in str(caught.value)) == (named is not None)


def test_the_advice_for_a_role_profile_gives_signed_requests(s3, command, tmp_path, monkeypatch):
    keys = tmp_path / "keys.json"
    keys.write_text(json.dumps({"Version": 1, "AccessKeyId": "exported", "SecretAccessKey": "test"}))
    (tmp_path / "export.py").write_text(f"print(open({str(keys)!r}).read())")
    config = tmp_path / "config"
    config.write_text(f"[profile sweep]\ncredential_process = {sys.executable} export.py\n")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_PROFILE", "sweep")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "absent"))
    assert "holds no sweep" in command("show", s3.url, status=2).stderr
    assert "Credential=exported/" in s3.requests[-1]["HTTP_AUTHORIZATION"]
