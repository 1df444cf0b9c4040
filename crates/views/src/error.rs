//! Why a view cannot be made.

use crate::text::plain;

/// A request that the recording cannot answer. The message names the cause and the fix.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing was sampled.
    #[error(
        "the recording has no samples: the job used too little CPU time while it was sampled. \
         Record for longer, or raise the rate with -F"
    )]
    NoSamples,
    /// The recording broke off before its first sample.
    #[error("the recording has no samples, because it is not whole. {}", plain(.0))]
    BrokenOff(String),
    /// The selection is valid but empty.
    #[error("the selection matches nothing: {0}")]
    NothingSelected(String),
    /// A name that the recording does not have.
    #[error("the recording has no {what} `{}`{hint}", plain(.name))]
    Unknown {
        /// The kind of thing.
        what: &'static str,
        /// The name that was asked for.
        name: String,
        /// The nearest valid names, as the end of the sentence.
        hint: String,
    },
    /// The recording lacks what the view is made of, or does not fit another recording.
    #[error("{0}")]
    Unsupported(String),
    /// An encoder failed.
    #[error("cannot encode the output: {0}")]
    Encode(#[from] std::io::Error),
}

impl Error {
    /// `name` is none of `valid`: suggests the nearest of them.
    pub fn unknown<S: AsRef<str>>(
        what: &'static str,
        name: &str,
        valid: impl IntoIterator<Item = S>,
    ) -> Self {
        const SUGGESTIONS: usize = 5;
        let wanted = name.to_lowercase();
        let likeness = |candidate: &str| {
            let candidate = candidate.to_lowercase();
            strsim::jaro_winkler(&wanted, &candidate) + f64::from(u8::from(candidate.contains(&wanted)))
        };
        let mut ranked: Vec<_> =
            valid.into_iter().map(|name| (likeness(name.as_ref()), name.as_ref().to_owned())).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
        ranked.dedup_by(|a, b| a.1 == b.1);
        let nearest: Vec<_> = ranked.iter().take(SUGGESTIONS).map(|(_, name)| plain(name)).collect();
        let hint = match ranked.len() {
            0 => String::new(),
            1..=SUGGESTIONS => format!("; it has {}", nearest.join(", ")),
            _ => format!("; the nearest are {}", nearest.join(", ")),
        };
        Self::Unknown { what, name: name.to_owned(), hint }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_containing_names_then_similar_ones() {
        let valid = ["a", "b", "c", "memmem", "__memmove_avx_unaligned_erms", "malloc"];
        let message = Error::unknown("function", "memmove", valid).to_string();
        assert!(message.contains("the nearest are __memmove_avx_unaligned_erms, memmem"), "{message}");
    }
}
