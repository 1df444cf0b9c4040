//! Opens what processes map, and walks their stacks.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use feedscope_profile::Method;
use feedscope_sampler::map_file;
use feedscope_sampler::proc::Mapping;
use feedscope_symbols::Elf;
use feedscope_unwind::{End, Frame, Registers, Unwinder};
use rustc_hash::FxHashMap;

use super::jit_code::Piece;
use super::jit_names::is_jitdump;
use super::space::Area;
use super::{Image, Space};
use crate::host::Host;

/// How many bytes of code are kept that were copied from the job. Beyond that, JIT frames take guesses.
const MAX_COPIED: usize = 32 << 20;

/// How often one sample is walked again with more JIT code. Python's perf trampolines need it once for
/// each new function in the stack.
const MAX_WALKS: usize = 256;

/// How many bytes of files are copied rather than mapped, at most, and how many of one file.
const MAX_HELD: u64 = 32 << 20;
const MAX_HELD_FILE: u64 = 8 << 20;

/// A device, an inode and a path.
type FileKey = ((u32, u32), u64, PathBuf);

/// A file's size and its time of last change. Rewriting it in place, as `cp` does, keeps its inode but not these.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Version(u64, i64, i64);

impl Version {
    fn of(file: &File) -> Option<Self> {
        file.metadata().ok().map(|it| Self(it.len(), it.ctime(), it.ctime_nsec()))
    }
}

/// A native frame that has no name yet. It is the same in every process, wherever the file is mapped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct WalkedFrame {
    /// The [`Image::id`] of its code, or `None` outside any mapping.
    pub image: Option<u32>,
    /// Its file address.
    pub address: u64,
    /// How it was found.
    pub method: Method,
}

/// Keeps the images of all processes, and unwinds through them. It runs on the tracker's thread.
pub struct Walker {
    host: Arc<dyn Host>,
    unwinder: Unwinder,
    /// The latest image of each mapped file, and the version that it was read from.
    images: FxHashMap<FileKey, (Arc<Image>, Option<Version>)>,
    /// The bytes of files that are held as copies.
    held: u64,
    /// By content, so that workers with the same kernels share them.
    pieces: FxHashMap<(PathBuf, Piece), Arc<Image>>,
    copied: usize,
    count: u32,
    new_images: Vec<Arc<Image>>,
    frames: Vec<Frame>,
}

impl Walker {
    /// A walker that knows no image yet.
    pub fn new(host: Arc<dyn Host>) -> Self {
        Self {
            host,
            unwinder: Unwinder::default(),
            images: FxHashMap::default(),
            held: 0,
            pieces: FxHashMap::default(),
            copied: 0,
            count: 0,
            new_images: Vec::new(),
            frames: Vec::new(),
        }
    }

    /// Adds `mapping` to the `space` of `pid`. The file is opened now, before it can be replaced.
    ///
    /// Returns its image and load bias, if it is an ELF file.
    pub fn map(&mut self, space: &mut Space, pid: u32, mapping: &Mapping) -> Option<(Arc<Image>, u64)> {
        if is_jitdump(&mapping.path) {
            space
                .jit_names
                .add_dump(self.open(pid, mapping).inspect_err(|why| log_unreadable(pid, mapping, why)).ok()?);
            return None;
        }
        let image = self.image(pid, mapping);
        if image.content.is_none() {
            space.jit_names.watch(&*self.host, pid);
        }
        let bias = image.elf().and_then(|elf| elf.load_bias(mapping.start, mapping.offset, true));
        // Without the file's headers, its offsets stand in for its addresses.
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
        let known = self.images.get(&key).cloned();
        let file = (mapping.inode != 0).then(|| self.open(pid, mapping));
        let version = file.iter().flatten().next().and_then(Version::of);
        // A file that has gone since is still the one that we read.
        if let Some((image, _)) = known.filter(|(_, read)| version.is_none() || version == *read) {
            return image;
        }
        let elf = match file {
            None => Some(&path).filter(|path| *path == Path::new("[vdso]")).and_then(|_| Elf::vdso()),
            Some(file) => file
                .and_then(|file| self.read_elf(&file, &path))
                .inspect_err(|why| log_unreadable(pid, mapping, why))
                .ok(),
        };
        let image = self.announce(Image::new(self.count, path, self.host.root(pid), elf));
        self.images.insert(key, (image.clone(), version));
        image
    }

    /// Opens the very file behind `mapping`, even if its path now leads to another. The error says why not.
    fn open(&self, pid: u32, mapping: &Mapping) -> Result<File, String> {
        let mut first_inode = None;
        let found = self.host.mapped_candidates(pid, mapping).find(|file| {
            let inode = file.metadata().ok().map(|found| found.ino());
            // Devices are not compared: on overlayfs and btrfs, stat and the mapping report different ones.
            first_inode = first_inode.or(inode);
            inode == Some(mapping.inode) || (inode == first_inode && self.is_overlaid(pid, mapping, file))
        });
        found.ok_or_else(|| match first_inode {
            Some(inode) => format!(
                "no file that we can open has its inode, {}; the likeliest has {inode}",
                mapping.inode
            ),
            None => "it is gone, or we may not open it".to_owned(),
        })
    }

    /// Whether `file` is that of `mapping` although their inodes differ.
    ///
    /// An overlay with `xino=on`, such as Apptainer's, gives `stat` inodes of its own, while older kernels
    /// name the file beneath it in a mapping. So we map the file too, and compare like with like.
    fn is_overlaid(&self, pid: u32, mapping: &Mapping, file: &File) -> bool {
        let Some(identity) = self.host.mapped_identity(file) else { return false };
        // For a few releases `/proc` named the overlay's file while perf still named the one beneath.
        let is_listed = |listed: &Mapping| {
            (listed.start, &listed.path) == (mapping.start, &mapping.path)
                && (listed.device, listed.inode) == identity
        };
        identity == (mapping.device, mapping.inode)
            || (identity.0 != mapping.device && self.host.mappings(pid).iter().flatten().any(is_listed))
    }

    /// Installers replace a file with a new one, but the user's own may be rewritten under a mapping of ours. So
    /// those are copied, as far as there is room.
    fn read_elf(&mut self, mut file: &File, path: &Path) -> Result<Elf, String> {
        let is_installed = ["/usr", "/lib", "/lib64", "/bin"].iter().any(|root| path.starts_with(root))
            || path.iter().any(|part| part == "site-packages");
        let size = file.metadata().map_or(u64::MAX, |it| it.len());
        let bytes = if !is_installed && size <= MAX_HELD_FILE.min(MAX_HELD - self.held) {
            self.held += size;
            let mut copy = Vec::new();
            file.rewind().and_then(|()| file.take(size).read_to_end(&mut copy)).map(|_| copy.into())
        } else {
            map_file(file)
        };
        Elf::parse(bytes.map_err(|error| error.to_string())?).map_err(|error| error.to_string())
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

    /// Walks one stack of the process `pid` and appends its frames, outermost first.
    pub fn walk(
        &mut self,
        space: &mut Space,
        pid: u32,
        registers: &Registers,
        stack: &[u8],
        walked: &mut Vec<WalkedFrame>,
    ) -> End {
        let (first, mut walks) = (walked.len(), 1);
        loop {
            let end = self.unwinder.walk(space, registers, stack, &mut self.frames);
            let all_in_files = self.append_frames(space, walked);
            if all_in_files || walks == MAX_WALKS || !self.copy_code(space, pid, end) {
                return end;
            }
            walked.truncate(first);
            walks += 1;
        }
    }

    /// Appends the last walk's frames, and tells whether all are in files.
    fn append_frames(&self, space: &Space, walked: &mut Vec<WalkedFrame>) -> bool {
        let (mut area, mut all_in_files) = (None::<&Area>, true);
        walked.extend(self.frames.iter().rev().map(|&Frame { address, method, .. }| {
            area = area.filter(|last| last.range.contains(&address)).or_else(|| space.area(address));
            let Some(area) = area else { return WalkedFrame { image: None, address: 0, method } };
            all_in_files &= area.image.content.is_some();
            WalkedFrame { image: Some(area.image.id), address: address.wrapping_sub(area.bias), method }
        }));
        all_in_files
    }

    /// Brings the JIT code under the last walk's frames up to date. Tells whether any has changed.
    ///
    /// No record tells when a compiler fills or reuses its memory, so each such sample must check.
    fn copy_code(&mut self, space: &mut Space, pid: u32, end: End) -> bool {
        space.jit_names.watch(&*self.host, pid);
        space.jit_names.catch_up();
        let mut changed = false;
        for index in 0..self.frames.len() {
            let address = self.frames[index].address;
            let Some(area) = space.area(address).filter(|area| area.image.content.is_none()) else {
                continue;
            };
            // If the copy that we have led to a caller without a guess, it is probably still good.
            let unwound =
                self.frames.get(index + 1).map_or(end == End::OutOfStack, |caller| !caller.method.is_guess());
            let known = area.image.piece.as_ref();
            let fresh = match space.jit_names.function_at(address) {
                Some(function) if unwound && known.is_some_and(|piece| piece.is(&function)) => None,
                Some(function) => Some(Piece::of_function(&*self.host, pid, function)),
                None if unwound && known.is_some_and(|piece| !piece.is_stale(&*self.host, pid, address)) => {
                    None
                }
                None => Piece::around(&*self.host, pid, address, &area.range),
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

    /// The image of `piece`. Once [`MAX_COPIED`] is spent, a named piece keeps only its name, and an
    /// unnamed one gets no image.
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

fn log_unreadable(pid: u32, mapping: &Mapping, why: &str) {
    log::info!("process {pid}: {:?} could not be read: {why}", mapping.path);
}
