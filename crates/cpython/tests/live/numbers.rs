//! Numbers read from objects, however the interpreter keeps their attributes.

use std::sync::Arc;

use feedscope_cpython::Change;
use feedscope_profile::watch::{Kind, Path, Test, Watch};

use crate::job::{Job, pythons};
use crate::process::Remote;

fn paths(texts: &str) -> Vec<Path> {
    texts.split(' ').map(|text| text.parse().unwrap()).collect()
}

fn named(pairs: &[(&str, &str)]) -> Vec<(String, Vec<Path>)> {
    pairs.iter().map(|&(name, texts)| (name.into(), paths(texts))).collect()
}

/// Passes the classes and generators of these names.
fn any_of(names: &'static [&str]) -> Test {
    Arc::new(|kind| match kind {
        Kind::Instance(class) => names.contains(&class.name.as_str()),
        Kind::Generator { function, .. } => names.contains(&function),
    })
}

fn rule() -> Watch {
    Watch {
        applies: any_of(&["Feed"]),
        nested: false,
        through: any_of(&[]),
        sources: Vec::new(),
        identity: paths("source"),
        serial: Vec::new(),
        numbers: named(&[
            ("batches", "count"),
            ("huge", "absent nothing huge"),
            ("none", "nothing"),
            ("text", "join"),
            ("length", "len(flags)"),
            ("flags", "sum(flags)"),
            ("size", "parts[].size"),
        ]),
        texts: named(&[("source", "class(source)"), ("join", "class(join)")]),
    }
}

#[test]
fn objects_are_found_behind_wrappers_read_and_dropped() {
    for python in pythons() {
        let mut job = Job::start(&python, "counted", &[]);
        let mut next = job.advance();
        let (_, mut interpreter) = next.as_ref().unwrap().discover();
        interpreter.watch([rule()].into());
        let mut now = 0;
        while let Some(stop) = next {
            let (memory, truth) = (Remote::new(stop.pid), &stop.truth);
            now += 10_000_000_000;
            let mut frames = stop.check(&mut interpreter);
            interpreter.count(&memory, stop.tid, &mut frames, now);
            interpreter.poll(&memory, now);
            let describe = |change| match change {
                Change::Found { instance, texts, .. } => {
                    format!("#{instance} {} {}", texts["source"], texts["join"])
                }
                Change::Number(name, value) => format!("{name}={value}"),
                Change::Moved => "moved".into(),
            };
            let news: Vec<_> =
                interpreter.take_news().into_iter().map(|news| describe(news.change)).collect();
            let (count, instance) = (&truth["count"], truth["instance"].as_u64().map(|it| it as u16));
            let expected = match (instance, truth["found"] == true) {
                (Some(instance), true) => format!(
                    "#{instance} {} takes batches={count} huge={} length=3 flags=2 size=7 size={}",
                    ["Light", "Heavy"][usize::from(instance)],
                    -(1i64 << 62) - 5,
                    1i64 << 40
                ),
                (Some(_), false) => format!("batches={count}"),
                (None, _) => String::new(),
            };
            assert_eq!(news.join(" "), expected, "{python:?}");
            for frame in frames {
                assert_eq!(
                    frame.instance,
                    instance.filter(|_| frame.code.name.ends_with("inside")),
                    "{python:?}"
                );
            }
            next = job.advance();
        }
    }
}

#[test]
fn a_generator_is_counted_and_a_batch_size_is_found_behind_stages() {
    let rule = Watch {
        applies: any_of(&["epoch", "Stage"]),
        nested: true,
        through: any_of(&["epoch", "passing", "Stage"]),
        sources: paths("sources[]"),
        identity: Vec::new(),
        serial: Vec::new(),
        numbers: named(&[("batches", "yielded(count)"), ("batch_size", "size")]),
        texts: Vec::new(),
    };
    for python in pythons() {
        let mut job = Job::start(&python, "staged", &[]);
        let mut next = job.advance();
        let (_, mut interpreter) = next.as_ref().unwrap().discover();
        interpreter.watch([rule.clone()].into());
        let mut now = 0;
        while let Some(stop) = next {
            let memory = Remote::new(stop.pid);
            now += 10_000_000_000;
            let mut frames = stop.check(&mut interpreter);
            interpreter.set_may_train(stop.truth["worker"] != true);
            interpreter.count(&memory, stop.tid, &mut frames, now);
            interpreter.poll(&memory, now);
            let numbers = interpreter.take_news().into_iter().filter_map(|news| match news.change {
                Change::Number(name, value) => Some(format!("{name}={value}")),
                _ => None,
            });
            assert_eq!(numbers.collect::<Vec<_>>().join(" "), stop.truth["news"], "{python:?}");
            next = job.advance();
        }
    }
}
