//! Small conversions of the bytes in a file.

/// The bytes before the first NUL at or after `offset`.
pub(crate) fn c_string(data: &[u8], offset: usize) -> Option<&[u8]> {
    Some(std::ffi::CStr::from_bytes_until_nul(data.get(offset..)?).ok()?.to_bytes())
}

/// Lower-case hexadecimal.
pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// As many whole `T`s as `data` holds.
pub(crate) fn records<T: object::Pod>(data: &[u8]) -> &[T] {
    object::pod::slice_from_bytes(data, data.len() / size_of::<T>()).map_or(&[], |(records, _)| records)
}

/// A hexadecimal number, with or without `0x`.
pub(crate) fn parse_hex(text: &[u8]) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(text.strip_prefix(b"0x").unwrap_or(text)).ok()?, 16).ok()
}
