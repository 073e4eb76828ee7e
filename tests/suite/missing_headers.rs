//! Programs that fail for want of a header or a name.
