//! How long a wait may last. Every function that can block on another process takes a [`TimeLeft`].

use std::time::{Duration, Instant};

/// Returns how long the caller may block before it calls this again, or `None` if it must give up.
pub type TimeLeft<'a> = &'a dyn Fn() -> Option<Duration>;

/// Never runs out.
pub const FOREVER: TimeLeft = &|| Some(Duration::from_secs(3600));

/// Runs out after `span` from now.
pub fn within(span: Duration) -> impl Fn() -> Option<Duration> {
    at_most(span, FOREVER)
}

/// Runs out when `time_left` does, or after `span` from now if that is sooner.
pub fn at_most(span: Duration, time_left: TimeLeft) -> impl Fn() -> Option<Duration> {
    let start = Instant::now();
    move || Some(time_left()?.min(span.checked_sub(start.elapsed())?))
}
