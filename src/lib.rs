//! Compiles HIP kernels for AMD GPUs at run time, to the same machine code as AMD's `libhiprtc`.
//!
//! ```
//! let source = "extern \"C\" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }";
//! let mut program = hiprtc::Program::new("twice.cu", source)?;
//! program.compile(["--offload-arch=gfx90a"])?;
//! let code = program.code().unwrap(); // for hipModuleLoadData
//! assert_eq!(hiprtc::inspect(code)?[0].kernels[0].name, "twice");
//! # Ok::<(), hiprtc::Error>(())
//! ```
//!
//! ROCm is found at run time, and no GPU is needed if the options name a target.
//!
//! # Getting a worker
//!
//! Compiles run in a worker process, which is the `hiprtc` command of the same version of this
//! crate. Install it with `cargo install`, or ship it beside your program, or name it in
//! `HIPRTC_WORKER`. Without one, compiles run in your own process: they are as slow as AMD's, and
//! a compiler crash ends it. [`Program::report`] tells which happened.

#![cfg_attr(
    not(feature = "cli"),
    allow(dead_code, unused_imports, reason = "only the worker uses some of it")
)]

mod api;
mod cache;
mod capi;
mod codec;
mod compiler;
mod error;
mod formats;
mod host;
mod machine;
mod model;
mod per_process;
mod protocol;
#[cfg(feature = "cli")]
mod reuse;
mod settings;
mod toolchain;
#[cfg(feature = "cli")]
mod worker;

pub use api::{Linker, Program, Report, inspect, supported_targets};
pub use error::{Error, ErrorKind, Result};
pub use formats::code_object::{Argument, Kernel, Metadata};
pub use host::Canceller;
pub use model::target::TargetError;
pub use model::{Miss, ServedBy, Target};

/// For our own command line, tests and fuzz targets. Any of it can change.
#[doc(hidden)]
pub mod internal {
    pub use crate::cache::Store;
    #[cfg(feature = "remote-cache")]
    pub use crate::cache::remote;
    pub use crate::capi::{extensions, link, program};
    pub use crate::codec::{BUILD_ID, as_path};
    pub use crate::compiler::{advice, files, log, stage};
    pub use crate::machine::core_count;
    pub use crate::model::{
        Compile, Context, HipVersion, Product, Request, Source, Task, cxx, limits, names, options,
    };
    pub use crate::{api::*, formats::*, host::*, settings::*, toolchain::*};
    #[cfg(feature = "cli")]
    pub use crate::{
        reuse::{cuts, macros, parts},
        worker::{heap, main as worker_main},
    };
}
