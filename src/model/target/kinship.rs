//! Which processors' code is right on which others.
//!
//! A function in bitcode names its processor, and LLVM generates code for that one, whatever the
//! link is for. The runtime sees only the link's target, so it loads any such code.

/// Each row has two lists of processors. A kernel built for any of the first list is right on each
/// of the second: by LLVM's `AMDGPU.td`, those have all of its instructions, set up the same
/// registers, and need no further workaround. `*` matches any ending.
const RUNS_ON: [(&str, &str); 10] = [
    ("gfx9-generic gfx900 gfx902 gfx909 gfx90c", "gfx900 gfx902 gfx909 gfx90c"),
    ("gfx9-generic gfx904", "gfx904 gfx906"),
    ("gfx9-4-generic", "gfx942 gfx950"),
    ("gfx10-1-generic gfx1010", "gfx101*"),
    ("gfx1011 gfx1012", "gfx1011 gfx1012"),
    ("gfx10-3-generic gfx103*", "gfx103*"),
    ("gfx11-generic gfx1100 gfx1102", "gfx110* gfx115*"),
    ("gfx1101 gfx1103", "gfx1101 gfx1103 gfx115*"),
    ("gfx115*", "gfx115*"),
    ("gfx12-generic gfx120*", "gfx120*"),
];

pub fn runs_on(built_for: &str, gpu: &str) -> bool {
    let is_in = |list: &str, name: &str| {
        list.split(' ')
            .any(|one| one.strip_suffix('*').map_or(one == name, |start| name.starts_with(start)))
    };
    built_for == gpu
        || RUNS_ON.iter().any(|(built, gpus)| is_in(built, built_for) && is_in(gpus, gpu))
}

/// Each generation encodes its instructions in its own way. LLVM's `generic` belongs to no
/// generation and passes, as a function for it is meant to be inlined.
pub fn share_an_encoding(built_for: &str, gpu: &str) -> bool {
    built_for.starts_with("generic") || generation(built_for) == generation(gpu)
}

/// `gfx90a` and `gfx9-4-generic` are both of `gfx9`.
fn generation(processor: &str) -> &str {
    let numbered = || &processor[..processor.len().saturating_sub(2)];
    processor.split_once('-').map_or_else(numbered, |(generation, _)| generation)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_needs_its_instructions_and_a_function_its_generation() {
        for (built_for, gpu, as_kernel, as_function) in [
            ("gfx90a", "gfx90a", true, true),
            ("gfx908", "gfx90a", false, true),
            ("gfx1031", "gfx1030", true, true),
            ("gfx1030", "gfx1100", false, false),
            ("gfx11-generic", "gfx1151", true, true),
            ("gfx1151", "gfx1100", false, true),
            ("gfx9-generic", "gfx90a", false, true),
            ("generic", "gfx1200", false, true),
        ] {
            let found = (runs_on(built_for, gpu), share_an_encoding(built_for, gpu));
            assert_eq!(found, (as_kernel, as_function), "{built_for} on {gpu}");
        }
    }
}
