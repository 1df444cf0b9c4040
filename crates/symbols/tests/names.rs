//! Short and full names of real compilers' symbols.

use feedscope_symbols::Name;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const DIV_TRUE: &str = "_ZN3c1012function_refIFvPPcPKlllEE11callback_fnIN2at6native4AVX216VectorizedLoop2dIZZZNS9_\
    12_GLOBAL__N_115div_true_kernelERNS8_18TensorIteratorBaseEENKUlvE0_clEvENKUlvE0_clEvEUlffE_ZZZNSC_15div_true_\
    kernelESE_ENKSF_clEvENKSG_clEvEUlNS8_3vec4AVX210VectorizedIfEESL_E_EEEEvlS2_S4_ll";

#[track_caller]
fn check(raw: &str, short: &str) {
    assert_eq!(Name::of(raw.as_bytes()).short, short, "{raw}");
    assert_eq!(Name::short_of(raw.as_bytes()), short, "{raw}");
}

#[test]
fn templates_and_parameters_are_folded() {
    check("_ZN2at4_ops5addmm4callERKNS_6TensorES4_S4_RKN3c106ScalarES8_", "at::_ops::addmm::call");
    check("_ZNSt6vectorIiSaIiEE9push_backERKi", "std::vector::push_back");
    check("_ZN3img12_GLOBAL__N_16resizeIfLi3EEEvPT_", "img::resize");
    check("_ZN3img5ImageIhED2Ev", "img::Image::~Image");
    check("_ZN3img4nameB5cxx11Ev", "img::name");
    check("_ZZN3img4cropEiENKUliE_clEi", "img::crop::{lambda}");
    assert_eq!(Name::of(b"_ZN3img4cropEi").full, "img::crop(int)");
}

#[test]
fn operators_keep_their_symbols() {
    check("_ZN3imglsERSoRKNS_5ImageE", "img::operator<<");
    check("_ZN3imgltIiEEbRKT_S3_", "img::operator<");
    check("_ZNK3img3PtrIiEptEv", "img::Ptr::operator->");
    check("_ZNK3img4BlurclIfEEvT_", "img::Blur::operator()");
    check("_ZNK3img3PtrcvbEv", "img::Ptr::operator bool");
    check("_Znam", "operator new[]");
}

#[test]
fn special_names_are_spelled_out() {
    check("_ZTVN3img5ImageIhEE", "vtable for img::Image");
    check("_ZThn16_N3img5Image4drawEv", "thunk to img::Image::draw");
    check("_ZTv0_n24_N3img5ImageD1Ev", "thunk to img::Image::~Image");
    check("_ZGVdN8v_expf", "expf [vector]");
}

#[test]
fn clones_fold_into_their_function() {
    check("rgb2hsv.constprop.0.isra.0", "rgb2hsv");
    check("_PyEval_EvalFrameDefault.cold", "_PyEval_EvalFrameDefault");
    check("_ZN3img4cropEi.part.0.cold", "img::crop");
    check("_ZN3img4cropEi@plt", "img::crop@plt");
    check("blur._omp_fn.1", "blur [parallel]");
    assert_eq!(Name::of(b"rgb2hsv.part.0").full, "rgb2hsv.part.0");
}

#[test]
fn other_names_stay_as_they_are() {
    for name in
        ["main", "runtime.mallocgc", "py::<module>:/a/b.cold.py", "py::f:<string>", "jit:avx2 conv", ""]
    {
        assert_eq!(Name::of(name.as_bytes()), Name { short: name.into(), full: String::new() });
    }
}

#[test]
fn kernels_are_dug_out_of_their_loops() {
    check(DIV_TRUE, "at::native::AVX2::div_true_kernel [loop]");
    assert!(Name::of(DIV_TRUE.as_bytes()).full.contains("c10::function_ref<void (char**"));
    let kernel =
        "void at::native::(anonymous namespace)::pad<float>(at::Tensor const&)::{lambda(long, long)#1}";
    let region = format!(
        "void at::internal::invoke_parallel<void at::parallel_for<{kernel}>(long, {kernel} const&)::\
         {{lambda(long, long)#1}}>(long) [clone ._omp_fn.0]"
    );
    assert_eq!(Name::of_demangled(&region).short, "at::native::pad [parallel]");
    let functor = "void c10::function_ref<void (long)>::callback_fn<at::native::scatter<true>::operator()<Add>\
        (long)::{lambda(long)#1}>(long, long)";
    assert_eq!(Name::of_demangled(functor).short, "at::native::scatter [loop]");
}

#[test]
fn rust_names_lose_hashes_and_generics() {
    check("_ZN10tokenizers6encode17h0123456789abcdefE.llvm.42", "tokenizers::encode");
    check(
        "_ZN46_$LT$bpe..Model$LT$T$GT$$u20$as$u20$tok..X$GT$8tokenize17h0123456789abcdefE",
        "bpe::Model::tokenize",
    );
    check("_RINvNtCs1234_5rayon4iter6bridgemE", "rayon::iter::bridge");
}

#[test]
fn a_short_name_is_not_mangled_when_the_demangler_fails() {
    check("_ZN3img6resizeIfEEv!damaged", "img::resize");
    check("_ZN3img5ImageIXzzzEE4drawEv", "img::Image::…");
    check("_Z", "…");
    assert_eq!(Name::of(b"_ZN3img6resizeIfEEv!damaged").full, "_ZN3img6resizeIfEEv!damaged");
}

#[test]
fn a_name_that_doubles_at_every_step_is_cut_short() {
    let steps: String =
        "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars().map(|id| format!("S_IS{id}_S{id}_E")).collect();
    check(&format!("_Z1f1PIiiE{steps}"), "f");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..Default::default() })]

    #[test]
    fn damaged_symbols_get_a_name(at in 2..DIV_TRUE.len(), byte: u8, length in 2..2 * DIV_TRUE.len()) {
        let mut raw = DIV_TRUE.as_bytes().to_vec();
        raw[at] = byte;
        raw.truncate(length);
        for short in [Name::of(&raw).short, Name::short_of(&raw)] {
            prop_assert!(!short.is_empty() && !short.starts_with("_Z"), "{short}");
        }
    }

    #[test]
    fn any_text_can_be_folded(text in "(operator|decltype|::|é| const|\\{lambda|[<>(){}\\[\\], &*a~=-]){1,24}") {
        prop_assert!(!Name::of_demangled(&text).short.is_empty());
    }
}
