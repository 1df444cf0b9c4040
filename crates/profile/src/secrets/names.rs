//! Which names go with secrets. Each list is of words in lower case, separated by spaces.

/// A word that ends in one of these names a secret, as in `PGPASSWORD`.
const SURE_ENDINGS: &str = "secret secrets password passwords passwd passphrase credential credentials \
    authorization apikey apikeys accesskey secretkey privatekey authtoken apitoken accesstoken";
/// These do so only as whole words.
const SURE_WORDS: &str = "bearer cookie cookies creds hmac jwt pat pw pwd sas sig signature webhook";
/// These also have other meanings, so the word before them counts.
const LIKELY_WORDS: &str = "token key pass auth";
/// English words that only look like `sshkey`.
const NO_KEYS: &str = "donkey hockey hotkey jockey monkey turkey whiskey";
/// Before `token` or `key`, these leave no doubt, and make the plural a secret too.
const OF_SECRETS: &str = "access account api app auth aws bot client comet encryption github gitlab hf hub \
    license master neptune openai private refresh security session ssh subscription wandb";
/// Before a likely word, these make it a part of a model or its data: `pad_token`, `label_key`, `forward_pass`.
const OF_DATA: &str = "audio backward bos cache caption class cls column content dict end eod eoi eos eot feature \
    first foreign forward group image img index input instance item label last mask max meta metric min monitor \
    multi next no num obs output pad padding partition per placeholder primary prompt public question response \
    reward sample second sep single sort special split start state stop target text two unk video";
/// As its last word, these make a name one of something about the secret: `token_file`, `key_dim`.
const ABOUT: &str = "budget col column count dim dir dropout env error field file format heads idx ids index \
    len length level limit loss map mask max method min mode name names path pattern prefix prob rate ratio \
    size stdin threshold type weight \
    c cc cpp csv go h json jsonl py pyc rs sh so toml txt yaml yml";

/// What the issuers of some tokens start them with.
const ISSUERS: &str =
    "hf_ sk- ghp_ gho_ ghs_ ghu_ github_pat_ glpat- xoxb- xoxp- wandb_v1_ AKIA ASIA AIza ya29. eyJ";
/// Options whose value may be `user:password`.
pub const USER_OPTIONS: [&str; 3] = ["-u", "--user", "--proxy-user"];

/// How surely a name is that of a secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    /// As `key` or `token`.
    Likely,
    /// As `password` or `api_key`.
    Sure,
}

fn has(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// The words of `name` in lower case, however they are joined.
fn words(name: &str) -> Vec<String> {
    let (mut words, mut before) = (Vec::<String>::new(), '_');
    for letter in name.chars() {
        if letter.is_ascii_alphabetic() {
            let goes_on =
                before.is_ascii_uppercase() || (before.is_ascii_lowercase() && letter.is_ascii_lowercase());
            match words.last_mut().filter(|_| goes_on) {
                Some(word) => word.push(letter.to_ascii_lowercase()),
                None => words.push(letter.to_ascii_lowercase().into()),
            }
        }
        before = letter;
    }
    words
}

/// Whether `name` is that of a secret, and how surely.
pub fn certainty(name: &str) -> Option<Certainty> {
    let words = words(name);
    if has(ABOUT, words.last()?) {
        return None;
    }
    let judge = |(index, word): (usize, &String)| {
        let before = index.checked_sub(1).map_or("", |index| &words[index]);
        let is_sure = SURE_ENDINGS.split(' ').any(|ending| word.ends_with(ending))
            || has(SURE_WORDS, word)
            || (has(OF_SECRETS, before) && has("token tokens key keys", word));
        let is_likely = has(LIKELY_WORDS, word) || word.ends_with("token") || word.ends_with("key");
        match is_sure {
            true => Some(Certainty::Sure),
            false => (is_likely && !has(NO_KEYS, word) && !has(OF_DATA, before)).then_some(Certainty::Likely),
        }
    };
    words.iter().enumerate().filter_map(judge).max()
}

/// Whether `word` is a token by its looks: a known prefix, and then a long run that is no plain word.
pub fn is_issued_token(word: &str) -> bool {
    const LEAST: usize = 16;
    let is_random = |run: &str| {
        run.len() >= LEAST
            && run.contains(|letter: char| letter.is_ascii_uppercase() || letter.is_ascii_digit())
    };
    word.len() > LEAST
        && ISSUERS
            .split(' ')
            .filter_map(|prefix| word.strip_prefix(prefix))
            .any(|rest| rest.split(['_', '.']).any(is_random))
}
