//! Loading the built-in header's precompiled form, and building it while no compile waits.

use super::Watch;
use super::attempt::Ending;
use super::zygote::Zygote;
use crate::cache::{Kind, Store, toolchain};
use crate::codec::Digest;
use crate::compiler::files::memory_file;
use crate::model::{Installation, Miss};
use crate::reuse::Declined;
use crate::reuse::precompiled::Entry;
use crate::worker::messages::{Order, Report};
use parking_lot::Mutex;
use std::collections::HashSet;
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

/// Each takes about half a second, and helps only the first compiles of later processes.
const MOST_BUILDS: usize = 1;
const ROOM_NEEDED: u64 = 16 << 20;
/// Held by whichever process that shares the cache is building one.
const BUILDING: Digest = Digest::from_bytes(*b"A header is being precompiled...");

#[derive(Default)]
pub struct Precompiler {
    wanted: Mutex<HashSet<Digest>>,
    queue: Mutex<Vec<Build>>,
}

pub struct Build {
    pub key: Digest,
    pub order: Order,
    pub zygote: Arc<Zygote>,
    pub store: Store,
}

pub enum Stored {
    Ready(File),
    Refused(Declined),
    Missing,
}

/// It needs no zygote, so it can run while that loads COMGR.
pub fn load(store: &Store, rocm: &Installation, key: &Digest) -> Stored {
    let check = |entry: &Entry| match toolchain::remembered(store, rocm) == Some(entry.toolchain) {
        true => Ok(()),
        false => Err(Miss::ToolchainChanged),
    };
    match store.find(Kind::Shortcut, key, check).map(|entry| entry.header) {
        // Clang maps it, which is not safe for a file in a shared folder.
        Ok(Ok(header)) => memory_file(&header).map_or(Stored::Missing, Stored::Ready),
        Ok(Err(reason)) => Stored::Refused(reason),
        Err(_) => Stored::Missing,
    }
}

impl Precompiler {
    pub fn want(&self, build: Build) {
        let mut wanted = self.wanted.lock();
        if wanted.len() < MOST_BUILDS && wanted.insert(build.key) {
            self.queue.lock().push(build);
        }
    }

    pub fn has_work(&self) -> bool {
        !self.queue.lock().is_empty()
    }

    pub fn work(&self) {
        let builds = std::mem::take(&mut *self.queue.lock());
        builds.iter().for_each(Build::run);
    }
}

impl Build {
    fn run(&self) {
        let Self { key, order, zygote, store } = self;
        let can_store = store.size_limit >= ROOM_NEEDED
            && store.folder.as_ref().is_ok_and(|folder| tempfile::tempfile_in(folder).is_ok());
        let Some(_lock) = can_store.then(|| store.lock(&BUILDING, Duration::ZERO)).flatten() else {
            return;
        };
        let Ok(toolchain) = zygote.identity(store) else { return };
        if store.get(Kind::Shortcut, key).is_some_and(|entry: Entry| entry.toolchain == toolchain) {
            return;
        }
        // It outlasts the host, so that a program that compiles once and exits gets one too.
        let never = AtomicBool::new(false);
        let watch = Watch::new(None, &never);
        let Ok(mut fork) = zygote.forker.fork(false, &|| watch.patience()) else { return };
        if let Ending::Reported(Report::Precompiled(header)) =
            fork.carry_out(order, &[], &watch, drop)
        {
            store.put(Kind::Shortcut, key, &Entry { toolchain, header });
        }
    }
}
