//! An interpreter's version, from its number or its banner.

use std::fmt;

/// A CPython version.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Version {
    /// The 3 of 3.12.1.
    pub major: u8,
    /// The 12 of 3.12.1.
    pub minor: u8,
    /// The 1 of 3.12.1. Before 3.11 it is known only once the interpreter has started.
    pub micro: Option<u8>,
    /// Whether this is an alpha or a beta, whose structures are not final.
    pub preview: bool,
    /// Whether it was built without the global interpreter lock.
    pub free_threaded: bool,
}

impl Version {
    pub(crate) fn series(major: u8, minor: u8) -> Self {
        Self { major, minor, micro: None, preview: false, free_threaded: false }
    }

    /// Decodes a `PY_VERSION_HEX`, unless `hex` cannot be one.
    pub(crate) fn from_hex(hex: u64) -> Option<Self> {
        let [major, minor, micro, release] = u32::try_from(hex).ok()?.to_be_bytes();
        let level = release >> 4;
        let plausible = matches!((major, minor), (3, 11..) | (4, _)) && matches!(level, 0xa..=0xc | 0xf);
        plausible.then(|| Self { micro: Some(micro), preview: level < 0xc, ..Self::series(major, minor) })
    }

    /// Parses the start of `sys.version`, such as `3.9.18 (main, ` or `3.10.4 | packaged by`.
    pub(crate) fn from_banner(banner: &[u8]) -> Option<Self> {
        let space = banner.iter().take(16).position(|&byte| byte == b' ')?;
        if !matches!(banner.get(space + 1), Some(b'(' | b'|')) {
            return None;
        }
        let mut parts = str::from_utf8(&banner[..space]).ok()?.splitn(3, '.');
        let (major, minor, rest) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?, parts.next()?);
        let (micro, suffix) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
        let (micro, preview) = (Some(micro.parse().ok()?), suffix.starts_with(['a', 'b']));
        matches!(major, 2 | 3).then(|| Self { micro, preview, ..Self::series(major, minor) })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)?;
        if let Some(micro) = self.micro {
            write!(f, ".{micro}")?;
        }
        f.write_str(if self.free_threaded { "t" } else { "" })?;
        f.write_str(if self.preview { " (pre-release)" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers() {
        let text = |hex| Version::from_hex(hex).map(|version| version.to_string());
        assert_eq!(text(0x030c_01f0).as_deref(), Some("3.12.1"));
        assert_eq!(text(0x030f_00c1).as_deref(), Some("3.15.0"));
        assert_eq!(text(0x0310_00a2).as_deref(), Some("3.16.0 (pre-release)"));
        assert_eq!([text(0), text(0x030c_0100), text(0x1_030c_01f0)], [None, None, None]);
    }

    #[test]
    fn banners() {
        let text = |banner: &str| Version::from_banner(banner.as_bytes()).map(|version| version.to_string());
        assert_eq!(text("3.9.18 (main, Jan 1").as_deref(), Some("3.9.18"));
        assert_eq!(text("3.10.4+ | packaged by").as_deref(), Some("3.10.4"));
        assert_eq!([text("3.9 (main"), text("3.9.1 is"), text("12.2.0 (GCC)")], [None, None, None]);
    }
}
