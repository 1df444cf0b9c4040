//! The names of rows, made from the names of functions and classes.

use feedscope_profile::{Class, Frame, FrameKind, Function, Profile};

/// Where Python's installers put packages.
pub(crate) const INSTALLED: [&str; 2] = ["/site-packages/", "/dist-packages/"];

pub(crate) const LAMBDA: &str = "<lambda>";

/// Methods through which Python calls an object, so that the object's class names the step.
const CALLS: [&str; 4] = ["__call__", "forward", "_wrapped_call_impl", "_call_impl"];
const CONSTRUCTORS: [&str; 5] = ["__init__", "custom_init", "__new__", "__setstate__", "__repr__"];

/// A Python function's name without its class or enclosing functions.
pub(crate) fn bare(function: &Function) -> &str {
    function.name.rsplit('.').next().unwrap_or_default()
}

pub(crate) fn is_call(function: &Function) -> bool {
    CALLS.contains(&bare(function))
}

/// Whether calling or resuming it gives the next item of something.
pub(crate) fn is_iterator(function: &Function) -> bool {
    function.kind == FrameKind::Python
        && (function.generator || matches!(bare(function), "__next__" | "__iter__"))
}

pub(crate) fn is_comprehension(function: &Function) -> bool {
    bare(function) == "<genexpr>"
}

/// Whether its name says that it is only a part of its caller: a private function or a lambda.
pub(crate) fn is_detail(function: &Function) -> bool {
    let name = bare(function);
    !function.generator && (name == LAMBDA || (name.starts_with('_') && !name.ends_with("__")))
}

/// Whether it is one of the frames through which every `nn.Module` is called.
pub(crate) fn is_module_call(function: &Function) -> bool {
    bare(function).ends_with("_call_impl")
}

/// Whether a method makes or describes its receiver rather than running it.
pub(crate) fn is_constructor(function: &Function) -> bool {
    function.kind == FrameKind::Python && CONSTRUCTORS.contains(&bare(function))
}

/// The class that defines a method, which stands in where a recording has no receivers.
pub(crate) fn defining_class(function: &Function) -> Option<Class> {
    let name = function.name.rsplit('.').nth(1).filter(|name| !name.starts_with('<'))?;
    let module = function.file.trim_end_matches(".py").replace('/', ".");
    Some(Class { name: name.to_owned(), module, bases: Vec::new() })
}

/// The name of the class whose method runs in `frame`.
pub(crate) fn class(profile: &Profile, frame: &Frame) -> Option<String> {
    match frame.receiver {
        Some(class) => Some(profile.classes[class].name.clone()),
        None => defining_class(&profile.functions[frame.function]).map(|class| class.name),
    }
}

/// The name of something that was called: an object's class, or else the function.
pub(crate) fn callee(profile: &Profile, frame: &Frame) -> String {
    let function = &profile.functions[frame.function];
    if function.kind != FrameKind::Python {
        return native(&function.name, None);
    }
    class(profile, frame)
        .filter(|_| is_call(function))
        .unwrap_or_else(|| python_function(function, frame.line))
}

/// The same for a link in a chain of iterators, where any special method stands for its class.
pub(crate) fn link(profile: &Profile, frame: &Frame) -> String {
    let is_special = bare(&profile.functions[frame.function]).starts_with("__");
    class(profile, frame).filter(|_| is_special).unwrap_or_else(|| callee(profile, frame))
}

/// The name of one line of `function`: its file, without the directory, and its number.
pub(crate) fn line(function: &Function, line: u32) -> String {
    format!("{}:{line}", function.file_name())
}

/// A Python function's own name. A lambda has none, so its place is added.
pub(crate) fn python_function(function: &Function, line: u32) -> String {
    let name = function.name.rsplit("<locals>.").next().unwrap_or_default();
    if bare(function) != LAMBDA && !CALLS.contains(&name) {
        return name.to_owned();
    }
    let file = function.file_name();
    match if function.first_line == 0 { line } else { function.first_line } {
        0 => format!("{} ({file})", bare(function)),
        _ if function.first_line == 0 && CALLS.contains(&name) => format!("{name} ({file})"),
        line => format!("{} ({file}:{line})", bare(function)),
    }
}

/// Splits `name` at each `separator` that is outside all brackets, giving the parts' offsets too.
fn split_outside<'a>(name: &'a str, separator: &str) -> Vec<(usize, &'a str)> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0u32);
    for (at, character) in name.char_indices() {
        match character {
            '<' | '(' | '{' | '[' => depth += 1,
            '>' | ')' | '}' | ']' => depth = depth.saturating_sub(1),
            _ if depth == 0 && at >= start && name[at..].starts_with(separator) => {
                parts.push((start, &name[start..at]));
                start = at + separator.len();
            }
            _ => {}
        }
    }
    parts.push((start, &name[start..]));
    parts
}

/// A native name without the return type that other tools leave on templates.
pub(crate) fn symbol(name: &str) -> &str {
    if !name.contains(' ') || name.starts_with("operator") {
        return name;
    }
    let words = split_outside(name, " ");
    let qualified = |word: &str| word.contains("::") && word.contains('(');
    words.iter().find(|(_, word)| qualified(word)).map_or(name, |(at, _)| &name[*at..])
}

/// The component of a native name that holds the offset `at`; else its function, or the class of a
/// call operator.
pub(crate) fn native(name: &str, at: Option<usize>) -> String {
    let parts = split_outside(symbol(name), "::");
    let chosen = match at {
        Some(at) => parts.iter().rfind(|(start, _)| *start <= at),
        None => parts.iter().rfind(|(_, part)| !part.starts_with("operator") && !part.starts_with('{')),
    };
    let part = chosen.map_or(name, |(_, part)| part);
    part.split(['<', '(']).next().filter(|plain| !plain.is_empty()).unwrap_or(part).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn native_rows_take_one_component() {
        let name = "torch::data::transforms::Normalize<at::Tensor>::operator()(at::Tensor)";
        assert_eq!(native(name, Some("torch::data::transforms::".len())), "Normalize");
        assert_eq!(native(name, None), "Normalize");
        assert_eq!(native("void mine::blur<a::b>(int)", None), "blur");
        assert_eq!(native("aug_flip", Some(4)), "aug_flip");
    }
}
