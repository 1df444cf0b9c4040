//! Hides passwords, tokens and keys in text, since people attach recordings to bug reports.
//!
//! [`hide`] takes any text: a line of shell, Python or JSON, a URL, a message. A secret is known by the name
//! that goes with it, by its place in a URL, or by a prefix that its issuer gives it. In doubt, a value is hidden.

mod names;
mod values;

use std::borrow::Cow;
use std::ops::Range;

/// What stands in the place of a secret.
pub const HIDDEN: &str = "***";
/// Ends each word of a command line.
const WORD_END: char = '\0';

/// `text` with [`HIDDEN`] in place of each secret.
pub fn hide(text: &str) -> Cow<'_, str> {
    let (mut shown, mut copied, mut at) = (String::new(), 0, 0);
    while let Some(name) = next_name(text, at) {
        at = name.end;
        if let Some(secret) = secret_at(text, name).filter(|secret| !secret.is_empty()) {
            shown.extend([&text[copied..secret.start], HIDDEN]);
            (copied, at) = (secret.end, secret.end);
        }
    }
    if copied == 0 { Cow::Borrowed(text) } else { Cow::Owned(shown + &text[copied..]) }
}

/// The same in place.
pub fn hide_in(text: &mut String) {
    if let Cow::Owned(shown) = hide(text) {
        *text = shown;
    }
}

/// The same for the words of a command line, in which a secret may be the word after its name.
pub fn hide_in_command(words: &mut Vec<String>) {
    let line: String = words.iter().map(|word| format!("{word}{WORD_END}")).collect();
    if let Cow::Owned(shown) = hide(&line) {
        *words = shown.split_terminator(WORD_END).map(str::to_owned).collect();
    }
}

fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-' | '.')
}

fn next_name(text: &str, from: usize) -> Option<Range<usize>> {
    let start = from + text[from..].find(is_in_name)?;
    Some(start..text[start..].find(|letter| !is_in_name(letter)).map_or(text.len(), |length| start + length))
}

/// The secret that `name` is, or that follows it.
fn secret_at(text: &str, name: Range<usize>) -> Option<Range<usize>> {
    let (word, rest) = (&text[name.clone()], &text[name.end..]);
    if names::is_issued_token(word) {
        Some(name)
    } else if rest.starts_with("://") {
        values::userinfo(text, name.end + 3)
    } else if names::USER_OPTIONS.contains(&word) {
        values::password_of_user(text, name.end)
    } else if word == "login" {
        values::key_after_login(text, name.end)
    } else {
        // Most names have no value, and that is cheaper to tell than what they mean.
        let value = values::Value::after(text, name)?;
        value.secret(names::certainty(word)?)
    }
}
