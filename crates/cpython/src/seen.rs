//! What is kept of each frame from one read of its thread to the next.

use crate::Frame;
use crate::codes::Shape;
use crate::walk::Link;

/// A frame and what it was read from.
#[derive(Debug)]
pub(crate) struct Seen {
    pub link: Link,
    pub shape: Shape,
    pub frame: Frame,
    /// Whether Python itself would show it.
    pub visible: bool,
    /// The first argument's address, or zero.
    pub receiver: u64,
    /// A digest of the frame's slots.
    pub slots: u64,
    /// In how many reads in a row it and all its callers were the same, locals included.
    pub age: u32,
    /// Whether it is old enough to be taken over from the last read as it is.
    pub settled: bool,
}
