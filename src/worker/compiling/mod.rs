//! The processes that hold COMGR: the zygote, and all that are forked from it. Each has one thread.

mod checkpoint;
mod device_libraries;
mod forking;
mod linking;
mod memory;
mod pages;
mod paused;

pub use forking::OneThread;

use super::heap;
use super::messages::{ForkReply, Loaded, Order, Toolchain};
use crate::cache::toolchain::Libraries;
use crate::codec::os_bytes;
use crate::compiler::Compiler;
use crate::error::{ErrorKind, Result};
use crate::model::{Compile, Installation, Outcome, Request, Task};
use crate::protocol::{Channel, FOREVER};
use crate::toolchain::loaded;
use std::{fs, io};

/// Runs a zygote: loads COMGR, and then forks for each order.
pub fn main(channel: Channel, one_thread: OneThread) -> io::Result<()> {
    forking::end_with_the_supervisor();
    // Rust's handler would report an overflow of clang's stack as one of ours.
    // SAFETY: nothing relies on that handler.
    unsafe { libc::signal(libc::SIGSEGV, libc::SIG_DFL) };
    // When memory runs out, the kernel must kill one of these and not the host.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    let Ok(rocm) = channel.receive::<Installation>(FOREVER) else { return Ok(()) };
    let loaded = load(&rocm);
    let toolchain: Loaded = loaded.as_ref().map(|(_, found)| found.clone()).map_err(Clone::clone);
    let _ = channel.send(&toolchain, FOREVER);
    let Ok((compiler, _)) = loaded else { return Ok(()) };
    heap::start();

    let (channel, order) = forking::serve(one_thread, channel, None);
    let reply = match order {
        Order::Plain(request) => done(Ok(compiler.plain(&request))),
        Order::Frugal(request) => {
            heap::stop();
            done(Ok(compiler.plain(&request)))
        }
        Order::Compile(plan) => paused::begin(one_thread, &compiler, channel, plan),
        Order::Link(request) => linking::begin(one_thread, &compiler, channel, &request),
        Order::ListIdentifiers => forking::exit(),
    };
    let _ = channel.send(&reply, FOREVER);
    forking::exit()
}

fn load(rocm: &Installation) -> Result<(Compiler, Toolchain)> {
    let compiler = Compiler::load(rocm, None)?;
    // Distributions link LLVM separately.
    let llvm = loaded::libraries(&["libLLVM", "libclang", "liblld"]).into_iter().map(os_bytes);
    let libraries =
        Libraries::stamp([rocm.comgr.clone(), rocm.header_library.clone()].into_iter().chain(llvm));
    let unreadable =
        |error| ErrorKind::Unavailable.because(format!("cannot read ROCm's libraries: {error}"));
    let llvm_version = compiler.llvm_version();
    Ok((compiler, Toolchain { libraries: libraries.map_err(unreadable)?, llvm_version }))
}

fn compile_of(request: &Request) -> &Compile {
    let Task::Compile(compile) = &request.task else {
        unreachable!("only compiles take a fast path")
    };
    compile
}

fn done(outcome: Result<Outcome>) -> ForkReply {
    ForkReply::Done(outcome.unwrap_or_else(Outcome::failed).into())
}
