//! Where the time went: misses, summaries and traces.
