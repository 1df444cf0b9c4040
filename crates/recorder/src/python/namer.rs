//! Interns Python frames and watched objects.

use feedscope_cpython::{Change, News, Shared};
use feedscope_profile::{
    Builder, Class, ClassId, Frame, FrameId, FrameKind, Function, FunctionId, Object, ObjectId, Reading,
    ThreadId,
};
use rustc_hash::FxHashMap;

use crate::probe;

#[derive(Default)]
pub struct Namer {
    /// `None` for the probe's own functions.
    functions: FxHashMap<u64, Option<FunctionId>>,
    classes: FxHashMap<u64, ClassId>,
    /// The object that was last found at each address of each process.
    objects: FxHashMap<(u32, u64), ObjectId>,
}

impl Namer {
    /// Appends the frame's id to `frames`, and the collector's marker if it is due. Frames of our own probe
    /// are left out: they stand between a container such as `Compose` and its transforms, and would be
    /// mistaken for transforms.
    pub fn name(
        &mut self,
        builder: &mut Builder,
        frame: &feedscope_cpython::Frame,
        frames: &mut Vec<FrameId>,
    ) {
        let code = &frame.code;
        let function = *self.functions.entry(code.id()).or_insert_with(|| {
            let named = Function::named(FrameKind::Python, &code.name);
            let function = Function {
                file: code.file.clone(),
                first_line: code.first_line,
                generator: code.generator,
                ..named
            };
            (!probe::is_own_file(&code.file)).then(|| builder.function(function))
        });
        if let Some(function) = function {
            let receiver = frame.receiver.as_ref().map(|class| self.class(builder, class));
            let (line, position, instance) = (frame.line, frame.position, frame.instance);
            frames.push(builder.frame(Frame { line, receiver, position, instance, ..Frame::of(function) }));
        }
        if frame.collecting {
            frames.push(builder.named_frame(FrameKind::Marker, Function::COLLECTING));
        }
    }

    fn class(&mut self, builder: &mut Builder, class: &Shared<Class>) -> ClassId {
        *self.classes.entry(class.id()).or_insert_with(|| builder.class(Class::clone(class)))
    }

    /// Records what is new about an object of `pid`. The time in `news` is the profile's.
    pub fn note(&mut self, builder: &mut Builder, pid: u32, thread: Option<ThreadId>, news: News) {
        let (key, time) = ((pid, news.object), news.time);
        match (news.change, self.objects.get(&key).copied(), thread) {
            (Change::Found { class, instance, texts }, _, Some(thread)) => {
                let object =
                    Object { thread, class: self.class(builder, &class), instance, found: time, texts };
                self.objects.insert(key, builder.profile.objects.push(object));
            }
            // Its numbers must not go to the object that was there before.
            (Change::Found { .. }, ..) => _ = self.objects.remove(&key),
            (Change::Moved, Some(object), Some(thread)) => builder.profile.objects[object].thread = thread,
            (Change::Number(name, value), Some(object), _) => {
                let reading = Reading { time, object, name: builder.name(&name), value };
                builder.profile.readings.push(reading);
            }
            _ => {}
        }
    }
}
