"""The choice of stream, with a stand-in for the part of PyTorch that needs a GPU."""

import ctypes
import sys
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy
import pytest

import muster
from muster import _tensors
from muster._library import c


@dataclass(frozen=True)
class Stream:
    device: int
    cuda_stream: int = 99
    waits: list = field(default_factory=list, compare=False)

    def wait_stream(self, other):
        self.waits.append(other)


@pytest.fixture
def cuda(monkeypatch):
    def new_stream(device):
        cuda.made.append(Stream(device))
        return cuda.made[-1]

    def frombuffer(byte, dtype):
        return SimpleNamespace(is_pinned=lambda: ctypes.addressof(byte) in cuda.pinned)

    cuda = SimpleNamespace(current=Stream(0, 7), pinned=set(), made=[], Stream=new_stream)
    cuda.is_initialized, cuda.current_stream = (lambda: True), (lambda: cuda.current)
    torch = SimpleNamespace(
        cuda=cuda, version=cuda, frombuffer=frombuffer, uint8=None, Tensor=Stream
    )
    cuda.cuda = "13.0"
    monkeypatch.setitem(sys.modules, "torch", torch)
    return cuda


@pytest.fixture
def asked(monkeypatch):
    """The stream of each copy and mark, or None. The library then runs the call without it."""
    streams = []

    def spy(name, place):
        call = getattr(c, name)

        def without_stream(*arguments):
            options = arguments[place]._obj
            wanted = options.flags & muster._abi.Flag.STREAM
            streams.append((options.cuda_stream or 0) if wanted else None)
            options.flags, options.cuda_stream = options.flags ^ wanted, None
            return call(*arguments)

        monkeypatch.setattr(c, name, without_stream)

    spy("copy", -2)
    spy("layers_ready", -1)
    return streams


def pools_on(worker, *sources):
    pools = [worker.allocate(f"pool {i}", (2, 1), "B", "int8") for i in range(len(sources))]
    for pool, source in zip(pools, sources, strict=True):
        pool._current_stream = source
    return pools


def test_host_memory_follows_the_current_stream_while_it_is_pinned(worker, group, cuda, asked):
    array = numpy.zeros((2, 1), "int8")
    given, allocated = worker.pool("given", array, "B"), worker.allocate("own", (2, 1), "B", "int8")
    for pool, memory in (given, array), (allocated, allocated.numpy()):
        group.copy((pool[0], pool[1])).wait()
        cuda.pinned.add(memory.ctypes.data)
        group.copy((pool[0], pool[1])).wait()
        group.copy((pool[0], pool[1]), stream=None).wait()
    assert asked == [None, 7, None] * 2


def test_another_library_s_gpu_tensor_follows_the_default_stream():
    class OnGpu:
        def __dlpack__(self):
            capsule = numpy.zeros(4).__dlpack__()
            _tensors._open_capsule(capsule, b"dltensor").contents.device_type = 2
            return capsule

    assert _tensors.read(OnGpu()).current_stream() == 0


def test_a_state_follows_the_streams_of_its_tensors(worker, group, cuda, asked):
    class OnGpu:
        def __dlpack__(self):
            capsule = pinned.__dlpack__()
            _tensors._open_capsule(capsule, b"dltensor").contents.device_type = 2
            return capsule

    pinned, source = numpy.zeros(4), {}
    cuda.pinned.add(pinned.ctypes.data)
    move = (worker.state("a", source), worker.state("b", {"w": numpy.zeros(4)}))
    for source["w"] in (numpy.zeros(4), pinned, OnGpu()):
        group.copy(move, atomic=True).wait()
    group.copy(move, atomic=True, stream=None).wait()
    assert asked == [None, 7, 0, None]


def test_a_driver_has_each_rank_follow_its_default_stream(worker, group, cuda, asked):
    (pool,) = pools_on(worker, None)
    group.drive()
    group.copy((pool[0], pool[1])).wait()
    group.copy((pool[0], pool[1]), stream=None).wait()
    assert asked == [0, None]


def test_default_streams_of_several_gpus_are_one_handle(worker, group, cuda, asked):
    one, other = pools_on(worker, lambda: Stream(0, 0), lambda: Stream(1, 0))
    group.copy((one[0], other[0])).wait()
    assert asked == [0] and not cuda.made


def test_other_streams_are_joined(worker, group, cuda, asked):
    streams = Stream(0, 0), Stream(1, 5)
    one, other = pools_on(worker, lambda: streams[0], lambda: streams[1])
    group.copy((one[0], other[0])).wait()
    assert asked == [99] and set(cuda.made[0].waits) == set(streams)


def test_streams_that_pytorch_cannot_join_must_be_named(worker, group):
    one, other = pools_on(worker, lambda: 1, lambda: 2)
    with pytest.raises(muster.InvalidError, match="give as stream="):
        group.copy((one[0], other[0]))
    group.copy((one[0], other[0]), stream=None).wait()


def test_layers_follow_the_stream_that_is_current_when_they_are_marked(worker, group, cuda, asked):
    (pool,) = pools_on(worker, cuda.current_stream)
    first = cuda.current
    with group.copy((pool[0], pool[1]), layered=True) as copy:
        copy.layers_ready(0)
        cuda.current = Stream(0, 8)
        copy.layers_ready(0, stream=3)
        copy.layers_ready(1)
    assert asked == [7, 7, 3, 99] and set(cuda.made[0].waits) == {first, cuda.current}
