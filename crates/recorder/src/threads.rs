//! Starts and ends the recorder's own threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow};

pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    thread::Builder::new()
        .name(name.to_owned())
        .spawn(work)
        .context("cannot start a thread; raise `ulimit -u`")
}

/// Wakes a thread that has been told to end, and waits for it.
pub fn join<T>(thread: JoinHandle<T>) -> Result<T> {
    let name = thread.thread().name().unwrap_or_default().to_owned();
    thread.thread().unpark();
    thread.join().map_err(|_| anyhow!("the recorder's thread `{name}` crashed; please report this"))
}

/// Tells the threads of a [`Group`] when to end.
#[derive(Clone, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    pub fn is_asked(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

/// Threads that end together.
#[derive(Default)]
pub struct Group {
    stop: Stop,
    threads: Vec<JoinHandle<()>>,
}

impl Group {
    pub fn spawn(&mut self, name: &str, work: impl FnOnce(&Stop) + Send + 'static) -> Result<()> {
        let stop = self.stop.clone();
        self.threads.push(spawn(name, move || work(&stop))?);
        Ok(())
    }

    /// Asks them all to end, and waits until they have.
    pub fn join(&mut self) -> Result<()> {
        self.stop.0.store(true, Ordering::Release);
        let ends: Vec<_> = self.threads.drain(..).map(join).collect();
        ends.into_iter().collect()
    }
}
