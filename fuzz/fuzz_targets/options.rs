//! Options, target ids and version numbers.

#![no_main]

use bstr::BString;
use hiprtc::Target;
use hiprtc::internal::HipVersion;
use hiprtc::internal::options::{Defaults, Options, split_words};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut words = data.split(|byte| *byte == 0).map(BString::from);
    let first = words.next().unwrap_or_default();
    let defaults = Defaults {
        hip_version: first.to_string().parse().unwrap_or(HipVersion::release(7, 2)),
        workgroup_processor_mode: true,
        appended: split_words(&first),
        cores: || 2,
    };
    if let Ok(parsed) = Options::parse(&words.collect::<Vec<_>>(), &defaults) {
        assert_eq!(parsed.options.words().next().unwrap(), "-O3");
        for target in parsed.targets {
            assert_eq!(target.to_string().parse::<Target>(), Ok(target));
        }
    }
});
