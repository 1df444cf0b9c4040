//! Opens what processes map, and walks their stacks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use feedscope_profile::Method;
use feedscope_sampler::proc::Mapping;
use feedscope_sampler::{map_file, open_mapped};
use feedscope_symbols::Elf;
use feedscope_unwind::{End, Frame, Registers, Unwinder};
use rustc_hash::FxHashMap;

use super::space::Area;
use super::{Image, Space};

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
    count: u32,
    new_images: Vec<Arc<Image>>,
    frames: Vec<Frame>,
}

impl Walker {
    /// Adds `mapping` to the `space` of `pid`. The file is opened now, before it can be replaced.
    ///
    /// Returns its image and load bias, if it is an ELF file.
    pub fn map(&mut self, space: &mut Space, pid: u32, mapping: &Mapping) -> Option<(Arc<Image>, u64)> {
        let image = self.image(pid, mapping);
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
        let image = Arc::new(Image::new(self.count, path, pid, elf));
        self.count += 1;
        self.new_images.push(image.clone());
        self.images.insert(key, image.clone());
        image
    }

    /// The images that a [`Namer`](super::Namer) has not been given yet.
    pub fn take_new_images(&mut self) -> Vec<Arc<Image>> {
        std::mem::take(&mut self.new_images)
    }

    /// Walks one stack of the process `_pid` and appends its places, outermost first.
    pub fn walk(
        &mut self,
        space: &mut Space,
        _pid: u32,
        registers: &Registers,
        stack: &[u8],
        places: &mut Vec<Place>,
    ) -> End {
        let end = self.unwinder.walk(space, registers, stack, &mut self.frames);
        places.extend(self.frames.iter().rev().map(|frame| match space.area(frame.address) {
            Some(area) => Place {
                image: Some(area.image.id),
                address: frame.address.wrapping_sub(area.bias),
                method: frame.method,
            },
            None => Place { image: None, address: 0, method: frame.method },
        }));
        end
    }

    /// The frames of the last walk, innermost first.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }
}
