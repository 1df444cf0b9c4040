//! Rust's two manglings.

use super::Name;

/// Whether a name ends in the hash that Rust's older mangling appends as one more step.
pub(super) fn is_hashed(name: &str) -> bool {
    name.rsplit_once("::h").is_some_and(|(_, hash)| is_hash(hash))
}

fn is_hash(text: &str) -> bool {
    text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub(super) fn demangle(raw: &str) -> Option<Name> {
    // Without its hash, the older mangling cannot be told from C++.
    let hash = raw.strip_suffix('E').and_then(|name| name.rsplit_once("17h"));
    if !raw.starts_with("_R") && !hash.is_some_and(|(_, hash)| is_hash(hash)) {
        return None;
    }
    let full = format!("{:#}", rustc_demangle::try_demangle(raw).ok()?);
    Some(Name { short: fold(&full), full })
}

/// Drops generic arguments, and turns `<Type as Trait>::method` into `Type::method`.
fn fold(name: &str) -> String {
    let mut short = String::new();
    // Brackets that open the name hold its type. `kept` counts those that are still open.
    let (mut depth, mut kept, mut in_trait) = (0_usize, 0, false);
    for (at, c) in name.char_indices() {
        match c {
            '<' => {
                kept += usize::from(short.is_empty());
                depth += 1;
            }
            '>' if !name[..at].ends_with('-') => {
                depth = depth.saturating_sub(1);
                in_trait &= depth >= kept;
                kept = kept.min(depth);
            }
            _ if depth > kept || in_trait => {}
            ' ' if name[at..].starts_with(" as ") => in_trait = true,
            ':' if short.ends_with("::") => {}
            _ => short.push(c),
        }
    }
    short.trim_end_matches(':').to_owned()
}
