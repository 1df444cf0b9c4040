//! Python stacks for scripts. Only the real reader can make them, so it is given a made-up CPython 3.12
//! to read, laid out with that version's offsets.

use std::ops::Range;

use feedscope_cpython::{Catalog, Discovery, Image, Memory, discover};

use crate::python::PythonStack;

/// Every object gets this many bytes.
const ROOM: u64 = 4096;
const TID: u32 = 7;

struct Heap(Vec<u8>);

impl Heap {
    /// Adds an object that has these words at these offsets, and returns its address.
    fn object(&mut self, words: &[(usize, u64)]) -> u64 {
        let start = self.0.len();
        self.0.resize(start + ROOM as usize, 0);
        words.iter().for_each(|&(offset, word)| self.write(start as u64, offset, &word.to_le_bytes()));
        start as u64
    }

    fn write(&mut self, object: u64, offset: usize, bytes: &[u8]) {
        self.0[object as usize + offset..][..bytes.len()].copy_from_slice(bytes);
    }

    fn string(&mut self, text: &str) -> u64 {
        const COMPACT_ASCII: u64 = 0b110_0100;
        let string = self.object(&[(16, text.len() as u64), (32, COMPACT_ASCII)]);
        self.write(string, 40, text.as_bytes());
        string
    }
}

impl Memory for Heap {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        let bytes = self.0.get(address as usize..).and_then(|rest| rest.get(..buffer.len()));
        bytes.map(|bytes| buffer.copy_from_slice(bytes)).is_some()
    }
}

struct Symbols([(&'static str, u64); 2]);

impl Image for Symbols {
    fn path(&self) -> &str {
        "python3.12"
    }

    fn symbol(&self, name: &str) -> Option<u64> {
        self.0.iter().find(|symbol| symbol.0 == name).map(|symbol| symbol.1)
    }

    fn section(&self, _name: &str) -> Option<Range<u64>> {
        None
    }

    fn writable(&self) -> Vec<Range<u64>> {
        Vec::new()
    }
}

/// The stack of the functions `names`, outermost first. One recording's stacks must share a `catalog`.
/// A name may be followed by `@` and its file.
pub fn stack(catalog: &Catalog, names: &[&str]) -> PythonStack {
    let mut heap = Heap(vec![0; ROOM as usize]);
    let type_name = heap.object(&[(0, u64::from_le_bytes(*b"code\0\0\0\0"))]);
    let (code_type, lines) = (heap.object(&[(24, type_name)]), heap.object(&[]));
    let innermost = names.iter().fold(0, |caller, name| {
        let (name, file) = name.split_once('@').unwrap_or((name, "train.py"));
        let (name, file) = (heap.string(name), heap.string(file));
        let code = heap.object(&[(8, code_type), (16, 1), (112, file), (128, name), (136, lines)]);
        heap.object(&[(0, code), (8, caller), (56, code + 192)])
    });
    let (cframe, interpreter) = (heap.object(&[(0, innermost)]), heap.object(&[]));
    let thread = heap.object(&[(16, interpreter), (56, cframe), (136, ROOM), (144, TID.into()), (224, 1)]);
    heap.write(interpreter, 72, &thread.to_le_bytes());
    let runtime = heap.object(&[(32, 1), (40, interpreter)]);
    let symbols = Symbols([("_PyRuntime", runtime), ("Py_Version", heap.object(&[(0, 0x030c_00f0)]))]);
    let Discovery::Found(mut found) = discover(&symbols, &heap, catalog) else { panic!("no interpreter") };
    found.read(&heap, TID).unwrap().into()
}
