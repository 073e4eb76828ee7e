//! Bitcode modules to one code object.

use super::{ClangOutput, Compiler};
use crate::error::{Error, ErrorKind, Result};
use crate::formats::{SPIRV_MAGIC, bundle};
use crate::model::{Link, LinkInput, Outcome, Output, ServedBy};
use crate::toolchain::comgr::{Action, Data, DataKind};
use std::borrow::Cow;

impl Compiler {
    /// `skips_clean_up` is for a process that ends with this link.
    pub fn link(&self, link: &Link, skips_clean_up: bool) -> Result<Outcome> {
        let names: Vec<_> =
            (0..link.inputs.len()).map(|index| format!("input-{index}.bc")).collect();

        let modules = link.inputs.iter().map(|input| self.as_bitcode(input, link));
        let modules = modules.collect::<Result<Vec<_>>>()?;
        let modules = modules.iter().zip(&names);
        let modules: Vec<_> =
            modules.map(|(bytes, name)| Data { kind: DataKind::Bitcode, name, bytes }).collect();

        let mut step = self.act(Action::LinkBitcode, &link.target, &link.link_options, &modules);
        let mut log = step.log;
        if let Some(bytes) = &step.product {
            let options: Vec<_> = link.codegen_options.words().cloned().collect();
            let module = [Data { kind: DataKind::Bitcode, name: "linked.bc", bytes }];
            // Unlike bitcode, SPIR-V comes without the device libraries.
            let action = match link.inputs.iter().any(|input| input.data.starts_with(SPIRV_MAGIC)) {
                true => Action::BareBitcodeToRelocatable,
                false => Action::BitcodeToRelocatable,
            };
            let generate = |line: &[_]| self.act(action, &link.target, line, &module);
            step = self.run_clang(&options, skips_clean_up, generate);
            log.append(&mut step.log);
        } else {
            self.check_target(&link.target)?;
            // COMGR does not say which input it could not read.
            let fails_alone = |module: &&Data| {
                self.act(Action::LinkBitcode, &link.target, &[], std::slice::from_ref(module))
                    .product
                    .is_none()
            };
            for module in modules.iter().filter(fails_alone) {
                let name = module.name;
                let error =
                    format!("error: the link input '{name}' is damaged or from a newer compiler\n");
                log.extend(error.bytes());
            }
        }
        let mut run = ClangOutput {
            product: step.product,
            log: log.to_string(),
            inputs: self.inputs(true)?,
            ..ClangOutput::default()
        };
        self.link_executable(&link.target, &mut run);

        for (input, name) in link.inputs.iter().zip(&names) {
            run.log = run.log.replace(name, &input.name);
        }
        let result = match run.product {
            Some(code) => Ok(Output { code: code.into(), log: run.log, ..Output::default() }),
            None => Err(Error::from_log(ErrorKind::Linking, run.log)),
        };
        Ok(Outcome { inputs: run.inputs, ..Outcome::new(ServedBy::Plain, result) })
    }

    fn as_bitcode<'a>(&self, input: &'a LinkInput, link: &Link) -> Result<Cow<'a, [u8]>> {
        if let Ok(entries) = bundle::read(&input.data) {
            let whole =
                Data { kind: DataKind::BitcodeBundle, name: "input.bc", bytes: &input.data };
            let chosen = self.act(Action::Unbundle, &link.target, &[], &[whole]).product;
            // The COMGR of ROCm 6.1 lacks that action, so the first entry that fits stands in.
            let first =
                entries.into_iter().find(|(target, _)| target.merge(&link.target).is_some());
            let first = first.map_or(&[][..], |(_, module)| module);
            return Ok(chosen.filter(|module| !module.is_empty()).map_or(first.into(), Cow::from));
        } else if !input.data.starts_with(SPIRV_MAGIC) {
            return Ok(input.data.as_slice().into());
        }
        let module = Data { kind: DataKind::Spirv, name: "input.spv", bytes: &input.data };
        let step = self.act(Action::SpirvToBitcode, &link.target, &link.link_options, &[module]);
        step.product.map(Cow::from).ok_or_else(|| {
            let cause = format!(
                "error: the SPIR-V of the link input '{}' is damaged, or this COMGR reads none; that \
                 of ROCm 7.14 does\n",
                input.name
            );
            Error::from_log(ErrorKind::Linking, format!("{}{cause}", step.log))
        })
    }
}
