//! Adds to a compile the headers, declarations and options that meet its needs.

use super::flags;
use super::headers::{self, Header};
use super::need::{Family, Need, Needs, Scope};
use crate::compiler::advice::SUPPLIED_FOLDER;
use crate::model::{Compile, Role, Source, cxx};
use std::sync::Arc;

/// Options that rename ROCm 6's declarations while the built-in header is read, and the text to follow
/// that header. The text undefines those macros, and restores the names that clash with nothing.
fn renaming(family: Family) -> (&'static str, &'static str) {
    match family {
        Family::Integers => (
            "-Dint64_t=__rocm6_int64_t -Duint64_t=__rocm6_uint64_t",
            "#undef int64_t\n#undef uint64_t\n\
             namespace __hip_internal { typedef long long int64_t; typedef unsigned long long uint64_t; }",
        ),
        Family::Traits => (
            "-Dstd=__rocm6_std",
            "#undef std\nnamespace std {\n\
             using ::size_t; using ::int32_t; using ::uint32_t;\n\
             using __rocm6_std::isinf; using __rocm6_std::isnan; using __rocm6_std::iszero;\n\
             #if !__HIP_NO_STD_DEFS__\nusing ::ptrdiff_t; using ::clock_t;\n#endif\n}",
        ),
    }
}

pub fn helped(compile: &Compile, needs: &Needs) -> Compile {
    let mut source = Source::clone(&compile.source);
    let mut add = |headers: &[(&str, &str)]| {
        let file = |(name, text): &(&str, &str)| {
            (format!("{SUPPLIED_FOLDER}{name}").into(), (*text).into())
        };
        source.headers.extend(headers.iter().map(file));
    };
    let mut words = String::new();
    // The prelude comes after the built-in header, and before the caller's own forced includes.
    let mut prelude = String::new();
    for need in needs.iter() {
        add(headers_for(need));
        let (options, text) = match need {
            Need::Standard(family) if needs.has_rocm_6_names => {
                let (options, text) = renaming(family);
                (options, Some(text.into()))
            }
            _ => ("", declaration(need, needs)),
        };
        words += &format!(" {options}");
        prelude.extend(text.map(|text| text + "\n"));
    }
    // Our folder is searched last, so any header that the user or the system has is preferred.
    words += &format!(" -idirafter {}", SUPPLIED_FOLDER.trim_end_matches('/'));
    let mut options = compile.options.clone();
    options.flags.extend(flags(&words));
    if !prelude.is_empty() {
        // Its name comes from its text, so that equal options mean an equal start of the compile.
        let name = format!("prelude-{:.8}.h", blake3::hash(prelude.as_bytes()).to_hex());
        add(&[(&name, &format!("#pragma clang system_header\n{prelude}"))]);
        let builtin = options.flags.iter().position(|flag| flag.role == Role::BuiltinHeader);
        let place = builtin.map_or(0, |index| index + 1);
        options.flags.splice(place..place, flags(&format!("-include {SUPPLIED_FOLDER}{name}")));
    }
    add(headers::PARTS);
    Compile { source: Arc::new(source), options, ..compile.clone() }
}

fn headers_for(need: Need) -> &'static [Header] {
    match need {
        Need::StandardHeaders(_) => headers::STANDARD,
        Need::HipHeaders(_) => headers::HIP,
        // The `<cstdint>` that COMGR embeds is empty without it, and says nothing.
        Need::Integer(..) => &[headers::STDINT],
        _ => &[],
    }
}

/// What our standard headers define a macro as, with their other macros in it expanded.
fn value_of(name: &str) -> Option<String> {
    let mut lines = headers::STANDARD.iter().flat_map(|(_, text)| text.lines());
    let value = lines
        .find_map(|line| line.strip_prefix("#define ")?.strip_prefix(name)?.strip_prefix(' '))?;
    let expand = |value: String, word: &[u8]| {
        let word = str::from_utf8(word).unwrap_or_default();
        value_of(word).map_or(value.clone(), |inner| value.replace(word, &inner))
    };
    Some(cxx::identifiers(value.as_bytes()).fold(value.into(), expand))
}

/// The prelude's text for a need. A name is declared as ROCm 6 had it, unless that has clashed with a
/// standard header.
fn declaration(need: Need, needs: &Needs) -> Option<String> {
    let is_standard = |family| needs.has(Need::Standard(family));
    Some(match need {
        Need::StandardHeaders(_) | Need::HipHeaders(_) | Need::Standard(_) => return None,
        Need::Integer(scope, name) => {
            let definition = match name {
                "int64_t" if !is_standard(Family::Integers) => "long long".into(),
                "uint64_t" if !is_standard(Family::Integers) => "unsigned long long".into(),
                _ => format!("__{}_TYPE__", name.trim_end_matches("_t").to_uppercase()),
            };
            match scope {
                Scope::Global => format!("typedef {definition} {name};"),
                Scope::Std => format!("namespace std {{ typedef {definition} {name}; }}"),
            }
        }
        Need::Null => "#define NULL __null".into(),
        Need::Constant(name) => format!("#define {name} {}", value_of(name)?),
        Need::Traits => {
            let header =
                if is_standard(Family::Traits) { "type_traits" } else { "__basic_traits.h" };
            format!(
                "#include <{header}>\n\
                 namespace std {{ template <bool _Value> using bool_constant = integral_constant<bool, _Value>; }}"
            )
        }
        Need::Included(_, header) => format!("#include <{header}>"),
        Need::HostHeaders => ["cassert", "cmath", "cstdio", "cstdlib", "cstring"]
            .map(|name| format!("#include <{name}>"))
            .join("\n"),
        Need::DefaultDevice => "#pragma clang force_cuda_host_device begin".into(),
    })
}
