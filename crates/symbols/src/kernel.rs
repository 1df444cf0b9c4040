//! The kernel's functions, from the text of `/proc/kallsyms`.

use bytes::Bytes;

/// kallsyms gives no sizes. No kernel function is longer than this, so a larger gap is not one.
const MAX_FUNCTION: u64 = 256 << 10;

/// A function in the kernel or one of its modules.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KernelSymbol<'a> {
    /// Its address.
    pub start: u64,
    /// The distance to the next symbol.
    pub size: u64,
    /// Its name, for [`Name::of`](crate::Name::of).
    pub raw_name: &'a [u8],
    /// Its module, or empty for the kernel itself.
    pub module: &'a [u8],
}

/// The kernel's symbols, by address.
#[derive(Default)]
pub struct KernelSymbols {
    text: Bytes,
    /// Each symbol's address, and the offset of its type letter in the text.
    entries: Vec<(u64, usize)>,
}

impl KernelSymbols {
    /// Indexes `text`. Where the kernel hides addresses by printing zeros, the result is empty.
    pub fn parse(text: Bytes) -> Self {
        let mut entries = Vec::new();
        let mut offset = 0;
        for line in text.split(|&byte| byte == b'\n') {
            if let Some(space) = line.iter().position(|&byte| byte == b' ')
                && let Some(address) = crate::raw::parse_hex(&line[..space]).filter(|&address| address != 0)
            {
                entries.push((address, offset + space + 1));
            }
            offset += line.len() + 1;
        }
        entries.sort();
        Self { text, entries }
    }

    /// Whether no address is known.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The function that includes `address`.
    pub fn function_at(&self, address: u64) -> Option<KernelSymbol<'_>> {
        let (before, after) = self.entries.split_at(self.entries.partition_point(|entry| entry.0 <= address));
        let start = before.last()?.0;
        let size = after.first().map_or(MAX_FUNCTION, |next| next.0 - start).min(MAX_FUNCTION);
        let aliases = before.iter().rev().take_while(|entry| entry.0 == start);
        let functions = aliases.filter_map(|&(_, offset)| {
            let line = self.text[offset..].split(|&byte| byte == b'\n').next()?;
            let mut fields = line.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty());
            let (kind, raw_name, module) =
                (fields.next()?, fields.next()?, fields.next().unwrap_or_default());
            let module = module.strip_prefix(b"[").and_then(|m| m.strip_suffix(b"]")).unwrap_or_default();
            matches!(kind, b"t" | b"T" | b"w" | b"W").then_some(KernelSymbol {
                start,
                size,
                raw_name,
                module,
            })
        });
        // Section markers such as `_stext` share an address with a real function.
        let best =
            functions.min_by_key(|symbol| symbol.raw_name.iter().take_while(|&&byte| byte == b'_').count());
        best.filter(|symbol| address - start < size && !matches!(symbol.raw_name, b"_etext" | b"_einittext"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "\
ffffffff81000000 T _stext
ffffffff81000000 T startup_64
ffffffff81000100 t clear_page_erms
ffffffff81000180 T _etext
ffffffff82000000 D jiffies
ffffffffc0001000 t ext4_read\t[ext4]
ffffffffc0000000 t ext4_open\t[ext4]
";

    #[test]
    fn names_functions_and_nothing_else() {
        let symbols = KernelSymbols::parse(TEXT.into());
        let at = |address| symbols.function_at(address).map(|s| (s.raw_name, s.module, s.size));
        assert_eq!(at(0xffff_ffff_8100_0010), Some((&b"startup_64"[..], &b""[..], 0x100)));
        assert_eq!(at(0xffff_ffff_8100_017f), Some((&b"clear_page_erms"[..], &b""[..], 0x80)));
        assert_eq!(at(0xffff_ffff_c000_0800), Some((&b"ext4_open"[..], &b"ext4"[..], 0x1000)));
        for outside in [0x1000, 0xffff_ffff_8100_0190, 0xffff_ffff_8200_0008, 0xffff_ffff_d000_0000] {
            assert_eq!(at(outside), None, "{outside:#x}");
        }
    }

    #[test]
    fn hidden_addresses_name_nothing() {
        assert!(
            KernelSymbols::parse("0000000000000000 T _stext\n0000000000000000 t read\n".into()).is_empty()
        );
    }
}
