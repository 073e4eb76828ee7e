//! What a program lacks, as the logs of its failures show.

use super::flags;
use super::headers::{self, Header};
use crate::compiler::advice::{BUILTIN_HEADER_PLACE, Diagnostic, SUPPLIED_FOLDER, errors};
use crate::model::{Compile, HipVersion, Role};
use std::collections::BTreeSet;
use std::fmt;

/// In the order in which they are supplied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// All of the standard headers, since this one was not found.
    StandardHeaders(&'static str),
    /// All of HIP's headers, since this one was not found.
    HipHeaders(&'static str),
    /// The program or its headers declare these too, so ROCm 6's versions are in the way.
    Standard(Family),
    Integer(Scope, &'static str),
    Null,
    /// A limit or a constant, such as `INT_MAX`.
    Constant(&'static str),
    /// The traits that ROCm 6 declares.
    Traits,
    /// A name in `std` that NVRTC declares, and the header that has it.
    Included(&'static str, &'static str),
    /// The system's C headers. Their functions are for the host alone, so they must be included
    /// before `DefaultDevice` takes effect.
    HostHeaders,
    /// NVRTC's `-default-device`. AMD's library ignores it, and many programs compile anyway.
    DefaultDevice,
}

/// Names that ROCm 6's built-in header declares unlike the standard headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    /// `int64_t` and `uint64_t`, which it makes `long long`.
    Integers,
    Traits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Global,
    Std,
}

const INTEGERS: &str = "int8_t uint8_t int16_t uint16_t int32_t uint32_t int64_t uint64_t \
    intptr_t uintptr_t size_t";
const CONSTANTS: &str = "CHAR_BIT SCHAR_MIN SCHAR_MAX UCHAR_MAX SHRT_MIN SHRT_MAX USHRT_MAX INT_MIN \
    INT_MAX UINT_MAX LONG_MIN LONG_MAX ULONG_MAX LLONG_MIN LLONG_MAX ULLONG_MAX FLT_MIN FLT_MAX \
    FLT_EPSILON DBL_MIN DBL_MAX DBL_EPSILON INFINITY NAN HUGE_VAL HUGE_VALF";
const TRAITS: &str = "integral_constant bool_constant true_type false_type enable_if is_same \
    is_convertible is_integral is_floating_point is_arithmetic is_signed is_scalar";
/// ROCm 6 declares these as well, but defines none.
const STREAMS: &str = "char_traits basic_istream basic_ostream istream ostream";
const NVRTCS_NAMES: [(&str, &str); 3] =
    [("move", "utility"), ("forward", "utility"), ("initializer_list", "initializer_list")];
/// Where COMGR keeps the libc++ that it embeds.
const EMBEDDED_LIBRARY: &str = "include/c++/v1/";

pub struct Needs {
    set: BTreeSet<Need>,
    has_builtin_header: bool,
    pub has_rocm_6_names: bool,
    allows_default_device: bool,
}

impl Needs {
    pub fn new(compile: &Compile, version: HipVersion) -> Self {
        let has_builtin_header = compile.options.has(&Role::BuiltinHeader);
        Self {
            set: BTreeSet::new(),
            has_builtin_header,
            has_rocm_6_names: has_builtin_header && version.major < 7,
            allows_default_device: flags("-default-device")
                .iter()
                .all(|flag| compile.options.has(&flag.role)),
        }
    }

    pub fn has(&self, need: Need) -> bool {
        self.set.contains(&need)
    }

    pub fn iter(&self) -> impl Iterator<Item = Need> {
        self.set.iter().copied()
    }

    /// Adds what the log of a failure shows, and tells whether any of it is new.
    pub fn learn(&mut self, log: &str) -> bool {
        let errors = errors(log);
        let causes = |error| self.missing_header(error).or_else(|| self.clash(error));
        let mut found: BTreeSet<_> = errors.iter().filter_map(causes).collect();
        // After a clash, the errors that follow may name what is not lacking at all.
        if found.iter().all(|need| self.has(*need) || !matches!(need, Need::Standard(_))) {
            found.extend(errors.iter().filter_map(missing_name));
            let is_host_code = self.allows_default_device && log.contains("__host__ function");
            found.extend(is_host_code.then_some(Need::DefaultDevice));
            let is_system = |error: &Diagnostic| {
                ["/usr/include/", "c++"].iter().any(|part| error.place.contains(part))
            };
            let is_hindered = self.has(Need::DefaultDevice) && errors.iter().any(is_system);
            found.extend(is_hindered.then_some(Need::HostHeaders));
        }
        if self.has_rocm_6_names {
            found.extend(found.clone().into_iter().filter_map(Need::certain_clash));
        }
        let is_new = !found.is_subset(&self.set);
        self.set.append(&mut found);
        is_new
    }

    fn missing_header(&self, error: &Diagnostic) -> Option<Need> {
        let missing = lack_of_embedded_library(error).or(error.missing_header())?;
        let among =
            |set: &[Header]| set.iter().map(|(name, _)| *name).find(|name| *name == missing);
        let hip = among(headers::HIP).filter(|_| self.has_builtin_header);
        hip.map(Need::HipHeaders).or(among(headers::STANDARD).map(Need::StandardHeaders))
    }

    /// Whether the error is a clash with one of ROCm 6's declarations, or with our copy of one.
    fn clash(&self, error: &Diagnostic) -> Option<Need> {
        let is_like_rocm_6 = |place: &str| match self.has_rocm_6_names {
            true if place.contains(BUILTIN_HEADER_PLACE) => true,
            _ => place.contains(SUPPLIED_FOLDER) && self.iter().any(Need::copies_rocm_6),
        };
        if !error.is_clash() || !error.places().any(is_like_rocm_6) {
            return None;
        }
        // Clang quotes the two types of a typedef, and not its name.
        if error.message.contains("different types") && error.message.contains("long long'") {
            return Some(Need::Standard(Family::Integers));
        }
        let subject = error.subject()?;
        find(TRAITS, subject).or(find(STREAMS, subject)).and(Some(Need::Standard(Family::Traits)))
    }
}

/// The header of ours that makes up for a gap in the libc++ that COMGR embeds.
fn lack_of_embedded_library(error: &Diagnostic) -> Option<&'static str> {
    error.places().find(|place| place.contains(EMBEDDED_LIBRARY))?;
    if error.message.contains("unresolved using declaration") {
        return Some("stdint.h");
    }
    // It has only the parts that C++17 needs.
    error.missing_header()?.starts_with("__type_traits/").then_some("type_traits")
}

fn missing_name(error: &Diagnostic) -> Option<Need> {
    // Clang does not quote a base class that it cannot find.
    let is_base =
        |name: &&str| error.message.contains("expected class") && error.source.contains(name);
    let name = error.undeclared_name().or(["true_type", "false_type"].into_iter().find(is_base))?;
    let scope =
        if error.message.contains("in namespace 'std'") { Scope::Std } else { Scope::Global };
    if let Some(integer) = find(INTEGERS, name) {
        Some(Need::Integer(scope, integer))
    } else if find(TRAITS, name).is_some() {
        Some(Need::Traits)
    } else if name == "NULL" {
        Some(Need::Null)
    } else if let Some(constant) = find(CONSTANTS, name) {
        Some(Need::Constant(constant))
    } else {
        let (name, header) = NVRTCS_NAMES.into_iter().find(|(known, _)| *known == name)?;
        (scope == Scope::Std).then_some(Need::Included(name, header))
    }
}

fn find(words: &'static str, name: &str) -> Option<&'static str> {
    words.split_ascii_whitespace().find(|word| *word == name)
}

impl Need {
    /// What the header is sure to clash with on ROCm 6. Knowing that saves an attempt.
    fn certain_clash(self) -> Option<Self> {
        match self {
            Self::StandardHeaders("cstdint" | "stdint.h") => Some(Self::Standard(Family::Integers)),
            Self::StandardHeaders("type_traits" | "utility") | Self::Included(_, "utility") => {
                Some(Self::Standard(Family::Traits))
            }
            _ => None,
        }
    }

    fn copies_rocm_6(self) -> bool {
        matches!(self, Self::Integer(..) | Self::Traits)
    }
}

/// A list for the log.
impl fmt::Display for Needs {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let describe = |need| {
            Some(match need {
                Need::StandardHeaders(name) => format!("<{name}> and other standard headers"),
                Need::HipHeaders(name) => format!("<{name}> and other HIP headers"),
                Need::Standard(_) if !self.has_rocm_6_names => return None,
                Need::Standard(Family::Integers) => {
                    "a built-in header without int64_t and uint64_t".into()
                }
                Need::Standard(Family::Traits) => "a built-in header without std's traits".into(),
                Need::Integer(Scope::Global, name) | Need::Constant(name) => name.into(),
                Need::Integer(Scope::Std, name) | Need::Included(name, _) => format!("std::{name}"),
                Need::HostHeaders => return None,
                Need::Null => "NULL".into(),
                Need::Traits => "std::enable_if and other traits".into(),
                Need::DefaultDevice => "__device__ for functions with no annotation".into(),
            })
        };
        let mut needs: Vec<_> = self.iter().collect();
        needs.dedup_by(|a, b| {
            matches!((a, b), (Need::StandardHeaders(_), Need::StandardHeaders(_)))
        });
        formatter.write_str(&needs.into_iter().filter_map(describe).collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::examples::compile;

    #[test]
    fn each_need_is_learnt_once_from_its_error() {
        for (message, expected) in [
            ("'cstdint' file not found", "<cstdint> and other standard headers"),
            ("unknown type name 'uint32_t'", "uint32_t"),
            ("no type named 'size_t' in namespace 'std'", "std::size_t"),
            ("no member named 'move' in namespace 'std'", "std::move"),
            ("use of undeclared identifier 'INT_MAX'", "INT_MAX"),
            ("use of undeclared identifier 'move'", ""),
            ("'mine.h' file not found", ""),
            // This compile has no built-in header.
            ("'hip/hip_runtime.h' file not found", ""),
        ] {
            let mut needs = Needs::new(&compile("a.cu", "", ""), HipVersion::release(7, 2));
            let log = format!("a.cu:1:1: error: {message}\n");
            assert_eq!(needs.learn(&log), !expected.is_empty(), "{message}");
            assert!(!needs.learn(&log));
            assert_eq!(needs.to_string(), expected);
        }
    }
}
