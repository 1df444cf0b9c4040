//! Builds the fixture library with the machine's own toolchain.

use std::path::{Path, PathBuf};
use std::process::Command;

use bytes::Bytes;
use feedscope_symbols::{Elf, SymbolTable};

pub const SOURCE: &str = include_str!("../fixtures/library.c");

/// A folder that holds `lib.so`.
pub struct Build(tempfile::TempDir);

impl Build {
    pub fn new(flags: &str) -> Self {
        let build = Self(tempfile::tempdir().unwrap());
        std::fs::write(build.path("library.c"), SOURCE).unwrap();
        build.run(&format!("cc -O2 -g -shared -fPIC -fno-toplevel-reorder {flags} library.c -o lib.so"));
        build
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs a shell command in the folder, and returns what it printed.
    pub fn run(&self, command: &str) -> String {
        let output = Command::new("sh").args(["-ec", command]).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// A symbol's address according to `nm`.
    pub fn address(&self, name: &str) -> u64 {
        u64::from_str_radix(
            self.run(&format!("nm lib.so | awk '$3 == \"{name}\" {{ print $1 }}'")).trim(),
            16,
        )
        .unwrap()
    }

    pub fn elf(&self) -> Elf {
        Elf::parse(read(&self.path("lib.so")).unwrap()).unwrap()
    }

    /// The library's table. The folder stands in for `/usr/lib/debug` too.
    pub fn table(&self) -> SymbolTable {
        let open =
            |path: &Path| read(&self.0.path().join(path.strip_prefix("/usr/lib/debug").unwrap_or(path)));
        SymbolTable::build(&self.elf(), &self.path("lib.so"), &open)
    }
}

fn read(path: &Path) -> Option<Bytes> {
    std::fs::read(path).ok().map(Bytes::from)
}
