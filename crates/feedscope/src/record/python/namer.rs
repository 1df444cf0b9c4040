//! Interns Python frames.

use feedscope_profile::{Builder, Class, ClassId, Frame, FrameId, FrameKind, Function, FunctionId};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Namer {
    functions: FxHashMap<u64, FunctionId>,
    classes: FxHashMap<u64, ClassId>,
}

impl Namer {
    pub fn name(&mut self, builder: &mut Builder, frame: &feedscope_cpython::Frame) -> FrameId {
        let code = &frame.code;
        let function = *self.functions.entry(code.id()).or_insert_with(|| {
            let named = Function::named(FrameKind::Python, &code.name);
            builder.function(Function { file: code.file.clone(), first_line: code.first_line, ..named })
        });
        let receiver = frame.receiver.as_ref().map(|class| {
            *self.classes.entry(class.id()).or_insert_with(|| {
                builder.class(Class {
                    name: class.name.clone(),
                    module: class.module.clone(),
                    bases: class.bases.clone(),
                })
            })
        });
        builder.frame(Frame { line: frame.line, receiver, position: frame.position, ..Frame::of(function) })
    }
}
