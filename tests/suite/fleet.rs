//! Machines that share results through Redis.
