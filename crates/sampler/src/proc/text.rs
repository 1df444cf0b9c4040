//! Reads a file of `/proc` that may hold any bytes, such as those of a name.

use std::{fs, io};

pub(super) fn read_lossy(path: String) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
}
