//! Finding the interpreter with less and less to go by.

use std::ops::Range;

use feedscope_cpython::{Catalog, Discovery, Image, Memory, discover};

use crate::job::{Job, pythons};
use crate::process::{Mapped, Remote};

#[test]
fn by_symbol_section_or_cookie_under_any_name() {
    for python in pythons() {
        let mut job = Job::start(&python, "native_calls", &[]);
        let stop = job.advance().unwrap();
        let (image, interpreter) = stop.discover();
        let version = interpreter.version();
        assert_eq!(version.to_string(), stop.truth["version"].as_str().unwrap());
        // The section came in 3.10 and the cookie in 3.13.
        for (has_symbols, has_sections, since) in [(true, false, 9), (false, true, 10), (false, false, 13)] {
            let mut image: Mapped = image.clone();
            (image.path, image.has_symbols, image.has_sections) =
                ("/opt/trainer".into(), has_symbols, has_sections);
            match discover(&image, &Remote::new(stop.pid), &Catalog::default()) {
                Discovery::Found(mut found) => {
                    assert_eq!(found.version(), version);
                    stop.check(&mut found);
                }
                other => assert!(version.minor < since, "{version} since {since}: {other:?}"),
            }
        }
    }
}

/// A file whose only segment is `bytes`, at `START`.
struct Fake {
    symbols: &'static [(&'static str, u64)],
    bytes: Vec<u8>,
}

const START: u64 = 0x10000;

impl Fake {
    fn new(symbols: &'static [(&'static str, u64)], contents: &[(usize, &[u8])]) -> Self {
        let mut bytes = vec![0; 4096];
        contents.iter().for_each(|&(at, data)| bytes[at..at + data.len()].copy_from_slice(data));
        Self { symbols, bytes }
    }

    fn outcome(&self) -> String {
        match discover(self, self, &Catalog::default()) {
            Discovery::Found(interpreter) => interpreter.version().to_string(),
            Discovery::Unsupported(warning) => warning.to_string(),
            other => format!("{other:?}"),
        }
    }
}

impl Image for Fake {
    fn path(&self) -> &str {
        "/bin/snake"
    }

    fn symbol(&self, name: &str) -> Option<u64> {
        self.symbols.iter().find(|symbol| symbol.0 == name).map(|symbol| START + symbol.1)
    }

    fn section(&self, _: &str) -> Option<Range<u64>> {
        None
    }

    fn writable(&self) -> Vec<Range<u64>> {
        Vec::from([START..START + 4096; 1])
    }
}

impl Memory for Fake {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        let start = (address - START) as usize;
        self.bytes.get(start..start + buffer.len()).map(|bytes| buffer.copy_from_slice(bytes)).is_some()
    }
}

#[test]
fn unknown_versions_are_named_in_a_warning() {
    let future = Fake::new(&[], &[(64, b"xdebugpy"), (72, &0x0363_02f0_u64.to_le_bytes())]);
    let scrambled =
        Fake::new(&[], &[(64, b"xdebugpy"), (72, &0x030d_00f0_u64.to_le_bytes()), (88, &[7; 999])]);
    let old = Fake::new(&[("_PyRuntime", 0)], &[(24, &[1; 24]), (2048, b"3.8.18 (default, ")]);
    let ancient = Fake::new(&[("Py_GetVersion", 0), ("PyCode_Type", 0)], &[(2048, b"2.7.18 (default, ")]);
    for (file, version) in [(future, "3.99.2"), (scrambled, "3.13.0"), (old, "3.8.18"), (ancient, "2.7.18")] {
        let warning = file.outcome();
        assert!(
            warning.starts_with(&format!("/bin/snake is Python {version}, "))
                && warning.contains("native only"),
            "{warning}"
        );
    }
}

#[test]
fn an_interpreter_that_has_not_started_is_asked_again() {
    const SYMBOLS: &[(&str, u64)] = &[("_PyRuntime", 0), ("Py_Version", 2048)];
    let version = (2048, &0x030b_02f0_u64.to_le_bytes()[..]);
    assert_eq!(Fake::new(SYMBOLS, &[version]).outcome(), "NotReady");
    assert_eq!(Fake { symbols: SYMBOLS, bytes: Vec::new() }.outcome(), "NotReady");
    assert_eq!(Fake::new(SYMBOLS, &[version, (32, &[1; 24])]).outcome(), "3.11.2");
    assert_eq!(Fake::new(&[], &[(64, b"xdebugpy is only text here")]).outcome(), "NotPython");
}
