//! Which version of each input goes into a link, and which targets a link with no GPU is for.

use super::inputs::{Input, Unit, Version};
use crate::error::{ErrorKind, Result};
use crate::model::{LinkInput, Target};

/// How well a version suits a target, from the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    SameProcessor,
    /// It is for a generic target, or for none.
    Portable,
    RelatedProcessor,
    /// It has no kernels, and is for a processor of the target's generation.
    Callable,
}

impl Version {
    fn fit(&self, wanted: &Target) -> Option<Fit> {
        match &self.target {
            Some(own) if own.merge(wanted).is_some() => Some(Fit::SameProcessor),
            None => Some(Fit::Portable),
            Some(own) if own.runs_on(wanted) && own.is_generic() => Some(Fit::Portable),
            Some(own) if own.runs_on(wanted) => Some(Fit::RelatedProcessor),
            Some(own) => (!self.has_kernels && own.is_callable_on(wanted)).then_some(Fit::Callable),
        }
    }
}

impl Unit {
    /// If several versions are for the wanted processor, AMD's library takes the first in a hash table
    /// of LLVM's. To get the same one, this gives the whole bundle and lets COMGR choose.
    fn best_for(&self, wanted: &Target) -> Option<(Fit, &[u8])> {
        let fitting =
            || self.versions.iter().filter_map(|own| Some((own.fit(wanted)?, &own.data[..])));
        let is_ambiguous = fitting().filter(|(fit, _)| *fit == Fit::SameProcessor).count() > 1;
        let whole = self.ambiguous_bundle.as_deref().filter(|_| is_ambiguous);
        whole.map(|bundle| (Fit::SameProcessor, bundle)).or(fitting().min_by_key(|(fit, _)| *fit))
    }
}

impl Input {
    /// An archive may have the same functions for several GPUs, so it gives only those for this one.
    pub fn modules_for(&self, wanted: &Target) -> Result<Vec<LinkInput>> {
        let module = |unit: &Unit| {
            let is_wanted = |(fit, _): &(Fit, _)| !self.is_archive || *fit <= Fit::Portable;
            let (_, data) = unit.best_for(wanted).filter(is_wanted)?;
            Some(LinkInput { name: unit.name.clone(), data: data.into() })
        };
        let modules: Vec<_> = self.units.iter().filter_map(module).collect();
        if modules.is_empty() && !self.is_archive {
            return Err(ErrorKind::Linking.because(self.mismatch(wanted)));
        }
        Ok(modules)
    }

    /// The targets of its versions, each once.
    fn targets(&self) -> Vec<&Target> {
        let versions = self.units.iter().flat_map(|unit| &unit.versions);
        let mut seen = std::collections::BTreeSet::new();
        versions.flat_map(|version| &version.target).filter(|target| seen.insert(*target)).collect()
    }

    fn has_kernels(&self) -> bool {
        self.units.iter().flat_map(|unit| &unit.versions).any(|version| version.has_kernels)
    }

    fn description(&self) -> String {
        let targets: Vec<_> = self.targets().into_iter().map(Target::to_string).collect();
        format!("'{}' is for {}", self.name, targets.join(" and "))
    }

    fn mismatch(&self, wanted: &Target) -> String {
        format!("{}, not for {wanted}", self.description())
    }

    /// For the log of a link that has failed, if the input was not made for that link's target.
    pub fn note_on(&self, wanted: &Target) -> Option<String> {
        let targets = self.targets();
        let is_foreign =
            !targets.is_empty() && targets.iter().all(|own| own.merge(wanted).is_none());
        is_foreign.then(|| format!("note: {}\n", self.mismatch(wanted)))
    }
}

/// The targets that every input was compiled for. Failing that, those that the inputs with kernels
/// share, and that all other inputs can be linked for.
pub fn common_targets(inputs: &[Input]) -> Result<Vec<Target>> {
    let mut bound: Vec<_> = inputs.iter().filter(|input| !input.targets().is_empty()).collect();
    let unknown = || ErrorKind::Linking.because("there is no GPU, and no input names a target");
    let mixed = match shared_targets(bound.first().ok_or_else(unknown)?, &bound) {
        Ok(shared) => return Ok(shared),
        Err(mixed) => mixed,
    };
    bound.retain(|input| input.has_kernels());
    let candidates = bound.first().and_then(|first| shared_targets(first, &bound).ok());
    let suits_all = |target: &Target| inputs.iter().all(|input| input.modules_for(target).is_ok());
    let found: Vec<_> = candidates.into_iter().flatten().filter(suits_all).collect();
    if found.is_empty() { Err(mixed) } else { Ok(found) }
}

fn shared_targets(first: &Input, all: &[&Input]) -> Result<Vec<Target>> {
    let mut shared: Vec<_> = first.targets().into_iter().cloned().collect();
    for input in all.iter().skip(1) {
        let own = input.targets();
        shared = shared
            .iter()
            .filter_map(|so_far| own.iter().find_map(|own| own.merge(so_far)))
            .collect();
        if shared.is_empty() {
            let (first, other) = (first.description(), input.description());
            return Err(ErrorKind::Linking
                .because(format!("the inputs have mixed targets: {first}, but {other}")));
        }
    }
    Ok(shared)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The text is `kernel` or `function`, and then the targets.
    fn input(text: &str) -> Input {
        let version = |target: &str| Version {
            target: Some(target.parse().unwrap()),
            has_kernels: text.starts_with("kernel"),
            data: Vec::new(),
        };
        let versions = text.split(' ').skip(1).map(version).collect();
        let unit = Unit { name: text.into(), versions, ambiguous_bundle: None };
        Input { name: text.into(), is_archive: false, units: vec![unit] }
    }

    #[test]
    fn a_link_with_no_gpu_is_for_the_targets_that_all_inputs_suit() {
        for (inputs, expected) in [
            (["kernel gfx90a gfx1100", "function gfx1100 gfx90a"], Some("gfx90a gfx1100")),
            (["kernel gfx90a gfx1100", "kernel gfx1100"], Some("gfx1100")),
            (["function gfx908", "kernel gfx90a"], Some("gfx90a")),
            (["kernel gfx908", "kernel gfx90a"], None),
            (["function gfx1100", "kernel gfx90a"], None),
        ] {
            let targets = common_targets(&inputs.map(input)).ok();
            let names = targets.map(|all| all.iter().map(Target::to_string).collect::<Vec<_>>());
            assert_eq!(names.map(|all| all.join(" ")).as_deref(), expected, "{inputs:?}");
        }
    }
}
