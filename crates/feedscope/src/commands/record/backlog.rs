//! Keeps in memory what a full disk has no room for, and writes it when there is room again.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};

/// The end of a recording, for which the disk had no room when the run was over.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Unwritten {
    /// They continue the data file exactly where it ends.
    pub bytes: Vec<u8>,
    cause: io::Error,
}

/// A writer whose `flush` succeeds on a full disk. The caller must keep it from growing without bound.
pub struct Backlog<W> {
    out: W,
    waiting: VecDeque<u8>,
    /// Why the last flush left something.
    refusal: Option<io::Error>,
}

impl<W> Backlog<W> {
    pub fn new(out: W) -> Self {
        Self { out, waiting: VecDeque::new(), refusal: None }
    }

    pub fn waiting_bytes(&self) -> usize {
        self.waiting.len()
    }

    /// Fails with [`Unwritten`] if the last flush left something.
    pub fn expect_empty(&mut self) -> io::Result<()> {
        let Some(cause) = self.refusal.take() else { return Ok(()) };
        Err(io::Error::new(
            cause.kind(),
            Unwritten { bytes: std::mem::take(&mut self.waiting).into(), cause },
        ))
    }
}

impl<W: Write> Write for Backlog<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.waiting.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        while !self.waiting.is_empty() {
            match self.out.write(self.waiting.as_slices().0) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => _ = self.waiting.drain(..count),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                    self.refusal = Some(error);
                    return Ok(());
                }
                Err(error) => return Err(error),
            }
        }
        (self.waiting, self.refusal) = (VecDeque::new(), None);
        self.out.flush()
    }
}
