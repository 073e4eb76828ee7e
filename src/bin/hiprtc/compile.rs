//! `hiprtc compile`.

use crate::output::{self, Format};
use crate::{Result, parallel};
use hiprtc::internal::limits;
use hiprtc::{Program, Target};
use serde_json::{Map, Value, json};
use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Arguments {
    /// Source files; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Such as gfx90a or mi300x; several give one bundle [default: the current GPU]
    #[arg(short, long = "target", visible_alias = "offload-arch", value_delimiter = ',')]
    #[arg(value_parser = Target::from_id_or_product)]
    targets: Vec<Target>,
    /// What to make
    #[arg(long, value_enum, default_value = "code")]
    emit: Emit,
    /// A file, a folder, or `-` for standard output [default: the current folder]
    #[arg(short, long)]
    output: Option<PathBuf>,
    /// Instantiate a kernel or variable and print its symbol, as in -n 'fill<float>'
    #[arg(short, long = "name-expression", value_name = "EXPRESSION")]
    name_expressions: Vec<String>,
    /// Define a macro
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    macros: Vec<OsString>,
    /// Look for headers in this folder
    #[arg(short = 'I', value_name = "FOLDER")]
    include_folders: Vec<OsString>,
    /// The optimisation level [default: 3]
    #[arg(short = 'O', value_name = "LEVEL")]
    level: Option<OsString>,
    #[command(flatten)]
    format: Format,
    /// Any other options, for clang
    #[arg(last = true, value_name = "OPTION")]
    options: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Emit {
    Code,
    Bitcode,
    #[value(alias = "asm")]
    Assembly,
}

const STANDARD_STREAM: &str = "-";

pub fn main(arguments: &Arguments) -> Result {
    let jobs: Vec<_> =
        arguments.files.iter().map(|file| (file, arguments.destination(file))).collect();
    let sources: HashSet<_> =
        arguments.files.iter().filter_map(|file| file.canonicalize().ok()).collect();
    let mut taken = HashSet::new();
    for (_, destination) in &jobs {
        let shown = destination.display();
        if !taken.insert(destination) {
            return Err(format!(
                "two inputs would be written to {shown}; compile them apart, or give -o a folder"
            )
            .into());
        } else if destination.canonicalize().is_ok_and(|path| sources.contains(&path)) {
            return Err(format!("the output {shown} is also an input").into());
        }
    }
    let uses_standard_output = taken.contains(&PathBuf::from(STANDARD_STREAM));
    if uses_standard_output && arguments.format.json {
        return Err("--json and `-o -` both need standard output".into());
    }

    let reports = parallel::map(&jobs, |(file, destination), bar| {
        let mut report =
            json!({ "file": file.to_string_lossy(), "output": destination.to_string_lossy() });
        let result = arguments.compile(file, destination, &mut report);
        let log = report["log"].as_str().unwrap_or_default();
        bar.suspend(|| match &result {
            Err(error) if error.to_string() != log.trim_end() => {
                eprintln!("{log}hiprtc: {}: {}", file.display(), output::without_label(error));
            }
            _ => eprint!("{log}"),
        });
        report["error"] = result.err().map(|error| error.to_string()).into();
        report
    });
    let names = reports.iter().filter_map(|report| report["lowered_names"].as_object()).flatten();
    let names: String = names
        .map(|(name, symbol)| format!("{name}\t{}\n", symbol.as_str().unwrap_or("?")))
        .collect();
    if uses_standard_output {
        eprint!("{names}");
    } else {
        arguments.format.print(&reports, &names)?;
    }
    Ok(output::status(reports.iter().all(|report| report["error"].is_null())))
}

impl Arguments {
    fn destination(&self, file: &Path) -> PathBuf {
        let is_bitcode =
            self.emit == Emit::Bitcode || self.options.iter().any(|option| option == "-fgpu-rdc");
        let mut name = file
            .file_stem()
            .filter(|stem| *stem != STANDARD_STREAM)
            .unwrap_or("stdin".as_ref())
            .to_owned();
        name.push(match self.emit {
            Emit::Assembly => ".s",
            _ if matches!(&self.targets[..], [only] if only.processor() == "amdgcnspirv") => ".spv",
            _ if is_bitcode => ".bc",
            _ => ".hsaco",
        });
        match &self.output {
            Some(path) if path.is_dir() || path.as_os_str().as_bytes().ends_with(b"/") => {
                path.join(name)
            }
            Some(path) => path.clone(),
            None => name.into(),
        }
    }

    fn clang_options(&self, file: &Path) -> Vec<Vec<u8>> {
        let joined = |flag: &str, value: &OsString| [flag.as_bytes(), value.as_bytes()].concat();
        let mut options: Vec<_> =
            self.targets.iter().map(|target| format!("--offload-arch={target}").into()).collect();
        // As in any compiler, `#include "x.h"` looks beside the file.
        let folder =
            file.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        options.extend([b"-iquote".to_vec(), folder.as_os_str().as_bytes().into()]);
        options.extend(self.macros.iter().map(|definition| joined("-D", definition)));
        options.extend(self.include_folders.iter().map(|folder| joined("-I", folder)));
        options.extend(self.level.iter().map(|level| joined("-O", level)));
        options.extend((self.emit == Emit::Bitcode).then(|| "-fgpu-rdc".into()));
        options.extend(self.options.iter().map(|option| option.as_bytes().into()));
        options
    }

    fn compile(&self, file: &Path, destination: &Path, report: &mut Value) -> Result<()> {
        let (name, reader): (&[u8], Box<dyn Read>) = match file == Path::new(STANDARD_STREAM) {
            true => (b"<stdin>", Box::new(io::stdin())),
            false => (file.as_os_str().as_bytes(), Box::new(File::open(file)?)),
        };
        let mut bytes = Vec::new();
        reader.take(limits::TEXT.most as u64 + 1).read_to_end(&mut bytes)?;
        // Windows tools save UTF-16, with a byte order mark.
        let text = encoding_rs::Encoding::for_bom(&bytes)
            .filter(|(encoding, _)| *encoding != encoding_rs::UTF_8);
        let text = text.map(|(encoding, _)| encoding.decode(&bytes).0);
        let mut program =
            Program::new(name, text.as_ref().map_or(&bytes[..], |text| text.as_bytes()))?;
        self.name_expressions
            .iter()
            .try_for_each(|expression| program.add_name_expression(expression))?;
        let result = match self.emit {
            Emit::Assembly => program.compile_to_assembly(self.clang_options(file)),
            Emit::Code | Emit::Bitcode => program.compile(self.clang_options(file)),
        };
        report["log"] = program.log().into();
        report["served_by"] = program.report().map(|last| last.served_by.to_string()).into();
        report["milliseconds"] =
            program.report().map(|last| output::milliseconds(last.time)).into();
        result?;
        let named = |expression: &String| {
            Some((expression.clone(), program.lowered_name(expression)?.into()))
        };
        report["lowered_names"] =
            Map::from_iter(self.name_expressions.iter().filter_map(named)).into();

        let product = match self.emit {
            Emit::Assembly => program.assembly()?.as_bytes(),
            Emit::Code | Emit::Bitcode => program.code().or(program.bitcode()).unwrap_or_default(),
        };
        if destination == Path::new(STANDARD_STREAM) {
            return output::print(product).map(drop);
        }
        let written = destination
            .parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::write(destination, product));
        Ok(written.map_err(|error| format!("cannot write {}: {error}", destination.display()))?)
    }
}
