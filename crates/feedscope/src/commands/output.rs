//! Where results go: standard output, or a private file.

use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use feedscope_profile::recording::DATA_FILE;
use feedscope_views::Style;

/// Whether `stream` is a terminal whose user wants colours.
pub fn wants_colour(stream: &impl IsTerminal) -> bool {
    let declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    stream.is_terminal() && !declined && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// The look of a table of at most `limit` rows (zero for all) that goes to `destination`.
pub fn style(destination: Option<&Path>, limit: usize, wide: bool) -> Style {
    let colour = destination.is_none() && wants_colour(&io::stdout());
    Style { colour, limit: if limit == 0 { usize::MAX } else { limit }, wide }
}

/// Writes to standard output. A reader that has seen enough, as `head` has, is no failure.
pub fn print(bytes: &[u8]) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Says something beside the result, on standard error.
pub fn note(message: &str) {
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "feedscope: {}", feedscope_views::text::plain(message));
}

/// Writes to `destination`; none, or `-`, is standard output.
pub fn deliver(destination: Option<&Path>, bytes: &[u8]) -> Result<()> {
    match destination {
        Some(path) if path != Path::new("-") && path != Path::new("/dev/stdout") => match is_stream(path) {
            true => std::fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display())),
            false if path.file_name() == Some(DATA_FILE.as_ref()) => {
                bail!("{} is the name of the file that holds a recording: choose another", path.display())
            }
            false => save(path, bytes),
        },
        _ => print(bytes),
    }
}

/// Whether `path` is a device, a pipe or an open descriptor, which must be written and not replaced.
fn is_stream(path: &Path) -> bool {
    let special = |kind: std::fs::FileType| kind.is_char_device() || kind.is_fifo();
    ["/dev/fd", "/proc/self/fd", "/dev/stderr"].iter().any(|prefix| path.starts_with(prefix))
        || path.symlink_metadata().is_ok_and(|found| special(found.file_type()))
}

/// Makes `path` a file that holds `bytes` and that only its owner can read.
///
/// The file is written under another name and then renamed, so a symlink at `path` is replaced and
/// not followed, and a failure leaves what was there.
pub fn save(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || -> io::Result<()> {
        let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // The cause alone: the temporary name would only confuse.
        let bare = |error: io::Error| io::Error::from(error.kind());
        let mut file = tempfile::Builder::new().prefix(".feedscope-").tempfile_in(parent).map_err(bare)?;
        file.as_file_mut().write_all(bytes)?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
