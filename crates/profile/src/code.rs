//! The job's code: libraries, functions, frames and stacks.

use crate::{ClassId, FrameId, FunctionId, LibraryId, StackId};

/// A mapped file, or a home of code that has no file: `[vdso]`, `[jit]`, `[kernel]`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Library {
    /// The path as the job saw it.
    pub path: String,
    /// The GNU build id in hexadecimal, or empty.
    pub build_id: String,
}

impl Library {
    /// The last component of the path.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// Which world a function lives in.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FrameKind {
    /// Machine code in user space.
    #[default]
    Native,
    /// A Python code object.
    Python,
    /// The kernel: a named function, or the single frame [`Function::KERNEL`].
    Kernel,
    /// No code: [`Function::TRUNCATED`], [`Function::NO_STACK`] or [`Function::COLLECTING`].
    Marker,
}

/// A function of any kind.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Function {
    /// Its world.
    pub kind: FrameKind,
    /// Native: the folded name, or `library+0xSTART`. Python: the qualified name where the
    /// interpreter keeps one (3.11 on), else the bare name.
    pub name: String,
    /// The whole demangled name, or empty where it equals `name`.
    pub full_name: String,
    /// The source file, or empty.
    pub file: String,
    /// The line on which a Python function starts, or zero.
    pub first_line: u32,
    /// The home of native and kernel code.
    pub library: Option<LibraryId>,
    /// The start address within the library's file. Zero for inlined functions.
    pub address: u64,
    /// Bytes of machine code, or zero where unknown.
    pub size: u64,
    /// Whether it is a Python generator or coroutine.
    pub generator: bool,
}

impl Function {
    /// The leaf that stands for kernel time whose functions we may not see.
    pub const KERNEL: &str = "[kernel]";
    /// The leaf of a thread that ptrace stopped as it left a system call. A stop takes some microseconds to
    /// arrive and is taken at any call made meanwhile, so this may be the kernel's time or the caller's.
    pub const AT_CALL: &str = "[at a system call]";
    /// The outermost frame of a native walk that did not reach a root.
    pub const TRUNCATED: &str = "[truncated]";
    /// The only frame of a stack of which nothing could be read.
    pub const NO_STACK: &str = "[no stack]";
    /// Follows the innermost Python frame of a thread that is running Python's garbage collector.
    pub const COLLECTING: &str = "[garbage collection]";

    /// Its source file, without the directory.
    pub fn file_name(&self) -> &str {
        self.file.rsplit('/').next().unwrap_or_default()
    }

    /// A function known by name alone.
    pub fn named(kind: FrameKind, name: impl Into<String>) -> Self {
        Self { kind, name: name.into(), ..Self::default() }
    }
}

/// The runtime class of a Python frame's receiver: its first argument, whatever that is called.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Class {
    /// The class's own name, such as `Resize`.
    pub name: String,
    /// Its `__module__`, or empty.
    pub module: String,
    /// The rest of its method resolution order, each as `module.Name`, without `object`.
    pub bases: Vec<String>,
}

/// How a native frame was found from its callee.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Method {
    /// From registers or call frame information, or not a native frame at all.
    #[default]
    Exact,
    /// By analysing the callee's machine code.
    Prologue,
    /// Through a checked frame pointer: a guess.
    FramePointer,
    /// By scanning the stack for a return address: a guess.
    Scan,
}

impl Method {
    /// Whether the frame is a guess that views should mark.
    pub fn is_guess(self) -> bool {
        matches!(self, Self::FramePointer | Self::Scan)
    }
}

/// A place in a function.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The function.
    pub function: FunctionId,
    /// The source line, or zero.
    pub line: u32,
    /// The class of a Python frame's first argument.
    pub receiver: Option<ClassId>,
    /// The receiver's index in the list or tuple that a caller iterates over. It tells instances of
    /// one class apart, and is the same in every worker.
    pub position: Option<u16>,
    /// For a receiver that is watched, its [`Object::instance`](crate::Object::instance).
    pub instance: Option<u16>,
    /// Whether the compiler inlined this function into the frame before it.
    pub inlined: bool,
    /// How the frame was found.
    pub method: Method,
}

impl Frame {
    /// A frame of which only the function is known.
    pub fn of(function: FunctionId) -> Self {
        Self { function, ..Self::default() }
    }
}

/// One frame on top of the stack `parent`.
///
/// A stack holds every native frame, the interpreter's included. Python frames follow the native
/// frame that evaluates them, and kernel frames come last. Where no native walk was possible (a
/// kernel tick without privileges, a wait, the timer fallback) it holds Python frames alone, then
/// the [`Function::KERNEL`] leaf if it is kernel time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct StackNode {
    /// The callers.
    pub parent: Option<StackId>,
    /// The innermost frame.
    pub frame: FrameId,
}
