import gc

import pytest
import torch

import muster


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.uint8])
def test_tensors_go_in_and_come_out(worker, group, dtype):
    layers = [torch.randint(99, (4, 2, 3, 5, 8)).to(dtype).transpose(0, 1) for _ in range(2)]
    source = worker.pool("source", layers, "LKBHTD")
    target = worker.allocate("target", (4, 2, 2, 5, 3, 8), "BLKTHD", dtype)
    group.copy((source[torch.tensor([3, 1])], target[:2])).wait()
    tensor = target.torch()
    worker.close()
    assert tensor.dtype == dtype
    assert torch.equal(tensor[:2], torch.stack(layers)[:, :, [3, 1]].permute(2, 0, 1, 4, 3, 5))


def test_a_parameter_s_storage_is_kept(worker, group):
    weights = torch.nn.Parameter(torch.ones(2, 1 << 20))
    source = worker.pool("weights", weights, "BD")
    weights.data = torch.zeros(1)
    del weights
    gc.collect()
    target = worker.allocate("target", (1, 1 << 20), "BD", "float32")
    group.copy((source[1], target[0])).wait()
    assert target.torch().eq(1).all()


def test_keys_may_be_a_tensor_of_integers(worker, group, tmp_path):
    kv, store = worker.allocate("kv", (2, 1), "B", "int8", model="m"), worker.store("s", tmp_path)
    group.put(store, (torch.tensor([1, 2]), kv[:])).wait()
    assert group.has(store, ([1, 2], kv)).prefix() == 2
    with pytest.raises(muster.InvalidError, match="integers"):
        group.has(store, (torch.tensor([1.5]), kv))


def test_dlpack_names_types_as_pytorch_does(worker):
    class Wrapped:
        def __dlpack__(self):
            return torch.zeros(2, 2, dtype=torch.bfloat16).__dlpack__()

    assert worker.pool("kv", Wrapped(), "BD").dtype == "bfloat16"


def test_a_tensor_without_memory_is_refused(worker):
    with pytest.raises(muster.UnsupportedError, match="meta"):
        worker.pool("kv", torch.zeros(2, device="meta"), "B")


def test_a_process_group_makes_a_group(python, tmp_path):
    script = """
        import sys, muster, torch.distributed as dist
        dist.init_process_group("gloo", sys.argv[1], rank=int(sys.argv[2]), world_size=2)
        with muster.Worker() as worker:
            group = worker.group_from_torch("both")
            print(group.exchange(10 * group.rank), worker.stats()["rounds"]["mpi"])
        dist.destroy_process_group()
    """
    for rank in [python(script, f"file://{tmp_path}/board", rank) for rank in range(2)]:
        assert "[0, 10] 0\n" in rank.communicate(timeout=100)[0]
