import re

import pandas as pd
import pytest

SMALL = """
n_train = 20
n_test = 20
epochs = 2
seeds = 3
hidden = 3
optimizer = "sgd"
batch_size = 2
[axes]
task = ["polynomial", "multifrequency"]
[axes."[red]pace"]
"[bold]slow[/x] :smile:" = { learning_rate = 0.01 }
wild = { learning_rate = 1e25 }
"""


def test_init_plan_run_show(command, tmp_path):
    assert "sweep run mine.toml" in command("init", "mine").stdout
    assert "exists already" in command("init", "mine.toml", status=2).stderr
    small = ["mine.toml", "epochs=2", "size=small"]
    assert "72: 0 done, 72 to train" in command("plan", *small).stdout
    assert not (tmp_path / "outputs").exists()

    done = command("run", *small)
    assert "72 runs in 9 cells" in done.stderr and "\x1b" not in done.stderr + done.stdout
    assert done.stdout.rstrip().endswith("mine") and "Ranked on test rows" in done.stdout
    assert "72 done, 0 to train" in command("plan", *small).stdout
    assert "Trained 0 runs" in command("run", *small).stdout

    runs = pd.read_parquet(tmp_path / "outputs/mine/runs.parquet").query("learning_rate > 0.005")
    means = runs.groupby("activation")["train_loss"].mean().sort_values()
    shown = command(
        "show",
        "outputs/mine",
        "--by",
        "activation",
        "--metric",
        "train_loss",
        "--where",
        "learning_rate > 0.005",
    )
    assert re.findall(r"^(\w+) +16 +0 +([\d.]+)", shown.stdout, re.M) == [
        (k, f"{v:#.4g}") for k, v in means.items()
    ]
    assert "also keeps 72 runs of other grids" in command("run", "mine.toml", "epochs=1", "size=small").stdout


def test_show_ranks_each_data_set_and_keeps_text_as_text(command, tmp_path):
    (tmp_path / "g.toml").write_text(SMALL)
    shown = command("run", "g.toml").stdout
    assert "test_rmse" in shown and "test_accuracy" in shown and "[red]pace" in shown
    rows = re.findall(r"^(\[bold\]slow\[/x\] :smile:|wild) +3 +(\d)", shown, re.M)
    assert [name[-4:] for name, _ in rows] == ["ile:", "wild"] * 2
    assert rows[1][1] == "3"
    for options, message in [
        (["--by", "pase"], "--by: there is no column"),
        (["--metric", "rmse"], "Did you mean"),
        (["--where", "nothing > 1"], "Write a condition"),
        (["--where", "seed + 1"], "not a condition"),
        (["--where", "seed > 9"], "no run matches"),
    ]:
        assert message in command("show", "outputs/g", *options, status=2).stderr


def test_show_says_when_rows_cannot_be_compared(command, tmp_path):
    (tmp_path / "g.toml").write_text(
        'task = "polynomial"\nepochs = 0\n[axes]\nn_test = [0, 9]\nscale = ["minmax", "standard"]\n'
        "[axes.size]\nfew = { hidden = 1, seeds = 2 }\nmany = { hidden = 2, seeds = 3 }\n"
    )
    shown = command("run", "g.toml").stdout
    assert re.findall(r"^\w+_rmse", shown, re.M) == ["train_rmse", "test_rmse"]
    assert "Some rows lack seeds or folds" in shown
    for metric, is_comparable in [("test_rmse", True), ("test_loss", False)]:
        shown = command("show", "outputs/g", "--by", "scale", "--metric", metric).stdout
        assert ("not a ranking" not in shown) == is_comparable and "same seeds" not in shown
    assert "also keeps 20 runs" in command("plan", "g.toml", "epochs=1").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "harra"], "The shipped grids are hara and pomerat"),
        (["run", "hara", "epoch=1"], 'hara.toml: override epoch: unknown setting. Did you mean "epochs"?'),
        (["run", "hara", "--device", "abacus"], "Choose from: cpu, gpu, tpu"),
        (["run", "hara", "--workers", "0"], "workers: expected a whole number"),
        (["show", "."], "holds no sweep"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(arguments, message, command, tmp_path):
    assert message in command(*arguments, status=2).stderr
    assert not list(tmp_path.iterdir())
