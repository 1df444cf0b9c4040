//! `-v` and `FEEDSCOPE_LOG`: the recorder's decisions, on standard error.

use std::io::Write;
use std::sync::OnceLock;
use std::time::Instant;

use anyhow::{Result, anyhow};
use log::{LevelFilter, Log, Metadata, Record};

const VARIABLE: &str = "FEEDSCOPE_LOG";

struct Logger {
    began: Instant,
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("feedscope")
    }

    fn log(&self, record: &Record) {
        if self.enabled(record.metadata()) {
            // Messages hold the job's paths and names, which must not steer the terminal.
            let mut message = record.args().to_string();
            feedscope_profile::secrets::hide_in(&mut message);
            let (seconds, message) =
                (self.began.elapsed().as_secs_f64(), feedscope_views::text::plain(&message));
            // One write, so that the job's own output cannot land inside the line.
            let _ = std::io::stderr().write_all(format!("feedscope [{seconds:.3} s] {message}\n").as_bytes());
        }
    }

    fn flush(&self) {}
}

/// Starts logging at the level that `verbosity`, the number of `-v` flags, or else the variable asks for.
pub fn start(verbosity: u8) -> Result<()> {
    static LOGGER: OnceLock<Logger> = OnceLock::new();
    let level = match (verbosity, std::env::var_os(VARIABLE).filter(|value| !value.is_empty())) {
        (0, None) => return Ok(()),
        (0, Some(value)) => (value.to_string_lossy().parse())
            .map_err(|_| anyhow!("{VARIABLE} is {value:?}: set it to info, debug or off"))?,
        (1, _) => LevelFilter::Info,
        _ => LevelFilter::Debug,
    };
    log::set_logger(LOGGER.get_or_init(|| Logger { began: Instant::now() }))
        .map_err(|error| anyhow!("{error}"))?;
    log::set_max_level(level);
    let kernel = nix::sys::utsname::uname()?;
    log::info!("version {} on Linux {}", env!("CARGO_PKG_VERSION"), kernel.release().display());
    Ok(())
}
