//! One program on several cores.
