"""Switches a running Python program from AMD's hipRTC to hiprtc-rs.

>>> import hiprtc_rs
>>> hiprtc_rs.enable()  # before torch or cupy is imported
>>> hiprtc_rs.stats()
Stats(compiles=0, hits=0, seconds_waited=0.0)
"""

# This also runs on Python 3.6, which RHEL 8 has.
import ctypes
import os
from pathlib import Path
from typing import NamedTuple

__all__ = ["Stats", "enable", "stats"]


class Stats(NamedTuple):
    """What a program and its child processes have compiled."""

    compiles: int
    """Compiles and links, one for each target."""
    hits: int
    """Those that a cache served."""
    seconds_waited: float
    """Compiles that overlap count once."""


class _Stats(ctypes.Structure):
    _fields_ = (
        ("compiles", ctypes.c_size_t),
        ("hits", ctypes.c_size_t),
        ("seconds_waited", ctypes.c_double),
    )


def enable(*, split_compile: "bool | int | None" = None) -> None:
    """Makes all that is imported from now on, and every child process, use hiprtc-rs.

    It does what `hiprtc run` does, and may be called again. It raises `RuntimeError` if AMD's
    library is already loaded.

    `split_compile` is the most cores that one program with many kernels may use: `True` or 0 for
    all, `False` or 1 for one. `None` leaves `HIPRTC_SPLIT_COMPILE` as it is.
    """
    if isinstance(split_compile, bool):
        split_compile = 0 if split_compile else 1
    if split_compile is not None and not (isinstance(split_compile, int) and split_compile >= 0):
        raise ValueError(f"split_compile is {split_compile!r}, but must be a bool or a count")

    reasons: list[bytes] = []
    text = ctypes.c_char_p
    set_variable = ctypes.CFUNCTYPE(None, text, text)(os.environb.__setitem__)
    if _library().hiprtcExtEnable(set_variable, ctypes.CFUNCTYPE(None, text)(reasons.append)):
        raise RuntimeError(os.fsdecode(b"".join(reasons)))
    if split_compile is not None:
        os.environ["HIPRTC_SPLIT_COMPILE"] = str(split_compile)


def stats() -> Stats:
    """The counts since `enable()` or `hiprtc run`, over all processes that it switched over."""
    counts = _Stats()
    if _library().hiprtcExtGetStats(ctypes.byref(counts)):
        raise RuntimeError("nothing is being counted; call enable() first, or use `hiprtc run`")
    return Stats(counts.compiles, counts.hits, counts.seconds_waited)


def _library() -> ctypes.CDLL:
    # The prefix is above lib/python3.N/site-packages, or with `pip --target` that folder itself.
    packages = Path(__file__).absolute().parent.parent
    for prefix in (packages, packages.parent.parent.parent):
        library = prefix / "libexec/hiprtc-rs/libhiprtc.so.7"
        if library.exists():
            return ctypes.CDLL(str(library))
    raise RuntimeError(f"{library} is missing; install the hiprtc-rs wheel again")
