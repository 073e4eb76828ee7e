//! How long a wait may last. Every function that can block on another process takes a [`TimeLeft`].

use std::time::{Duration, Instant};

/// Tells how long to wait before it is asked again, or `None` to give up.
pub type TimeLeft<'a> = &'a dyn Fn() -> Option<Duration>;

pub const FOREVER: TimeLeft = &|| Some(Duration::from_secs(3600));

/// It lasts for `span` from now.
pub fn within(span: Duration) -> impl Fn() -> Option<Duration> {
    at_most(span, FOREVER)
}

/// It lasts as long as `time_left` does, but no longer than `span` from now.
pub fn at_most(span: Duration, time_left: TimeLeft) -> impl Fn() -> Option<Duration> {
    let start = Instant::now();
    move || Some(time_left()?.min(span.checked_sub(start.elapsed())?))
}
