//! Lists the macros of each header that we supply, and of the real one, and compares them.

use super::{NOTE, SLIM, includes, without_rocms_headers};
use crate::support::*;
use std::collections::BTreeMap;

const C: &str = "assert.h float.h limits.h math.h stdarg.h stdbool.h stddef.h stdint.h stdio.h \
    stdlib.h string.h";
const CXX: &str = "cassert cfloat climits cmath cstdarg cstdbool cstddef cstdint cstdio cstdlib \
    cstring initializer_list limits type_traits utility";
const HIP: &str = "channel_descriptor device_functions driver_types hip_bfloat16 hip_common \
    hip_complex hip_cooperative_groups hip_fp16 hip_math_constants hip_runtime hip_texture_types \
    hip_vector_types hip_version library_types math_functions surface_types texture_types";

/// Whether it only tells which library this is, or which parts it has, or is one of its tools.
/// Those have reserved names, as only these few facts about the machine also do.
fn is_the_librarys_own(name: &str) -> bool {
    let starts = ["_POSIX", "_XOPEN", "__STDC_IEC_", "__STDC_ISO_", "__WORDSIZE"];
    let ends = ["_ENDIAN", "_ORDER", "_WORDSIZE", "TIMESIZE", "_IOFBF", "_IOLBF", "_IONBF"];
    let is_fact = starts.iter().any(|start| name.starts_with(start))
        || ends.iter().any(|end| name.ends_with(end));
    let only_seems_so = ["_LIBCPP_", "_SOURCE"].iter().any(|part| name.contains(part));
    name.starts_with('_') && (!is_fact || only_seems_so || name.ends_with("_H"))
}

/// A compiler, and the options that decide which headers it has.
struct Machine {
    driver: Driver,
    options: Vec<&'static str>,
}

impl Machine {
    /// The preprocessor's output takes the place of the bitcode.
    fn preprocess(&mut self, source: &str, more: &[&str]) -> Compiled {
        let job = Job::new(source).with(&["-fgpu-rdc", "-Xclang", "-E", "-ferror-limit=0"]);
        self.driver.compile(&job.with(&self.options).with(more))
    }

    /// Each macro's name, and the rest of its definition.
    fn macros(&mut self, source: &str) -> BTreeMap<String, String> {
        let listing = text(&self.preprocess(source, &["-Xclang", "-dM"]).ok().bitcode);
        let definition = |line: &str| {
            let line = line.strip_prefix("#define ").expect(line);
            let (name, rest) = line.split_at(line.find([' ', '(']).unwrap_or(line.len()));
            (name.to_owned(), rest.to_owned())
        };
        listing.lines().map(definition).collect()
    }

    fn expansions(&mut self, source: &str, names: &[&String]) -> Vec<String> {
        let uses: String = names.iter().map(|name| format!("@@ {name}\n")).collect();
        let output = text(&self.preprocess(&format!("{source}{uses}"), &["-P"]).ok().bitcode);
        output.split("@@").skip(1).map(|expansion| expansion.trim().into()).collect()
    }
}

/// Both define the same macros, except those that we poison.
fn assert_same_names(real: &mut Machine, supplied: &mut Machine, source: &str) {
    let (theirs, ours) = (real.macros(source), supplied.macros(source));
    let only = |these: &BTreeMap<String, _>, those: &BTreeMap<String, _>| -> Vec<String> {
        let differs = |name: &&String| !those.contains_key(*name) && !is_the_librarys_own(name);
        these.keys().filter(differs).cloned().collect()
    };
    let case = format!("{source}{:?}", supplied.options);
    assert_eq!(only(&ours, &theirs), [""; 0], "the real header lacks these: {case}");

    let mut silent = only(&theirs, &ours);
    if !silent.is_empty() {
        let tests: String = silent.iter().map(|name| format!("#ifdef {name}\n#endif\n")).collect();
        let log = supplied.preprocess(&format!("{source}{tests}"), &[]).log;
        silent.retain(|name| !log.contains(&format!("| #ifdef {name}\n")));
    }
    assert_eq!(silent, [""; 0], "these are neither defined nor an error: {case}");
}

/// Each constant that both define has the same type and value, in conditions too.
fn assert_same_values(real: &mut Machine, supplied: &mut Machine, source: &str) {
    let (theirs, ours) = (real.macros(source), supplied.macros(source));
    let is_shared_constant = |name: &&String| {
        let is_compared = !is_the_librarys_own(name) || name.starts_with("__cpp_lib_");
        is_compared && theirs.get(*name).is_some_and(|rest| !rest.starts_with('('))
    };
    let names: Vec<_> = ours.keys().filter(is_shared_constant).collect();
    let expansions = real.expansions(source, &names).into_iter();
    let mut checks = String::new();
    for ((name, theirs), ours) in
        names.iter().zip(expansions).zip(supplied.expansions(source, &names))
    {
        if theirs.replace(' ', "") != ours.replace(' ', "") {
            checks += &format!(
                "static_assert({name} == {theirs} && __is_same(decltype({name}), decltype({theirs})), \"\");\n"
            );
            if !theirs.contains(['.', '_']) {
                checks += &format!("#if {name} != {theirs}\n#error {name}\n#endif\n");
            }
        }
    }
    assert!(checks.contains("#if "), "nothing was compared");
    let job = Job::new(format!("{source}{checks}")).with(&supplied.options);
    assert!(supplied.driver.compile(&job).ok().log.contains(NOTE));
}

/// One with the system's headers, and one that lacks some of them.
fn machines(sandbox: &Sandbox, dialect: &'static str, lack: &'static str) -> (Machine, Machine) {
    let machine = |options| Machine { driver: sandbox.ours(&without_rocms_headers()), options };
    (machine(vec![dialect]), machine(vec![dialect, lack]))
}

/// With this first, help comes even for a header that COMGR embeds.
const UNKNOWN_TO_COMGR: &str = "#include <stdbool.h>\n";

#[test]
fn each_standard_header_has_the_real_ones_macros_or_makes_them_errors() {
    let sandbox = Sandbox::new();
    // In this dialect none gives way to the libc++ in COMGR.
    let (mut real, mut supplied) = machines(&sandbox, "-std=c++20", SLIM);
    for header in C.split(' ').chain(CXX.split(' ')) {
        let source = format!("{UNKNOWN_TO_COMGR}{}", includes(header));
        assert_same_names(&mut real, &mut supplied, &source);
    }
}

#[test]
fn standard_macros_have_the_real_values_in_each_dialect_and_beside_glibc() {
    let sandbox = Sandbox::new();
    let source = includes(CXX) + &includes(C);
    for (dialect, lack) in
        [("-std=c++11", SLIM), ("-std=c++20", SLIM), ("-std=gnu++17", "-nostdinc++")]
    {
        let (mut real, mut supplied) = machines(&sandbox, dialect, lack);
        assert_same_names(&mut real, &mut supplied, &source);
        if lack == SLIM {
            assert_same_values(&mut real, &mut supplied, &source);
        }
    }
}

#[test]
fn each_of_hips_headers_has_the_real_ones_macros_or_makes_them_errors() {
    if amd_headers().is_none() {
        return;
    }
    let sandbox = Sandbox::new();
    let (_, mut supplied) = machines(&sandbox, "-std=c++17", SLIM);
    let mut real = Machine { driver: sandbox.amds(&[]), options: vec!["-std=c++17"] };
    for name in HIP.split(' ') {
        assert_same_names(&mut real, &mut supplied, &includes(&format!("hip/{name}.h")));
    }
}
