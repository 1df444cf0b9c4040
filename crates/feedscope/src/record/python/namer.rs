//! Interns Python frames.

use feedscope_profile::{Builder, Class, ClassId, Frame, FrameId, FrameKind, Function, FunctionId};
use rustc_hash::FxHashMap;

use crate::trace;

#[derive(Default)]
pub struct Namer {
    /// `None` for the tracer's own functions.
    functions: FxHashMap<u64, Option<FunctionId>>,
    classes: FxHashMap<u64, ClassId>,
}

impl Namer {
    /// The frame's id. The tracer's frames have none: standing between a container and its steps, they
    /// would be taken for steps.
    pub fn name(&mut self, builder: &mut Builder, frame: &feedscope_cpython::Frame) -> Option<FrameId> {
        let code = &frame.code;
        let function = (*self.functions.entry(code.id()).or_insert_with(|| {
            let named = Function::named(FrameKind::Python, &code.name);
            let function = Function { file: code.file.clone(), first_line: code.first_line, ..named };
            (!trace::is_own_file(&code.file)).then(|| builder.function(function))
        }))?;
        let receiver = frame.receiver.as_ref().map(|class| {
            *self.classes.entry(class.id()).or_insert_with(|| {
                builder.class(Class {
                    name: class.name.clone(),
                    module: class.module.clone(),
                    bases: class.bases.clone(),
                })
            })
        });
        Some(builder.frame(Frame {
            line: frame.line,
            receiver,
            position: frame.position,
            ..Frame::of(function)
        }))
    }
}
