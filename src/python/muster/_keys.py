"""Keys for blocks of a KV cache."""

import hashlib
import operator
import struct
from collections.abc import Iterable

from .errors import InvalidError


def block_keys(
    tokens: Iterable[int], block_tokens: int, *, salt: str | bytes = b"", parent: int | None = None
) -> list[int]:
    """A key for each whole block, which stands for all the tokens up to that block's end.

    `salt` keeps apart what else the cache depends on, such as an adapter or a tenant. `parent` is
    the key of the block before the first, to go on from; it has the salt in it already.

    Stores outlast releases, so the recipe is fixed. A key is the 16-byte BLAKE2b of the key before
    it and the block's tokens, of 8 bytes each, all little-endian. The first follows the hash of
    the salt.
    """
    if block_tokens < 1:
        raise InvalidError(f"block_tokens is {block_tokens}")
    ids = tokens.tolist() if hasattr(tokens, "tolist") else list(tokens)
    try:
        packed = struct.pack(f"<{len(ids)}q", *ids)
    except struct.error as fault:
        raise InvalidError(f"the tokens must be one flat list of integers: {fault}") from None
    digest = _hash(salt.encode() if isinstance(salt, str) else salt)
    if parent is not None:
        digest = parent.to_bytes(16, "little")
    keys, size = [], 8 * block_tokens
    for end in range(size, len(packed) + 1, size):
        digest = _hash(digest + packed[end - size : end])
        keys.append(int.from_bytes(digest, "little"))
    return keys


def _hash(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()


def pack_keys(keys: Iterable[int]) -> bytes:
    """As an array of muster_key."""
    try:
        numbers = [operator.index(key) for key in keys]
    except TypeError as fault:
        raise InvalidError(f"the keys must be one flat list of integers: {fault}") from None
    try:
        return b"".join(struct.pack("=QQ", *divmod(key, 1 << 64)) for key in numbers)
    except struct.error:
        raise InvalidError("a key is negative, or has more than 128 bits") from None
