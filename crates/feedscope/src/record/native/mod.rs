//! Native code: the files that processes map, walks through them, and their names.

mod image;
mod namer;
mod space;
mod walker;

pub use image::Image;
pub use namer::Namer;
pub use space::Space;
pub use walker::{Place, Walker};
