"""Compiles the parts of a transformer and of a detector for which MIGraphX generates kernels.

Matrix products, convolutions and pooling go to other libraries, so their results are inputs here.
"""

import ctypes
from ctypes import byref, c_size_t, c_void_p

LIBRARY = ctypes.CDLL("libmigraphx_c.so.3")
HALF, FLOAT, INT32 = 3, 4, 10


def call(name: str, *arguments: object) -> None:
    assert getattr(LIBRARY, f"migraphx_{name}")(*arguments) == 0, name


def make(name: str, *arguments: object) -> c_void_p:
    result = c_void_p()
    call(name, byref(result), *arguments)
    return result


def handles(items: tuple[c_void_p, ...]) -> c_void_p:
    array = (c_void_p * len(items))(*items)
    return make("instructions_create", array, c_size_t(len(items)))


class Model:
    def __init__(self) -> None:
        self.program = make("program_create")
        self.module = make("program_get_main_module", self.program)
        self.inputs = 0

    def input(self, kind: int, *lengths: int) -> c_void_p:
        array = (c_size_t * len(lengths))(*lengths)
        shape = make("shape_create", kind, array, c_size_t(len(lengths)))
        self.inputs += 1
        return make("module_add_parameter", self.module, b"x%d" % self.inputs, shape)

    def apply(self, name: str, *inputs: c_void_p, **attributes: object) -> c_void_p:
        text = ", ".join(f"{key}: {value}" for key, value in attributes.items())
        operation = make("operation_create", name.encode(), f"{{{text}}}".encode())
        return make("module_add_instruction", self.module, operation, handles(inputs))

    def compile(self, *outputs: c_void_p) -> None:
        make("module_add_return", self.module, handles(outputs))
        target = make("target_create", b"gpu")
        call("program_compile", self.program, target, make("compile_options_create"))


def transformer(kind: int, tokens: int, width: int) -> None:
    model = Model()
    new, apply, lengths = model.input, model.apply, [1, tokens, width]

    def mean(x: c_void_p) -> c_void_p:
        return apply("multibroadcast", apply("reduce_mean", x, axes=[2]), out_lens=lengths)

    words = apply("gather", new(kind, 30000, width), new(INT32, 1, tokens), axis=0)
    x = apply("add", words, new(kind, *lengths))
    centred = apply("sub", x, mean(x))
    normalised = apply("mul", centred, apply("rsqrt", mean(apply("mul", centred, centred))))
    attention = apply("softmax", new(kind, 1, 12, tokens, tokens), axis=3)
    hidden = new(kind, 1, tokens, 4 * width)
    activated = apply("mul", hidden, apply("erf", hidden))
    keys = apply("concat", new(kind, 1, 12, tokens, 64), new(kind, 1, 12, 1, 64), axis=2)
    model.compile(normalised, attention, activated, keys)


def detector(channels: int, side: int) -> None:
    model = Model()
    apply, lengths = model.apply, [1, channels, side, side]
    x, skip = model.input(FLOAT, *lengths), model.input(FLOAT, *lengths)
    bias = apply("broadcast", model.input(FLOAT, channels), axis=1, out_lens=lengths)
    block = apply("relu", apply("add", apply("add", x, bias), skip))
    gate = apply("sigmoid", apply("reduce_mean", model.input(FLOAT, *lengths), axes=[2, 3]))
    padded = apply("pad", skip, pads=[0, 0, 1, 1, 0, 0, 1, 1])
    model.compile(block, gate, padded, apply("concat", x, skip, axis=1))


transformer(FLOAT, 128, 768)
transformer(HALF, 384, 1024)
detector(64, 56)
detector(255, 13)
