//! Recordings in every released format open whole. The fixtures are never written again.

use std::path::Path;

use feedscope_profile::*;

fn fixture(name: &str) -> Profile {
    recording::open(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)).unwrap()
}

/// Every field and variant of format 1. The file has no names, so no two fields here have one value.
fn all_of_format_1() -> Profile {
    let mut builder = Builder::default();
    let library = Some(builder.library(Library { path: "/lib/libwarp.so".into(), build_id: "c0de".into() }));
    let class = Class { name: "Warp".into(), module: "flow".into(), bases: vec!["flow.Op".into()] };
    let receiver = Some(builder.class(class));
    let kinds = [FrameKind::Native, FrameKind::Python, FrameKind::Kernel, FrameKind::Marker];
    let methods = [Method::Exact, Method::Prologue, Method::FramePointer, Method::Scan];
    let frames = [0, 1, 2, 3].map(|index| {
        let function = builder.function(Function {
            kind: kinds[index],
            name: "warp".into(),
            full_name: "warp(int)".into(),
            file: "warp.cpp".into(),
            first_line: 11,
            library,
            address: 0x4000,
            size: 96,
            generator: false,
        });
        let (inlined, method) = (index == 1, methods[index]);
        builder.frame(Frame {
            function,
            line: 13,
            receiver,
            position: Some(2),
            instance: None,
            inlined,
            method,
        })
    });
    let stacks = [builder.stack(frames), builder.stack([frames[0], frames[2]])];
    let waits = [Wait::Core, Wait::Io, Wait::Gil, Wait::Lock, Wait::Peer, Wait::Sleep, Wait::Unknown];
    let others =
        [Event::cpu(), Event::counter("cycles"), Event { unit: Unit::Bytes, ..Event::counter("held") }];
    let events: Vec<_> = others.into_iter().chain(waits.map(Event::wait)).map(|e| builder.event(e)).collect();
    let names = [builder.name("Warp"), builder.name("private")];

    let mut profile = builder.profile;
    profile.origin_unix_ns = 1_700_000_000_000_000_001;
    let pair = |key: &str, value: &str| [(key.to_owned(), value.to_owned())].into();
    let mut parent = None;
    for source in [Source::Perf, Source::Timer, Source::Import("folded".into())] {
        let run = profile.runs.push(Run {
            source,
            host: "node".into(),
            command: vec!["python".into(), "train.py".into()],
            frequency: 99,
            start: 5,
            end: 9_000_000_000,
            finished: true,
            facts: pair("cpus", "8"),
            counters: [("lost".to_owned(), 3)].into(),
            warnings: vec!["A warning.".into()],
            counted: None,
        });
        let (command, facts) = (vec!["worker".into()], pair("rank", "1"));
        let process = Process { run, pid: 40 + run.0, parent, command, start: Some(6), end: Some(7), facts };
        let process = *parent.insert(profile.processes.push(process));
        let creator = profile.threads.iter().last().map(|(id, _)| id);
        let name = "main".into();
        profile.threads.push(Thread {
            process,
            tid: 50 + run.0,
            name,
            creator,
            start: Some(8),
            end: Some(9),
        });
        profile.gauges.push(Gauge { time: 21, process, name: names[1], value: 1 << 40 });
    }
    let isas = [Isa::Unknown, Isa::Scalar, Isa::Sse, Isa::Avx, Isa::Avx512, Isa::Amx];
    for (index, event) in events.into_iter().enumerate() {
        profile.samples.push(Sample {
            time: 1_000_000 * (index as u64 ^ 1),
            weight: 10_101_000 + index as u64,
            thread: ThreadId::new(index % 3),
            stack: stacks[index % 2],
            event,
            end: [WalkEnd::Root, WalkEnd::Truncated, WalkEnd::NotWalked][index % 3],
            python: [PythonRead::None, PythonRead::Verified, PythonRead::Unverified][index / 2 % 3],
            isa: isas[index % 6],
            spinning: index == 4,
            extra: 0,
        });
    }
    let about_batches = [SpanKind::Preprocess, SpanKind::Wait, SpanKind::Consume];
    let kinds = [SpanKind::Step, SpanKind::Item, SpanKind::Operator].into_iter().chain(about_batches);
    for (index, kind) in (0..).zip(kinds) {
        let batch = Batch { loader: 1, epoch: 2, number: 3, out_of_order: index == 4, indices: vec![9, 4] };
        let batch = about_batches.contains(&kind).then(|| batch.into());
        let (start, duration) = (1000 * index, 77 + index);
        profile.spans.push(Span {
            start,
            duration,
            thread: ThreadId(1),
            kind,
            name: names[0],
            batch,
            extra: 0,
        });
    }
    profile
}

/// The same, with all that format 2 adds.
fn all_of_format_2() -> Profile {
    let mut profile = all_of_format_1();
    profile.runs[RunId(1)].source = Source::Ptrace;
    profile.functions[FunctionId(1)].generator = true;
    profile.frames[FrameId(2)].instance = Some(17);
    let texts = [("dataset".to_owned(), "Photos".to_owned())].into();
    let object = profile.objects.push(Object {
        thread: ThreadId(2),
        class: ClassId(0),
        instance: 17,
        found: 31,
        texts,
    });
    profile.readings.extend([(32, -4), (35, 1 << 40)].map(|(time, value)| Reading {
        time,
        object,
        name: NameId(1),
        value,
    }));
    profile
}

#[test]
fn every_field_of_format_2_comes_back() {
    assert_eq!(fixture("format-2-fields"), all_of_format_2());
}

#[test]
fn a_real_recording_takes_about_as_many_bytes_in_format_2() {
    let mut writer = recording::Writer::new(Vec::new()).unwrap();
    writer.flush(&mut fixture("format-1")).unwrap();
    let bytes = writer.into_inner();
    assert!(bytes.len() < 32_000, "{} bytes, against 31,157 in format 1", bytes.len());
    assert_eq!(recording::decode(Path::new("again"), &bytes).unwrap(), fixture("format-1"));
}

#[test]
fn every_field_of_format_1_comes_back() {
    assert_eq!(fixture("format-1-fields"), all_of_format_1());
}

#[test]
fn a_real_recording_of_format_1_comes_back() {
    let profile = fixture("format-1");
    let run = &profile.runs[RunId(0)];
    assert!(run.finished && run.warnings.is_empty(), "{run:?}");
    let counts = [profile.samples.len(), profile.spans.len(), profile.gauges.len(), profile.stacks.len()];
    assert_eq!(counts, [621, 3066, 12, 956]);
    assert!(profile.classes.values().any(|class| class.name == "RandomResizedCrop"));
}

#[test]
fn a_repeated_chunk_of_format_1_counts_once() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let bytes = std::fs::read(fixtures.join("format-1").join(recording::DATA_FILE)).unwrap();
    let (whole, mut start) = (fixture("format-1"), 20);
    while let Some(length) = bytes[start..].first_chunk() {
        let end = start + 8 + u32::from_le_bytes(*length) as usize;
        let read = recording::decode(Path::new("run"), &[&bytes[..end], &bytes[start..]].concat()).unwrap();
        assert_eq!(read.samples, whole.samples);
        assert!(read.runs[RunId(0)].warnings.last().unwrap().contains("repeats 1 of its parts"));
        start = end;
    }
    assert!(start > 20);
}

#[test]
fn a_real_recording_with_marks_comes_back() {
    let profile = fixture("marks");
    let kinds: Vec<_> = profile.marked.values().map(|marked| marked.kind.as_str()).collect();
    assert_eq!(kinds, ["DataLoader", "autograd", "torch.optim"]);
    let loader = &profile.marked[MarkedId(0)];
    assert_eq!((loader.numbers["workers"], loader.texts["dataset"].as_str()), (1, "Slow"));
    let of_kind = |kind| profile.marks.iter().filter(move |mark| mark.kind == kind);
    let batches: Vec<_> =
        of_kind(MarkKind::Batch).map(|mark| (mark.epoch, mark.number, mark.items)).collect();
    let epoch = |epoch| (0..13).map(move |number| (epoch, number, if number < 12 { 8 } else { 4 }));
    assert_eq!(batches, epoch(0).chain(epoch(1)).collect::<Vec<_>>());
    let others = [MarkKind::EpochStart, MarkKind::EpochEnd, MarkKind::Backward, MarkKind::Optimizer];
    assert_eq!(others.map(|kind| of_kind(kind).count()), [2, 2, 26, 26]);
    assert!(of_kind(MarkKind::Batch).all(|mark| mark.inside == mark.end - mark.start && mark.inside > 0));
}
