//! Where the probe's module and its rings are kept.
//!
//! The module's directory goes on `PYTHONPATH`, which outlives us and travels to other nodes with `sbatch` and Ray.
//! Whoever could create that path later would run code in the user's jobs. So it is never in `/tmp` or `/dev/shm`.
//! The rings are, since they must be local and the module uses them only if they belong to the user.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::geteuid;
use tempfile::TempDir;

/// How the name of the module's directory begins, and that of the rings'.
pub(super) const MODULE: &str = "feedscope-probe-";
const RINGS: &str = "feedscope-rings-";
/// The file that a recorder keeps locked while it uses a directory.
const LOCK: &str = "lock";

const SHARED_MEMORY: &str = "/dev/shm";
/// A DataLoader passes its batches through shared memory. Where that is scarce, we leave it alone if we can.
const PLENTY: u64 = 1 << 30;

/// A directory that only its owner can enter. Dropping it removes it.
struct Private {
    directory: TempDir,
    _lock: File,
}

impl Private {
    /// Also removes those in `parent` that killed recorders have left.
    fn new(parent: &Path, prefix: &str) -> io::Result<Self> {
        // Locks may not reach from one node to the next, so each looks after its own directories.
        let host = nix::unistd::gethostname()?.to_string_lossy().replace(|c: char| !c.is_alphanumeric(), "_");
        let prefix = format!("{prefix}{host}-");
        sweep(parent, &prefix);
        let mode = fs::Permissions::from_mode(0o700);
        let directory =
            tempfile::Builder::new().prefix(&prefix).rand_bytes(12).permissions(mode).tempdir_in(parent)?;
        // It gets its name once it is locked, or another recorder might sweep it away.
        let lock = tempfile::NamedTempFile::new_in(&directory)?;
        let _ = lock.as_file().lock();
        Ok(Self { _lock: lock.persist(directory.path().join(LOCK))?, directory })
    }

    fn path(&self) -> &Path {
        self.directory.path()
    }
}

fn sweep(parent: &Path, prefix: &str) {
    let is_ours = |entry: &fs::DirEntry| {
        entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes())
            && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == geteuid().as_raw())
    };
    for entry in fs::read_dir(parent).into_iter().flatten().flatten().filter(is_ours) {
        let lock = File::options().write(true).open(entry.path().join(LOCK));
        if lock.is_ok_and(|lock| lock.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// `directory` without symbolic links, if only we and root can write to it and to each directory above it.
fn closed_to_others(directory: &Path) -> Option<PathBuf> {
    let directory = directory.canonicalize().ok()?;
    let is_closed =
        |found: fs::Metadata| [0, geteuid().as_raw()].contains(&found.uid()) && found.mode() & 0o022 == 0;
    let is_safe = directory.ancestors().all(|path| path.metadata().is_ok_and(is_closed));
    (is_safe && std::env::join_paths([&directory]).is_ok()).then_some(directory)
}

/// The places for the module, best first.
fn module_parents() -> impl Iterator<Item = PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let cache = std::iter::once_with(move || {
        let cache = closed_to_others(&variable("HOME")?)?.join(".cache");
        // Under sudo the home may be another user's, and then it is not closed to others.
        let _ = DirBuilder::new().mode(0o700).create(&cache);
        Some(cache)
    });
    let places = [variable("XDG_RUNTIME_DIR"), Some("/run".into()), variable("XDG_CACHE_HOME")];
    places.into_iter().chain(cache).filter_map(|place| closed_to_others(&place?))
}

pub(super) struct Directories {
    /// What goes on `PYTHONPATH`.
    pub import_path: PathBuf,
    module: Private,
    rings: Private,
    /// The descriptor that `import_path` leads through, if it does.
    _opened: Option<File>,
}

impl Directories {
    /// `write` fills the module's directory. It gets that, and the rings'.
    pub fn new(write: impl Fn(&Path, &Path) -> io::Result<()>) -> Result<Self> {
        let free = nix::sys::statvfs::statvfs(SHARED_MEMORY)
            .map_or(0, |fs| fs.blocks_available().saturating_mul(fs.fragment_size()));
        let mut parents = [std::path::absolute(std::env::temp_dir())?, SHARED_MEMORY.into()];
        if free >= PLENTY {
            parents.reverse();
        }
        let rings = Private::new(&parents[0], RINGS)
            .or_else(|_| Private::new(&parents[1], RINGS))
            .context("neither /dev/shm nor TMPDIR can be written to; set TMPDIR to a directory with room")?;
        let filled = |parent: &Path| {
            let module = Private::new(parent, MODULE)?;
            write(module.path(), rings.path()).map(|()| module)
        };
        if let Some(module) = module_parents().find_map(|parent| filled(&parent).ok()) {
            return Ok(Self { import_path: module.path().to_owned(), module, rings, _opened: None });
        }
        // Only a process's own user may follow its descriptors in /proc, whoever has its pid later. Root may
        // follow anyone's, and so cannot use this.
        anyhow::ensure!(
            !geteuid().is_root(),
            "it needs a directory that no other user can write to, nor to any above it; set XDG_RUNTIME_DIR to one"
        );
        let module = filled(rings.path()).with_context(|| {
            format!("cannot write to {}; set TMPDIR to a directory with room", rings.path().display())
        })?;
        let opened = File::open(rings.path())?;
        let mut import_path = fs::canonicalize("/proc/self")?.join(format!("fd/{}", opened.as_raw_fd()));
        import_path.extend(module.path().file_name());
        Ok(Self { import_path, module, rings, _opened: Some(opened) })
    }

    pub fn rings(&self) -> &Path {
        self.rings.path()
    }

    pub fn remove(&self) {
        for directory in [&self.module, &self.rings] {
            let _ = fs::remove_dir_all(directory.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_private_directory_below_an_open_one_is_not_closed_to_others() {
        let open = tempfile::tempdir().unwrap();
        fs::set_permissions(&open, fs::Permissions::from_mode(0o1777)).unwrap();
        let private = Private::new(open.path(), MODULE).unwrap();
        assert_eq!(closed_to_others(private.path()), None);
        assert_eq!(closed_to_others(Path::new("/etc/.")), Some("/etc".into()));
    }
}
