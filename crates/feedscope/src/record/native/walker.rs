//! Opens what processes map, and walks their stacks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use feedscope_profile::Method;
use feedscope_sampler::proc::Mapping;
use feedscope_sampler::{map_file, open_mapped};
use feedscope_symbols::Elf;
use feedscope_unwind::{End, Frame, Registers, Unwinder};
use rustc_hash::FxHashMap;

use super::jit_code::Piece;
use super::jit_names::is_jitdump;
use super::space::Area;
use super::{Image, Space};

/// How many bytes of code are kept that were copied from the job. Beyond that, JIT frames take guesses.
const MAX_COPIED: usize = 32 << 20;

/// How often one sample is walked again with more JIT code. Python's perf trampolines need it once for
/// each new function in the stack.
const MAX_WALKS: usize = 256;

/// A native frame in terms that hold in every process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    /// The [`Image::id`] of its code, or `None` outside any mapping.
    pub image: Option<u32>,
    /// Its file address.
    pub address: u64,
    /// How it was found.
    pub method: Method,
}

/// The tracker's half of native code.
#[derive(Default)]
pub struct Walker {
    unwinder: Unwinder,
    /// By device, inode and path. An open image keeps its inode from being reused.
    images: FxHashMap<((u32, u32), u64, PathBuf), Arc<Image>>,
    /// By content, so that workers with the same kernels share them.
    pieces: FxHashMap<(PathBuf, Piece), Arc<Image>>,
    copied: usize,
    count: u32,
    new_images: Vec<Arc<Image>>,
    frames: Vec<Frame>,
}

impl Walker {
    /// Adds `mapping` to the `space` of `pid`. The file is opened now, before it can be replaced.
    ///
    /// Returns its image and load bias, if it is an ELF file.
    pub fn map(&mut self, space: &mut Space, pid: u32, mapping: &Mapping) -> Option<(Arc<Image>, u64)> {
        if is_jitdump(&mapping.path) {
            space.jit_names.add_dump(open_mapped(pid, mapping)?);
            return None;
        }
        let image = self.image(pid, mapping);
        if image.content.is_none() {
            space.jit_names.watch(pid);
        }
        let bias = image.elf().and_then(|elf| elf.load_bias(mapping.start, mapping.offset, true));
        let unread = mapping.start.wrapping_sub(mapping.offset);
        space.insert(Area {
            range: mapping.start..mapping.end,
            image: image.clone(),
            bias: bias.unwrap_or(unread),
        });
        Some((image, bias?))
    }

    fn image(&mut self, pid: u32, mapping: &Mapping) -> Arc<Image> {
        let path = if mapping.path.as_os_str().is_empty() { "[jit]".into() } else { mapping.path.clone() };
        let key = (mapping.device, mapping.inode, path.clone());
        let known = self.images.get(&key);
        if let Some(image) = known.filter(|image| image.content.is_some() || mapping.inode == 0) {
            return image.clone();
        }
        let elf = match mapping.inode {
            0 => Some(&path).filter(|path| *path == Path::new("[vdso]")).and_then(|_| Elf::vdso()),
            _ => open_mapped(pid, mapping).and_then(|file| Elf::parse(map_file(&file).ok()?).ok()),
        };
        if let Some(unreadable) = known.filter(|_| elf.is_none()) {
            return unreadable.clone();
        }
        let image = self.announce(Image::new(self.count, path, pid, elf));
        self.images.insert(key, image.clone());
        image
    }

    fn announce(&mut self, image: Image) -> Arc<Image> {
        let image = Arc::new(image);
        self.count += 1;
        self.new_images.push(image.clone());
        image
    }

    /// The images that a [`Namer`](super::Namer) has not been given yet.
    pub fn take_new_images(&mut self) -> Vec<Arc<Image>> {
        std::mem::take(&mut self.new_images)
    }

    /// Walks one stack of the process `pid` and appends its places, outermost first.
    pub fn walk(
        &mut self,
        space: &mut Space,
        pid: u32,
        registers: &Registers,
        stack: &[u8],
        places: &mut Vec<Place>,
    ) -> End {
        let (first, mut walks) = (places.len(), 1);
        loop {
            let end = self.unwinder.walk(space, registers, stack, &mut self.frames);
            let all_in_files = self.place_frames(space, places);
            if all_in_files || walks == MAX_WALKS || !self.copy_code(space, pid, end) {
                return end;
            }
            places.truncate(first);
            walks += 1;
        }
    }

    /// Appends the last walk's places, and tells whether all are in files.
    fn place_frames(&self, space: &Space, places: &mut Vec<Place>) -> bool {
        let (mut area, mut all_in_files) = (None::<&Area>, true);
        places.extend(self.frames.iter().rev().map(|&Frame { address, method, .. }| {
            area = area.filter(|last| last.range.contains(&address)).or_else(|| space.area(address));
            let Some(area) = area else { return Place { image: None, address: 0, method } };
            all_in_files &= area.image.content.is_some();
            Place { image: Some(area.image.id), address: address.wrapping_sub(area.bias), method }
        }));
        all_in_files
    }

    /// Brings the JIT code under the last walk's frames up to date. Tells whether any has changed.
    ///
    /// No record tells when a compiler fills or reuses its memory, so each such sample must check.
    fn copy_code(&mut self, space: &mut Space, pid: u32, end: End) -> bool {
        space.jit_names.watch(pid);
        space.jit_names.catch_up();
        let mut changed = false;
        for index in 0..self.frames.len() {
            let address = self.frames[index].address;
            let Some(area) = space.area(address).filter(|area| area.image.content.is_none()) else {
                continue;
            };
            let unwound =
                self.frames.get(index + 1).map_or(end == End::OutOfStack, |caller| !caller.method.is_guess());
            let known = area.image.piece.as_ref();
            let fresh = match space.jit_names.function_at(address) {
                Some(function) if unwound && known.is_some_and(|piece| piece.is(&function)) => None,
                Some(function) => Some(Piece::of_function(pid, function)),
                None if unwound && known.is_some_and(|piece| !piece.is_stale(pid, address)) => None,
                None => Piece::around(pid, address, &area.range),
            };
            let Some(piece) = fresh.filter(|piece| piece.range.contains(&address)) else { continue };
            // A name may outlive its code, and must not cover a file that has been mapped there since.
            let range = piece.range.start.max(area.range.start)..piece.range.end.min(area.range.end);
            if let Some(image) = self.image_of(&area.image.path, piece).filter(|new| new.id != area.image.id)
            {
                space.insert(Area { range, image, bias: 0 });
                changed = true;
            }
        }
        changed
    }

    fn image_of(&mut self, path: &Path, piece: Piece) -> Option<Arc<Image>> {
        let mut key = (path.to_owned(), piece);
        if !self.pieces.contains_key(&key) && self.copied + key.1.bytes.len() > MAX_COPIED {
            key.1.name.as_ref()?;
            key.1.bytes = Bytes::new();
        }
        if let Some(known) = self.pieces.get(&key) {
            return Some(known.clone());
        }
        self.copied += key.1.bytes.len();
        let image = self.announce(Image::of_piece(self.count, key.0.clone(), key.1.clone()));
        self.pieces.insert(key, image.clone());
        Some(image)
    }

    /// The frames of the last walk, innermost first.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }
}
