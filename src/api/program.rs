//! A program: its source text, and the result of compiling it.

use super::record::{self, Call};
use super::{Report, invalid_option, word, words};
use crate::error::{Error, ErrorKind, Result};
use crate::host::{self, Canceller, Deadline, context, journal};
use crate::model::{
    Compile, NameExpression, Options, Output, Product, Source, Target, Task, limits, names,
};
use crate::settings::Settings;
use crate::toolchain::device;
use bstr::{BString, ByteSlice};
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

/// Source text with its headers and name expressions, and the result of its last compile.
///
/// ```
/// let mut program = hiprtc::Program::new(
///     "fill.cu",
///     "template <class T> __global__ void fill(T* out) { out[threadIdx.x] = 1; }",
/// )?;
/// program.add_name_expression("fill<float>")?;
/// program.compile(["--offload-arch=gfx90a"])?;
/// assert_eq!(program.lowered_name("fill<float>"), Some("_Z4fillIfEvPT_"));
/// assert!(program.code().unwrap().starts_with(b"\x7fELF"));
/// # Ok::<(), hiprtc::Error>(())
/// ```
#[derive(Debug)]
pub struct Program {
    source: Arc<Source>,
    text_size: usize,
    size_of_header_names: usize,
    expressions: HashSet<BString>,
    log: String,
    compiled: Option<Box<Compiled>>,
    report: Option<Report>,
    canceller: Canceller,
}

#[derive(Debug)]
struct Compiled {
    code: BString,
    product: Product,
    options: Vec<BString>,
    targets: Vec<Target>,
    assembly: Option<String>,
    /// By the key of the expression that was added.
    symbols: HashMap<Vec<u8>, String>,
    /// By the key of the symbol's own C++ name. `None` if several have that name.
    symbols_by_own_name: OnceLock<HashMap<Vec<u8>, Option<String>>>,
}

impl Program {
    /// `name` appears in diagnostics, `__FILE__` and debug information. It can be any text.
    pub fn new(name: impl AsRef<[u8]>, source: impl AsRef<[u8]>) -> Result<Self> {
        let name = Some(word(name.as_ref())?).filter(|name| !name.is_empty());
        let name = name.unwrap_or_else(|| "default_program".into());
        let text = without_byte_order_mark(source.as_ref())?;
        limits::TEXT.check(text.len())?;
        Ok(Self {
            text_size: text.len(),
            size_of_header_names: 0,
            source: Arc::new(Source { name, text: text.into(), ..Source::default() }),
            expressions: HashSet::new(),
            log: String::new(),
            compiled: None,
            report: None,
            canceller: Canceller::default(),
        })
    }

    /// Lets the program `#include` this text under `name`.
    pub fn add_header(&mut self, name: impl AsRef<[u8]>, text: impl AsRef<[u8]>) -> Result<()> {
        let name = word(name.as_ref())?;
        let text = without_byte_order_mark(text.as_ref())?;
        let refuse =
            |why: &str| Err(ErrorKind::InvalidInput.because(format!("the header '{name}' {why}")));
        match self.source.headers.get(&name) {
            _ if name.is_empty() => refuse("has no name"),
            Some(earlier) if earlier == text => Ok(()),
            Some(_) => refuse("is given twice, with different text"),
            None => {
                limits::HEADERS.check(self.source.headers.len() + 1)?;
                limits::TEXT.check(self.text_size + text.len())?;
                limits::HEADER_NAMES.check(self.size_of_header_names + name.len())?;
                self.text_size += text.len();
                self.size_of_header_names += name.len();
                Arc::make_mut(&mut self.source).headers.insert(name, text.into());
                Ok(())
            }
        }
    }

    /// Asks the next compile for the symbol of a kernel or variable, such as `fill<float>`.
    pub fn add_name_expression(&mut self, expression: impl AsRef<[u8]>) -> Result<()> {
        let expression = NameExpression::new(&word(expression.as_ref())?)?;
        if !self.expressions.contains(&expression.0) {
            limits::EXPRESSIONS.check(self.expressions.len() + 1)?;
            limits::TEXT.check(self.text_size + expression.0.len())?;
            self.text_size += expression.0.len();
            self.expressions.insert(expression.0.clone());
            Arc::make_mut(&mut self.source).expressions.push(expression);
        }
        Ok(())
    }

    /// Compiles with clang's or NVRTC's options, and replaces any earlier result.
    pub fn compile(&mut self, options: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<()> {
        self.compile_for(&[], options)
    }

    /// As [`compile`](Self::compile), but any `targets` replace those that the options name.
    pub fn compile_for(
        &mut self,
        targets: &[Target],
        options: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<()> {
        let result = words(options, &[]).and_then(|options| self.run(targets, options, false));
        self.conclude(result)
    }

    /// As [`compile`](Self::compile), but makes only the [`assembly`](Self::assembly) and no code.
    pub fn compile_to_assembly(
        &mut self,
        options: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<()> {
        let result = words(options, &[]).and_then(|options| self.run(&[], options, true));
        self.conclude(result)
    }

    /// The code object, or a bundle of them for several targets.
    pub fn code(&self) -> Option<&[u8]> {
        self.product(Product::Code)
    }

    /// What a compile with `-fgpu-rdc` or for `amdgcnspirv` gives instead of code, for a [`Linker`](crate::Linker).
    pub fn bitcode(&self) -> Option<&[u8]> {
        self.product(Product::Bitcode)
    }

    /// The warnings and errors of the last compile.
    pub fn log(&self) -> &str {
        &self.log
    }

    /// The symbol that an added expression names. Spaces and a leading `&` do not count, and the
    /// symbol's own C++ name will do if only one has it.
    pub fn lowered_name(&self, expression: impl AsRef<[u8]>) -> Option<&str> {
        let compiled = self.compiled.as_ref()?;
        let key = names::key(expression.as_ref());
        let index = || {
            let mut index = HashMap::new();
            for symbol in compiled.symbols.values() {
                let known =
                    index.entry(names::key_of_symbol(symbol)).or_insert(Some(symbol.clone()));
                known.take_if(|known| known != symbol);
            }
            index
        };
        let by_own_name =
            || compiled.symbols_by_own_name.get_or_init(index).get(&key.replace(" ", ""))?.as_ref();
        compiled.symbols.get(&key).or_else(by_own_name).map(String::as_str)
    }

    /// The assembly text of the last compile. The first call compiles once more to get it.
    pub fn assembly(&mut self) -> Result<&str> {
        let none = || ErrorKind::InvalidInput.because("the program has not been compiled");
        let compiled = self.compiled.as_ref().ok_or_else(none)?;
        if compiled.assembly.is_none() {
            let targets = compiled.targets.clone();
            let options = compiled.options.clone();
            let report = self.report;
            let result = self.run(&targets, options, true);
            self.report = report;
            self.compiled.as_mut().ok_or_else(none)?.assembly = result?.0.assembly;
        }
        self.compiled.as_ref().and_then(|compiled| compiled.assembly.as_deref()).ok_or_else(none)
    }

    /// What served the last compile, and how long it took.
    pub fn report(&self) -> Option<Report> {
        self.report
    }

    /// A handle with which another thread can end this program's compiles.
    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    /// Counts `error` as the result of a compile.
    pub(crate) fn refuse(&mut self, error: Error) -> Result<()> {
        self.conclude(Err(error))
    }

    fn product(&self, product: Product) -> Option<&[u8]> {
        let compiled = self.compiled.as_ref()?;
        (compiled.product == product).then_some(compiled.code.as_slice())
    }

    /// Replaces the last result and its log.
    fn conclude(&mut self, result: Result<(Compiled, String)>) -> Result<()> {
        self.compiled = None;
        let (compiled, log) = result.inspect_err(|error| self.log = error.log().into())?;
        self.compiled = Some(compiled.into());
        self.log = log;
        Ok(())
    }

    fn run(
        &mut self,
        targets: &[Target],
        given: Vec<BString>,
        to_assembly: bool,
    ) -> Result<(Compiled, String)> {
        self.report = None;
        let settings = Settings::from_environment()?;
        let name = &self.source.name;
        let deadline = Deadline::new(settings.timeout, &self.canceller);
        let note = |error: &Error| journal::note_failure(&format!("{name:?}"), &settings, error);
        let context = host::find_context(&deadline).inspect_err(note)?;
        let parsed =
            Options::parse(&given, &context::defaults(&context)).map_err(invalid_option)?;
        let no_device = |why| {
            ErrorKind::Unavailable.because(format!(
                "no target is given, and {why}; pass --offload-arch=gfx90a or the like"
            ))
        };
        let targets = match (targets, &parsed.targets[..]) {
            ([], []) => vec![device::current(&context.rocm).map_err(no_device)?],
            ([], targets) | (targets, _) => targets.to_vec(),
        };
        record::keep(&settings, &context, &targets, || Call::compile(&self.source, &given));
        let product =
            match (to_assembly, parsed.relocatable || targets.iter().all(Target::is_spirv)) {
                (true, _) => Product::Assembly,
                (false, true) => Product::Bitcode,
                (false, false) => Product::Code,
            };
        if to_assembly && targets.iter().any(Target::is_spirv) {
            return Err(invalid_option("SPIR-V has no assembly text; name a GPU"));
        }
        let task = |target: &Target| {
            Task::Compile(Compile {
                source: self.source.clone(),
                options: parsed.options.clone(),
                target: target.clone(),
                product: if target.is_spirv() { Product::Bitcode } else { product },
            })
        };
        let tasks = targets.iter().map(|target| (target, task(target))).collect();
        let (report, result) = super::serve(&context, &settings, tasks, &deadline);
        self.report = Some(report);

        let Output { code, lowered_names, log } = result?;
        let named = self.source.expressions.iter().zip(lowered_names);
        let symbols = named
            .filter_map(|(expression, symbol)| Some((names::key(&expression.0), symbol?)))
            .collect();
        let compiled = Compiled {
            assembly: to_assembly.then(|| code.to_string()),
            code,
            product,
            options: given,
            targets,
            symbols,
            symbols_by_own_name: OnceLock::new(),
        };
        Ok((compiled, log))
    }
}

fn without_byte_order_mark(text: &[u8]) -> Result<&[u8]> {
    if text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff") {
        return Err(ErrorKind::InvalidInput.because("the text is UTF-16; save it as UTF-8"));
    }
    Ok(text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text))
}
