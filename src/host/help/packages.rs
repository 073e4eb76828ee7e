//! Where to get a header that we cannot supply.

use super::need::{Need, Needs};
use crate::codec::as_path;
use crate::compiler::advice::{Diagnostic, errors};
use crate::model::Installation;

/// The start of a header's name, its package at AMD, and that in Debian.
const PACKAGES: [(&str, &str, &str); 7] = [
    ("hip/", "hip", "libamdhip64"),
    ("hipcub/", "hipcub", "libhipcub"),
    ("hiprand/", "hiprand", "libhiprand"),
    ("rocprim/", "rocprim", "librocprim"),
    ("rocrand/", "rocrand", "librocrand"),
    ("rocwmma/", "rocwmma", "librocwmma"),
    ("thrust/", "rocthrust", "librocthrust"),
];

/// The start of the name of a header of CUDA's, and what HIP has for it.
const CUDA_HEADERS: [(&str, &str); 18] = [
    ("cuda_fp16.h", "<hip/hip_fp16.h>"),
    ("cuda_bf16.h", "<hip/hip_bf16.h>"),
    ("cuda_fp8.h", "<hip/hip_fp8.h>"),
    ("cuda.h", "<hip/hip_runtime.h>"),
    ("cuda_runtime", "<hip/hip_runtime.h>"),
    ("device_launch_parameters.h", "<hip/hip_runtime.h>"),
    ("device_functions.h", "<hip/device_functions.h>"),
    ("cooperative_groups", "<hip/hip_cooperative_groups.h>"),
    ("cuComplex.h", "<hip/hip_complex.h>"),
    ("math_constants.h", "<hip/hip_math_constants.h>"),
    ("math_functions.h", "<hip/math_functions.h>"),
    ("vector_types.h", "<hip/hip_vector_types.h>"),
    ("vector_functions.h", "<hip/hip_vector_types.h>"),
    ("texture_types.h", "<hip/texture_types.h>"),
    ("curand_kernel.h", "<hiprand/hiprand_kernel.h>"),
    ("mma.h", "<rocwmma/rocwmma.hpp>"),
    ("cub/", "<hipcub/hipcub.hpp>"),
    ("cuda/", "the library libhipcxx"),
];

/// A note on the header that the log says is missing, if we know where it comes from.
pub fn advice(log: &str, rocm: &Installation) -> Option<String> {
    let name = errors(log).iter().find_map(Diagnostic::missing_header)?;
    if let Some((_, hips)) = CUDA_HEADERS.iter().find(|(start, _)| name.starts_with(start)) {
        return Some(format!("note: '{name}' is CUDA's; HIP has {hips} in its place\n"));
    }
    // COMGR lies in ROCm's `lib`, or in a folder of that.
    let roots = as_path(&rocm.comgr).ancestors().skip(2).take(2);
    let folder = roots.map(|root| root.join("include")).find(|folder| folder.join(name).is_file());
    let package = PACKAGES.iter().find(|(start, ..)| name.starts_with(start));
    let cure = match (folder, package) {
        (Some(folder), _) => format!("is installed; add the option -I{}", folder.display()),
        (None, Some((_, amd, debian))) => format!(
            "comes with ROCm's package {amd}-dev or {amd}-devel (Debian: {debian}-dev); install \
             that, or name its folder with -I"
        ),
        (None, None) if !name.contains(['.', '/']) => "is not among the built-in headers; install \
            the C++ library's (libstdc++-dev or libstdc++-devel), or name their folder with -I"
            .into(),
        (None, None) => return None,
    };
    Some(format!("note: '{name}' {cure}\n"))
}

/// A note on the macros that our headers leave out, if the log may be about one.
pub fn left_out(log: &str, needs: &Needs) -> Option<String> {
    errors(log).iter().find(|error| error.message.contains("poisoned identifier"))?;
    let packages = needs.iter().find_map(|need| match need {
        Need::StandardHeaders(_) => Some("the C library's (libc6-dev or glibc-devel)"),
        Need::HipHeaders(_) => Some("HIP's (hip-dev, hip-devel or libamdhip64-dev)"),
        _ => None,
    })?;
    Some(format!(
        "note: the supplied headers poison each macro that they leave out; install {packages}\n"
    ))
}
