//! Names native and kernel frames.

use std::sync::Arc;

use feedscope_profile::{Builder, Frame, FrameId, FrameKind, Function, FunctionId, Isa, Library, LibraryId};
use feedscope_symbols::{KernelSymbols, Name};
use rustc_hash::FxHashMap;

use super::{Image, Place};

/// The attributor's half of native code.
#[derive(Default)]
pub struct Namer {
    images: Vec<Arc<Image>>,
    places: FxHashMap<Place, Box<[FrameId]>>,
    /// By image and start address, since demangling is slow.
    functions: FxHashMap<(u32, u64), FunctionId>,
    instructions: FxHashMap<(Option<u32>, u64), (Isa, bool)>,
    kernel_symbols: Option<KernelSymbols>,
    kernel_frames: FxHashMap<u64, FrameId>,
    warnings: Vec<String>,
}

fn function(kind: FrameKind, name: Name, library: LibraryId) -> Function {
    Function { kind, name: name.short, full_name: name.full, library: Some(library), ..Function::default() }
}

impl Namer {
    /// Takes the next image.
    pub fn add(&mut self, image: Arc<Image>) {
        self.images.push(image);
    }

    /// What the user should know about names that are missing.
    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    /// Appends the frames of `places`, inlined ones included.
    pub fn name(&mut self, builder: &mut Builder, places: &[Place], frames: &mut Vec<FrameId>) {
        for place in places {
            if let Some(named) = self.places.get(place) {
                frames.extend_from_slice(named);
            } else {
                let named = self.resolve(builder, place);
                frames.extend_from_slice(&named);
                self.places.insert(*place, named.into());
            }
        }
    }

    fn resolve(&mut self, builder: &mut Builder, place: &Place) -> Vec<FrameId> {
        let Some(image) = place.image.and_then(|id| self.images.get(id as usize)) else {
            return vec![builder.named_frame(FrameKind::Native, "[unmapped]")];
        };
        let build_id = image.elf().map(|elf| elf.build_id().to_owned()).unwrap_or_default();
        let entry = Library { path: image.path.to_string_lossy().into_owned(), build_id };
        let (library_name, library) = (entry.name().to_owned(), builder.library(entry));
        let Some((content, module)) = &image.content else {
            if image.path.is_absolute() {
                self.warnings
                    .push(format!("{} could not be read, so its code has no names.", image.path.display()));
            }
            let function = builder.function(function(
                FrameKind::Native,
                Name { short: library_name, full: String::new() },
                library,
            ));
            return vec![builder.frame(Frame { method: place.method, ..Frame::of(function) })];
        };
        let symbol = content.symbols().function_at(place.address);
        let bounds = match &symbol {
            Some(symbol) => symbol.start..symbol.start.saturating_add(symbol.size),
            None => module.fde_bounds(place.address).unwrap_or(place.address..place.address),
        };
        let source = content.symbols().source_frames(place.address);
        let outer = *self.functions.entry((image.id, bounds.start)).or_insert_with(|| {
            let name =
                symbol.map_or_else(|| Name::unnamed(&library_name, bounds.start), |symbol| symbol.name());
            let file = source.first().map(|frame| frame.file.clone()).unwrap_or_default();
            let (address, size) = (bounds.start, bounds.end - bounds.start);
            builder.function(Function { address, size, file, ..function(FrameKind::Native, name, library) })
        });
        let line = source.first().map_or(0, |frame| frame.line);
        let mut frames = vec![builder.frame(Frame { line, method: place.method, ..Frame::of(outer) })];
        for inlined in source.into_iter().skip(1).filter(|frame| !frame.name.is_empty()) {
            let named = function(FrameKind::Native, Name::of(&inlined.name), library);
            let function = builder.function(Function { file: inlined.file, ..named });
            frames.push(builder.frame(Frame { line: inlined.line, inlined: true, ..Frame::of(function) }));
        }
        frames
    }

    /// The vector width of the instruction at a sample's leaf, and whether it is in a busy wait.
    pub fn instruction(&mut self, leaf: &Place) -> (Isa, bool) {
        *self.instructions.entry((leaf.image, leaf.address)).or_insert_with(|| {
            let module = leaf.image.and_then(|id| self.images.get(id as usize)?.content.as_ref());
            module
                .map(|(_, module)| module.instruction(leaf.address))
                .map_or_else(Default::default, |found| (found.isa, found.spinning))
        })
    }

    /// Appends the frames of the kernel's `addresses`, which come innermost first.
    pub fn name_kernel(&mut self, builder: &mut Builder, addresses: &[u64], frames: &mut Vec<FrameId>) {
        let hidden = |builder: &mut Builder| builder.named_frame(FrameKind::Kernel, Function::KERNEL);
        for (depth, &address) in addresses.iter().enumerate().rev() {
            let address = address.wrapping_sub(u64::from(depth > 0));
            let frame = *self.kernel_frames.entry(address).or_insert_with(|| {
                let read =
                    || KernelSymbols::parse(std::fs::read("/proc/kallsyms").unwrap_or_default().into());
                let Some(symbol) = self.kernel_symbols.get_or_insert_with(read).function_at(address) else {
                    return hidden(builder);
                };
                let library =
                    builder.library(Library { path: Function::KERNEL.to_owned(), build_id: String::new() });
                let function =
                    builder.function(function(FrameKind::Kernel, Name::of(symbol.raw_name), library));
                builder.frame(Frame::of(function))
            });
            // Where the kernel hides its addresses, one frame stands for all of them.
            if frames.last() != Some(&frame) || frame != hidden(builder) {
                frames.push(frame);
            }
        }
    }
}
