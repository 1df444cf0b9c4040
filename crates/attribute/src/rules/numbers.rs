//! `[[numbers]]`: the rules that the recorder follows, which name numbers in the job's objects.

use std::sync::Arc;

use feedscope_profile::keys::number::BATCH_SIZE;
use feedscope_profile::watch::{Kind, Path, Step, Take, Test, Watch};
use toml::de::DeValue;

use super::NUMBERS;
use super::parse::{Fault, Value, fault, flag, one_or_many, test, text};
use super::pattern::Matcher;

/// Each costs the job's thread a few reads while it stands still.
const MAX_NAMES: usize = 32;

pub(super) fn rule(table: &Value) -> Result<Watch, Fault> {
    let span = table.span();
    let DeValue::Table(keys) = table.get_ref() else {
        return fault(span, format!("start each rule with the line [[{NUMBERS}]]"));
    };
    let (mut matcher, mut through, mut nested, mut sources) =
        (Matcher::default(), Matcher::default(), false, Vec::new());
    let (mut identity, mut serial, mut numbers, mut texts) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (key, value) in keys {
        let name = key.get_ref().as_ref();
        let setting = match name {
            "class" | "function" | "file" => Some(test(&mut matcher, name, value)),
            "through" => Some(test(&mut through, "class", value).and(test(&mut through, "function", value))),
            "nested" => Some(flag(value).map(|value| nested = value)),
            _ => None,
        };
        if setting.transpose()?.is_some() {
            continue;
        }
        let paths = paths(value)?;
        let classes = paths.iter().filter(|path| path.take == Take::Class).count();
        let is_plain = paths.iter().all(|path| path.take == Take::Value && !path.steps.contains(&Step::Each));
        match name {
            "identity" | "serial" if !is_plain => {
                return fault(value.span(), format!("{name} must be a plain path, such as \"a.b\""));
            }
            "sources" if paths.iter().any(|path| path.take != Take::Value) => {
                return fault(value.span(), "sources must lead to objects, as \"a\" and \"a[]\" do");
            }
            "sources" => sources = paths,
            "identity" => identity = paths,
            "serial" => serial = paths,
            _ if classes == 0 => numbers.push((name.to_owned(), paths)),
            _ if classes == paths.len() => texts.push((name.to_owned(), paths)),
            _ => return fault(value.span(), "either all of these are class(…), or none; make two names"),
        }
    }
    match numbers.len() + texts.len() {
        _ if matcher.class.is_empty() == matcher.function.is_empty() => fault(
            span,
            "say whose numbers these are, with either class = \"MyIterator\" or function = \"my_generator\"",
        ),
        _ if matcher.function.is_empty() && !matcher.file.is_empty() => {
            fault(span, "file goes with function; a class is told apart as \"module.Class\"")
        }
        _ if nested && numbers.iter().all(|(name, _)| name != BATCH_SIZE) => {
            fault(span, "a nested object is read only if it has a batch size; add batch_size")
        }
        _ if numbers.is_empty() => fault(span, "name a number to read, such as batches = \"count\""),
        ..=MAX_NAMES => {
            let (applies, through) = (of_kinds(matcher), of_kinds(through));
            Ok(Watch { applies, nested, through, sources, identity, serial, numbers, texts })
        }
        _ => fault(span, format!("a rule may name at most {MAX_NAMES} numbers")),
    }
}

fn of_kinds(matcher: Matcher) -> Test {
    Arc::new(move |kind| match kind {
        Kind::Instance(class) => !matcher.class.is_empty() && matcher.matches_class(class),
        Kind::Generator { function, file } => {
            !matcher.function.is_empty() && matcher.matches_code(function, file)
        }
    })
}

fn paths(value: &Value) -> Result<Vec<Path>, Fault> {
    match one_or_many(value) {
        [] => fault(value.span(), "an empty list reads nothing; remove it"),
        items => {
            items.iter().map(|item| text(item)?.parse().map_err(|why| (item.span().start, why))).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use feedscope_profile::Class;
    use feedscope_profile::watch::Kind;

    use crate::Rules;

    #[test]
    fn a_users_rule_comes_before_the_built_in_one() {
        let mut rules = Rules::builtin();
        rules.add_file("mine", b"[[numbers]]\nclass = 'Feed*'\nbatches = ['n', 'len(done)']").unwrap();
        let class = |name: &str, base: &str| Class {
            name: name.into(),
            module: "m".into(),
            bases: vec![base.into()],
        };
        let rule_of =
            |class| rules.watches().iter().position(|watch| (watch.applies)(Kind::Instance(&class)));
        assert_eq!(rule_of(class("Feeder", "m.Base")), Some(0));
        assert_eq!(rule_of(class("Mine", "torch.utils.data.dataloader._BaseDataLoaderIter")), Some(1));
        assert_eq!(rule_of(class("Other", "m.Base")), None);
        assert_eq!(rules.watches()[0].numbers[0].1.len(), 2);
    }

    #[test]
    fn a_fault_is_named_with_its_line() {
        for (keys, line, message) in [
            ("batches = 'n'", 1, "say whose"),
            ("class = 'A'", 1, "name a number"),
            ("class = 'A'\nfunction = 'f'\nbatches = 'n'", 1, "say whose"),
            ("class = 'A'\nfile = 'a.py'\nbatches = 'n'", 1, "file goes with function"),
            ("function = 'f'\nnested = true\nbatches = 'n'", 1, "add batch_size"),
            ("class = 'A'\nsources = 'len(a)'", 3, "lead to objects"),
            ("class = 'A'\nbatches = 'n + 1'", 3, "is no path"),
            ("class = 'A'\nbatches = 3", 3, "expected text"),
            ("class = 'A'\nbatches = ['n', 'class(n)']", 3, "or none"),
            ("class = 'A'\nidentity = 'len(a)'", 3, "plain path"),
        ] {
            let error =
                Rules::builtin().add_file("f", format!("[[numbers]]\n{keys}").as_bytes()).unwrap_err();
            assert!(error.line == line && error.message.contains(message), "{keys}: {error}");
        }
    }
}
