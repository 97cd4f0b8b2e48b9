"""Compresses the JSON of cached objects, which only a write needs.

The objects of a kind have much in common, so the first one is zlib's dictionary for the rest.
"""

import zlib
from functools import lru_cache
from typing import Any

# zlib begins with this byte, and no JSON does. The dictionary's checksum follows at this place.
_MARK = b"x"
_CHECKSUM = slice(2, 6)

_compressors: dict[type, Any] = {}
_dictionaries: dict[bytes, bytes] = {}


def deflated(kind: type, source: bytes) -> bytes:
    if kind not in _compressors:
        first = _dictionaries.setdefault(zlib.adler32(source).to_bytes(4), source)
        _compressors[kind] = zlib.compressobj(1, memLevel=5, zdict=first)
    compressor = _compressors[kind].copy()
    result: bytes = compressor.compress(source) + compressor.flush()
    return result


def is_deflated(source: bytes) -> bool:
    return source.startswith(_MARK)


@lru_cache(maxsize=16)
def inflated(source: bytes) -> bytes:
    return zlib.decompressobj(zdict=_dictionaries[source[_CHECKSUM]]).decompress(source)
