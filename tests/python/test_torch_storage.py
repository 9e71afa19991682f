"""muster's storage under PyTorch's own dcp.save, dcp.async_save and dcp.load."""

import os
import pickle
from fractions import Fraction

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from forked import assert_trains_on, net, on_ranks, train
from safetensors.torch import load_file, save_file
from torch.distributed.checkpoint.default_planner import _EmptyStateDictLoadPlanner
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict_loader import _load_state_dict
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.testing import assert_close

import muster
from muster.torch import StorageReader, StorageWriter

GRID = torch.arange(35.0).reshape(7, 5)


class Training:
    def __init__(self, seed, mesh=None):
        self.model = fully_shard(net(seed), mesh=mesh) if mesh else net(seed)
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=0.05 + seed)

    def state_dict(self):
        return dict(zip("mo", get_state_dict(self.model, self.optimizer), strict=True))

    def load_state_dict(self, its):
        set_state_dict(
            self.model, self.optimizer, model_state_dict=its["m"], optim_state_dict=its["o"]
        )


def fails(cause):
    return pytest.raises(dcp.CheckpointException, match=cause)


def training_goes_on_under_other_splits(store, rank):
    mesh, pair = DeviceMesh("cpu", [0, 1, 2]), dist.new_group([1, 2])
    saved = Training(0, mesh)
    train(saved.model, saved.optimizer, 2)
    dcp.save({"job": saved}, storage_writer=StorageWriter(f"{store}/step-2"))
    train(saved.model, saved.optimizer)
    saving = dcp.async_save(
        {"job": saved},
        checkpoint_id=f"{store}/step-3",
        storage_writer=StorageWriter(),
        process_group=dist.new_group(),
    )
    train(saved.model, saved.optimizer, 3)  # whose collectives run meanwhile
    saving.result()

    if rank:
        loaded = Training(1, DeviceMesh.from_group(pair, "cpu"))
        reader = StorageReader(f"{store}/step-3")
        dcp.load({"job": loaded}, storage_reader=reader, process_group=pair)
    else:
        loaded = Training(1)
        dcp.load({"job": loaded}, storage_reader=StorageReader(f"{store}/step-2"), no_dist=True)
    assert_trains_on(loaded.model, loaded.optimizer, 3 if rank else 2)


def all_kinds_come_back(folder, rank):
    mesh = DeviceMesh("cpu", [0, 1, 2])
    rest = {
        "none": torch.empty(0, 3),
        "flag": torch.tensor(True),
        "a.b": [GRID.t(), Fraction(1, 3)],
    }
    saved = {"grid": distribute_tensor(GRID, mesh, [Shard(0)]), "rest": rest, f"own{rank}": rank}
    dcp.save(saved, storage_writer=pickle.loads(pickle.dumps(StorageWriter(folder / "kinds"))))

    columns = distribute_tensor(torch.zeros(7, 5, dtype=torch.int32), mesh, [Shard(1)])
    some = {"grid": columns, f"own{rank}": None}
    dcp.load(some, storage_reader=StorageReader(f"file://{folder}/kinds/"))
    assert torch.equal(columns.full_tensor(), GRID.int()) and some[f"own{rank}"] == rank

    everything = {}  # as dcp_to_torch_save() loads, with no state dict to go by
    reader = StorageReader(folder / "kinds")
    _load_state_dict(everything, reader, planner=_EmptyStateDictLoadPlanner())
    assert everything["rest"]["a.b"].pop() == rest["a.b"].pop()
    assert_close(everything, {"grid": GRID, "rest": rest, "own0": 0, "own1": 1, "own2": 2})


def a_failed_save_leaves_the_old_contents(folder, rank):
    class Failing(dcp.DefaultSavePlanner):
        def resolve_data(self, item):
            return 1 / 0 if rank == 1 else super().resolve_data(item)

    writer, caching = StorageWriter(folder / "same"), {"enable_plan_caching": True}
    for value in (1.0, 2.0):
        planner = dcp.DefaultSavePlanner(**caching)
        dcp.save({f"x{rank}": torch.tensor(value)}, storage_writer=writer, planner=planner)
    with fails("ZeroDivisionError"):
        dcp.save({f"x{rank}": torch.tensor(3.0)}, storage_writer=writer, planner=Failing())
    with pytest.raises(muster.UnsupportedError, match="use_collectives"):
        dcp.save({f"x{rank}": torch.tensor(4.0)}, storage_writer=writer, use_collectives=False)
    dcp.load(loaded := {f"x{rank}": torch.zeros(())}, storage_reader=StorageReader(folder / "same"))
    assert loaded[f"x{rank}"] == 2


def a_flipped_bit_is_named_and_not_unpickled(folder, rank):
    dcp.save({"note": "all is well"}, storage_writer=StorageWriter(folder / "flipped"))
    [file] = (each for each in folder.glob("flipped/*/*.safetensors") if load_file(each))
    dist.barrier()
    if rank == 0:
        file.write_bytes(file.read_bytes().replace(b"is well", b"is vell"))
    dist.barrier()
    loaded = {"note": None}
    with fails(rf"CorruptError.*{file.name}"):
        dcp.load(loaded, storage_reader=StorageReader(folder / "flipped"))
    assert loaded == {"note": None}


def a_plain_folder_loads_and_a_missing_one_is_not_made(folder, rank):
    if rank == 0:
        (folder / "plain").mkdir()
        save_file({"grid": GRID}, folder / "plain" / "model.safetensors")
    dist.barrier()
    loaded = {"grid": torch.zeros(7, 5)}
    dcp.load(loaded, storage_reader=StorageReader(folder / "plain"))
    assert torch.equal(loaded["grid"], GRID)
    with fails("mistyped"):
        dcp.load(loaded, storage_reader=StorageReader(folder / "mistyped" / "step-1"))
    assert not (folder / "mistyped").exists()


def test_in_a_directory(tmp_path):
    def play(rank):
        training_goes_on_under_other_splits(tmp_path, rank)
        all_kinds_come_back(tmp_path, rank)
        a_failed_save_leaves_the_old_contents(tmp_path, rank)
        a_flipped_bit_is_named_and_not_unpickled(tmp_path, rank)
        a_plain_folder_loads_and_a_missing_one_is_not_made(tmp_path, rank)

    on_ranks(3, play)


@pytest.mark.skipif("TEST_BUCKET" not in os.environ, reason="training.sh starts a MinIO for it")
def test_on_s3():
    on_ranks(3, lambda rank: training_goes_on_under_other_splits(os.environ["TEST_BUCKET"], rank))


@pytest.mark.parametrize("url", ["", "/", "run/..", "s3://bucket", "s3://bucket/?region=x"])
def test_a_url_must_name_a_checkpoint(url):
    assert not StorageWriter.validate_checkpoint_id(url)
    with pytest.raises(muster.InvalidError, match="checkpoint's name"):
        StorageWriter(url)


@pytest.mark.parametrize("name", ["k&sync=no", 'k"', "${STEP}", "k max:1G"])
def test_a_mistyped_name_is_refused(tmp_path, name):
    with pytest.raises(muster.InvalidError, match="mistyped"):
        StorageWriter(tmp_path / name)


def test_a_url_is_read_as_a_store_s_is(tmp_path):
    for url, folder in ((f'"{tmp_path}/quoted"', "quoted"), (f"file://{tmp_path}/a%20b", "a b")):
        dcp.save({"w": torch.ones(1)}, storage_writer=StorageWriter(url, timeout="30s"))
        assert (tmp_path / folder / "muster.jsonl").exists()


def test_another_writer_s_option_is_not_passed_over(tmp_path):
    with pytest.raises(muster.InvalidError, match="overwrite"):
        StorageWriter(tmp_path / "c", overwrite=False)
