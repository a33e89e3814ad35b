# SPDX-License-Identifier: Apache-2.0
"""A language model, through the C++ library."""

import ctypes
import functools
import os
import threading
import weakref
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from plangate._program import NATIVE, PathLike, Refusal

_RECEIVE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)


@functools.cache
def _bridge() -> ctypes.CDLL:
    return ctypes.CDLL(os.fspath(NATIVE / "lib/libplangate_bridge.so"))


def _call(name: str, *arguments: object) -> None:
    function = _bridge()["plangate_" + name]
    function.restype = ctypes.c_char_p
    if refusal := function(*arguments):
        reason, remedy, detail = refusal.decode(errors="replace").split("\n", 2)
        raise Refusal(reason, detail, remedy) if reason else RuntimeError(detail)


def _size(name: str, value: int) -> ctypes.c_size_t:
    if not 0 <= value < 2**32:
        raise Refusal("usage", f"{name} cannot be {value}", "give a count from 0 to 2^32 - 1")
    return ctypes.c_size_t(value)


class Model:
    """A pack, a Hugging Face folder or id, a GGUF file, or fixture:NAME, on a target."""

    def __init__(
        self, model: PathLike, target: PathLike = "cpu", threads: int = 0, context: int = 4096
    ) -> None:
        self._handle = ctypes.c_void_p()
        self._turn = threading.Lock()
        names = os.fsencode(model), os.fsencode(target)
        sizes = _size("threads", threads), _size("context", context)
        _call("open", *names, *sizes, ctypes.byref(self._handle))
        weakref.finalize(self, _bridge().plangate_close, self._handle)

    def _ask(self, name: str, *arguments: object) -> bytearray:
        given = bytearray()
        receive = _RECEIVE(
            lambda at, size: given.extend((ctypes.c_char * size).from_address(at or 0))
        )
        with self._turn:
            _call(name, self._handle, *arguments, receive)
        return given

    def tokenize(self, text: str) -> list[int]:
        utf8 = text.encode()
        ids = np.frombuffer(self._ask("tokenize", utf8, ctypes.c_size_t(len(utf8))), np.uint32)
        return [int(each) for each in ids]

    def logits(self, ids: Iterable[int]) -> NDArray[np.float32]:
        """A row for each id, of a new sequence."""
        listed = list(ids)
        for each in listed:
            if not 0 <= each < 2**32:
                raise Refusal(
                    "token-out-of-range", f"{each} is no token id", "give the model's own"
                )
        array = (ctypes.c_uint32 * len(listed))(*listed)
        found = self._ask("logits", array, ctypes.c_size_t(len(listed)))
        return np.frombuffer(found, np.float32).reshape(len(listed), -1)

    def generate(self, prompt: str, n: int = 128) -> str:
        """Continues the prompt greedily, for up to n tokens."""
        utf8 = prompt.encode()
        text = self._ask("generate", utf8, ctypes.c_size_t(len(utf8)), _size("n", n))
        return text.decode(errors="replace")
