//! Names a generic loop after the kernel that it runs.
//!
//! ATen writes a kernel as a lambda and hands it to templates, into which the compiler inlines it. All
//! the time is then spent in symbols like `c10::function_ref<…>::callback_fn<…>`, and the kernel's name
//! is in their template arguments alone.

use super::path::Path;

pub(super) const PARALLEL: &str = " [parallel]";
const LOOP: &str = " [loop]";
const MAX_DEPTH: usize = 12;

/// The namespaces in which ATen compiles a kernel once per instruction set, widest first.
const INSTRUCTION_SETS: [&str; 3] = ["::AVX512::", "::AVX2::", "::DEFAULT::"];

/// The templates that only run what they are given: the start of their name, a step of it, and the mark
/// that tells them from the kernel's own function.
const CARRIERS: [(&str, &str, &str); 17] = [
    ("c10::function_ref::", "callback_fn", LOOP),
    ("at::internal::", "invoke_parallel", PARALLEL),
    ("at::", "parallel_for", PARALLEL),
    ("at::", "parallel_reduce", PARALLEL),
    ("at::TensorIteratorBase::", "loop_2d_from_1d", LOOP),
    ("at::native::", "VectorizedLoop2d", LOOP),
    ("at::native::", "vectorized_loop", LOOP),
    ("at::native::", "basic_loop", LOOP),
    ("at::native::", "vectorized_reduction", LOOP),
    ("at::native::", "vectorized_inner_reduction", LOOP),
    ("at::native::", "vectorized_outer_reduction", LOOP),
    ("at::native::", "binary_kernel_reduce_vec", LOOP),
    ("at::native::", "cpu_kernel", LOOP),
    ("at::native::", "cpu_kernel_vec", LOOP),
    ("at::native::", "cpu_serial_kernel", LOOP),
    ("std::_Function_handler::", "_M_invoke", "::{lambda}"),
    ("std::thread::_State_impl::", "_M_run", "::{lambda}"),
];

fn mark(folded: &str) -> Option<&'static str> {
    let carrier = CARRIERS.iter().find(|(start, step, _)| {
        folded.strip_prefix(start).is_some_and(|rest| rest.split("::").any(|other| other == *step))
    });
    carrier.map(|&(_, _, mark)| mark)
}

/// Whether a function of this folded name may hide a kernel.
pub(super) fn is_carrier(folded: &str) -> bool {
    mark(folded).is_some()
}

/// The kernel that `path` carries, as in `at::native::AVX2::div_true_kernel [loop]`.
pub(super) fn dig(path: &Path, demangled: &str) -> Option<String> {
    let mark = mark(&path.to_string())?;
    let owner = innermost_owner(path, MAX_DEPTH)?.to_string();
    let mut kernel = owner.trim_end_matches("::operator()").to_owned();
    if let Some(set) = INSTRUCTION_SETS.iter().find(|set| demangled.contains(**set))
        && let Some(rest) = kernel.strip_prefix("at::native::").filter(|_| !kernel.contains(set))
    {
        kernel = format!("at::native{set}{rest}");
    }
    Some(kernel + mark)
}

/// The function that wrote the lambda in the template arguments of `path`. If that function was handed a
/// lambda in turn, it only wraps it, and the search goes on.
fn innermost_owner<'a>(path: &Path<'a>, depth: usize) -> Option<Path<'a>> {
    let depth = depth.checked_sub(1)?;
    path.arguments().find_map(|argument| match argument.lambda_owner() {
        Some(owner) => innermost_owner(&owner, depth).or(Some(owner)),
        None => innermost_owner(&argument, depth),
    })
}
