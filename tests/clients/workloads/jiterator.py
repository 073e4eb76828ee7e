"""Compiles elementwise operators in the way of PyTorch's jiterator, which needs a real GPU.

Each program has no name. It is a pasted preamble, which leaves a pragma open, a function and a
kernel. The text is this project's own.
"""

import ctypes
from pathlib import Path
from string import Template

PREAMBLE = Path(__file__).with_name("jiterator_preamble.hip").read_text()

CONTIGUOUS = Template("""
extern "C" __global__ void ${name}_vectorized(int size, Array<char*, 2> data, $type y) {
  using Items = Vector<$type, items_per_thread>;
  int first = (blockIdx.x * block_size + threadIdx.x) * items_per_thread;
  auto* out = reinterpret_cast<$type*>(data[0]) + first;
  auto* in = reinterpret_cast<const $type*>(data[1]) + first;
  if (size - first < items_per_thread) {
    #pragma unroll
    for (int i = 0; i < items_per_thread; i++)
      if (first + i < size) out[i] = ${name}_operator(in[i], y);
    return;
  }
  Items items = *reinterpret_cast<const Items*>(in);
  #pragma unroll
  for (int i = 0; i < items_per_thread; i++) items[i] = ${name}_operator(items[i], y);
  *reinterpret_cast<Items*>(out) = items;
}
""")

STRIDED = Template("""
extern "C" __global__ void ${name}_strided(int size, Array<char*, 2> data, $type y,
                                           Offsets<2> offsets, Array<tensors::Type, 2> types) {
  #pragma unroll
  for (int i = 0; i < items_per_thread; i++) {
    int index = (blockIdx.x * items_per_thread + i) * block_size + threadIdx.x;
    if (index >= size) return;
    auto at = offsets.of(index);
    auto x = tensors::load_as<$type>(types[1], data[1] + at[1]);
    tensors::store_as(types[0], data[0] + at[0], ${name}_operator(x, y));
  }
}
""")

FUNCTIONS = {
    "sinc": "return x == 0 ? T(1) : sin(T(3.14159265358979) * x) / (T(3.14159265358979) * x);",
    "entropy": "return x > 0 ? -x * log(x) : x == 0 ? T(0) : T(-POSITIVE_INFINITY);",
    "gcd": "while (y != 0) { T rest = x % y; x = y; y = rest; } return x < 0 ? -x : x;",
    "digamma": """T sum = 0;
        if (x < 0) { sum = T(-3.14159265358979) / tan(T(3.14159265358979) * x); x = 1 - x; }
        for (; x < 10; x += 1) sum -= 1 / x;
        const T series[] = {T(1) / 240, T(-1) / 252, T(1) / 120, T(-1) / 12, 0};
        return sum + log(x) - T(0.5) / x + polynomial(1 / (x * x), series);""",
    "zeta": """if (x <= 1) return NOT_A_NUMBER;
        T sum = 0;
        for (; y < 12; y += 1) sum += pow(y, -x);
        return sum + pow(y, 1 - x) / (x - 1) + pow(y, -x) / 2;""",
    "hermite": """T before = 1, now = 2 * x;
        for (int64_t k = 1; k < int64_t(y); k++) {
          T next = 2 * (x * now - k * before); before = now; now = next;
        }
        return now;""",
    "log_ndtr": "return x < -1 ? log(erfcx(-x * y) / 2) - x * x / 2 : log1p(-erfc(x * y) / 2);",
    "sigmoid": "return T(1) / (T(1) + std::exp(-x));",
    "root": "return std::sqrt(x);",
    "arcsine": "return std::asin(x);",
}

OPERATORS = [
    ("sinc", "float", CONTIGUOUS),
    ("entropy", "float", CONTIGUOUS),
    ("gcd", "int64_t", CONTIGUOUS),
    ("digamma", "float", CONTIGUOUS),
    ("sinc", "float", STRIDED),
    ("zeta", "float", CONTIGUOUS),
    ("sigmoid", "std::complex<float>", CONTIGUOUS),
    ("hermite", "double", CONTIGUOUS),
    ("log_ndtr", "float", CONTIGUOUS),
    ("entropy", "double", STRIDED),
    ("root", "std::complex<double>", CONTIGUOUS),
    ("digamma", "double", CONTIGUOUS),
    ("arcsine", "std::complex<float>", CONTIGUOUS),
    ("gcd", "int", STRIDED),
    ("log_ndtr", "double", CONTIGUOUS),
]

hip, hiprtc = ctypes.CDLL("libamdhip64.so.7"), ctypes.CDLL("libhiprtc.so.7")


def compile_and_load(source: str) -> None:
    program, size, module = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_void_p()
    options = (ctypes.c_char_p * 2)(b"--std=c++17", b"-DNDEBUG")
    text = source.encode()
    assert hiprtc.hiprtcCreateProgram(ctypes.byref(program), text, None, 0, None, None) == 0
    assert hiprtc.hiprtcCompileProgram(program, len(options), options) == 0, source
    assert hiprtc.hiprtcGetCodeSize(program, ctypes.byref(size)) == 0
    code = ctypes.create_string_buffer(size.value)
    assert hiprtc.hiprtcGetCode(program, code) == 0
    assert hip.hipModuleLoadData(ctypes.byref(module), code) == 0
    assert hiprtc.hiprtcDestroyProgram(ctypes.byref(program)) == 0


for name, scalar, kernel in OPERATORS:
    function = f"template <class T> T {name}_operator(T x, T y) {{\n{FUNCTIONS[name]}\n}}\n"
    closing = "#pragma clang force_cuda_host_device end\n"
    compile_and_load(PREAMBLE + function + kernel.substitute(name=name, type=scalar) + closing)
