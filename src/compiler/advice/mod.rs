//! Notes that name the cure for a failure.

mod diagnostics;

pub use diagnostics::{Diagnostic, errors};

use crate::model::HipVersion;

/// How a place in the built-in header starts.
pub const BUILTIN_HEADER_PLACE: &str = "hiprtc_runtime.h:";
/// Where clang sees the headers that we supply. It is on no disk.
pub const SUPPLIED_FOLDER: &str = "/hiprtc-include/";

const LANE_MASKS: &str = "takes a 64-bit mask, as a wavefront may have 64 lanes; write ~0ull for \
    all of them, or pass __activemask()";

/// The log of a failure, with a line of advice for each known cause.
pub fn with_advice(log: String, version: HipVersion) -> String {
    let errors = errors(&log);
    let notes = [
        errors.iter().find_map(device_libraries),
        errors.iter().find_map(narrow_mask),
        errors.iter().find_map(|error| hidden_sync_function(error, version)),
        errors.iter().find_map(own_standard_name),
        errors.iter().find_map(|error| variable_warp_size(error, version)),
    ];
    let notes: String = notes.iter().flatten().map(|note| format!("note: {note}\n")).collect();
    log + &notes
}

/// The symbol of ROCm's device libraries that the error calls undefined.
pub fn device_library_symbol<'a>(error: &Diagnostic<'a>) -> Option<&'a str> {
    let symbol = error.message.strip_prefix("undefined ")?.split_once("symbol: ")?.1;
    ["__ockl_", "__ocml_", "__oclc_"]
        .iter()
        .any(|prefix| symbol.starts_with(prefix))
        .then_some(symbol)
}

fn device_libraries(error: &Diagnostic) -> Option<String> {
    device_library_symbol(error).map(|symbol| {
        format!(
            "'{symbol}' is looked for in ROCm's device libraries, which -nocudalib and -nogpulib \
             leave out; remove any such option"
        )
    })
}

fn narrow_mask(error: &Diagnostic) -> Option<String> {
    let is_narrow = error.message.contains("mask must be a 64-bit integer");
    is_narrow.then(|| format!("each _sync function {LANE_MASKS}"))
}

fn hidden_sync_function(error: &Diagnostic, version: HipVersion) -> Option<String> {
    let is_sync = |name: &&str| name.starts_with("__") && name.ends_with("_sync");
    let name = error.undeclared_name().filter(is_sync).filter(|_| version.major < 7)?;
    Some(format!(
        "ROCm 6.2 to 6.4 declare '{name}' only with -DHIP_ENABLE_WARP_SYNC_BUILTINS. It {LANE_MASKS}"
    ))
}

fn variable_warp_size(error: &Diagnostic, version: HipVersion) -> Option<String> {
    let needs_constant =
        ["constant", "variable length array"].iter().any(|words| error.message.contains(words));
    let is_named =
        [error.source].iter().chain(&error.note_sources).any(|line| line.contains("warpSize"));
    (version.major >= 7 && needs_constant && is_named).then(|| {
        "since ROCm 7, 'warpSize' is no constant expression. Pass the size as a macro, as in \
         -DWARP_SIZE=64, from the warpSize of hipGetDeviceProperties; or size arrays for 64 lanes"
            .into()
    })
}

fn own_standard_name(error: &Diagnostic) -> Option<String> {
    let standard_folders =
        ["/c++/", "/include/bits/", "-linux-gnu/bits/", "/stdint.h", SUPPLIED_FOLDER];
    let is_standard = |place: &str| standard_folders.iter().any(|folder| place.contains(folder));
    let is_own = |place: &str| !is_standard(place) && !place.contains(BUILTIN_HEADER_PLACE);
    // An ambiguity lies in its notes; its own place is only a use of the name.
    let declarations = || error.places().skip(error.message.contains("ambiguous").into());
    let name = error.clashing_name()?;
    (declarations().any(is_standard) && declarations().any(is_own)).then(|| {
        format!(
            "the program declares its own '{name}', and includes a standard header that does too; \
             remove its declaration, or that #include"
        )
    })
}
