//! Bitcode modules to one code object.

use super::{Compiler, Run};
use crate::error::{Error, ErrorKind, Result};
use crate::model::split::Split;
use crate::model::{Link, Outcome, Output, ServedBy};
use crate::toolchain::comgr::{Action, Data, Kind};

impl Compiler {
    pub(super) fn link(&self, link: &Link) -> Result<Outcome> {
        if let Split::Step(step) = link.codegen_options.split {
            return Ok(self.backend(link, step));
        }
        let names: Vec<_> =
            (0..link.inputs.len()).map(|index| format!("input-{index}.bc")).collect();

        let modules = link.inputs.iter().zip(&names);
        let modules: Vec<_> = modules
            .map(|(input, name)| Data { kind: Kind::Bitcode, name, bytes: &input.data })
            .collect();

        let mut step = self.act(Action::LinkBitcode, &link.target, &link.link_options, &modules);
        let mut log = step.log;
        if let Some(bytes) = &step.product {
            let options: Vec<_> = link.codegen_options.words().cloned().collect();
            let module = Data { kind: Kind::Bitcode, name: "linked.bc", bytes };
            step = self.act(Action::BitcodeToRelocatable, &link.target, &options, &[module]);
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
                log.extend(
                    format!(
                        "error: the link input '{}' is damaged or from a newer compiler\n",
                        module.name
                    )
                    .bytes(),
                );
            }
        }
        let mut run = Run {
            product: step.product,
            log: log.to_string(),
            inputs: self.inputs(true)?,
            ..Run::default()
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
}
