//! Work on all cores, with a progress bar on a terminal.

use hiprtc::internal::{core_count, parallel};
use indicatif::ProgressBar;

/// Maps the items in order. The work prints through the bar's `suspend`.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T, &ProgressBar) -> R + Sync) -> Vec<R> {
    let bar =
        if items.len() > 1 { ProgressBar::new(items.len() as u64) } else { ProgressBar::hidden() };
    let results = parallel::map(items, core_count(), |item| {
        let result = work(item, &bar);
        bar.inc(1);
        result
    });
    bar.finish_and_clear();
    results
}
