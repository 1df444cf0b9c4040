//! Where the profile goes.

use std::io;

use feedscope_profile::Builder;

/// Takes the growing profile once a second, and a last time with its run marked as finished.
pub trait Sink: Send {
    /// May change or remove samples, spans and gauges. It may only append to the tables, since the
    /// writer keeps ids into them. `origin` is the profile's time zero on the monotonic clock. An error
    /// ends the session.
    fn flush(&mut self, builder: &mut Builder, origin: u64) -> io::Result<()>;
}
