//! Names native and kernel frames.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use feedscope_profile::{Builder, Frame, FrameId, FrameKind, Function, FunctionId, Isa, Library, LibraryId};
use feedscope_symbols::{KernelSymbols, Name};
use feedscope_unwind::Module;
use rustc_hash::FxHashMap;

use super::{Image, WalkedFrame};
use crate::host::Host;

/// Turns walked frames into the profile's frames. It runs on the writer's thread.
pub struct Namer {
    host: Arc<dyn Host>,
    images: Vec<Arc<Image>>,
    named: FxHashMap<WalkedFrame, Box<[FrameId]>>,
    /// By image and start address, since demangling is slow.
    functions: FxHashMap<(u32, u64), FunctionId>,
    likely: LikelyBounds,
    instructions: FxHashMap<(Option<u32>, u64), (Isa, bool)>,
    kernel_symbols: Option<KernelSymbols>,
    kernel_frames: FxHashMap<u64, FrameId>,
    warnings: Vec<String>,
}

fn function(kind: FrameKind, name: Name, library: LibraryId) -> Function {
    Function { kind, name: name.short, full_name: name.full, library: Some(library), ..Function::default() }
}

/// The function of code that is in no file that we have read: the JIT compiler's name, or else its library's.
fn fileless(image: &Image, library_name: String, library: LibraryId, warnings: &mut Vec<String>) -> Function {
    let path = image.path.to_string_lossy();
    let is_memory =
        ["[", "/memfd:", "/dev/zero", "/anon_hugepage", "/SYSV"].iter().any(|start| path.starts_with(start));
    if !is_memory {
        warnings.push(format!("{path} could not be read, so its code has no names."));
    }
    let name = match image.piece.as_ref().and_then(|piece| piece.name.as_ref()) {
        // oneDNN numbers its kernels in the order in which each process happens to make them.
        Some(raw) => Name::of(without_serial_number(raw)),
        None => Name { short: library_name, full: String::new() },
    };
    function(FrameKind::Native, name, library)
}

fn without_serial_number(name: &[u8]) -> &[u8] {
    let digits = name.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    name[..name.len() - digits].strip_suffix(b".").filter(|_| digits > 0).unwrap_or(name)
}

/// The functions found so far that have neither a symbol nor an FDE: their ends, by image and start.
#[derive(Default)]
struct LikelyBounds(BTreeMap<(u32, u64), u64>);

impl LikelyBounds {
    /// The bounds of the function around `address`. If they cannot be worked out they are `0..0`, so that
    /// all such code of a library shares one frame.
    fn bounds(&mut self, image: u32, module: &Module, address: u64) -> Range<u64> {
        if let Some((&(_, start), &end)) = self.0.range((image, 0)..=(image, address)).next_back()
            && address < end
        {
            return start..end;
        }
        let found = module.likely_bounds(address).unwrap_or_default();
        self.0.insert((image, found.start), found.end);
        found
    }
}

impl Namer {
    /// A namer that knows no image yet.
    pub fn new(host: Arc<dyn Host>) -> Self {
        Self {
            host,
            images: Vec::new(),
            named: FxHashMap::default(),
            functions: FxHashMap::default(),
            likely: LikelyBounds::default(),
            instructions: FxHashMap::default(),
            kernel_symbols: None,
            kernel_frames: FxHashMap::default(),
            warnings: Vec::new(),
        }
    }

    /// Takes the next image.
    pub fn add(&mut self, image: Arc<Image>) {
        self.images.push(image);
    }

    /// What the user should know about names that are missing.
    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    /// Appends the frames of `stack`, inlined ones included.
    pub fn name(&mut self, builder: &mut Builder, stack: &[WalkedFrame], frames: &mut Vec<FrameId>) {
        for walked in stack {
            if let Some(named) = self.named.get(walked) {
                frames.extend_from_slice(named);
            } else {
                let named = self.resolve(builder, walked);
                frames.extend_from_slice(&named);
                self.named.insert(*walked, named.into());
            }
        }
    }

    fn resolve(&mut self, builder: &mut Builder, walked: &WalkedFrame) -> Vec<FrameId> {
        let Some(image) = walked.image.and_then(|id| self.images.get(id as usize)) else {
            return vec![builder.named_frame(FrameKind::Native, "[unmapped]")];
        };
        let build_id = image.elf().map(|elf| elf.build_id().to_owned()).unwrap_or_default();
        let entry = Library { path: image.path.to_string_lossy().into_owned(), build_id };
        let (library_name, library) = (entry.name().to_owned(), builder.library(entry));
        let (Some(content), Some(module)) = (&image.content, &image.module) else {
            let function = builder.function(fileless(image, library_name, library, &mut self.warnings));
            return vec![builder.frame(Frame { method: walked.method, ..Frame::of(function) })];
        };
        let symbol = content.symbols().function_at(walked.address);
        let bounds = match &symbol {
            Some(symbol) => symbol.start..symbol.start.saturating_add(symbol.size),
            None => module
                .fde_bounds(walked.address)
                .unwrap_or_else(|| self.likely.bounds(image.id, module, walked.address)),
        };
        let source = content.symbols().source_frames(walked.address);
        let outer = *self.functions.entry((image.id, bounds.start)).or_insert_with(|| {
            if content.symbols().skipped_dwarf() {
                self.warnings.push(format!(
                    "The debug information of {library_name} is too large to read, so it has no inlined frames or lines."
                ));
            }
            let name = match symbol {
                Some(symbol) => symbol.name(),
                None if bounds.is_empty() => Name { short: library_name, full: String::new() },
                None => Name::unnamed(&library_name, bounds.start),
            };
            let file = source.first().map(|frame| frame.file.clone()).unwrap_or_default();
            let (address, size) = (bounds.start, bounds.end - bounds.start);
            builder.function(Function { address, size, file, ..function(FrameKind::Native, name, library) })
        });
        let line = source.first().map_or(0, |frame| frame.line);
        let mut frames = vec![builder.frame(Frame { line, method: walked.method, ..Frame::of(outer) })];
        for inlined in source.into_iter().skip(1).filter(|frame| !frame.name.is_empty()) {
            let named = function(FrameKind::Native, Name::of(&inlined.name), library);
            let function = builder.function(Function { file: inlined.file, ..named });
            frames.push(builder.frame(Frame { line: inlined.line, inlined: true, ..Frame::of(function) }));
        }
        frames
    }

    /// The vector width of the instruction at a sample's leaf, and whether it is in a busy wait.
    pub fn instruction(&mut self, leaf: &WalkedFrame) -> (Isa, bool) {
        *self.instructions.entry((leaf.image, leaf.address)).or_insert_with(|| {
            let module = leaf.image.and_then(|id| self.images.get(id as usize)?.module.as_ref());
            module
                .map(|module| module.instruction(leaf.address))
                .map_or_else(Default::default, |found| (found.isa, found.spinning))
        })
    }

    /// Appends the frames of the kernel's `addresses`, which come innermost first.
    pub fn name_kernel(&mut self, builder: &mut Builder, addresses: &[u64], frames: &mut Vec<FrameId>) {
        let hidden = |builder: &mut Builder| builder.named_frame(FrameKind::Kernel, Function::KERNEL);
        for (depth, &address) in addresses.iter().enumerate().rev() {
            // A return address lies just after its call, possibly in the next function.
            let address = address.wrapping_sub(u64::from(depth > 0));
            let frame = *self.kernel_frames.entry(address).or_insert_with(|| {
                let read = || {
                    let text = self
                        .host
                        .kernel_symbols()
                        .inspect_err(|error| log::info!("the kernel's symbols could not be read: {error}"));
                    KernelSymbols::parse(text.unwrap_or_default().into())
                };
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
