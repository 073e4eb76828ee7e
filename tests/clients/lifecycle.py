"""Makes every call of AMD's Python binding. It writes the code into the folder that it is given."""

import ctypes
import sys
from pathlib import Path
from typing import Any

from rocm.bindings import hip, hiprtc

OPTIONS = [b"--offload-arch=gfx90a"]
HEADER = b"template <class T> __global__ void fill(T* x) { x[threadIdx.x] = 1; }"


def checked(result: tuple[Any, ...]) -> Any:
    assert result[0] == hiprtc.hiprtcResult.HIPRTC_SUCCESS, result
    return result[1] if len(result) == 2 else result[1:]


def part(program: Any, get_size: Any, get: Any) -> bytearray:
    contents = bytearray(checked(get_size(program)))
    checked(get(program, contents))
    return contents


def create(source: bytes) -> Any:
    return checked(hiprtc.hiprtcCreateProgram(source, b"mine.cu", 1, [HEADER], [b"fill.h"]))


def compile_with_names() -> bytearray:
    program = create(b'#include "fill.h"')
    checked(hiprtc.hiprtcAddNameExpression(program, b"fill<float>"))
    checked(hiprtc.hiprtcCompileProgram(program, 2, [*OPTIONS, b"-cuid=same"]))
    print(checked(hiprtc.hiprtcGetLoweredName(program, b"fill<float>")))
    code = part(program, hiprtc.hiprtcGetCodeSize, hiprtc.hiprtcGetCode)
    checked(hiprtc.hiprtcDestroyProgram(program.createRef()))
    return code


def fail_to_compile() -> None:
    program = create(b"__global__ void k() { missing(); }")
    (status,) = hiprtc.hiprtcCompileProgram(program, 1, OPTIONS)
    log = part(program, hiprtc.hiprtcGetProgramLogSize, hiprtc.hiprtcGetProgramLog)
    assert b"mine.cu:1:23: error: use of undeclared identifier 'missing'" in log, log
    print(hiprtc.hiprtcGetErrorString(status)[1])


def bitcode(source: bytes, unit: bytes) -> bytearray:
    program = create(source)
    checked(hiprtc.hiprtcCompileProgram(program, 3, [*OPTIONS, b"-fgpu-rdc", b"-cuid=" + unit]))
    return part(program, hiprtc.hiprtcGetBitcodeSize, hiprtc.hiprtcGetBitcode)


def link(folder: Path) -> bytes:
    twice = bitcode(b"__device__ int twice(int x) { return 2 * x; }", b"a")
    user = folder / "user.bc"
    user.write_bytes(
        bitcode(b"__device__ int twice(int); __global__ void k(int* x) { *x = twice(*x); }", b"b")
    )
    kind = hip.hipJitInputType.hipJitInputLLVMBitcode
    state = checked(hiprtc.hiprtcLinkCreate(0, None, None))
    checked(hiprtc.hiprtcLinkAddData(state, kind, twice, len(twice), b"twice", 0, None, None))
    checked(hiprtc.hiprtcLinkAddFile(state, kind, bytes(user), 0, None, None))
    address, size = checked(hiprtc.hiprtcLinkComplete(state))
    code = ctypes.string_at(int(address), size)
    checked(hiprtc.hiprtcLinkDestroy(state))
    return code


output = Path(sys.argv[1])
output.mkdir()
print(checked(hiprtc.hiprtcVersion()))
(output / "compiled").write_bytes(compile_with_names())
fail_to_compile()
(output / "linked").write_bytes(link(output))
