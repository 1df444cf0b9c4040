//! Where the value that goes with a name begins and ends, in command lines, shell, Python, JSON, headers and URLs.

use std::ops::Range;

use super::names::Certainty;
use super::{WORD_END, is_in_name};

/// Quotes, also as they look inside other quotes. One that starts with another comes before it.
const QUOTES: [&str; 9] = [r#"'"'"'"#, r"'\''", r#"""""#, "'''", r#"\\\""#, r#"\""#, r"\'", "\"", "'"];
/// Values that are no secrets under any name.
const PLAIN: [&str; 7] = ["true", "false", "none", "null", "str", "bytes", "int"];
/// No search for something that may not come goes further than this, so the time stays linear.
const REACH: usize = 4096;

/// What stands between a name and its value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Joint {
    /// `name=value`
    Equals,
    /// `name = value`, or `call(name=value)`: most likely code.
    Assignment,
    /// `name: value`
    Colon,
    /// `--name value`
    Space,
    /// `"name", "value"`
    Comma,
}

/// A value whose start is known.
pub struct Value<'a> {
    text: &'a str,
    name: Range<usize>,
    joint: Joint,
    start: usize,
}

fn quote_of(text: &str) -> Option<&'static str> {
    QUOTES.into_iter().find(|quote| text.starts_with(quote))
}

fn skip_blanks(text: &str) -> &str {
    text.trim_start_matches([' ', '\t'])
}

/// The length of the start of `text` in which no letter `ends` it. A backslash takes the next letter along,
/// unless that is a quote.
fn length_until(text: &str, mut ends: impl FnMut(char) -> bool) -> usize {
    let mut is_escaped = false;
    let is_end = |&(at, letter): &(usize, char)| {
        let was_escaped = std::mem::replace(&mut is_escaped, false);
        is_escaped = letter == '\\' && !was_escaped;
        letter == WORD_END
            || (!was_escaped && ends(letter))
            || (is_escaped && quote_of(&text[at..]).is_some() && ends('"'))
    };
    text.char_indices().find(is_end).map_or(text.len(), |(at, _)| at)
}

/// The length of `text` up to its closing `quote`.
fn quoted_length(text: &str, quote: &str) -> usize {
    let mut is_escaped = false;
    let is_end = |&(at, letter): &(usize, char)| {
        let was_escaped = std::mem::replace(&mut is_escaped, false);
        is_escaped = letter == '\\' && !was_escaped && quote.len() == 1;
        letter == WORD_END || (!was_escaped && text[at..].starts_with(quote))
    };
    text.char_indices().find(is_end).map_or(text.len(), |(at, _)| at)
}

/// The length of `text`, which starts with a bracket, up to and with the one that closes it.
fn bracketed_length(text: &str) -> usize {
    let mut depth = 0;
    for (at, letter) in text.char_indices() {
        match letter {
            '[' | '{' | '(' => depth += 1,
            ']' | '}' | ')' if depth == 1 => return at + 1,
            ']' | '}' | ')' => depth -= 1,
            WORD_END => return at,
            _ => {}
        }
    }
    text.len()
}

impl<'a> Value<'a> {
    /// The value that follows `name`, if one does.
    pub fn after(text: &'a str, name: Range<usize>) -> Option<Self> {
        let (before, word, rest) = (&text[..name.start], &text[name.clone()], &text[name.end..]);
        let quote = quote_of(rest);
        let rest = &rest[quote.map_or(0, str::len)..];
        let rest = rest.strip_prefix(']').unwrap_or(rest);
        let next = skip_blanks(rest);
        let (joint, value) =
            if let Some(value) = ["==", "!=", ":="].iter().find_map(|sign| next.strip_prefix(sign)) {
                (Joint::Assignment, skip_blanks(value))
            } else if let Some(value) = next.strip_prefix('=') {
                let is_argument = before.ends_with(", ")
                    || before.strip_suffix('(').is_some_and(|call| call.ends_with(is_in_name));
                let is_spaced = next.len() < rest.len()
                    || (value.starts_with(' ') && quote_of(skip_blanks(value)).is_some());
                match is_argument || is_spaced {
                    true => (Joint::Assignment, skip_blanks(value)),
                    false => (Joint::Equals, value),
                }
            } else if let Some(value) = rest.strip_prefix("%3D").or(rest.strip_prefix("%3d")) {
                (Joint::Equals, value)
            } else if let Some(value) = next.strip_prefix(':').filter(|value| !value.starts_with(':')) {
                match after_annotation(value) {
                    Some(value) => (Joint::Assignment, value),
                    None => (Joint::Colon, skip_blanks(value)),
                }
            } else if let Some(value) = next.strip_prefix(',').filter(|_| quote.is_some()) {
                (Joint::Comma, value.trim_start())
            } else if let Some(value) = rest.strip_prefix(WORD_END) {
                (Joint::Space, value)
            } else if next.len() < rest.len()
                && (word.starts_with('-') || word.contains('_') || word.eq_ignore_ascii_case("bearer"))
            {
                (Joint::Space, next.strip_prefix("\\\n").map_or(next, skip_blanks))
            } else {
                return None;
            };
        Some(Self { text, name, joint, start: text.len() - value.len() })
    }

    /// What to hide of it, given how surely its name is that of a secret.
    pub fn secret(&self, certainty: Certainty) -> Option<Range<usize>> {
        let (name, rest) = (&self.text[self.name.clone()], &self.text[self.start..]);
        let is_loose = matches!(self.joint, Joint::Space | Joint::Comma);
        if is_loose && !name.starts_with('-') && certainty != Certainty::Sure {
            return None;
        }
        let range = match self.quoted() {
            _ if self.fills_a_word() => self.start..self.start + rest.find(WORD_END)?,
            Some(range) => range,
            None if self.joint == Joint::Comma || self.is_code(certainty) => return None,
            None => self.start..self.start + self.bare_length(),
        };
        let value = &self.text[range.clone()];
        let is_option = is_loose && (value.starts_with("--") || (value.starts_with('-') && value.len() == 2));
        let is_small_number =
            certainty == Certainty::Likely && value.len() <= 4 && value.parse::<f64>().is_ok();
        let is_plain = PLAIN.iter().any(|plain| value.eq_ignore_ascii_case(plain));
        (!(is_option || is_small_number || is_plain)).then_some(range)
    }

    /// Whether it is all that is left of a word of a command line, spaces and quotes included.
    fn fills_a_word(&self) -> bool {
        if self.text[..self.start].ends_with(WORD_END) {
            return true;
        }
        let before = self.text[..self.name.start].trim_end_matches(['+', '~']);
        // The word after `-c` is a program, which may well start with `NAME=value`.
        let is_program = |earlier: &str| {
            let option = earlier.rsplit(WORD_END).next().unwrap_or_default();
            option.starts_with('-') && !option.starts_with("--") && option.ends_with('c')
        };
        let starts_a_word =
            before.strip_suffix(WORD_END).map_or(before.is_empty(), |earlier| !is_program(earlier));
        self.joint == Joint::Equals && starts_a_word && self.text.ends_with(WORD_END)
    }

    /// What is inside its quotes, if it has any. Python's letters may come before them.
    fn quoted(&self) -> Option<Range<usize>> {
        let rest = &self.text[self.start..];
        let letters = rest.bytes().take(2).take_while(|letter| b"bfru".contains(letter)).count();
        let quote = quote_of(&rest[letters..])?;
        let start = self.start + letters + quote.len();
        Some(start..start + quoted_length(&self.text[start..], quote))
    }

    /// Whether it is an expression that only says where the secret is, as `os.environ["X"]` or `len` do.
    fn is_code(&self, certainty: Certainty) -> bool {
        let rest = &self.text[self.start..];
        let after =
            rest.trim_start_matches(|letter: char| letter.is_ascii_alphabetic() || "_.".contains(letter));
        let is_call = after.len() < rest.len() && after.starts_with(['(', '[']);
        let is_variable = after.len() < rest.len()
            && (after.is_empty() || after.starts_with([' ', ',', ')', ':', ';', '\n', WORD_END]));
        match self.joint {
            Joint::Assignment => is_call || (is_variable && certainty == Certainty::Likely),
            Joint::Colon => is_call || (is_variable && &self.text[self.name.clone()] == "key"),
            _ => false,
        }
    }

    fn bare_length(&self) -> usize {
        let (name, rest) = (self.text[self.name.clone()].to_ascii_lowercase(), &self.text[self.start..]);
        // These headers' values have several words.
        let has_words = name.ends_with("authorization") || name.ends_with("cookie");
        match self.joint {
            _ if rest.starts_with(['[', '{', '(']) || rest.starts_with("$(") => bracketed_length(rest),
            _ if has_words => length_until(rest, |letter| "\"'\n".contains(letter)),
            Joint::Colon => length_until(rest, |letter| "\"'\n,})".contains(letter)),
            Joint::Assignment => {
                length_until(rest, |letter| letter.is_whitespace() || "\"';,)".contains(letter))
            }
            _ => {
                let length = length_until(rest, |letter| letter.is_whitespace() || "\"';&".contains(letter));
                rest[..length].trim_end_matches([')', ']', '}', ',']).len()
            }
        }
    }
}

/// What follows the `=` of Python's `name: str = value`, given the text after the colon.
fn after_annotation(text: &str) -> Option<&str> {
    let is_in_type = |letter: &u8| letter.is_ascii_alphanumeric() || b" _.[]|".contains(letter);
    let (annotation, rest) = text.split_at(text.bytes().take(64).take_while(is_in_type).count());
    rest.strip_prefix("= ").filter(|_| annotation.ends_with(' '))
}

/// The start of `text` up to any blank or quote.
fn first_word(text: &str) -> &str {
    let is_end = |&(at, letter): &(usize, char)| {
        at >= REACH || letter.is_whitespace() || ['"', '\'', WORD_END].contains(&letter)
    };
    &text[..text.char_indices().find(is_end).map_or(text.len(), |(at, _)| at)]
}

/// All before the `@` of the URL whose host part begins at `start`. The user's name can be a token too.
pub fn userinfo(text: &str, start: usize) -> Option<Range<usize>> {
    let url = first_word(&text[start..]);
    let host = url.split(['/', '?', '#']).next()?;
    // People leave slashes in passwords unescaped, and then the host seems to have a port that is no number.
    let has_odd_port = || {
        host.split_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err()) && !host.starts_with('[')
    };
    let length = host.rfind('@').or_else(|| url.find('@').filter(|_| has_odd_port()))?;
    Some(start..start + length)
}

/// The word after the option that ends at `end`, and where it starts.
fn argument(text: &str, end: usize) -> Option<(usize, &str)> {
    let rest = text[end..].strip_prefix([' ', '=', '(', WORD_END])?.trim_start_matches([' ', '"', '\'']);
    Some((text.len() - rest.len(), first_word(rest)))
}

/// The password in `-u user:password`.
pub fn password_of_user(text: &str, end: usize) -> Option<Range<usize>> {
    let (start, word) = argument(text, end)?;
    let (user, password) = word.split_once(':')?;
    let is_something_else =
        user.parse::<u32>().is_ok() || user.contains(['=', '/']) || password.starts_with("//");
    (!is_something_else).then(|| start + user.len() + 1..start + word.len())
}

/// The key in `wandb login KEY`.
pub fn key_after_login(text: &str, end: usize) -> Option<Range<usize>> {
    let (start, word) = argument(text, end)?;
    let key = word.split(|letter| !is_in_name(letter)).next()?;
    (key.len() >= 20 && !key.starts_with('-') && !key.contains('.')).then(|| start..start + key.len())
}
