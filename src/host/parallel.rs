//! Runs a function over a list on several threads.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

/// Gives the results in the order of `items`. At most `threads` work at once, and the calling
/// thread is one of them, so all items are done even if no other thread can start.
pub fn map<T: Sync, R: Send>(items: &[T], threads: usize, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let take_items = || {
        let do_next = || {
            let index = next.fetch_add(1, Relaxed);
            Some((index, work(items.get(index)?)))
        };
        std::iter::from_fn(do_next).collect::<Vec<_>>()
    };
    // `thread::scope` allocates a handle for the calling thread. On a C program's main thread it is
    // never freed, and valgrind reports that as an error.
    // SAFETY: what the threads borrow outlives them, as all are joined before a panic goes on.
    let spawn = |_| unsafe { thread::Builder::new().spawn_unchecked(take_items) }.ok();
    let helpers: Vec<_> = (1..threads.min(items.len())).map_while(spawn).collect();
    let mut shares = vec![catch_unwind(AssertUnwindSafe(take_items))];
    shares.extend(helpers.into_iter().map(|helper| helper.join()));

    let shares = shares.into_iter().map(|share| share.unwrap_or_else(|panic| resume_unwind(panic)));
    let mut results: Vec<_> = shares.flatten().collect();
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Barrier;

    #[test]
    fn results_keep_the_order_of_the_items() {
        for (count, threads) in [(0, 4), (1, 4), (5, 0), (5, 1), (100, 3)] {
            let items: Vec<usize> = (0..count).collect();
            let work = |item: &usize| {
                thread::yield_now();
                *item
            };
            assert_eq!(map(&items, threads, work), items, "{threads} threads");
        }
    }

    #[test]
    fn a_panic_goes_on_only_after_the_other_items_are_done() {
        let caller = thread::current().id();
        let all_have_started = Barrier::new(3);
        let done = AtomicUsize::new(0);
        let work = |_: &()| {
            all_have_started.wait();
            assert_ne!(thread::current().id(), caller);
            thread::sleep(std::time::Duration::from_millis(20));
            done.fetch_add(1, Relaxed);
        };
        assert!(catch_unwind(|| map(&[(); 3], 3, work)).is_err());
        assert_eq!(done.into_inner(), 2);
    }
}
