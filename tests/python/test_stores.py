import hashlib
import threading

import numpy as np
import pytest

import muster


def test_a_key_stands_for_all_the_tokens_before_it():
    keys = muster.block_keys(range(7), 2)
    assert len(set(keys)) == 3 and keys == muster.block_keys(np.arange(6, dtype="int32"), 2)
    assert muster.block_keys([2, 3, 4, 5], 2, parent=keys[0]) == keys[1:]
    assert not set(keys) & set(muster.block_keys([9, 1, 2, 3, 4, 5], 2))
    assert not set(keys) & set(muster.block_keys(range(7), 2, salt="adapter"))
    with pytest.raises(muster.InvalidError, match="flat"):
        muster.block_keys(np.zeros((1, 4), int), 2)


def test_the_recipe_for_keys_never_changes():
    before = hashlib.blake2b(b"s", digest_size=16).digest()
    digest = hashlib.blake2b(before + b"\1" + bytes(7) + b"\0\1" + bytes(6), digest_size=16)
    assert muster.block_keys([1, 256], 2, salt="s") == [int.from_bytes(digest.digest(), "little")]


def test_blocks_are_stored_found_loaded_and_removed(worker, group, tmp_path):
    cache = np.arange(64.0).reshape(8, 8)
    kv, keys = worker.pool("kv", cache, "BD", model="m"), [1 << 127 | 5, 2, 3]
    shape = worker.allocate("shape", (0, 8), "BD", "float64", model="m")
    with worker.store("s", tmp_path / "a store?") as store:
        group.put(store, (keys[:2], kv[:2])).wait()
        assert group.has("s", (keys, shape)).item_bytes() == [64, 64, 0]
        load = group.get(store, (keys, kv[5:]))
        assert load.prefix() == 2 and isinstance(load.exception(), muster.NotFoundError)
        assert (cache[5:7] == cache[:2]).all()

        names = sorted(each.name for each in store.objects())
        assert names[1].endswith("/8" + "0" * 30 + "5")
        assert store.verify(names[0])["model"] == "m"
        store.delete(names[0])
        assert group.remove(store, (keys, kv)).prefix() == 1 and store.objects() == []
        with pytest.raises(muster.InvalidError, match="3 keys for 2 blocks"):
            group.put(store, (keys, kv[:2]))
    with pytest.raises(muster.NotFoundError):
        group.has("s", (keys, kv)).wait()


def test_keys_are_integers_of_any_kind_but_never_floats(worker, group, tmp_path):
    kv, store = worker.allocate("kv", (2, 1), "B", "int8", model="m"), worker.store("s", tmp_path)
    group.put(store, (np.array([1, 1 << 63], "uint64"), kv[:])).wait()
    assert group.has(store, ([np.int8(1), 1 << 63], kv)).prefix() == 2
    for keys in ([1.5], np.array([2.0**63])):
        with pytest.raises(muster.InvalidError, match="integers"):
            group.has(store, (keys, kv))


def test_a_salt_beside_a_parent_is_refused():
    first, second = muster.block_keys(range(4), 2, salt="a")
    assert muster.block_keys([2, 3], 2, parent=first, salt="") == [second]
    with pytest.raises(muster.InvalidError, match="salt"):
        muster.block_keys([2, 3], 2, parent=first, salt="b")
    assert muster.block_keys([2, 3], 2, parent=f"{first:032x}") == [second]


def test_keys_are_taken_as_engines_make_them(worker, group, tmp_path):
    digests = [hashlib.new(kind, b"x").digest() for kind in ("md5", "sha1", "sha256", "sha512")]
    sha = digests[2]
    digests += [sha[:8], sha[:16], sha + bytes(4), sha + b"\0\0\0\1", bytes(8), bytes(32)]
    numbers = [0, 1, -1, 2**64 - 1, 2**128 - 1, -(2**63), 2**63, int.from_bytes(sha, "big")]
    keys = digests + numbers
    kv = worker.allocate("kv", (len(keys), 1), "B", "int8", model="m")
    store = worker.store("s", tmp_path)
    group.put(store, (keys, kv[:])).wait()
    names = {each.name.split("/")[-1] for each in store.objects()}
    assert len(names) == len(keys) and {digests[0].hex(), "f" * 32, "0" * 31 + "1"} < names
    assert hashlib.blake2b(sha, digest_size=16, person=b"digest").hexdigest() in names
    assert hashlib.blake2b(b"-1", digest_size=16, person=b"integer").hexdigest() in names

    for alike in (
        [digest.hex() for digest in digests],
        ["0x" + sha.hex().upper(), bytearray(sha), memoryview(sha)],
        np.array([sha + bytes(4)]),
        np.array([-1, -(2**63), 1], "int64"),
    ):
        assert group.has(store, (alike, kv)).prefix() == len(alike)
    for bad in (sha, sha.hex(), 5, ["prompt-1"], ["12"], [b""], [None]):
        with pytest.raises(muster.InvalidError):
            group.has(store, (bad, kv))


def test_a_list_that_a_close_cuts_short_is_a_failure(worker, group, tmp_path, monkeypatch):
    kv, store = worker.allocate("kv", (2, 1), "B", "int8", model="m"), worker.store("s", tmp_path)
    group.put(store, ([1, 2], kv[:])).wait()
    closer = threading.Thread(target=worker.close)

    def close_meanwhile(*_):
        closer.start()
        closer.join(30)

    monkeypatch.setattr("muster._store.StoredObject", close_meanwhile)
    with pytest.raises(muster.InvalidError, match="the worker is closed"):
        store.objects()


def test_no_argument_is_passed_over(worker, group, tmp_path):
    kv = worker.allocate("kv", (2, 1), "B", "int8", model="m")
    worker.store("s", tmp_path / "ours")
    with muster.Worker() as other, pytest.raises(muster.InvalidError, match="another worker"):
        group.put(other.store("s", tmp_path / "theirs"), ([1], kv[0]))
    with pytest.raises(muster.InvalidError, match="count is 1, for 2 ids"):
        muster.Blocks("kv", [0, 1], count=1)
    with pytest.raises(muster.InvalidError, match="cpu:1"):
        worker.allocate("far", (2, 1), "B", "int8", device="cpu:1")
    with pytest.raises(muster.InvalidError, match="preferred_rank"):
        worker.roster("r", preferred_rank=1 << 32)
