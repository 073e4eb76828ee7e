//! Target ids, such as `gfx90a:sramecc+:xnack-`.

mod kinship;
mod products;

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

/// The "processor" of SPIR-V, which a later link turns into code for any GPU.
const SPIRV: &str = "amdgcnspirv";

/// A Jaro-Winkler similarity, in millionths. A name that is less like every known one gets no
/// suggestion.
const LIKE_A_TYPO: u32 = 750_000;

/// A GPU processor, with the features that are switched on or off for it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Target {
    processor: String,
    features: BTreeMap<String, bool>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TargetError {
    #[error("'{0}' is an NVIDIA target; name an AMD GPU, as in --offload-arch=gfx90a")]
    Nvidia(String),
    #[error("'{0}' is not a target id, which looks like gfx90a or gfx90a:sramecc+:xnack-")]
    Malformed(String),
    #[error("this ROCm has no target '{0}'; the nearest is '{1}'")]
    Unknown(String, String),
    #[error("this ROCm has no target '{0}'; `hiprtc targets` lists those that it has")]
    Unlike(String),
    #[error("'{0}' is the name of a product; its target is '{1}'")]
    Product(String, &'static str),
    #[error("SPIR-V ('amdgcnspirv') needs COMGR 3.2 or later, which ROCm 7.14 has; or name a GPU")]
    SpirV,
    #[error("the target '{0}' has no feature '{1}'")]
    UnknownFeature(String, String),
}

impl Target {
    /// The processor's name, such as `gfx90a`.
    pub fn processor(&self) -> &str {
        &self.processor
    }

    /// The names of the features that the id mentions, such as `xnack`.
    pub fn features(&self) -> impl Iterator<Item = &str> {
        self.features.keys().map(String::as_str)
    }

    /// The names of well-known products that have this processor, such as `MI300X`.
    pub fn products(&self) -> Vec<&'static str> {
        products::with_processor(&self.processor)
    }

    /// Like `parse`, but a product's name may stand for the processor, as in `mi300x:xnack-`.
    pub fn from_id_or_product(text: &str) -> Result<Self, TargetError> {
        let (name, features) = text.split_at(text.find(':').unwrap_or(text.len()));
        format!("{}{features}", products::processor_of(name).unwrap_or(name)).parse()
    }

    /// From COMGR's name for a target, or from the name of a bundle's entry.
    pub(crate) fn from_isa_name(name: &str) -> Option<Self> {
        let (start, id) = name.split_once("-amd-amdhsa-")?;
        let architecture = start.rsplit('-').next()?;
        // The triple's fourth part may be missing, empty or spelt out.
        let id = id.strip_prefix("unknown-").unwrap_or(id).trim_start_matches('-');
        (Self::is_amd_triple(architecture.as_bytes()) || id == SPIRV).then(|| id.parse().ok())?
    }

    /// Newer releases of clang write `amdgpu9.0a-amd-amdhsa` for `amdgcn-amd-amdhsa`.
    pub(crate) fn is_amd_triple(triple: &[u8]) -> bool {
        triple.starts_with(b"amdgcn") || triple.starts_with(b"amdgpu")
    }

    /// The processor that a triple names: `amdgpu9.0a` is gfx90a, and `amdgpu9` is a whole family.
    pub(crate) fn from_triple(triple: &str) -> Option<Self> {
        let (major, rest) = triple.split('-').next()?.strip_prefix("amdgpu")?.split_once('.')?;
        (rest.len() == 2).then(|| format!("gfx{major}{rest}").parse().ok())?
    }

    pub(crate) fn isa_name(&self) -> String {
        format!("{}-amd-amdhsa--{self}", if self.is_spirv() { "spirv64" } else { "amdgcn" })
    }

    pub(crate) fn is_spirv(&self) -> bool {
        self.processor == SPIRV
    }

    /// Whether it is for a whole family of processors, as `gfx11-generic` is.
    pub(crate) fn is_generic(&self) -> bool {
        self.processor.ends_with("-generic")
    }

    /// Whether a kernel that was compiled for this target is right on `gpu`.
    pub(crate) fn runs_on(&self, gpu: &Self) -> bool {
        let with_its_features = Self { processor: gpu.processor.clone(), ..self.clone() };
        kinship::runs_on(&self.processor, &gpu.processor) && with_its_features.merge(gpu).is_some()
    }

    /// Whether a kernel on `gpu` can call a function that was compiled for this target.
    pub(crate) fn is_callable_on(&self, gpu: &Self) -> bool {
        kinship::share_an_encoding(&self.processor, &gpu.processor)
    }

    /// Fails unless one of `known` has this processor and all of these features. An empty list
    /// proves nothing, so it passes.
    pub(crate) fn check_against(&self, known: &[Self]) -> Result<(), TargetError> {
        let name = &self.processor;
        let likeness = |other: &&Self| (strsim::jaro_winkler(name, &other.processor) * 1e6) as u32;
        let Some(nearest) = known.iter().max_by_key(likeness) else { return Ok(()) };
        if nearest.processor != *name {
            return Err(match products::processor_of(name) {
                Some(processor) => TargetError::Product(name.clone(), processor),
                None if likeness(&nearest) < LIKE_A_TYPO => TargetError::Unlike(name.clone()),
                None => TargetError::Unknown(name.clone(), nearest.processor.clone()),
            });
        }
        match self.features().find(|feature| !nearest.features.contains_key(*feature)) {
            Some(feature) => Err(TargetError::UnknownFeature(name.clone(), feature.into())),
            None => Ok(()),
        }
    }

    /// The id that has the features of both, unless they contradict each other.
    pub(crate) fn merge(&self, other: &Self) -> Option<Self> {
        let mut merged = self.clone();
        let mut agrees = |(name, on): (&String, &bool)| {
            merged.features.insert(name.clone(), *on).is_none_or(|before| before == *on)
        };
        (self.processor == other.processor && other.features.iter().all(&mut agrees))
            .then_some(merged)
    }
}

impl FromStr for Target {
    type Err = TargetError;

    fn from_str(id: &str) -> Result<Self, TargetError> {
        if ["sm_", "compute_", "lto_"].iter().any(|prefix| id.starts_with(prefix)) {
            return Err(TargetError::Nvidia(id.into()));
        }
        let is_name = |name: &&str| {
            !name.is_empty()
                && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
        };
        let malformed = || TargetError::Malformed(id.into());
        let mut parts = id.split(':');
        let processor = parts.next().filter(is_name).ok_or_else(malformed)?.into();
        let mut features = BTreeMap::new();
        for part in parts {
            let name = part.strip_suffix(['+', '-']).filter(is_name).ok_or_else(malformed)?;
            if features.insert(name.into(), part.ends_with('+')).is_some() {
                return Err(malformed());
            }
        }
        Ok(Self { processor, features })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.processor)?;
        self.features
            .iter()
            .try_for_each(|(name, on)| write!(formatter, ":{name}{}", if *on { '+' } else { '-' }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_and_new_triples_name_the_same_targets() {
        let shown = |target: Option<Target>| target.map(|target| target.to_string());
        for (name, id) in [
            ("amdgcn-amd-amdhsa--gfx90a:xnack-", Some("gfx90a:xnack-")),
            ("hip-amdgcn-amd-amdhsa-gfx906", Some("gfx906")),
            ("amdgpu9.0a-amd-amdhsa--gfx90a", Some("gfx90a")),
            ("hipv4-amdgpu11-amd-amdhsa--gfx11-generic", Some("gfx11-generic")),
            ("amdgpu9.0a-amd-amdhsa-unknown-gfx90a", Some("gfx90a")),
            ("hip-spirv64-amd-amdhsa--amdgcnspirv", Some("amdgcnspirv")),
            ("hip-spirv64-amd-amdhsa--generic", None),
            ("host-x86_64-unknown-linux-gnu-", None),
        ] {
            assert_eq!(shown(Target::from_isa_name(name)).as_deref(), id, "{name}");
        }
        for (triple, id) in [
            ("amdgpu9.0a-amd-amdhsa", Some("gfx90a")),
            ("amdgpu10.30-amd-amdhsa", Some("gfx1030")),
            ("amdgpu9.4-amd-amdhsa", None),
            ("amdgcn-amd-amdhsa", None),
        ] {
            assert_eq!(shown(Target::from_triple(triple)).as_deref(), id, "{triple}");
        }
    }

    fn target(id: &str) -> Target {
        id.parse().unwrap()
    }

    #[test]
    fn an_id_is_parsed_and_printed_with_its_features_in_order() {
        assert_eq!(target("gfx90a:xnack-:sramecc+").to_string(), "gfx90a:sramecc+:xnack-");
        assert_eq!("sm_80".parse::<Target>(), Err(TargetError::Nvidia("sm_80".into())));
        for id in ["", "gfx 90a", "gfx90a:", "gfx90a:+", "gfx90a:xnack", "gfx90a:xnack+:xnack-"] {
            assert_eq!(id.parse::<Target>(), Err(TargetError::Malformed(id.into())));
        }
        for (id, isa_name, is_generic) in [
            ("gfx90a:xnack-", "amdgcn-amd-amdhsa--gfx90a:xnack-", false),
            ("gfx11-generic", "amdgcn-amd-amdhsa--gfx11-generic", true),
            ("amdgcnspirv", "spirv64-amd-amdhsa--amdgcnspirv", false),
        ] {
            assert_eq!(target(id).isa_name(), isa_name);
            assert_eq!(target(id).is_generic(), is_generic);
        }
    }

    #[test]
    fn a_products_name_stands_for_its_processor() {
        for (text, processor) in [
            ("AMD Instinct MI300X:xnack-", "gfx942"),
            ("7900-xtx", "gfx1100"),
            ("gfx906", "gfx906"),
        ] {
            assert_eq!(Target::from_id_or_product(text).unwrap().processor(), processor);
        }
        assert_eq!(target("gfx908").products(), ["MI100"]);
    }

    #[test]
    fn an_unknown_target_gets_the_most_helpful_error() {
        use TargetError::*;
        let known = ["gfx90a:sramecc+:xnack+", "gfx1100"].map(target);
        for (id, expected) in [
            ("gfx90a:xnack-", None),
            ("gfx1100:xnack-", Some(UnknownFeature("gfx1100".into(), "xnack".into()))),
            ("gfx1109", Some(Unknown("gfx1109".into(), "gfx1100".into()))),
            ("mi250", Some(Product("mi250".into(), "gfx90a"))),
            ("native", Some(Unlike("native".into()))),
        ] {
            assert_eq!(target(id).check_against(&known).err(), expected, "{id}");
        }
    }

    #[test]
    fn features_must_not_contradict_each_other() {
        for (built_for, gpu, merged, runs, is_callable) in [
            ("gfx90a:xnack-", "gfx90a:sramecc+", Some("gfx90a:sramecc+:xnack-"), true, true),
            ("gfx90a:xnack-", "gfx90a:xnack-", Some("gfx90a:xnack-"), true, true),
            ("gfx90a:xnack-", "gfx90a:xnack+", None, false, true),
            ("gfx9-generic:xnack-", "gfx900:xnack-", None, true, true),
            ("gfx9-generic:xnack-", "gfx900:xnack+", None, false, true),
            ("gfx90a", "gfx1100", None, false, false),
        ] {
            let [built_for, gpu] = [built_for, gpu].map(target);
            assert_eq!(built_for.merge(&gpu), merged.map(target), "{built_for} on {gpu}");
            assert_eq!(built_for.runs_on(&gpu), runs, "{built_for} on {gpu}");
            assert_eq!(built_for.is_callable_on(&gpu), is_callable, "{built_for} on {gpu}");
        }
    }
}
