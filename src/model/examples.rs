//! Requests for unit tests.

use super::options::split_words;
use super::*;

pub fn options(words: &str) -> Options {
    Options::parse_alone(&split_words(words.as_bytes())).unwrap().options
}

pub fn context() -> Context {
    let rocm = Installation {
        comgr: "/rocm/libamd_comgr.so".into(),
        comgr_size: 1,
        header_library: "/rocm/libhiprtc-builtins.so".into(),
        hip_version: HipVersion::release(7, 2),
        library_path: "".into(),
        found_by: String::new(),
    };
    Context { rocm, environment: BTreeMap::new(), working_folder: Some("/home".into()) }
}

pub fn compile(name: &str, text: &str, words: &str) -> Compile {
    Compile {
        source: Source { name: name.into(), text: text.into(), ..Source::default() }.into(),
        options: options(words),
        target: "gfx90a".parse().unwrap(),
        product: Product::Code,
    }
}

pub fn request(name: &str, text: &str, words: &str) -> Request {
    Request { context: context(), task: Task::Compile(compile(name, text, words)) }
}

/// A link of one input, `a.bc`.
pub fn link(data: &str, link_options: &str) -> Request {
    let link = Link {
        inputs: vec![LinkInput { name: "a.bc".into(), data: data.into() }],
        target: "gfx90a".parse().unwrap(),
        link_options: split_words(link_options.as_bytes()),
        codegen_options: options(""),
    };
    Request { context: context(), task: Task::Link(link) }
}
