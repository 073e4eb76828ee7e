//! The compiler's heap, made for forks.
//!
//! A fork pays a page fault for each inherited page that it writes to, and `malloc` writes to old
//! pages all the time, as it frees and reuses their blocks. Here a fork takes its blocks from fresh
//! pages, and ignores the freeing of inherited ones. It is short-lived, so that loses little.
//!
//! Only the thread that called [`start`] allocates here. What does not fit is the C library's.
//! Nothing is reserved: the heap is mapped as it grows, so limits on memory count only its use.

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous};
use std::cell::Cell;
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

pub const ALIGNMENT: usize = 16;
const CAPACITY: usize = 1 << 30;
const HUGE_PAGE: usize = 2 << 20;
const GROWTH: usize = 8 << 20;
/// How far below the other mappings the heap starts. The kernel puts new ones close to the old.
const DISTANCE: usize = 64 << 30;
/// All blocks that start in one run of this size have one size class.
const RUN: usize = 8 << 10;
const LARGEST_BLOCK: usize = 1 << 20;
/// Classes step by the alignment up to this size, and then by a quarter.
const SMALL: usize = 512;
const CLASSES: usize = class_of(LARGEST_BLOCK) + 1;

static BASE: AtomicUsize = AtomicUsize::new(0);
/// How many bytes from the base on are mapped.
static SIZE: AtomicUsize = AtomicUsize::new(0);
static CLASS_OF_RUN: [AtomicU8; CAPACITY / RUN] = [const { AtomicU8::new(0) }; _];

struct Heap {
    /// Blocks from here to `top` are this process's own.
    floor: Cell<usize>,
    top: Cell<usize>,
    /// It is not mapped beyond this.
    limit: Cell<usize>,
    has_huge_pages: Cell<bool>,
    classes: [Class; CLASSES],
}

struct Class {
    /// Each free block holds the address of the next.
    free: Cell<*mut c_void>,
    /// The part of its newest run that was never handed out.
    fresh: Cell<(usize, usize)>,
}

thread_local! {
    static HEAP: Heap = const {
        let classes = [const { Class { free: Cell::new(null_mut()), fresh: Cell::new((0, 0)) } }; _];
        let (floor, top, limit) = (Cell::new(0), Cell::new(0), Cell::new(0));
        Heap { floor, top, limit, has_huge_pages: Cell::new(false), classes }
    };
}

const fn class_of(size: usize) -> usize {
    let last = size.saturating_sub(1);
    if size <= SMALL {
        return last / ALIGNMENT;
    }
    let doublings = (last.ilog2() - SMALL.ilog2()) as usize;
    SMALL / ALIGNMENT + 4 * doublings + (last >> (last.ilog2() - 2) & 3)
}

const fn size_of_class(class: usize) -> usize {
    match class.checked_sub(SMALL / ALIGNMENT) {
        None => (class + 1) * ALIGNMENT,
        Some(step) => (SMALL << (step / 4)) / 4 * (5 + step % 4),
    }
}

/// Turns the heap on for this thread. Call it once in a process.
pub fn start() {
    let among_the_libraries = libc::getpid as *const () as usize;
    let Some(base) = among_the_libraries.checked_sub(DISTANCE) else { return };
    let base = base.next_multiple_of(HUGE_PAGE);
    BASE.store(base, Relaxed);
    HEAP.with(|heap| {
        heap.floor.set(base);
        heap.top.set(base);
        heap.limit.set(base + CAPACITY);
    });
}

/// Leaves all new blocks to the C library, which packs them more tightly.
pub fn stop() {
    HEAP.with(|heap| heap.limit.set(0));
}

/// For a checkpoint: maps the `bytes` that its forks use first, on huge pages, which they reuse from
/// each other. A first compile does without, as a virtual machine can take milliseconds to supply
/// one that has been free for a while.
pub fn prepare_for_forks(bytes: usize) {
    HEAP.with(|heap| {
        let start = heap.top.get().next_multiple_of(HUGE_PAGE);
        heap.has_huge_pages.set(true);
        heap.advise(start);
        heap.grow(start + bytes);
    });
}

/// Call this after a fork. Existing blocks are now shared with another process, so they are never
/// reused, and new ones come from fresh pages.
pub fn move_on() {
    HEAP.with(|heap| {
        heap.top.set(heap.top.get().next_multiple_of(HUGE_PAGE));
        heap.floor.set(heap.top.get());
        for class in &heap.classes {
            class.free.set(null_mut());
            class.fresh.set((0, 0));
        }
    });
}

/// The addresses that have been used since the last [`move_on`].
pub fn own_range() -> Range<usize> {
    HEAP.with(|heap| heap.floor.get()..heap.top.get())
}

/// The addresses that have never been used.
pub fn unused_range() -> Range<usize> {
    HEAP.with(|heap| heap.top.get()..mapped_end().max(heap.top.get()))
}

fn mapped_end() -> usize {
    BASE.load(Relaxed) + SIZE.load(Relaxed)
}

#[inline]
pub fn allocate(size: usize) -> Option<NonNull<c_void>> {
    let index = class_of(size);
    HEAP.with(|heap| {
        let class = heap.classes.get(index)?;
        if let Some(block) = NonNull::new(class.free.get()) {
            // SAFETY: `release` wrote the next address into this free block.
            class.free.set(unsafe { block.cast().read() });
            return Some(block);
        }
        let size = size_of_class(index);
        let (mut block, mut end) = class.fresh.get();
        if block + size > end {
            (block, end) = heap.take_runs(index)?;
        }
        class.fresh.set((block + size, end));
        NonNull::new(block as *mut c_void)
    })
}

impl Heap {
    /// Maps the heap up to `wanted_end`. If that fails, the C library serves all later blocks.
    fn grow(&self, wanted_end: usize) -> bool {
        let start = mapped_end();
        let end = wanted_end.next_multiple_of(HUGE_PAGE).min(self.limit.get());
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::FIXED_NOREPLACE);
        // SAFETY: with this flag, a new mapping touches nothing else.
        let map = || unsafe {
            mmap_anonymous(start as _, end - start, access, MapFlags::PRIVATE | flags)
        };
        if end > start {
            if !map().is_ok_and(|address| address.addr() == start) {
                self.limit.set(0);
                return false;
            }
            SIZE.fetch_add(end - start, Relaxed);
            self.advise(start);
        }
        true
    }

    fn advise(&self, start: usize) {
        if self.has_huge_pages.get() && start < mapped_end() {
            // SAFETY: this advice changes no contents.
            let _ = unsafe { madvise(start as _, mapped_end() - start, Advice::LinuxHugepage) };
        }
    }

    #[cold]
    fn take_runs(&self, class: usize) -> Option<(usize, usize)> {
        let size = size_of_class(class);
        let length = if size <= 4 * RUN { 4 * size } else { size }.next_multiple_of(RUN);
        let (start, end) = (self.top.get(), self.top.get() + length);
        if end > self.limit.get() || end > mapped_end() && !self.grow(end + GROWTH) {
            return None;
        }
        self.top.set(end);
        let runs = &CLASS_OF_RUN[(start - BASE.load(Relaxed)) / RUN..][..length / RUN];
        runs.iter().for_each(|run| run.store(class as u8, Relaxed));
        Some((start, end))
    }
}

#[inline]
fn class_at(block: *mut c_void) -> Option<usize> {
    let offset = block.addr().wrapping_sub(BASE.load(Relaxed));
    (offset < SIZE.load(Relaxed)).then(|| CLASS_OF_RUN[offset / RUN].load(Relaxed).into())
}

/// The usable size of a block, if it is from this heap.
#[inline]
pub fn size_of(block: *mut c_void) -> Option<usize> {
    class_at(block).map(size_of_class)
}

/// Frees the block if it is from this heap, and tells whether it was.
///
/// # Safety
///
/// If it was, nothing may use it any more.
#[inline]
pub unsafe fn release(block: *mut c_void) -> bool {
    let Some(index) = class_at(block) else { return false };
    HEAP.with(|heap| {
        if (heap.floor.get()..heap.top.get()).contains(&block.addr()) {
            // SAFETY: the block is free, aligned, and large enough for an address.
            unsafe { block.cast::<*mut c_void>().write(heap.classes[index].free.replace(block)) };
        }
    });
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_gets_the_smallest_class_that_holds_it() {
        for size in 1..=LARGEST_BLOCK {
            let class = class_of(size);
            assert!(size_of_class(class) >= size && size_of_class(class).is_multiple_of(ALIGNMENT));
            assert!(class == 0 || size_of_class(class - 1) < size);
        }
    }

    #[test]
    fn a_freed_block_is_reused_unless_it_was_inherited() {
        start();
        let old = allocate(40).unwrap();
        move_on();
        let own = allocate(40).unwrap();
        // SAFETY: neither is used again.
        assert!(unsafe { release(own.as_ptr()) && release(old.as_ptr()) && !release(null_mut()) });
        assert_eq!((allocate(33), size_of(old.as_ptr())), (Some(own), Some(48)));
        assert!(allocate(40) > Some(own) && allocate(LARGEST_BLOCK + 1).is_none());
    }
}
