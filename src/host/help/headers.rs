//! The headers that we can supply, by name and text.

macro_rules! embedded {
    ($name:literal) => {
        ($name, include_str!(concat!("include/", $name)))
    };
}

/// The C++ form of a C header, with what it puts into `std`.
macro_rules! wrapper {
    ($name:literal, $c_header:literal, $in_std:literal) => {
        (
            $name,
            concat!(
                "#include \"__config.h\"\n#include \"__platform.h\"\n#include <",
                $c_header,
                ">\nnamespace std { ",
                $in_std,
                " }\n"
            ),
        )
    };
}

pub type Header = (&'static str, &'static str);

/// Parts of the standard headers, which also serve alone.
pub const PARTS: &[Header] =
    &[embedded!("__basic_traits.h"), embedded!("__config.h"), embedded!("__platform.h")];

pub const STDINT: Header = embedded!("stdint.h");

pub const STANDARD: &[Header] = &[
    embedded!("__basic_utility.h"),
    embedded!("assert.h"),
    embedded!("float.h"),
    embedded!("limits.h"),
    embedded!("math.h"),
    embedded!("stdarg.h"),
    embedded!("stddef.h"),
    STDINT,
    embedded!("stdio.h"),
    embedded!("stdlib.h"),
    embedded!("string.h"),
    ("stdbool.h", "#define __bool_true_false_are_defined 1\n"),
    wrapper!("cassert", "assert.h", ""),
    wrapper!("cfloat", "float.h", ""),
    wrapper!("climits", "limits.h", ""),
    wrapper!("cstdarg", "stdarg.h", "using ::va_list;"),
    wrapper!("cstdbool", "stdbool.h", ""),
    wrapper!("cstdio", "stdio.h", "using ::printf;"),
    wrapper!("cstring", "string.h", "using ::memcpy; using ::memset;"),
    embedded!("cstdlib"),
    embedded!("cmath"),
    embedded!("cstddef"),
    embedded!("cstdint"),
    embedded!("initializer_list"),
    embedded!("limits"),
    embedded!("type_traits"),
    embedded!("utility"),
];

/// The built-in header already has their contents, and every compile has the version's parts.
/// Programs test the guards, to learn whether a type such as `__half` is there.
pub const HIP: &[Header] = &[
    ("hip/channel_descriptor.h", "#define HIP_INCLUDE_HIP_CHANNEL_DESCRIPTOR_H\n"),
    ("hip/device_functions.h", "#define HIP_INCLUDE_HIP_DEVICE_FUNCTIONS_H\n"),
    ("hip/driver_types.h", ""),
    ("hip/hip_bfloat16.h", ""),
    ("hip/hip_common.h", ""),
    ("hip/hip_complex.h", "#define HIP_INCLUDE_HIP_HIP_COMPLEX_H\n"),
    (
        "hip/hip_cooperative_groups.h",
        "#define HIP_INCLUDE_HIP_HIP_COOPERATIVE_GROUP_H\n#include <hip/hip_version.h>\n",
    ),
    ("hip/hip_fp16.h", "#define HIP_INCLUDE_HIP_HIP_FP16_H\n"),
    ("hip/hip_math_constants.h", "#define HIP_MATH_CONSTANTS_H\n"),
    ("hip/hip_runtime.h", ""),
    ("hip/hip_texture_types.h", "#define HIP_INCLUDE_HIP_HIP_TEXTURE_TYPES_H\n"),
    ("hip/hip_vector_types.h", ""),
    ("hip/library_types.h", ""),
    ("hip/math_functions.h", ""),
    ("hip/surface_types.h", ""),
    ("hip/texture_types.h", ""),
    embedded!("hip/hip_version.h"),
];
