//! Native code: the files that processes map, walks through them, and their names.

mod image;
mod jit_code;
mod jit_names;
mod namer;
mod space;
mod walker;

pub use image::Image;
pub use jit_names::ask_onednn_for_names;
pub use namer::Namer;
pub use space::Space;
pub use walker::{WalkedFrame, Walker};
