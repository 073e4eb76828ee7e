//! Work on all cores, with a progress bar on a terminal.

use indicatif::ProgressBar;
use parking_lot::Mutex;
use std::thread;

/// Maps the items in order. The work prints through the bar's `suspend`.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T, &ProgressBar) -> R + Sync) -> Vec<R> {
    let bar =
        if items.len() > 1 { ProgressBar::new(items.len() as u64) } else { ProgressBar::hidden() };
    let mut results: Vec<_> = items.iter().map(|_| None).collect();
    let queue = Mutex::new(items.iter().zip(&mut results));
    let take = || queue.lock().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from).min(items.len()) {
            scope.spawn(|| {
                while let Some((item, result)) = take() {
                    *result = Some(work(item, &bar));
                    bar.inc(1);
                }
            });
        }
    });
    bar.finish_and_clear();
    results.into_iter().flatten().collect()
}
