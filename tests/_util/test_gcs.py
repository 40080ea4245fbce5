"""Outputs on a mock Google Cloud Storage server.

Arrow holds the GIL while `Remote.open` requests an object's content, so a mock in the same process could
never answer. Whatever opens an existing object runs as a command.
"""

import json
import threading

import pytest
from services import MockGcs, ended, started

import sweep
from sweep._util import buckets
from sweep._util.locations import local_copy, locate, read_start, replacing

OUT = "gs://bucket/out"
NO_PAUSES = "from sweep._util import buckets; buckets._RETRY_PAUSES = (0, 0, 0)"


def write(location):
    with replacing(location) as file:
        file.write(b"new")


def download(location):
    with local_copy(location) as file:
        return file.read_bytes()


OPERATIONS = {
    "is_file": lambda location: location.is_file(),
    "glob": lambda location: location.glob("*"),
    "open": lambda location: location.open("rb"),
    "read_bytes": lambda location: location.read_bytes(),
    "read_start": lambda location: read_start(location, 2),
    "download": download,
    "upload": write,
}


def is_token(request):
    return request.path == "/token"


def is_work(request):
    return not is_token(request) and not request.path.endswith(".sweep-probe")


@pytest.fixture
def gcs(monkeypatch, tmp_path):
    """A mock that stands for storage, the token server and the metadata server, with one object."""
    server = MockGcs()
    server.objects["out/file.gz"] = b"old"
    secrets = dict.fromkeys(["client_id", "client_secret", "refresh_token"], "test")
    credentials = tmp_path / "credentials.json"
    credentials.write_text(
        json.dumps({"type": "authorized_user", "token_uri": f"{server.endpoint}/token", **secrets})
    )
    for variable, value in {
        "CLOUD_STORAGE_EMULATOR_ENDPOINT": server.endpoint,
        "GOOGLE_APPLICATION_CREDENTIALS": str(credentials),
        "GCE_METADATA_ROOT": server.address,
        "no_proxy": "*",
        "XDG_STATE_HOME": str(tmp_path / "state"),
    }.items():
        monkeypatch.setenv(variable, value)
    monkeypatch.setattr(buckets, "_RETRY_PAUSES", (0, 0, 0))
    yield server
    server.close()


def test_a_sweep_is_stored_and_read(gcs, command, tmp_path):
    (tmp_path / "grid.toml").write_text('task = "polynomial"\nn_train = 20\nhidden = 3\nepochs = 2\n')
    command("run", "grid.toml", "--out", OUT)
    assert "out/runs.parquet" in gcs.objects
    assert "0 to train" in command("plan", "grid.toml", "--out", OUT).stdout


def test_objects_are_read_written_and_deleted(gcs):
    location = locate(f"{OUT}/file.gz")
    assert location.read_bytes() == b"old"
    assert [read_start(location, size) for size in (2, 9)] == [b"ol", b"old"]
    write(location)
    assert download(location) == b"new"
    location.unlink()
    with pytest.raises(FileNotFoundError):
        location.read_bytes()
    with pytest.raises(sweep.InputError, match="holds no sweep"):
        sweep.load(OUT)


@pytest.mark.parametrize("status", [400, 403, 409, 416])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_any_refusal_is_a_bucket_error(operation, status, gcs):
    gcs.fault = lambda request: is_work(request) and status
    with pytest.raises(buckets.BucketError, match=f"Cannot .* {OUT}/file.gz.*{status}"):
        OPERATIONS[operation](locate(f"{OUT}/file.gz"))


def test_a_bad_request_is_retried(gcs):
    statuses = [400] * 3
    gcs.fault = lambda request: is_work(request) and statuses and statuses.pop()
    assert locate(f"{OUT}/file.gz").read_bytes() == b"old"
    assert not statuses


def test_a_refused_delete_is_the_error_that_a_path_would_raise(gcs):
    gcs.fault = lambda request: request.method == "DELETE" and 400
    with pytest.raises(OSError, match="400"):
        locate(f"{OUT}/file.gz").unlink()


def test_an_object_whose_content_is_refused_gives_no_traceback(gcs, tmp_path):
    gcs.objects["out/manifest.json"] = b"{}"
    gcs.fault = lambda request: is_work(request) and request.args.get("alt") == "media" and 400
    with started("show", OUT, cwd=tmp_path, before=NO_PAUSES) as process:
        assert f"Cannot read {OUT}/manifest.json" in ended(process, status=1)


@pytest.mark.parametrize("status", [400, 401, 404])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_missing_token_is_not_a_missing_object(operation, status, gcs):
    gcs.fault = lambda request: is_token(request) and status
    with pytest.raises(buckets.BucketError, match=r"credentials.*access token"):
        OPERATIONS[operation](locate(f"{OUT}/file.gz"))


def test_a_vm_without_credentials_is_not_told_that_the_folder_is_empty(gcs, monkeypatch, tmp_path):
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    for variable in ("HOME", "APPDATA"):  # where gcloud leaves credentials
        monkeypatch.setenv(variable, str(tmp_path))
    with pytest.raises(buckets.BucketError, match=r"credentials.*access token"):
        sweep.load(OUT)  # the mock, as the metadata server, answers 404


def test_a_damaged_credentials_file_is_named(gcs, tmp_path):
    (tmp_path / "credentials.json").write_text("{}")
    with pytest.raises(buckets.BucketError, match=r"credentials\.json"):
        sweep.load(OUT)


def test_credentials_for_one_prefix_are_enough(gcs):
    gcs.fault = lambda request: not is_token(request) and "/out/" not in request.path and 403
    assert locate(f"{OUT}/file.gz").read_bytes() == b"old"


@pytest.mark.parametrize("silent", ["/token", "/storage"])
def test_a_command_gives_up_on_a_silent_server_and_exits(silent, gcs, tmp_path):
    release = threading.Event()
    gcs.fault = lambda request: request.path.startswith(silent) and release.wait() and 400
    before = f"{NO_PAUSES}; buckets._PROBE_TIMEOUT = 0.1"
    try:
        with started("show", OUT, cwd=tmp_path, before=before) as process:
            assert "no answer in 0.1 s" in ended(process, status=1)
    finally:
        release.set()
