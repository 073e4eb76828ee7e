//! Notes for the log of a link that has failed.

use crate::compiler::advice::{device_library_symbol, errors};
use crate::formats::bitcode::Module;
use crate::model::LinkInput;
use crate::model::names::demangle;
use bstr::ByteSlice;

/// Names the inputs that need each undefined symbol of `log`, or define each duplicate one.
pub fn notes(log: &str, inputs: &[LinkInput]) -> String {
    let is_undefined = |name: &str| log.contains(&format!("symbol: {name}\n"));
    let mut notes = String::new();
    for input in inputs {
        for symbol in Module::parse(&input.data).iter().flat_map(Module::symbols) {
            let mangled = symbol.name.to_str_lossy();
            let name = demangle(&mangled, &Default::default());
            if symbol.is_defined && log.contains(&format!("'{mangled}': symbol multiply defined")) {
                notes += &format!("note: '{name}' is defined in '{}'\n", input.name);
            } else if !symbol.is_defined && (is_undefined(&name) || is_undefined(&mangled)) {
                notes += &format!("note: '{name}' is needed by '{}'\n", input.name);
            }
        }
    }
    if let Some(symbol) = errors(log).iter().find_map(device_library_symbol) {
        notes += &format!(
            "note: '{symbol}' is in ROCm's device libraries, and a link adds none; compile that \
             input without -nogpulib, or add ocml.bc, ockl.bc and the oclc_*.bc that they need, from \
             ROCm's amdgcn/bitcode, as inputs\n"
        );
    }
    notes
}
