"""Stands in for CuPy: NumPy holds the arrays, and g++ builds the kernels behind shim.h.

It is stricter than CuPy, so that what passes here has no reason to fail there. The host cannot read
an array without copying it. New and freed memory holds rubbish, and a write beyond an array is
noticed. A kernel's arguments must have exactly its parameters' types.
"""

import ctypes
import functools
import re
import subprocess
import tempfile
import threading
import weakref
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np

COMPILER = ["g++", "-std=c++17", "-O1", "-ffp-contract=off", "-Wall", "-Werror", "-shared", "-fPIC"]

_KERNEL = re.compile(r'extern "C" __global__ void (\w+)\(([^)]*)\)')
_RUBBISH = 0x5A5A5A5A5A5A5A5A
_GUARD_WORDS = 16


class CUDARuntimeError(RuntimeError):
    pass


class CUDADriverError(RuntimeError):
    pass


@functools.cache
def built(code):
    launchers = [f"LAUNCHER({name})" for name, _ in _KERNEL.findall(code)]
    text = "\n".join([Path(__file__).with_name("shim.h").read_text(), code, *launchers])
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/kernels.so"
        subprocess.run([*COMPILER, "-xc++", "-", "-o", library], input=text.encode(), check=True)
        return ctypes.CDLL(library)


class Memory:
    """One allocation, between two guards."""

    def __init__(self, size):
        self.guarded = np.full(size + 2 * _GUARD_WORDS, _RUBBISH, np.int64)
        self.words = self.guarded[_GUARD_WORDS:-_GUARD_WORDS]

    def check(self):
        guards = [*self.guarded[:_GUARD_WORDS].tolist(), *self.guarded[-_GUARD_WORDS:].tolist()]
        assert set(guards) == {_RUBBISH}, "a kernel wrote beyond an array"


class DeviceArray:
    def __init__(self, gpu, memory, words):
        self.gpu, self.memory, self.words = gpu, memory, words
        self.shape, self.data = words.shape, SimpleNamespace(ptr=words.ctypes.data)

    def __len__(self):
        return len(self.words)

    def __getitem__(self, rows):
        assert isinstance(rows, slice)
        assert rows.step is None
        return DeviceArray(self.gpu, self.memory, self.words[rows])

    def __array__(self, *_, **__):
        raise TypeError("an array on the device must be downloaded")

    def __bool__(self):
        raise TypeError("an array on the device has no truth value")

    def get(self):
        self.gpu.note("downloaded", self.words.size)
        return self.words.copy()

    def set(self, arr):
        assert (type(arr), arr.dtype, arr.shape) == (np.ndarray, np.int64, self.shape)
        self.gpu.note("uploaded", arr.size)
        self.words[...] = arr


class Gpu:
    """The module `cupy`, and what the tests want to know of its use."""

    def __init__(self):
        self.launches = Counter()  # by kernel, as is `threads`
        self.threads = Counter()
        self.words = Counter()  # "uploaded" and "downloaded"
        self.used = 0  # words of memory
        self.refuses = lambda size: False  # whether there is no memory for so many words
        self.is_lost = False
        self._random, self._lock = np.random.default_rng(0), threading.RLock()
        runtime = SimpleNamespace(
            CUDARuntimeError=CUDARuntimeError,
            getDeviceCount=lambda: 1,
            getDeviceProperties=lambda device: {"name": b"g++"},
        )
        self.cuda = SimpleNamespace(
            Device=lambda device: nullcontext(),
            Stream=SimpleNamespace(null=nullcontext()),
            driver=SimpleNamespace(CUDADriverError=CUDADriverError),
            runtime=runtime,
        )

    def note(self, direction, size):
        if self.is_lost:
            raise CUDARuntimeError("cudaErrorLaunchFailure: unspecified launch failure")
        self.words[direction] += size

    def empty(self, shape, dtype):
        assert dtype is np.int64
        assert all(type(length) is int and length > 0 for length in shape)
        size = int(np.prod(shape))
        with self._lock:
            if self.refuses(size):
                raise MemoryError(f"Out of memory allocating {8 * size} bytes")
            self.used += size
        memory = Memory(size)
        weakref.finalize(memory, self._free, memory.words)
        return DeviceArray(self, memory, memory.words.reshape(shape))

    def cumsum(self, a):
        sums = self.empty(a.shape, np.int64)
        np.cumsum(a.words, out=sums.words)
        return sums

    def get_default_memory_pool(self):
        return SimpleNamespace(free_all_blocks=lambda: None)

    def RawModule(self, code, *, options):
        return SimpleNamespace(
            compile=lambda: built(code),
            get_function=lambda name: functools.partial(
                self._launch, built(code), name, dict(_KERNEL.findall(code))[name].split(",")
            ),
        )

    def _launch(self, library, name, parameters, grid, block, args):
        (blocks,), (threads,) = grid, block
        assert blocks > 0
        assert type(args) is tuple
        wanted = [DeviceArray if "*" in parameter else np.int64 for parameter in parameters]
        assert list(map(type, args)) == wanted
        words = np.array([a.data.ptr if type(a) is DeviceArray else a for a in args], np.int64)
        with self._lock:
            order = self._random.permutation(blocks * threads)
            self.launches[name] += 1
            self.threads[name] += int(args[0])
        launcher = getattr(library, f"launch_{name}")
        launcher(*map(ctypes.c_int64, (words.ctypes.data, order.ctypes.data, blocks, threads)))
        for argument in args:
            if type(argument) is DeviceArray:
                argument.memory.check()

    def _free(self, words):
        words[:] = _RUBBISH
        with self._lock:
            self.used -= len(words)
