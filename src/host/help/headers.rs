//! The headers that we can supply, by name and text.

macro_rules! embedded {
    ($name:literal) => {
        ($name, include_str!(concat!("include/", $name)))
    };
}

pub type Header = (&'static str, &'static str);

/// Parts of the standard headers, which also serve alone.
pub const PARTS: &[Header] = &[embedded!("__config.h"), embedded!("__basic_traits.h")];

pub const STANDARD: &[Header] = &[
    embedded!("assert.h"),
    embedded!("float.h"),
    embedded!("limits.h"),
    embedded!("math.h"),
    embedded!("stdarg.h"),
    embedded!("stddef.h"),
    embedded!("stdint.h"),
    ("stdbool.h", "#define __bool_true_false_are_defined 1\n"),
    ("cassert", "#include <assert.h>\n"),
    ("cfloat", "#include <float.h>\n"),
    ("climits", "#include <limits.h>\n"),
    ("cstdarg", "#include <stdarg.h>\nnamespace std { using ::va_list; }\n"),
    ("cstdbool", "#include <stdbool.h>\n"),
    // The functions of these are those that the built-in header has.
    ("stdio.h", "#include <stddef.h>\n"),
    embedded!("stdlib.h"),
    ("string.h", "#include <stddef.h>\n"),
    ("cstdio", "#include <cstddef>\nnamespace std { using ::printf; }\n"),
    ("cstring", "#include <cstddef>\nnamespace std { using ::memcpy; using ::memset; }\n"),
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
pub const HIP: &[Header] = &[
    ("hip/channel_descriptor.h", ""),
    ("hip/device_functions.h", ""),
    ("hip/driver_types.h", ""),
    ("hip/hip_bfloat16.h", ""),
    ("hip/hip_common.h", ""),
    ("hip/hip_complex.h", ""),
    ("hip/hip_cooperative_groups.h", ""),
    ("hip/hip_fp16.h", ""),
    ("hip/hip_math_constants.h", ""),
    ("hip/hip_runtime.h", ""),
    ("hip/hip_texture_types.h", ""),
    ("hip/hip_vector_types.h", ""),
    ("hip/library_types.h", ""),
    ("hip/math_functions.h", ""),
    ("hip/surface_types.h", ""),
    ("hip/texture_types.h", ""),
    (
        "hip/hip_version.h",
        "#define HIP_VERSION \
         (HIP_VERSION_MAJOR * 10000000 + HIP_VERSION_MINOR * 100000 + HIP_VERSION_PATCH)\n",
    ),
];
