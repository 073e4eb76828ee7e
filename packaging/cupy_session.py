"""A user's session with CuPy and an installed hiprtc-rs. The argument says how it switches over."""

import ctypes
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable

import hiprtc_rs


def compute() -> None:
    """Each process has an empty cache of CuPy's, so it compiles the same kernels."""
    os.environ["CUPY_CACHE_DIR"] = tempfile.mkdtemp(dir=os.environ["HOME"])
    import cupy

    cupy.tanh(cupy.arange(8, dtype=cupy.float32))


def fails(call: Callable[[], object], kind: type[Exception], words: str) -> None:
    try:
        call()
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no error about '{words}'")


def check_switched() -> None:
    assert hiprtc_rs.stats() == (0, 0, 0)
    # As PyTorch does with AMD's newer wheels.
    by_path = ctypes.CDLL("/usr/lib/x86_64-linux-gnu/libhiprtc.so.7", mode=ctypes.RTLD_GLOBAL)
    compute()
    first = hiprtc_rs.stats()
    assert first.compiles >= 2 and first.hits == 0 and first.seconds_waited > 0, first
    with open("/proc/self/maps") as maps:
        assert "libamd_comgr" not in maps.read(), "the compiler ran in this process"

    # A notebook's cell may be run again.
    hiprtc_rs.enable()
    subprocess.run([sys.executable, __file__, "child"], check=True)
    assert hiprtc_rs.stats().compiles == 2 * first.compiles, hiprtc_rs.stats()

    for _ in range(2):
        before = hiprtc_rs.stats()
        program = ctypes.c_void_p()
        by_path.hiprtcCreateProgram(ctypes.byref(program), b"int x;", None, 0, None, None)
        assert by_path.hiprtcCompileProgram(program, 0, None) == 0
        assert hiprtc_rs.stats().compiles == before.compiles + 1
    assert hiprtc_rs.stats().hits == before.hits + 1


way = sys.argv[1]
if way == "child":
    compute()
elif way == "run":
    check_switched()
elif way == "enable":
    fails(hiprtc_rs.stats, RuntimeError, "call enable() first")
    fails(lambda: hiprtc_rs.enable(split_compile=-1), ValueError, "split_compile")
    for split_compile, value in [(True, "0"), (3, "3"), (None, "3"), (False, "1")]:
        hiprtc_rs.enable(split_compile=split_compile)
        assert os.environ["HIPRTC_SPLIT_COMPILE"] == value
    check_switched()
else:
    compute()
    fails(hiprtc_rs.enable, RuntimeError, "already loaded")
