"""What needs vLLM's classes, but no engine."""

import bisect
import copy
import math
import random
import shutil
from types import SimpleNamespace

import pytest
import torch
from engines import GPT2, eventually, new_prompt
from vllm import SamplingParams
from vllm.config import set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.lora.request import LoRARequest
from vllm.model_executor.model_loader.reload import record_metadata_for_reloading
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.utils.hashing import sha256
from vllm.v1 import kv_cache_interface as specs
from vllm.v1.core.kv_cache_manager import KVCacheManager
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.kv_cache_layout import KVCacheLayout
from vllm.v1.request import Request

import muster
from muster.vllm import _cache, _keys, _metrics, _pools, _slices, _trainer
from muster.vllm._options import Options, parse_options
from muster.vllm._scheduler import Scheduler
from muster.vllm._tasks import Report

PROMPT = new_prompt(50)


def keys(tokens=PROMPT, image=None, root=b"root", **more):
    place = PlaceholderRange(offset=20, length=4)
    images = [MultiModalFeatureSpec(None, "image", image, place)] if image else None
    request = Request("r", tokens, SamplingParams(), None, mm_features=images, **more)
    found = []
    _keys.extend_keys(found, root, request, 16, 1)
    _keys.extend_keys(found, root, request, 16, 3)
    return [*found, _keys.prompt_digest(root, request, 50)]


@pytest.mark.parametrize(
    ("one", "other", "shared"),
    [
        ({}, {}, 4),
        ({}, {"tokens": [*PROMPT[:49], 1]}, 3),
        ({}, {"tokens": [*PROMPT[:16], 1, *PROMPT[17:]]}, 1),
        ({}, {"root": b"other"}, 0),
        ({"cache_salt": "a"}, {"cache_salt": "b"}, 0),
        ({"image": "cat"}, {"image": "cat"}, 4),
        ({"image": "cat"}, {"image": "dog"}, 1),
        ({"prompt_embeds": torch.zeros(50, 4)}, {"prompt_embeds": torch.ones(50, 4)}, 0),
        ({"lora_request": LoRARequest("a", 1, "a")}, {"lora_request": LoRARequest("b", 2, "b")}, 4),
    ],
)
def test_keys_differ_from_where_requests_do(one, other, shared):
    same = [a == b for a, b in zip(keys(**one), keys(**other), strict=True)]
    assert same == [True] * shared + [False] * (4 - shared)


def test_an_adapter_is_known_by_its_bytes(tmp_path):
    for name, weights in (("a", b"1"), ("copy", b"1"), ("other", b"2")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "adapter_config.json").write_text('{"r": 8}')
        (tmp_path / name / "adapter_model.safetensors").write_bytes(weights)
    adapters, clock = _keys.Adapters(), tmp_path / "clock"
    eventually(lambda: clock.touch() or clock.stat().st_ctime_ns > adapters.start)

    def identify(name):
        return adapters.identify(LoRARequest(name, 1, str(tmp_path / name))).result()

    assert identify("a") == identify("copy") != identify("other")
    (tmp_path / "a" / "adapter_model.safetensors").write_bytes(b"33")
    shutil.copytree(tmp_path / "other", tmp_path / "late")
    for name in ("a", "late"):
        with pytest.raises(muster.MismatchError, match="have changed"):
            identify(name)


@pytest.fixture(scope="module")
def config():
    return EngineArgs(GPT2, dtype="float32", enforce_eager=True).create_engine_config()


def test_a_model_s_id_covers_its_weights_config_and_dtypes(config, tmp_path):
    def identify(change=lambda _: None, **options):
        changed = copy.deepcopy(config)
        change(changed)
        return _cache.model_id(changed, Options(**options))

    def from_folder(changed):
        changed.model_config.model = str(tmp_path / "model")

    shutil.copytree(_cache._model_folder(config), tmp_path / "model")
    ids = [identify()]
    assert identify(from_folder) == ids[0]
    assert identify(lambda its: setattr(its.model_config, "model", GPT2)) == ids[0]
    with open(tmp_path / "model" / "model.safetensors", "r+b") as weights:
        weights.seek(-9, 2)
        weights.write(b"tuned")
    ids += [
        identify(from_folder),
        identify(lambda its: setattr(its.model_config, "dtype", torch.bfloat16)),
        identify(lambda its: setattr(its.cache_config, "cache_dtype", "fp8")),
        identify(lambda its: setattr(its.model_config.hf_config, "layer_norm_epsilon", 0.1)),
        identify(model_id="mine"),
    ]
    assert len(set(ids)) == len(ids)
    with pytest.raises(muster.NotFoundError, match="model_id"):
        identify(lambda its: setattr(its.model_config, "model", "s3://bucket/model"))


PAGE = {"block_size": 16, "num_kv_heads": 2, "head_size": 8, "dtype": torch.float32}


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (specs.SlidingWindowSpec(**PAGE, sliding_window=32), "--disable-sliding-window"),
        (specs.MambaSpec(block_size=16, shapes=((4,),), dtypes=(torch.float32,)), "MambaSpec"),
        (specs.FullAttentionSpec(**PAGE, non_causal=True), "later tokens"),
        (specs.FullAttentionSpec(**PAGE, page_size_padded=4096), "padded"),
        (specs.FullAttentionSpec(**PAGE, num_head_slots=4), "packed"),
    ],
)
def test_a_cache_that_cannot_be_described_is_refused(spec, cause):
    cache = specs.KVCacheConfig(8, [], [specs.KVCacheGroupSpec(["layer"], spec)])
    with pytest.raises(muster.UnsupportedError, match=cause):
        _cache.layer_specs(cache)


def test_a_store_is_refused_where_weights_would_change_unseen(config):
    config = copy.copy(config)
    config.weight_transfer_config = SimpleNamespace(backend="nccl")
    _cache.check_engine(config, Options())
    with pytest.raises(muster.UnsupportedError, match="old weights"):
        _cache.check_engine(config, Options(store="kv"))


def test_multiconnector_is_refused(config):
    outer = copy.copy(config)
    outer.kv_transfer_config = SimpleNamespace(kv_connector="MultiConnector")
    with set_current_vllm_config(outer), pytest.raises(muster.UnsupportedError, match="Multi"):
        _cache.check_engine(config, Options())


def test_blocks_that_another_request_is_about_to_compute_are_not_put(config):
    config = copy.copy(config)
    config.kv_transfer_config = SimpleNamespace(is_kv_producer=True)
    groups = [specs.KVCacheGroupSpec(["layer"], specs.FullAttentionSpec(**PAGE))]
    cache = specs.KVCacheConfig(64, [], groups)
    scheduler = Scheduler(config, Options(store="kv"), cache)
    manager = scheduler.manager = KVCacheManager(cache, 1024, 16, 16)
    init_none_hash(sha256)
    hasher = get_request_block_hasher(16, sha256)
    both = [Request(name, PROMPT, SamplingParams(), None, block_hasher=hasher) for name in "ab"]
    assert [scheduler.count_tokens(each, 0) for each in both] == [None, None]
    scheduler.hear(Report([(task.number, 0) for task in scheduler.take_step({}).tasks], ""))

    for request in both:  # as vLLM schedules them, in one step
        blocks, hit, _ = manager.get_computed_blocks(request)
        assert scheduler.count_tokens(request, hit) == 0
        manager.allocate_slots(request, len(PROMPT) - hit, hit, blocks)
        scheduler.admit(request, manager.get_block_ids(request.request_id)[0], 0)
        request.num_computed_tokens = hit
    assert [each.num_computed_tokens for each in both] == [0, 48]
    assert not scheduler.take_step({"a": 50, "b": 2}).tasks
    both[1].num_computed_tokens = len(PROMPT)
    assert [(task.kind, len(task.keys)) for task in scheduler.take_step({"b": 1}).tasks] == [
        ("put", 3)
    ]


class Tiny(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.tied = torch.nn.Linear(2, 2, bias=False), torch.nn.Linear(2, 2, bias=False)
        self.tied.weight, self.alias = self.first.weight, self.first
        self.weight_scale, self.k_scale = (torch.nn.Parameter(torch.ones(1)) for _ in "ab")
        record_metadata_for_reloading(self)

    def load_weights(self, weights):
        for name, weight in weights:
            self.get_parameter(name).data.copy_(weight)


def test_a_layer_with_two_names_is_not_tied_to_itself():
    model = Tiny()
    assert _slices.find_ties(model) == [(model.tied, "weight", model.first, "weight")]


def test_a_state_without_a_weight_s_scale_is_refused():
    arrays = [("first.weight", torch.float32, (2, 2)), ("weight_scale", torch.float32, (1,))]
    assert len(_slices.needed_boxes(Tiny(), arrays)) == 2
    with pytest.raises(muster.MismatchError, match="weight_scale"):
        _slices.needed_boxes(Tiny(), arrays[:1])


@pytest.mark.parametrize("layout", KVCacheLayout, ids=lambda layout: layout.name)
def test_a_cache_in_any_of_vllm_s_layouts_is_described(config, monkeypatch, layout):
    """As a GPU's back end has it: in vLLM's own memory, and here in split blocks if it can."""
    names, spec = [f"layers.{n}.attn" for n in (9, 10, 11)], specs.FullAttentionSpec(**PAGE)
    strides = specs.compute_layout_strides(spec, 8, 3, layout)
    where = specs.KVCacheTensor(24 * spec.page_size_bytes, names, *strides[:2])
    cache = specs.KVCacheConfig(8, [where], [specs.KVCacheGroupSpec(names, spec)])
    raw, kernel_tokens = torch.rand(where.size // 4), 4 if layout.name[:2] == "LB" else 16
    views = specs.create_kv_cache_views(raw.view(torch.int8), spec, 8, layout, where, kernel_tokens)
    layer = SimpleNamespace(get_attn_backend=lambda: SimpleNamespace(get_name=lambda: "GPU"))
    monkeypatch.setattr(
        config.compilation_config, "static_forward_context", dict.fromkeys(names, layer)
    )
    for group in ("_TP", "_PP"):
        alone = SimpleNamespace(world_size=1, rank_in_group=0)
        monkeypatch.setattr(f"vllm.distributed.parallel_state.{group}", alone)
    monkeypatch.setattr(config, "instance_id", layout.name)

    pools = _pools.Pools(config, Options(model_id="any"), cache)
    pools.register(dict(zip(names, views, strict=True)))
    right = torch.stack(views).unflatten(1, (8, -1))
    right[:, [5, 2]] = right[:, [0, 7]]
    with pools.process.worker:
        pools.process.group.copy((pools.all[0][0, 7], pools.all[0][5, 2])).wait()
    assert torch.equal(torch.stack(views), right.flatten(1, 2))


def test_another_release_of_vllm_is_refused(config, monkeypatch):
    monkeypatch.setattr("vllm.__version__", "0.36.0")
    with pytest.raises(muster.UnsupportedError, match=r"0\.36\.0: install"):
        _cache.check_engine(config, Options())


def test_options():
    given = {"store": "", "offer_timeout": " 30s", "lookup_timeout": 0.5, "model_id": 7}
    assert parse_options(given) == Options(None, "7", 30, 0.5)
    for bad in ({"stor": "kv"}, {"offer_timeout": "soon"}, {"offer_timeout": -1}):
        with pytest.raises(muster.InvalidError, match=next(iter(bad))):
            parse_options(bad)


def random_view(tensor, rng):
    dim = rng.randrange(max(tensor.dim(), 1))
    if not tensor.dim():
        return tensor[None]
    size = tensor.shape[dim]
    start = rng.randrange(size)
    return rng.choice(
        [
            lambda: tensor.narrow(dim, start, rng.randint(1, size - start)),
            lambda: tensor.select(dim, start),
            lambda: tensor.transpose(0, dim),
            lambda: tensor.chunk(2, dim)[-1],
            lambda: tensor[..., :: rng.randint(1, 3)],
            lambda: tensor.reshape(-1),
            lambda: tensor.unflatten(dim, (2, -1)) if size % 2 == 0 else tensor.data,
            lambda: tensor.unsqueeze(dim).expand(*tensor.shape[:dim], 2, *tensor.shape[dim:]),
        ]
    )()


def remote(whole, boxes):
    def read(box, place):
        boxes.append(box)
        cells = tuple(slice(at, at + n) for at, n in zip(box.offset, box.extent, strict=True))
        return torch.empty(box.extent).copy_(whole[cells]).as_strided(*place)

    return _slices.Remote(("w", whole.dtype, tuple(whole.shape)), read, whole.to("meta"))


def test_any_view_of_an_array_is_found_in_its_box():
    for seed in range(1500):
        rng = random.Random(seed)
        whole = torch.rand([rng.randint(1, 6) for _ in range(rng.randint(0, 3))])
        ours, right = remote(whole, []), whole
        for step in range(4):
            ours, right = (random_view(t, random.Random(4 * seed + step)) for t in (ours, right))
        assert torch.equal(ours + 0, right), seed


def test_a_shard_s_box_is_no_larger_than_the_shard():
    boxes = []
    experts = remote(torch.rand(4, 12, 6), boxes)
    experts[2].chunk(2)[1].t().narrow(1, 2, 2).clone()
    experts.view(4, 3, 4, 6)[:, 1, :, 3:].clone()
    assert [(box.offset, box.extent) for box in boxes] == [
        ((2, 8, 0), (1, 2, 6)),
        ((0, 4, 3), (4, 4, 3)),
    ]


def test_a_histogram_s_changes_keep_its_buckets_and_its_sum():
    bounds = [0.001, 0.01, 1, math.inf]
    for values in ([0.005], [0.0001, 0.002, 0.003, 0.9], [0.5, 7, 300]):
        counts = {bound: sum(value <= bound for value in values) for bound in bounds}
        changes = {bound: n for bound, n in counts.items() if n} | {"sum": sum(values)}
        observed = _metrics._observations(bounds, changes)
        buckets = [[bisect.bisect_left(bounds, v) for v in its] for its in (observed, values)]
        assert buckets[0] == buckets[1]
        assert sum(observed) == pytest.approx(sum(values))


def test_an_update_needs_servers_and_takes_a_step_as_its_version(monkeypatch):
    calls = []
    monkeypatch.setattr(_trainer, "_on_each", lambda _, *call: calls.append(call) or [])
    with muster.Worker() as worker:
        group, state = worker.group("trainers"), worker.state("weights", torch.ones(1))
        with pytest.raises(muster.InvalidError, match="no servers"):
            _trainer.update_weights(group, state, iter(()))
        _trainer.update_weights(group, state, "http://127.0.0.1:1", version=0)
    assert calls[-1][::2] == ("switch", "0")
