//! A user's rules file, on top of the built-in rules.
#![no_main]

use std::sync::LazyLock;

use feedscope_attribute::Rules;

static BUILTIN: LazyLock<Rules> = LazyLock::new(Rules::builtin);

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    if let Err(error) = BUILTIN.clone().add_file("rules.toml", text) {
        assert!(error.to_string().contains("rules.toml"));
    }
});
