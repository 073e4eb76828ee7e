//! Code objects, bundles, archives, bitcode and recordings.

#![no_main]

use hiprtc::internal::{bitcode, code_object, record};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = hiprtc::inspect(data);
    let _ = code_object::CodeObject::parse(data)
        .map(|object| object.pointers(|name| name.len() % 2 == 1));
    let _ = hiprtc::Linker::new().add("input", data);
    let _ = record::Record::parse(data);
    if let Ok(module) = bitcode::Module::parse(data) {
        let _ = (module.symbols().count(), module.pointers(|_| true), module.has_source_offsets());
        let _ = module.pruned(|name| name.len() % 2 == 1, 4 * data.len());
        assert!(module.last_body().is_none_or(|body| data.get(body).is_some()));
    }
});
