//! The files in which a process's JIT compilers name their code: perf maps and jitdumps.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};

use feedscope_sampler::clock;
use feedscope_symbols::{JitDump, JitFunction, PerfMap};
use nix::fcntl::OFlag;
use nix::time::{ClockId, clock_gettime};

use crate::host::Host;

/// No more of one file is read, since all of it stays in memory.
const MAX_FILE: u64 = 32 << 20;

const ONEDNN_VARIABLE: &str = "ONEDNN_JIT_PROFILE";
/// The value 2 makes oneDNN write a perf map. We write it as `02` to recognise our own request: a map that
/// the user asked for must not be removed. oneDNN's other format, the jitdump, also holds each kernel's
/// code, and would grow without bound in a job whose shapes vary.
const ONEDNN_REQUEST: &str = "02";

/// Has oneDNN name its kernels in the job that `command` starts, unless the user has decided that.
pub fn ask_onednn_for_names(command: &mut Command) {
    // oneDNN would truncate the perf map that Python writes.
    let decided = [ONEDNN_VARIABLE, "DNNL_JIT_PROFILE", "PYTHONPERFSUPPORT"];
    if decided.iter().all(|name| std::env::var_os(name).is_none()) {
        command.env(ONEDNN_VARIABLE, ONEDNN_REQUEST);
    }
}

enum NameFile {
    /// A perf map, and its file once that exists.
    Map(PerfMapPath, Option<File>, PerfMap),
    Dump(File, JitDump),
}

impl NameFile {
    fn catch_up(&mut self) {
        match self {
            Self::Map(path, file, map) => {
                *file = file.take().or_else(|| path.open());
                file.iter().for_each(|file| read_on(file, map.offset(), |bytes| map.feed(bytes)));
            }
            Self::Dump(file, dump) => read_on(file, dump.offset(), |bytes| dump.feed(bytes)),
        }
    }

    fn function_at(&self, address: u64) -> Option<&JitFunction> {
        match self {
            Self::Map(_, _, map) => map.function_at(address),
            Self::Dump(_, dump) => dump.function_at(address),
        }
    }
}

fn read_on(file: &File, mut offset: u64, mut feed: impl FnMut(&[u8])) {
    let mut buffer = [0; 8192];
    while offset < MAX_FILE
        && let Ok(length @ 1..) = file.read_at(&mut buffer, offset)
    {
        feed(&buffer[..length]);
        offset += length as u64;
    }
}

/// Where a process would write its perf map, and what a file there must be like to be its own.
struct PerfMapPath {
    /// The path under the process's root directory, and the one under ours for when the process has gone.
    paths: [PathBuf; 2],
    owner: u32,
    /// When the process started, in seconds since 1970.
    started: i64,
    /// Whether oneDNN writes it only because we asked.
    asked: bool,
}

impl PerfMapPath {
    fn of(host: &dyn Host, pid: u32) -> Option<Self> {
        let ticks_per_second = nix::unistd::sysconf(nix::unistd::SysconfVar::CLK_TCK).ok()??;
        let age = clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?.tv_sec()
            - host.process(pid)?.started as i64 / ticks_per_second;
        let inside = host.root(pid).join(format!("tmp/perf-{}.map", host.inner_id(pid)));
        Some(Self {
            paths: [inside, format!("/tmp/perf-{pid}.map").into()],
            owner: host.owner(pid)?,
            started: (clock::unix() / 1_000_000_000) as i64 - age,
            asked: host
                .environment(pid)
                .iter()
                .any(|(name, value)| name == ONEDNN_VARIABLE && value == ONEDNN_REQUEST),
        })
    }

    fn open(&self) -> Option<File> {
        self.paths.iter().find_map(|path| self.open_at(path))
    }

    /// Anybody may put a file in `/tmp`, and an earlier process of the same pid may have left one.
    fn open_at(&self, path: &Path) -> Option<File> {
        const ROUNDING_SECONDS: i64 = 2;
        let is_its_own = |found: fs::Metadata| {
            found.is_file() && found.uid() == self.owner && found.mtime() + ROUNDING_SECONDS >= self.started
        };
        is_its_own(path.symlink_metadata().ok()?).then_some(())?;
        let flags = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
        let file = OpenOptions::new().read(true).custom_flags(flags.bits()).open(path).ok()?;
        is_its_own(file.metadata().ok()?).then_some(file)
    }
}

impl Drop for PerfMapPath {
    /// Removes a map that we asked for. A process that still runs goes on writing to it unharmed.
    fn drop(&mut self) {
        for path in self.paths.iter().filter(|_| self.asked) {
            let mut start = [0; 4096];
            let length = self.open_at(path).and_then(|file| file.read_at(&mut start, 0).ok());
            if length.is_some_and(|length| is_from_onednn(&start[..length])) {
                let _ = fs::remove_file(path);
            }
        }
    }
}

/// oneDNN's names are identifiers with a serial number, such as `jit_uni_reorder_kernel_f32.2`.
fn is_from_onednn(map: &[u8]) -> bool {
    let is_kernel = |line: &str| {
        let name = line.trim_end().splitn(3, ' ').nth(2).and_then(|name| name.rsplit_once('.'));
        name.is_some_and(|(name, serial)| !name.contains([' ', '/']) && serial.parse::<u64>().is_ok())
    };
    let text = String::from_utf8_lossy(map);
    let mut lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n')).peekable();
    lines.peek().is_some() && lines.all(is_kernel)
}

/// One process's files of names. A forked child inherits its parent's code, and with it these.
#[derive(Clone, Default)]
pub(super) struct JitNames {
    lists: Vec<Arc<Mutex<NameFile>>>,
    /// The process whose perf map is among them.
    watched: Option<u32>,
}

impl JitNames {
    /// Looks for the perf map of `pid` from now on.
    pub fn watch(&mut self, host: &dyn Host, pid: u32) {
        if self.watched.replace(pid) != Some(pid) {
            let list = PerfMapPath::of(host, pid).map(|path| NameFile::Map(path, None, PerfMap::default()));
            self.lists.extend(list.map(|list| Arc::new(Mutex::new(list))));
        }
    }

    /// Adds a jitdump, unless it is known.
    pub fn add_dump(&mut self, file: File) {
        let identity = |file: &File| file.metadata().map(|found| (found.dev(), found.ino())).ok();
        let is_it =
            |list: &NameFile| matches!(list, NameFile::Dump(known, _) if identity(known) == identity(&file));
        if !self.each().any(|list| is_it(&list)) {
            self.lists.push(Arc::new(Mutex::new(NameFile::Dump(file, JitDump::default()))));
        }
    }

    /// Reads what the files have gained.
    pub fn catch_up(&self) {
        self.each().for_each(|mut list| list.catch_up());
    }

    /// The function at a process address, by the newest file that knows one.
    pub fn function_at(&self, address: u64) -> Option<JitFunction> {
        self.each().find_map(|list| list.function_at(address).cloned())
    }

    fn each(&self) -> impl Iterator<Item = impl std::ops::DerefMut<Target = NameFile>> {
        self.lists.iter().rev().map(|list| list.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// Whether a mapping of `path` announces a jitdump: a compiler maps its dump for no other reason.
pub(super) fn is_jitdump(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str());
    name.is_some_and(|name| name.starts_with("jit-") && name.ends_with(".dump"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const KERNEL: &str = "7f00 1d6e jit_avx512_common_conv_fwd_kernel_vmm_t.0\n";

    fn path_to(file: &Path, asked: bool) -> PerfMapPath {
        let owner = nix::unistd::geteuid().as_raw();
        PerfMapPath { paths: [file.into(), file.into()], owner, started: 0, asked }
    }

    #[test]
    fn only_a_map_that_onednn_wrote_at_our_request_is_removed() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("perf-1.map");
        let python = format!("{KERNEL}7f80 b py::main:/job/train.py\n");
        for (text, asked, kept) in
            [(KERNEL, true, false), (KERNEL, false, true), (&python, true, true), ("", true, true)]
        {
            fs::write(&file, text).unwrap();
            drop(path_to(&file, asked));
            assert_eq!(file.exists(), kept, "{text:?}, asked: {asked}");
        }
    }

    #[test]
    fn a_map_that_is_old_foreign_or_a_link_is_not_read() {
        let dir = tempfile::tempdir().unwrap();
        let [file, link] = ["perf-1.map", "perf-2.map"].map(|name| dir.path().join(name));
        fs::write(&file, KERNEL).unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();
        let [own, mut old, mut foreign] = [(); 3].map(|()| path_to(&file, false));
        old.started = fs::metadata(&file).unwrap().mtime() + 60;
        foreign.owner += 1;
        let opened = [own, old, foreign, path_to(&link, false)].map(|path| path.open().is_some());
        assert_eq!(opened, [true, false, false, false]);
    }
}
