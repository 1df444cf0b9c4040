//! The copy of a thread's stack.

/// The bytes from the sampled stack pointer upward.
#[derive(Clone, Copy)]
pub(crate) struct Stack<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Stack<'_> {
    /// The word at `address`, if the copy holds it.
    #[inline]
    pub fn word(&self, address: u64) -> Option<u64> {
        let offset = usize::try_from(address.wrapping_sub(self.start)).ok()?;
        self.bytes.get(offset..)?.first_chunk().map(|word| u64::from_le_bytes(*word))
    }
}
