//! Strings, bytes, sequences and dictionaries, each read within a bound.

use crate::layout::Dicts;
use crate::memory::{Extent, PAGE, View};
use crate::{Failure, Layout, Result};

/// Characters of a name or path that are kept: as many as the longest path has.
const MAX_TEXT: u64 = 4096;
/// Bytes of a line table. A generated module of 100,000 lines has about 2 MB.
const MAX_TABLE: u64 = 8 << 20;
/// Items of a sequence or dictionary that are looked at.
pub(crate) const MAX_ITEMS: u64 = 1024;
/// What comes along with an object's header: enough for most names and short tuples.
pub(crate) const SMALL: u64 = 192;

/// The characters of the `str` at `address`, and where they lie.
pub(crate) fn string(view: &mut View, layout: &Layout, address: u64) -> Result<(String, Extent)> {
    let header = view.get_around(address, layout.string_ascii, SMALL)?;
    let length = header.word(layout.object_body).min(MAX_TEXT);
    let state = header.int(layout.string_state) >> layout.string_kind_bit;
    let (width, compact, ascii) = (u64::from(state & 7), state & 8 != 0, state & 16 != 0);
    if !matches!(width, 1 | 2 | 4) {
        return Err(Failure::Object);
    }
    let data = match (compact, ascii) {
        (true, true) => address + layout.string_ascii,
        (true, false) => address + layout.string_compact,
        // Instances of subclasses keep their characters elsewhere.
        (false, _) => view.word(address, layout.string_compact)?,
    };
    let character = |unit: &[u8]| {
        let point = unit.iter().rev().fold(0, |point, &byte| point << 8 | u32::from(byte));
        // Lone surrogates stand for the bytes of a path that is not UTF-8.
        char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)
    };
    let text = view.get(data, length * width)?.0.chunks(width as usize).map(character).collect();
    Ok((text, Extent::new(data, length * width)?))
}

/// The C string at `address`, and where it lies with its terminator.
pub(crate) fn c_string(view: &mut View, address: u64) -> Result<(String, Extent)> {
    let mut text = Vec::new();
    while (text.len() as u64) < MAX_TEXT {
        let next = address.saturating_add(text.len() as u64);
        let piece = view.get(next, SMALL.min(PAGE - next % PAGE))?.0;
        let end = piece.iter().position(|&byte| byte == 0);
        text.extend(&piece[..end.unwrap_or(piece.len())]);
        if end.is_some() {
            break;
        }
    }
    Ok((String::from_utf8_lossy(&text).into_owned(), Extent::new(address, text.len() as u64 + 1)?))
}

/// Where the data of the `bytes` at `address` lies.
pub(crate) fn bytes(view: &mut View, layout: &Layout, address: u64) -> Result<Extent> {
    let length = view.get_around(address, layout.bytes_data, SMALL)?.word(layout.object_body);
    if length > MAX_TABLE {
        return Err(Failure::Object);
    }
    Extent::new(address + layout.bytes_data, length)
}

/// Where the first items of the `tuple` at `address` lie.
pub(crate) fn tuple(view: &mut View, layout: &Layout, address: u64) -> Result<Extent> {
    let length = view.get_around(address, layout.tuple_items, SMALL)?.word(layout.object_body);
    Extent::new(address + layout.tuple_items, 8 * length.min(MAX_ITEMS))
}

/// Where the first items of the `list` at `address` lie.
pub(crate) fn list(view: &mut View, layout: &Layout, address: u64) -> Result<Extent> {
    let header = view.get(address, layout.list_items + 8)?;
    Extent::new(header.word(layout.list_items), 8 * header.word(layout.object_body).min(MAX_ITEMS))
}

/// The pointers in `items`.
pub(crate) fn pointers(view: &mut View, items: Extent) -> Result<Vec<u64>> {
    Ok(view.get(items.start, items.end - items.start)?.words().collect())
}

/// An entry of a dictionary.
pub(crate) struct Item {
    pub key: u64,
    pub value: u64,
    /// Where the pointer to the value lies.
    pub slot: u64,
}

/// The first entries of the `dict` at `address`, in order. That of an instance shows none.
pub(crate) fn dict(view: &mut View, layout: &Layout, address: u64) -> Result<Vec<Item>> {
    let keys = view.word(address, layout.dict_keys)?;
    Ok(entries(view, layout, keys)?.into_iter().filter(|item| item.value != 0).collect())
}

/// The first entries of the table of keys at `keys`. Those that are deleted, or whose values are kept
/// elsewhere, have a value of zero.
pub(crate) fn entries(view: &mut View, layout: &Layout, keys: u64) -> Result<Vec<Item>> {
    let header = view.get(keys, 40)?;
    let (entries, count, words) = match layout.dicts {
        Dicts::Sized => {
            let size = header.word(8).min(1 << 31);
            let index_width =
                [0x100, 0x1_0000].iter().fold(1, |width, &from| if size >= from { 2 * width } else { width });
            (40 + size * index_width, header.word(32), 3)
        }
        Dicts::Logarithmic => {
            let has_hashes = header.byte(10) == 0;
            (32 + (1 << header.byte(9).min(34)), header.word(24), if has_hashes { 3 } else { 2 })
        }
    };
    let table = pointers(view, Extent::new(keys + entries, count.min(MAX_ITEMS) * 8 * words)?)?;
    let pairs = table.chunks_exact(words as usize).filter_map(|entry| entry.last_chunk());
    let slots = (keys + entries + 8 * (words - 1)..).step_by(8 * words as usize);
    Ok(pairs.zip(slots).map(|(&[key, value], slot)| Item { key, value, slot }).collect())
}
