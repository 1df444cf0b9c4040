//! Reads the qualified name straight out of an Itanium-mangled symbol, skipping its template arguments.
//!
//! It follows no substitutions and knows no expressions. That makes it quick where it suffices, and lets
//! it name what the demangler refuses.

/// The folded name in what follows `_Z`, if every step of it is an identifier, a constructor or a destructor.
pub(super) fn plain(encoding: &str) -> Option<String> {
    let mut skimmer = Skimmer::new(encoding);
    skimmer.name()?;
    Some(skimmer.steps.join("::")).filter(|name| !name.is_empty())
}

/// As much of the folded name as can be read, with `…` for the rest.
pub(super) fn approximate(mangled: &str) -> String {
    let encoding = mangled.strip_prefix("_Z").unwrap_or(mangled);
    // A construction vtable or a temporary has a prefix, and a local entity starts with its function.
    let encoding = encoding.strip_prefix("TC").or(encoding.strip_prefix("GR")).unwrap_or(encoding);
    let function = encoding.trim_start_matches('Z');
    let mut skimmer = Skimmer::new(function);
    if skimmer.name().is_none() || function.len() < encoding.len() || skimmer.steps.is_empty() {
        skimmer.steps.push("…".into());
    }
    skimmer.steps.join("::")
}

struct Skimmer<'a> {
    rest: &'a str,
    steps: Vec<std::borrow::Cow<'a, str>>,
}

impl<'a> Skimmer<'a> {
    fn new(rest: &'a str) -> Self {
        Self { rest, steps: Vec::new() }
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn skip(&mut self, bytes: usize) -> Option<()> {
        self.rest = self.rest.get(bytes..)?;
        Some(())
    }

    fn skip_past(&mut self, end: char) -> Option<()> {
        self.skip(self.rest.find(end)? + 1)
    }

    fn identifier(&mut self) -> Option<&'a str> {
        let digits = self.rest.bytes().take_while(u8::is_ascii_digit).count();
        let (identifier, rest) = self.rest[digits..].split_at_checked(self.rest[..digits].parse().ok()?)?;
        self.rest = rest;
        Some(identifier)
    }

    fn name(&mut self) -> Option<()> {
        let nested = self.eat("N");
        if nested {
            self.rest = self.rest.trim_start_matches(['r', 'V', 'K', 'R', 'O']);
        }
        if self.eat("St") {
            self.steps.push("std".into());
        }
        if !nested {
            return self.step();
        }
        while !self.eat("E") {
            self.step()?;
        }
        Some(())
    }

    fn step(&mut self) -> Option<()> {
        self.eat("L");
        match self.rest.as_bytes() {
            [b'1'..=b'9', ..] => {
                let identifier = self.identifier()?;
                if !identifier.starts_with("_GLOBAL__N") {
                    self.steps.push(identifier.into());
                }
            }
            [kind @ (b'C' | b'D'), b'0'..=b'5', ..] => {
                let class = self.steps.last()?;
                self.steps.push(if *kind == b'D' { format!("~{class}").into() } else { class.clone() });
                self.skip(2)?;
            }
            [b'B', ..] => {
                self.skip(1)?;
                self.identifier()?;
            }
            [b'I', ..] => self.skip_group()?,
            _ => return None,
        }
        Some(())
    }

    /// Skips from a letter that opens a group to the `E` that closes it.
    fn skip_group(&mut self) -> Option<()> {
        let mut depth = 0_usize;
        loop {
            match self.rest.as_bytes() {
                [b'E', ..] => {
                    self.skip(1)?;
                    depth = depth.checked_sub(1)?;
                    if depth == 0 {
                        return Some(());
                    }
                    // The number of a lambda or of an enumerator, which is no identifier's length.
                    self.skip_number();
                }
                [b'L', b'a'..=b'z', ..] => self.skip_past('E')?,
                [b'L', b'S', ..] => {
                    self.skip_past('_')?;
                    self.skip_past('E')?;
                }
                [b'L', b'_', b'Z', ..] | [b'X', b'a', b'd', b'L', b'_', b'Z', ..] => {
                    depth += 1 + usize::from(self.rest.starts_with('X'));
                    self.skip_past('Z')?;
                }
                [b'L', b'N', ..] | [b'I' | b'J' | b'N' | b'F' | b'Z', ..] => {
                    depth += 1;
                    self.skip(1)?;
                }
                [b'U', b'l', ..] => {
                    depth += 1;
                    self.skip(2)?;
                }
                [b'S', b'a'..=b'z', ..] | [b'D', b'p' | b'n' | b'a' | b'h' | b'i' | b's' | b'u', ..] => {
                    self.skip(2)?
                }
                [b'S' | b'T', ..] | [b'A', b'0'..=b'9' | b'_', ..] | [b'D', b'v', ..] => {
                    self.skip_past('_')?
                }
                [b'1'..=b'9', ..] => _ = self.identifier()?,
                [b'L', b'1'..=b'9', ..] if !self.is_enumerator() => self.skip(1)?,
                [b'a'..=b'z' | b'P' | b'R' | b'O' | b'K' | b'V' | b'M' | b'B', ..] => self.skip(1)?,
                _ => return None,
            }
        }
    }

    /// Whether `L` and an identifier are a literal such as `L4Mode2E` rather than a static function.
    fn is_enumerator(&self) -> bool {
        let mut ahead = Self::new(&self.rest[1..]);
        ahead.identifier().is_some() && ahead.rest.starts_with(|c: char| c.is_ascii_digit() || c == 'n')
    }

    fn skip_number(&mut self) {
        let digits = self.rest.trim_start_matches(|c: char| c.is_ascii_digit());
        if let Some(rest) =
            digits.strip_prefix('_').filter(|rest| !rest.starts_with(|c: char| c.is_lowercase()))
        {
            self.rest = rest;
        } else if digits.len() < self.rest.len() && digits.starts_with('E') {
            self.rest = digits;
        }
    }
}
