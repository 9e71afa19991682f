"""Checkpoints from Python, and the `muster checkpoint` commands."""

import json
import os
import pty
import subprocess
import time
from functools import partial
from unittest import mock

import numpy as np
import pytest

import muster


@pytest.fixture
def store(worker, tmp_path):
    return worker.store("s", str(tmp_path / "store"))


@pytest.fixture
def command(tmp_path):
    def run(verb, *arguments, status=0):
        done = subprocess.run(
            ["muster", "checkpoint", verb, tmp_path / "store", *arguments],
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    return run


def test_states_and_data_come_back(worker, group, store):
    model, loop = {"w": np.arange(6.0)}, {"epoch": 3, "seed": muster.PerRank((1, 2))}
    states = [worker.state("model", model), worker.state("loop", loop)]
    request = group.save(store, "b", states, data={"step": (1, None)})
    request.wait_copied()
    model["w"] += 10
    loop["epoch"] = 4
    group.save(store, "a", states).wait()
    request.wait()
    assert store.checkpoints() == ["b", "a"]
    assert group.load(store, "b", states).wait() == {"step": (1, None)}
    assert model["w"][5] == 5 and loop["epoch"] == 3
    assert group.load(store, None, states[0]).wait() is None
    assert model["w"][5] == 15 and loop["epoch"] == 3
    assert store.describe_checkpoint()["states"][0]["arrays"][0]["shape"] == [6]
    store.verify_checkpoint("b")
    store.remove_checkpoint("b")
    assert store.checkpoints() == ["a"] and store.prune_checkpoints()["removed"] == 0


def test_what_cannot_be_saved_or_loaded_says_why(worker, group, store):
    state = worker.state("model", {"w": np.zeros(3)})
    with pytest.raises(muster.NotFoundError, match="no checkpoint"):
        group.load(store, None, state).wait()
    with pytest.raises(muster.InvalidError, match="data"):
        group.save(store, "c", state, data=object()).wait_copied()
    with pytest.raises(TypeError, match="give a state"):
        group.save(store, "c", [np.zeros(3)])
    assert store.checkpoints() == []


def test_the_commands_list_show_verify_and_prune(worker, group, store, command, tmp_path):
    assert "no checkpoints" in command("list") and "not-found" in command("verify", status=1)
    state = worker.state("model", {"w": np.zeros((2, 3), "float32"), "step": 1})
    names = ["first", 'a "b"/c', "last"]
    for name in names:
        group.save(store, name, state, data=[name]).wait()
    assert [line.split("  ")[-1] for line in command("list").splitlines()[1:]] == names
    assert [each["name"] for each in json.loads(command("list", "--json"))["checkpoints"]] == names
    assert all(words in command("show") for words in ('data: ["last"]', "float32", "[2,3]", "step"))
    assert json.loads(command("show", names[1], "--json"))["data"] == [names[1]]
    assert command("verify").count("good") == 3

    (path,) = (tmp_path / "store" / "first").glob("*/*.safetensors")
    path.write_bytes(path.read_bytes()[:-1] + b"\1")
    assert f"{path.parent.name}/{path.name}" in command("verify", status=1)
    assert "corrupt" in command("export", "first", "--to", tmp_path / "out", status=1)
    assert [each.name for each in tmp_path.iterdir()] == ["store"]

    dead = tmp_path / "store" / "last" / f"save-{0:016}"
    dead.mkdir()
    for name in ("running", "rank0-0.safetensors"):
        (dead / name).write_text("x")
    assert "spared 1" in command("prune", "--keep", "2") and store.checkpoints() == names[1:]
    for path in dead.iterdir():
        os.utime(path, (0, 0))
    assert "of 1 failed" in command("prune", names[1]) and not dead.exists()
    assert "--keep" in command("prune", "--keep", "0", status=2) and store.checkpoints() == ["last"]


def test_export_takes_what_it_is_told_to(worker, group, store, command, tmp_path):
    arrays = {"net": {"w": np.full(4, 1.5, "float32"), "none": np.zeros(0)}, "other": np.ones(2)}
    group.save(store, "c", [worker.state("a", arrays), worker.state("b", {"n": 1})]).wait()
    to = ("--to", tmp_path / "store" / "out")
    assert "--state" in command("export", *to, status=1)
    assert "no array" in command("export", *to, "--state", "a", "--prefix", "x", status=1)
    command("export", *to, "--state", "a", "--prefix", "net.", "--dtype", "float16")
    assert "is there already" in command("export", *to, "--state", "a", status=1)
    loaded = {"w": np.zeros(4, "float16"), "none": np.zeros(0)}
    group.load(store, "out", worker.state("loaded", loaded)).wait()
    assert (loaded["w"] == 1.5).all()


def test_a_terminal_gets_a_progress_bar(worker, group, store, tmp_path):
    group.save(store, "c", worker.state("s", {"w": np.zeros(9)})).wait()
    ours, theirs = pty.openpty()
    subprocess.run(
        ["muster", "checkpoint", "verify", tmp_path / "store"], stderr=theirs, check=True
    )
    assert b"%) [" in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)


def test_a_state_given_by_name_is_read_and_filled_in_full(worker, group, store):
    parts, other = {"t": np.ones(1), "step": 1}, {"t": np.zeros(1), "step": 0}
    worker.state("run", parts)
    worker.state("other", other)
    parts.update(t=np.full(1, 5.0), step=5)
    group.save(store, "c", "run").wait()
    group.snapshot("run", copies=np.int64(1)).wait()
    for fill in (partial(group.load, store, "c"), group.recover):
        parts.update(t=np.zeros(1), step=0)
        fill("run").wait()
        assert (parts["t"][0], parts["step"]) == (5, 5)
    parts["step"] = 6
    group.copy((muster.Blocks("run"), muster.Blocks("other"))).wait()
    assert other["step"] == 6
    parts["step"] = 7
    with group.offer("t", muster.Blocks("run")):
        group.onboard("ours", (muster.Blocks("run"), muster.Blocks("other")), ticket="t").wait()
    assert other["step"] == 7


def test_a_closed_store_does_not_stand_for_the_next_of_its_name(worker, group, store, tmp_path):
    store.close()
    other = worker.store(store.name, tmp_path / "other")
    pool = worker.allocate("kv", (1, 1), "B", "int8", model="m")
    with pytest.raises(muster.InvalidError, match="closed"):
        group.save(store, "c", worker.state("run", {"step": 1}))
    with pytest.raises(muster.InvalidError, match="closed"):
        group.put(store, ([1], pool[0]))
    assert not other.checkpoints() and not other.objects()


def await_step(parts, step):
    deadline = time.monotonic() + 20
    while parts["step"] != step:
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_a_load_whose_wait_was_interrupted_undoes_nothing_later(worker, group, store):
    parts = {"t": np.ones(1), "step": 7}
    state = worker.state("run", parts)
    group.save(store, "c", state).wait()
    parts["step"] = 0
    pool = worker.allocate("kv", (2, 1), "B", "int8")
    gate = group.copy((pool[0], pool[1]), layered=True)
    request = group.load(store, "c", state, after=gate)
    strike = mock.patch("muster._request.in_slices", side_effect=KeyboardInterrupt)
    with strike, pytest.raises(KeyboardInterrupt):
        request.wait()
    gate.layers_ready(1)
    await_step(parts, 7)
    with state._busy:  # the watcher has done with it
        parts["step"] = 17
    group.save(store, "d", state).wait()
    assert parts["step"] == 17


def test_a_dropped_request_undoes_no_later_change(worker, group, store):
    parts = {"t": np.zeros(1), "step": 0, "epoch": 0}
    state = worker.state("run", parts)
    request = group.copy((worker.state("old", {"t": np.ones(1), "step": 7, "epoch": 2}), state))
    while not request._handle.has_finished():
        time.sleep(0.001)
    del request
    parts["step"] = 150
    group.save(store, "c", state).wait()
    assert (parts["t"][0], parts["step"], parts["epoch"]) == (1, 150, 2)


def test_a_follower_fails_if_what_came_before_it_cannot_be_taken_up(worker, group):
    class Stubborn:
        def state_dict(self):
            return {"step": 1}

        def load_state_dict(self, _):
            raise ValueError("no")

    move = (worker.state("a", Stubborn()), worker.state("b", Stubborn()))
    with pytest.raises(muster.InvalidError, match="cannot take them up: ValueError: no"):
        group.allgather(b"x", after=group.copy(move)).wait()


def test_another_worker_s_blocks_are_not_taken_for_ours(worker, group, store, peer):
    ours, theirs = (
        each.allocate("kv", (2, 1), "B", "int8", model="m") for each in (worker, peer[0])
    )
    with pytest.raises(muster.InvalidError, match="another worker"):
        group.put(store, ([1], theirs[0]))
    with pytest.raises(muster.InvalidError, match="another worker"):
        group.copy((theirs[0], ours[1]), stream=None)
    group.connect("theirs", peer[1].card())
    group.onboard("theirs", (theirs[0], ours[1])).wait()


def test_a_ctrl_c_as_a_load_is_submitted_loses_no_value(worker, group, store):
    parts = {"t": np.ones(1), "step": 7}
    state = worker.state("run", parts)
    group.save(store, "c", state).wait()
    parts.update(t=np.zeros(1), step=0)
    strike = mock.patch.object(group._watcher, "adopt", side_effect=KeyboardInterrupt)
    with strike, pytest.raises(KeyboardInterrupt):
        group.load(store, "c", state)
    await_step(parts, 7)
    assert parts["t"][0] == 1


def test_records_with_other_fields_are_a_mismatch(worker, group, store):
    def records(name, *fields):
        return worker.state(name, {np.int64(3): np.ones(1, list(fields))})

    group.save(store, "c", records("saved", ("a", "i4"), ("b", "f4"))).wait()
    group.load(store, "c", records("alike", ("a", "i4"), ("b", "f4"))).wait()
    with pytest.raises(muster.MismatchError, match='"3"'):
        group.load(store, "c", records("other", ("b", "f4"), ("a", "i4"))).wait()
    with pytest.raises(muster.UnsupportedError, match="mask"):
        worker.state("masked", np.ma.masked_equal([1, 2], 2))


def test_a_forked_child_waits_for_no_lock_of_a_state(python):
    child = python("""
        import os, signal, threading, muster
        state = muster.Worker().state("run", {"step": 1})
        holder = threading.Thread(target=state._busy.acquire)
        holder.start()
        holder.join()
        if not os.fork():
            signal.alarm(20)
            try:
                state.release()
            except muster.InvalidError as failure:
                print(failure)
            os._exit(0)
        os.wait()
        os._exit(0)
    """)
    assert "was forked from" in child.communicate()[0]
