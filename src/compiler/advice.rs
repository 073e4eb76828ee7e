//! Notes that name the cure for a failure.

use crate::model::HipVersion;

/// The log of a failure, with a line of advice where its cause is a known one.
pub fn with_advice(log: String, version: HipVersion) -> String {
    let has_error =
        |words: &str| log.lines().any(|line| line.contains("error: ") && line.contains(words));
    let missing_header = |line: &str| {
        let name = line.split_once("fatal error: '")?.1.split_once("' file not found")?.0;
        (!name.contains(['.', '/'])).then_some(())
    };
    let is_clash = log.contains("hiprtc_runtime.h:")
        && ["/c++/", "/usr/include/"].iter().any(|folder| log.contains(folder))
        && ["redefinition", "ambiguous", "conflicts", "redeclar"].into_iter().any(has_error);
    let advice = if log.lines().any(|line| missing_header(line).is_some()) {
        "note: no C++ library headers were found; install them (libstdc++-dev or libstdc++-devel), \
         or name their folder with -I\n"
    } else if is_clash && version.major < 7 {
        "note: standard headers clash with ROCm 6's built-in header, which declares the same names; \
         leave them out under __HIPCC_RTC__, or use ROCm 7\n"
    } else {
        ""
    };
    log + advice
}
