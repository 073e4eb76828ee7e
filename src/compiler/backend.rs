//! The steps of a split compile that follow its front end.

use super::Compiler;
use crate::error::{Error, ErrorKind};
use crate::formats::relocatable;
use crate::model::split::{Step, changes_arithmetic};
use crate::model::{Link, Outcome, Output, Role, ServedBy};
use crate::toolchain::comgr::{self, Action, Data, Kind};
use bstr::{BString, ByteSlice};
use rustix::fs::{MemfdFlags, memfd_create};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;

impl Compiler {
    pub(super) fn backend(&self, link: &Link, step: Step) -> Outcome {
        let done = match step {
            Step::Generate if changes_arithmetic(&link.codegen_options) => {
                self.generate_as_hip(link).unwrap_or_else(|error| comgr::Step {
                    product: None,
                    log: format!("error: cannot compile the bitcode as HIP: {error}").into(),
                })
            }
            Step::Generate | Step::Optimise | Step::GenerateOnly => {
                let half = match step {
                    Step::Optimise => " -Xclang -emit-llvm-bc -Xclang -emit-llvm-uselists",
                    Step::GenerateOnly => " -Xclang -disable-llvm-passes",
                    _ => "",
                };
                // The driver gives this option to HIP sources only.
                let line = command_line(link, &format!("-mllvm -amdgpu-internalize-symbols{half}"));
                let modules = inputs(link, Kind::Bitcode);
                self.act(Action::BitcodeToRelocatable, &link.target, &line, &modules)
            }
            Step::Link => {
                let objects = inputs(link, Kind::Relocatable);
                self.act(Action::LinkExecutable, &link.target, &[], &objects)
            }
        };
        let log = done.log.to_string();
        let result = match done.product {
            Some(code) => Ok(Output { code: code.into(), log, ..Output::default() }),
            None => Err(Error::from_log(ErrorKind::Linking, log)),
        };
        let mut inputs = self.inputs(true).ok().flatten();
        // `generate_as_hip` passes its bitcode by such a path.
        let own = own_descriptors();
        inputs.iter_mut().for_each(|all| all.retain(|seen| !seen.path.starts_with_str(&own)));
        Outcome { inputs, ..Outcome::new(ServedBy::Plain, result) }
    }

    /// Links the bitcode into an empty HIP program. That reorders its functions, but gives the
    /// code generator the floating-point settings that clang reads only for a source file.
    fn generate_as_hip(&self, link: &Link) -> io::Result<comgr::Step> {
        let mut file = File::from(memfd_create("group.bc", MemfdFlags::CLOEXEC)?);
        let bitcode = &link.inputs.first().ok_or(io::ErrorKind::InvalidInput)?.data;
        file.write_all(bitcode)?;
        let added = format!(
            "-nogpuinc -nogpulib -cuid=hiprtc-group -Xclang -mlink-bitcode-file -Xclang {}{}",
            own_descriptors(),
            file.as_raw_fd()
        );
        let empty = Data { kind: Kind::Source, name: "group.hip", bytes: b"\n" };
        let line = command_line(link, &added);
        let mut done = self.act(Action::SourceToRelocatable, &link.target, &line, &[empty]);
        if let Some(object) = &mut done.product {
            // Clang gives even an empty program a variable that is named after its id.
            let is_stray =
                |name: &[u8]| name.starts_with(b"__hip_cuid_") && !bitcode.contains_str(name);
            relocatable::hide_symbols(object, is_stray).map_err(io::Error::other)?;
        }
        Ok(done)
    }
}

/// `/proc/self` would lead to the host's.
fn own_descriptors() -> String {
    format!("/proc/{}/fd/", std::process::id())
}

fn inputs(link: &Link, kind: Kind) -> Vec<Data<'_>> {
    link.inputs.iter().map(|input| Data { kind, name: &input.name, bytes: &input.data }).collect()
}

/// The caller's options without the preprocessor's, and then the words of `added`.
fn command_line(link: &Link, added: &str) -> Vec<BString> {
    let flags = link.codegen_options.flags.iter();
    let flags = flags.filter(|flag| flag.role == Role::Other);
    let added = added.split(' ').chain(["-Qunused-arguments"]).map(BString::from);
    flags.flat_map(|flag| flag.words.iter().cloned()).chain(added).collect()
}
