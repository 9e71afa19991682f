"""`muster checkpoint`, with the paths, names and options that people type."""

import json
import os
import shutil
import stat
import subprocess
import time

import numpy as np
import pytest

import muster


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def store(worker, tmp_path):
    return worker.store("s", str(tmp_path / "B"))


@pytest.fixture
def save(worker, group, store):
    def run(name, arrays=None, into=store):
        arrays = arrays or {"v": np.ones(4, "float32"), "w": np.ones(4, "float32")}
        with worker.state("model", arrays) as state:
            group.save(into, name, state, data=name).wait()

    return run


def command(*arguments, status=0, cwd=None):
    line = ["muster", "checkpoint", *arguments]
    done = subprocess.run(line, capture_output=True, text=True, cwd=cwd, umask=0o022, timeout=60)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def damage(folder):
    (path,) = folder.glob("*/*.safetensors")
    path.write_bytes(path.read_bytes()[:-1] + b"\1")


@pytest.mark.parametrize("mode", [0o700, 0o2770])
def test_export_keeps_a_folders_mode_and_group(save, tmp_path, mode):
    save("c")
    out = tmp_path / "out"
    out.mkdir()
    os.chown(out, -1, 1 if os.getuid() == 0 else max([os.getgid(), *os.getgroups()]))
    out.chmod(mode)
    before = out.stat()
    command("export", "B", "--to", "out", "--shard-size", "16")
    assert (out.stat().st_mode, out.stat().st_gid) == (before.st_mode, before.st_gid)
    assert [each.name[:5] for each in out.iterdir()] == ["model"] * 3
    if mode & stat.S_ISGID:
        assert {each.stat().st_gid for each in out.iterdir()} == {before.st_gid}


@pytest.mark.parametrize("to", ["out", "out/x/y", "out//x/", "out/."])
def test_export_makes_private_folders(save, tmp_path, to):
    save("c")
    command("export", "B", "--to", to)
    assert os.listdir(to) == ["model.safetensors"]
    assert {stat.S_IMODE(each.stat().st_mode) for each in tmp_path.glob("out/**/")} == {0o700}


@pytest.mark.parametrize("to", [".", "../link", "../link/"])
def test_export_fills_an_empty_folder_by_any_path(save, tmp_path, to):
    save("c")
    out = tmp_path / "out"
    out.mkdir()
    (tmp_path / "link").symlink_to("out")
    before = out.stat()
    command("export", "../B", "--to", to, cwd=out)
    assert os.listdir(out) == ["model.safetensors"] and os.path.samestat(before, out.stat())
    assert (tmp_path / "link").is_symlink()


@pytest.mark.parametrize("to", ["", "file", "file/x", "nowhere", "nowhere/", "nowhere/x", "loop"])
def test_export_refuses_a_path_before_it_loads(save, tmp_path, to):
    save("c")
    damage(tmp_path / "B" / "c")
    (tmp_path / "file").touch()
    (tmp_path / "nowhere").symlink_to("absent")
    (tmp_path / "loop").symlink_to("loop")
    assert "corrupt" not in command("export", "B", "--to", to, status=1)
    assert sorted(os.listdir()) == ["B", "file", "loop", "nowhere"]


def test_a_failed_export_leaves_a_folder_empty(save, tmp_path):
    save("c")
    damage(tmp_path / "B" / "c")
    os.mkdir("out")
    assert "corrupt" in command("export", "B", "--to", "out", status=1)
    assert os.listdir("out") == [] and sorted(os.listdir()) == ["B", "out"]


def test_prune_keeps_the_newest_by_number_and_by_time(worker, store, save, tmp_path):
    old = worker.store("old", str(tmp_path / "old"))
    for name, into in [*((f"pre-{i}", old) for i in range(5)), ("ft-0", store), ("ft-1", store)]:
        save(name, into=into)
        time.sleep(0.002)  # times are in milliseconds
    for name in ("pre-0", "pre-3", "pre-4"):
        shutil.copytree(f"old/{name}", f"B/{name}")
    command("prune", "B", "--keep", "9")
    assert store.checkpoints() == ["pre-0", "ft-0", "ft-1", "pre-3", "pre-4"]
    command("prune", "B", "--keep", "2")
    assert store.checkpoints() == ["ft-0", "ft-1", "pre-3", "pre-4"]
    assert 'kept "ft-1"' in command("prune", "B", "--keep", "1")
    assert store.checkpoints() == ["ft-1", "pre-4"]


def exported(folder):
    (state,) = json.loads(command("show", ".", folder, "--json"))["states"]
    return {each["name"]: each["dtype"] for each in state["arrays"]}


@pytest.mark.parametrize(
    ("prefix", "names"),
    [("model", ["head.w"]), ("model.", ["head.w"]), ("model.head", ["w"]), ("disc/", ["w"])],
)
def test_a_prefix_ends_at_a_separator(save, prefix, names):
    save("c", {name: np.ones(1) for name in ("model.head.w", "model_ema.head.w", "disc/w")})
    command("export", "B", "--to", "out", "--prefix", prefix)
    assert list(exported("out")) == names
    assert "no array" in command("export", "B", "--to", "none", "--prefix", "mod", status=1)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("bf16", "bfloat16"),
        ("fp16", "float16"),
        ("fp32", "float32"),
        ("half", "float16"),
        ("torch.bfloat16", "bfloat16"),
        (" BF16 ", "bfloat16"),
    ],
)
def test_export_takes_the_usual_names_of_dtypes(save, given, meant):
    save("c", {"v": np.ones(2, "float16"), "w": np.ones(2, "float32")})
    command("export", "B", "--to", "out", "--dtype", given)
    assert exported("out") == {"v": meant, "w": meant}


@pytest.mark.parametrize("given", ["", "torch.", "bf", "fp16 x", "int8", "float64"])
def test_export_refuses_other_dtypes(given):
    assert f'--dtype is "{given}"' in command(
        "export", "B", "--to", "x", "--dtype", given, status=2
    )


CONFIG = r"""{
  "note": "\"dtype\": \"float32\" \\", "names": ["dtype", "float32"],
  "dtype": "DTYPE", "limit": Infinity, "seed": 18446744073709551615, "eps": 1.0,
  "text_config": {"torch_dtype" :
    "DTYPE", "ssm_dtype": "float32"},
  "vision_config": {"dtype": null},
  "quantization_config": {"dtype": "int8"}
}
"""


@pytest.mark.parametrize(
    ("options", "held"), [(["--dtype", "bfloat16"], "bfloat16"), ([], "float16")]
)
def test_the_exported_config_names_the_dtype_of_the_files(save, tmp_path, options, held):
    small = {name: np.ones(3, "float32") for name in "ab"}
    save("c", {**small, "w": np.ones(8, "float16"), "ids": np.ones(99, "int64")})
    original = CONFIG.replace("DTYPE", "float32")
    os.mkdir("hf")
    for name in ("config.json", "other.json"):
        (tmp_path / "hf" / name).write_text(original)
    command("export", "B", "--to", "out", "--config", "hf", *options)
    assert (tmp_path / "out" / "config.json").read_text() == CONFIG.replace("DTYPE", held)
    for path in ("out/other.json", "hf/config.json"):
        assert (tmp_path / path).read_text() == original


@pytest.mark.parametrize("text", ["", '{"dtype"', '{"dtype": "float32', '{"a\\', "{}\0{}"])
def test_a_config_that_names_no_dtype_is_copied_as_it_is(save, tmp_path, text):
    save("c")
    os.mkdir("hf")
    (tmp_path / "hf" / "config.json").write_text(text)
    command("export", "B", "--to", "out", "--config", "hf", "--dtype", "bf16")
    assert (tmp_path / "out" / "config.json").read_text() == text


def test_a_name_may_have_the_slash_of_tab_completion(worker, group, store, save):
    save("step-1")
    save("step-2")
    assert 'data: "step-1"' in command("show", "B", "step-1/")
    assert "good" in command("verify", "B", "step-1//")
    command("export", "B", "step-1/", "--to", "B/hf/")
    loaded = {name: np.zeros(4, "float32") for name in "vw"}
    group.load(store, "hf/", worker.state("loaded", loaded)).wait()
    assert loaded["w"].all()
    os.symlink("step-2", "B/latest")
    assert "is a link" in command("prune", "B", "latest/", status=1)
    assert 'removed "step-1"' in command("prune", "B", "step-1/")
    for verb in ("show", "prune"):
        for name in ("step-1/", "/"):
            assert "not-found" in command(verb, "B", name, status=1)
    assert store.checkpoints() == ["step-2"]


def test_a_name_that_ends_in_a_slash_wins(store, save, tmp_path):
    save("a")
    save("a/")
    assert 'data: "a/"' in command("show", "B", "a/")
    (tmp_path / "B" / "a%2F" / "muster.jsonl").write_text("damaged")
    assert "corrupt" in command("show", "B", "a/", status=1)
    assert 'removed "a/"' in command("prune", "B", "a/")
    with pytest.raises(muster.NotFoundError):
        store.remove_checkpoint("a/")
    assert store.checkpoints() == ["a"]


def test_a_path_as_a_name_says_which_store_to_open(store, save):
    save("c")
    command("export", "B", "--to", "B/org/hf")
    for name in ("org/hf", "org/hf/", "../B/c"):
        with pytest.raises(muster.NotFoundError, match="open its parent as the store"):
            store.describe_checkpoint(name)
    assert "parent" not in command("show", "B", "absent/", status=1)


@pytest.mark.parametrize(
    "line",
    [
        "list B/step-1",
        "list B/step-1/ --json",
        "show B/step-1",
        "show B/step-1/ step-1",
        "verify B/step-1",
        "export B/step-1 --to out",
        "prune B/step-1 --grace 1ms",
        "prune B/step-1 --keep 1",
        "prune B/step-1 step-1",
    ],
)
def test_a_checkpoint_as_the_store_says_what_to_give(save, tmp_path, line):
    save("step-1")
    before = sorted(tmp_path.rglob("*"))
    said = command(*line.split(), status=1)
    assert "is a checkpoint" in said and 'give B as the store, and "step-1" as the name' in said
    assert sorted(tmp_path.rglob("*")) == before


def test_a_job_does_not_start_afresh_in_a_checkpoints_folder(worker, group, save, tmp_path):
    save("a/b")
    inner = worker.store("inner", str(tmp_path / "B" / "a%2Fb"))
    with pytest.raises(muster.InvalidError, match=f'give {tmp_path}/B as the store, and "a/b"'):
        group.load(inner, None, worker.state("loaded", {"w": np.zeros(4)})).wait()
    assert "give its parent" in command("list", ".", status=1, cwd="B/a%2Fb")
    assert 'give . as the store, and "a/b"' in command("list", "a%2Fb", status=1, cwd="B")


def test_a_stray_manifest_does_not_hide_a_store(store, save):
    save("a")
    save("b")
    shutil.copy("B/a/muster.jsonl", "B")
    assert "not-found" in command("show", "B", "absent", status=1)
    command("prune", "B", "--keep", "1")
    assert store.checkpoints() == ["b"]
