//! Makes the built-in header of ROCm 7.14 fit for SPIR-V.
//!
//! It asks `#if __has_builtin(…)` for what only some GPUs have. For SPIR-V that is always true, and
//! clang refuses the call unless `if (__builtin_amdgcn_is_invocable(…))` leaves the choice to the link.

use bstr::ByteSlice;

const GUARD: &str = "__builtin_amdgcn_is_invocable";
const QUESTION: &str = "#if __has_builtin(__builtin_amdgcn_";
/// What follows `QUESTION` for those built-in functions. The header tests for each inside a function's
/// body, where an `if` can take the place of the `#if`.
const NOT_ON_EVERY_GPU: [&str; 5] =
    ["s_barrier_", "s_cluster_", "cluster_", "s_wait_asynccnt", "flat_atomic_fadd_v2"];
/// A call that the header makes with no test at all.
const UNASKED: &str = "return __builtin_amdgcn_mov_dpp(";

/// Each line keeps its number. A header that has such guards already stays as it is.
pub fn with_guards(header: &[u8]) -> Vec<u8> {
    if header.contains_str(GUARD) {
        return header.into();
    }
    let mut guarded = Vec::new();
    let mut is_in_guard = false;
    let mut lines = header.lines();
    while let Some(mut line) = lines.next() {
        let name =
            line.strip_prefix(QUESTION.as_bytes()).and_then(|rest| rest.split_str(")").next());
        if let Some(name) =
            name.filter(|name| NOT_ON_EVERY_GPU.iter().any(|start| name.starts_with_str(start)))
        {
            guarded.extend(format!("if ({GUARD}(__builtin_amdgcn_{})) {{", name.as_bstr()).bytes());
            // The rest of a continued condition is dropped: it holds on the same GPUs.
            while line.ends_with(b"\\") {
                line = lines.next().unwrap_or_default();
                guarded.push(b'\n');
            }
            is_in_guard = true;
        } else if is_in_guard && line.starts_with(b"#else") {
            guarded.extend(b"} else {");
        } else if is_in_guard && line.starts_with(b"#endif") {
            guarded.push(b'}');
            is_in_guard = false;
        } else if line.trim_ascii_start().starts_with_str(UNASKED) {
            let guard = format!("if ({GUARD}(__builtin_amdgcn_mov_dpp))");
            guarded.extend([guard.as_bytes(), line, b" __builtin_trap();"].concat());
        } else {
            guarded.extend(line);
        }
        guarded.push(b'\n');
    }
    guarded
}
