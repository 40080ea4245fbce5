"""Disks that fail, folders that are damaged or shared, and machines that are small."""

import errno
import json
import os
import shutil
import subprocess
import sys
import time

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from services import ended, started

import sweep
from sweep._util import memory
from sweep.planning import planner
from sweep.runtime import launch, scheduler
from sweep.runtime.workers import pool
from sweep.store import Folder, publishing, tables, writer

GRID = {"task": "polynomial", "n_train": 20, "n_test": 10, "hidden": 3, "seeds": 2}
GRID |= {"axes": {"epochs": [3, 1, 2]}}
TEXT = 'task = "polynomial"\nn_train = 20\nn_test = 10\nepochs = 1\nhidden = 3\n'


def run(out, **overrides):
    return sweep.run(GRID, overrides, out=out, progress=False)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def check_whole(out, like):
    for name in ("runs.parquet", "curves.parquet"):
        pd.testing.assert_frame_equal(pd.read_parquet(out / name), pd.read_parquet(like / name))
    assert Folder(out).read_manifest()["grid"] == Folder(like).read_manifest()["grid"]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    run(out)
    return out


@pytest.fixture
def out(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "out")


@pytest.fixture(autouse=True)
def own_state(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


def forbid_training(monkeypatch):
    monkeypatch.setattr(scheduler, "train", None)


def fill_disk(monkeypatch, folder):
    """From now on, nothing under `folder` reaches the disk."""

    def sync(descriptor, real=os.fsync):
        if any(os.path.samestat(os.fstat(descriptor), path.stat()) for path in folder.rglob("*.tmp")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(descriptor)

    monkeypatch.setattr(os, "fsync", sync)


@pytest.mark.parametrize("interval", [0, 1e6], ids=["while training", "at the end"])
def test_runs_that_a_full_disk_refuses_are_kept_for_the_next_command(interval, whole, tmp_path, monkeypatch):
    out = tmp_path / "out"
    finished = []
    with monkeypatch.context() as patch:

        def add(self, results, real=writer.Writer.add):
            fill_disk(patch, out)
            finished.extend(results.names.seeds)
            real(self, results)

        patch.setattr(writer.Writer, "add", add)
        patch.setattr(writer, "_FIRST_INTERVAL", interval)
        patch.setattr(writer, "_LONGEST_INTERVAL", interval)
        with pytest.raises(sweep.SweepError, match=r"(?s)No space left.*Free some.*Finished runs wait in"):
            run(out)
    assert sweep.load(out).empty and not list(out.rglob("*.tmp"))
    out = out.rename(tmp_path / "on a larger disk")
    assert len(sweep.run(GRID, out=out, shard="0/1000", progress=False)) >= len(finished) > 0
    run(out)
    check_whole(out, whole)
    assert len(tables.stored_ids(Folder(out))) == 6 and not contents(tmp_path / "state")


@pytest.mark.skipif(os.name != "posix", reason="needs resource limits")
def test_a_write_that_is_cut_short_leaves_the_old_files(command, tmp_path):
    (tmp_path / "grid.toml").write_text(TEXT)
    command("run", "grid.toml", "--out", "out")
    before = contents(tmp_path / "out/parts")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))"
    with started("run", "grid.toml", "seeds=2000", "--out", "out", cwd=tmp_path, before=limit) as process:
        assert "File too large. Free some space" in ended(process, 1)
    assert before.items() <= contents(tmp_path / "out/parts").items()
    assert len(pd.read_parquet(tmp_path / "out/runs.parquet")) >= 1 and not list(tmp_path.rglob("*.tmp"))


@pytest.mark.skipif(os.name != "posix", reason="needs permission bits")
def test_a_read_only_folder_can_be_read_and_is_refused_before_training(out, tmp_path):
    is_root = os.geteuid() == 0
    if is_root and not shutil.which("setpriv"):
        pytest.skip("root can write anywhere")
    prefix = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if is_root else []
    (tmp_path / "grid.toml").write_text(TEXT)

    def command(*arguments):
        line = [*prefix, sys.executable, "-m", "sweep", *arguments]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)

    for path in (out / "parts", out):
        path.chmod(0o555)
    assert "6 of 6 runs finished" in command("show", "out").stdout
    done = command("run", "grid.toml", "seeds=3", "--out", "out")
    assert done.returncode == 1 and done.stderr.startswith("Error: Cannot write out/parts: Permission denied")
    assert "Make it writable or choose another place" in done.stderr


def test_a_folder_below_a_file_is_refused(tmp_path, monkeypatch):
    (tmp_path / "parts").write_text("mine")
    forbid_training(monkeypatch)
    for out in (tmp_path, tmp_path / "parts/out"):
        with pytest.raises(sweep.SweepError, match="choose another place"):
            run(out)
    assert list(contents(tmp_path).values()) == [b"mine"]


def test_other_files_in_the_folder_are_never_touched(whole, tmp_path):
    names = ["a.txt", ".a.tmp", ".sweep-notes.tmp", "parts/a.parquet", "parts/runs-1.parquet"]
    for name in [*names, "checkpoints/state-best.parquet"]:
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(name)
        os.utime(path, (0, 0))
    theirs = contents(tmp_path)
    run(tmp_path)
    check_whole(tmp_path, whole)
    assert theirs.items() <= contents(tmp_path).items()


def test_what_a_killed_command_was_writing_is_deleted_once_it_is_old(out):
    old, recent = (out / f"parts/.sweep-{digit * 32}.tmp" for digit in "ab")
    for path, age in [(old, 7200), (recent, 60)]:
        path.touch()
        os.utime(path, (time.time() - age,) * 2)
    run(out)
    assert list(out.rglob("*.tmp")) == [recent]


@pytest.mark.parametrize("pattern", ["runs.parquet", "curves.parquet", "manifest.json", "parts/grid-*"])
@pytest.mark.parametrize("remains", [None, b"", b'[1, "PAR1"]'], ids=["deleted", "empty", "overwritten"])
def test_any_file_but_the_runs_is_rebuilt_without_training(pattern, remains, out, whole, monkeypatch):
    [path] = out.glob(pattern)
    path.unlink() if remains is None else path.write_bytes(remains)
    if pattern.startswith("parts"):
        with pytest.raises(sweep.InputError, match="Run the grid again; no stored run retrains"):
            sweep.load(out)
    else:
        pd.testing.assert_frame_equal(sweep.load(out), sweep.load(whole))
    forbid_training(monkeypatch)
    run(out)
    check_whole(out, whole)
    assert Folder(out).read_manifest() == Folder(whole).read_manifest()


def test_tables_whose_parts_have_gone_are_not_overwritten(out):
    shutil.rmtree(out / "parts")
    before = contents(out)
    with pytest.raises(sweep.InputError, match="would be overwritten"):
        run(out)
    with pytest.raises(sweep.InputError, match=r"read runs\.parquet with pandas"):
        sweep.load(out)
    assert contents(out) == before


def test_a_stray_file_with_the_name_of_a_part_is_skipped(out, whole, caplog):
    strays = [out / f"parts/{kind}-{'9' * 20}-{n}.parquet" for kind in ("runs", "grid") for n in range(2)]
    for path in strays[::2]:
        pq.write_table(pa.table({"run_id": [1.5]}), path)
    shutil.copy(next(whole.glob("parts/grid-*")), strays[1])
    shutil.copy(next(whole.glob("parts/runs-*")), strays[3])
    pd.testing.assert_frame_equal(run(out), sweep.load(whole))
    assert all(f"{path.name} is damaged" in caplog.text for path in strays)


@pytest.mark.parametrize("column", ["test_rmse", "curve.train_loss", "model.weights"])
def test_runs_whose_values_are_damaged_train_again(column, out, whole):
    path = min(out.glob("parts/runs-*"))
    group = pq.read_metadata(path).row_group(0)
    chunks = map(group.column, range(group.num_columns))
    [chunk] = [chunk for chunk in chunks if chunk.path_in_schema.startswith(column)]
    content = bytearray(path.read_bytes())
    content[chunk.data_page_offset + chunk.total_compressed_size - 1] ^= 1
    path.write_bytes(content)
    assert sweep.plan(GRID, out=out).n_missing == group.num_rows
    for run_id in run(out)["run_id"]:
        assert sweep.model(out, run_id).predict([1]) == sweep.model(whole, run_id).predict([1])
    check_whole(out, whole)


@given(st.data())
def test_a_part_with_a_damaged_footer_is_skipped_or_read_as_it_was(whole, tmp_path_factory, data):
    path = data.draw(st.sampled_from([min(whole.glob(f"parts/{kind}-*")) for kind in ("runs", "grid")]))
    content = bytearray(path.read_bytes())
    footer = int.from_bytes(content[-8:-4], "little") + 8
    draw = data.draw(st.randoms(use_true_random=True))
    content[-draw.randint(1, footer)] ^= 1 << draw.randrange(8)
    copy = tmp_path_factory.mktemp("damaged") / path.name
    copy.write_bytes(content)
    store = Folder(whole).runs if path.name.startswith("runs") else Folder(whole)._grids
    try:
        damaged = store.read(copy)
        intact = store.read(path)
    except sweep.InputError as error:
        assert "format version" in str(error)
    else:
        if damaged is not None:
            assert damaged.to_pydict() == intact.to_pydict()
            assert store.metadata(damaged) == store.metadata(intact)


def test_a_moved_folder_loads_resumes_and_predicts(out, whole, tmp_path, monkeypatch):
    (tmp_path / "far away").mkdir()
    moved = out.rename(tmp_path / "far away/é [1]")
    forbid_training(monkeypatch)
    run_id = run(moved)["run_id"][0]
    check_whole(moved, whole)
    assert sweep.model(moved, run_id).predict([1]) == sweep.model(whole, run_id).predict([1])


def test_a_folder_that_is_moved_during_a_sweep_is_noticed(out, tmp_path, monkeypatch):
    def move_and_train(*arguments, train=scheduler.train):
        out.rename(tmp_path / "moved")
        train(*arguments)

    with monkeypatch.context() as patch, pytest.raises(sweep.SweepError, match="has lost 6 runs"):
        patch.setattr(scheduler, "train", move_and_train)
        run(out, seeds=3)
    shutil.copytree(out / "parts", tmp_path / "moved/parts", dirs_exist_ok=True)
    forbid_training(monkeypatch)
    assert len(run(tmp_path / "moved", seeds=3)) == 9


def test_a_manifest_of_a_newer_format_is_refused_and_nothing_is_written(out):
    (out / "manifest.json").write_text(json.dumps({"format_version": 3}))
    before = contents(out)
    for action in (run, sweep.load, sweep.model, sweep.report):
        with pytest.raises(sweep.InputError, match=r"format version 3.*Install a newer sweep"):
            action(out)
    assert contents(out) == before


def test_the_manifest_names_what_trained_the_runs(out, monkeypatch):
    then = Folder(out).read_manifest()
    monkeypatch.setattr(launch, "origin_here", lambda _: {"device": "abacus", "versions": {"jax": "9.9"}})
    run(out)
    assert Folder(out).read_manifest() == then
    run(out, seeds=3)
    now = Folder(out).read_manifest()
    assert now["versions"]["jax"] == f"{then['versions']['jax']}, 9.9"
    assert now["devices"] == [*then["devices"], "abacus"]


@pytest.mark.parametrize("step", ["_find_parts", "_read_curves", "manifest_bytes"])
def test_a_command_that_is_overtaken_by_another_grid_leaves_that_one_whole(step, out, tmp_path, monkeypatch):
    def overtaken(*arguments):
        monkeypatch.undo()
        run(out, epochs=4)
        return getattr(publishing, step)(*arguments)

    run(tmp_path / "other", epochs=4)
    monkeypatch.setattr(publishing, step, overtaken)
    assert run(out)["epochs"].tolist() == [3, 3, 1, 1, 2, 2]
    check_whole(out, tmp_path / "other")
    pd.testing.assert_frame_equal(sweep.load(out), sweep.load(tmp_path / "other"))


@pytest.mark.parametrize("changes", [{}, {"epochs": 4}], ids=["nothing to train", "before training"])
def test_ctrl_c_between_two_tables_leaves_both_of_one_grid(changes, out, monkeypatch):
    def interrupted(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    run(out, epochs=0)
    monkeypatch.setattr(publishing, "_read_curves", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(out, **changes)
    runs, curves = (pd.read_parquet(out / f"{name}.parquet") for name in ("runs", "curves"))
    assert set(runs["run_id"]) == set(curves["run_id"]) and len(runs) == (0 if changes else 6)


def test_a_sweep_goes_on_when_its_progress_cannot_be_written(tmp_path):
    (tmp_path / "grid.toml").write_text(TEXT)
    with started("run", "grid.toml", "--out", "out", cwd=tmp_path) as process:
        process.stderr.close()
        assert "Trained 1 run" in process.stdout.read()


@pytest.mark.parametrize("second", ["seeds=40", "epochs=2"], ids=["the same grid", "another"])
def test_two_commands_at_once(second, tmp_path):
    (tmp_path / "grid.toml").write_text(f"{TEXT}seeds = 40")
    line = ["run", "grid.toml", "--out", "out", "--workers", 1]
    with started(*line, cwd=tmp_path) as one, started(*line, second, cwd=tmp_path) as other:
        assert all("40 of 40 runs finished" in ended(process) for process in (one, other))
    runs, curves = (pd.read_parquet(tmp_path / f"out/{name}.parquet") for name in ("runs", "curves"))
    pd.testing.assert_frame_equal(runs, sweep.load(tmp_path / "out"))
    assert curves["run_id"].tolist() == runs["run_id"].repeat(runs["epochs"]).tolist()
    every = sweep.load(tmp_path / "out", all=True)
    assert every["run_id"].is_unique and len(every) == (40 if "seeds" in second else 80)


def test_curves_are_the_same_however_few_fit_in_memory(out, whole, monkeypatch):
    monkeypatch.setattr(publishing, "_MAX_CURVE_BYTES", 200)
    monkeypatch.setattr(publishing, "_ROWS_PER_GROUP", 2)
    run(out)
    check_whole(out, whole)
    assert pq.read_metadata(out / "curves.parquet").num_row_groups > 3


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"memory.max": 3000}, 3000),
        ("0::/job/step", {"job/memory.max": 2000, "job/step/memory.max": "max"}, 2000),
        ("4:memory:/docker/abc\n1:cpu:/", {"memory/memory.limit_in_bytes": 1000}, 1000),
        ("0::/mine", {"other/memory.max": 5, "mine/memory.max": 1 << 62}, None),
        (None, {}, None),
    ],
)
def test_memory_is_the_tightest_limit_of_the_container_or_job(groups, files, expected, tmp_path):
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert memory.machine_memory(tmp_path) == (expected or memory.psutil.virtual_memory().total)


def test_a_plan_keeps_to_the_cores_and_memory_that_it_is_given(tmp_path, monkeypatch):
    def plan(limit, **options):
        for module in (pool, planner):
            monkeypatch.setattr(module, "machine_memory", lambda: int(limit))
        return sweep.plan("hara", out=tmp_path, device="cpu", **options)

    assert plan(1e12, workers=8).workers == 8
    tight = plan(1.7e9, workers=8)
    assert tight.workers == 3 and tight.memory < 1.7e9
    with pytest.raises(sweep.InputError, match=r"need about 1\.3 GB of memory, and there are 1\.0 GB"):
        plan(1e9, overrides={"seeds": 21_000})
    with pytest.raises(sweep.InputError, match=r"for it.+Lower hidden"):
        sweep.plan({"task": "polynomial", "hidden": "5000x5000"}, out=tmp_path, device="cpu")
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # loky, which also reads a container's share
    assert plan(1e12).workers == 1
