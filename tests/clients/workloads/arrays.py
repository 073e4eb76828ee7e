"""A first session with CuPy: statistics, a classifier's step, a stencil, and custom kernels."""

import cupy as cp
import numpy as np

RAW_SOURCE = """
template <class T> __global__ void scale(T* x, T by) { x[threadIdx.x] *= by; }
template <class T> __global__ void total(const T* x, T* sum) { atomicAdd(sum, x[threadIdx.x]); }
"""


def statistics(table: cp.ndarray) -> None:
    scores = (table - table.mean(axis=0)) / table.std(axis=0)
    cp.where(cp.abs(scores) > 3, 0, scores).clip(-2, 2)
    cp.isnan(table).any()
    table.min(axis=1)
    cp.cumsum(table[0])
    table[cp.arange(0, 100, 2)]
    cp.concatenate([table, table.astype(cp.float64)])


def classifier(logits: cp.ndarray) -> None:
    powers = cp.exp(logits - logits.max(axis=1, keepdims=True))
    chances = powers / powers.sum(axis=1, keepdims=True)
    (-cp.log(chances + 1e-9)).sum()
    (chances.argmax(axis=1) == cp.zeros(len(logits), cp.int64)).sum()
    cp.maximum(cp.tanh(logits), 0) ** 2


def waves() -> None:
    x = cp.linspace(0, 1, 128)
    field = cp.sin(x)[:, None] * cp.cos(x)[None, :]
    field[1:-1, 1:-1] += 0.1 * (field[2:, 1:-1] + field[:-2, 1:-1] - 2 * field[1:-1, 1:-1])
    cp.sqrt(cp.abs(cp.exp(1j * field))).T.copy()


def custom_kernels(x: cp.ndarray) -> None:
    cp.ElementwiseKernel("T x, T y", "T z", "z = (x - y) * (x - y)", "squared_gap")(x, x)
    cp.ReductionKernel("T x", "T y", "x * x", "a + b", "y = sqrt(a)", "0", "norm")(x, axis=1)
    cp.fuse(kernel_name="swish")(lambda v: v / (1 + cp.exp(-v)))(x)
    names = ["scale<float>", "scale<double>", "total<float>"]
    module = cp.RawModule(code=RAW_SOURCE, name_expressions=names)
    module.get_function(names[0])((1,), (64,), (x, cp.float32(2)))


samples = cp.asarray(np.ones((256, 64), np.float32))
statistics(samples)
classifier(samples)
waves()
custom_kernels(samples)
