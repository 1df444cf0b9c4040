//! The recording file: whole, cut, damaged, merged and from other versions.

use std::path::Path;

use feedscope_profile::recording::{self, Error, Writer};
use feedscope_profile::*;
use proptest::prelude::*;

/// Adds one second of everything that a profile can hold.
fn grow(builder: &mut Builder, second: u64) {
    let time = second * 1_000_000_000;
    if second == 0 {
        builder.profile.origin_unix_ns = 1_700_000_000_000_000_000;
        builder.profile.runs.push(Run { host: "node".into(), frequency: 99, ..Run::default() });
    }
    let library = builder.library(Library { path: format!("/lib/{second}.so"), build_id: "ab".into() });
    let native = builder.function(Function {
        library: Some(library),
        size: 9,
        ..Function::named(FrameKind::Native, "f")
    });
    let python =
        builder.function(Function { generator: true, ..Function::named(FrameKind::Python, "Step.__iter__") });
    let class = builder.class(Class { name: format!("Step{second}"), ..Class::default() });
    let receiver = Some(class);
    let frames = [
        Frame { receiver, line: 7, position: Some(1), instance: Some(2), ..Frame::of(python) },
        Frame::of(native),
    ];
    let frames = frames.map(|frame| builder.frame(frame));
    let (stack, event, name) = (builder.stack(frames), builder.event(Event::cpu()), builder.name("Step"));
    let profile = &mut builder.profile;
    let process =
        profile.processes.push(Process { pid: 10 + second as u32, start: Some(time), ..Process::default() });
    let thread = profile.threads.push(Thread { process, tid: 10 + second as u32, ..Thread::default() });
    profile.threads[ThreadId(0)].name = format!("renamed {second}");
    let sample = |offset| Sample {
        time: time + offset,
        weight: 10_000,
        thread,
        stack,
        event,
        isa: Isa::Avx,
        ..Sample::default()
    };
    profile.samples.extend([500, 20, 999].map(sample));
    let batch = Some(Box::new(Batch { number: second, indices: vec![3, 1], ..Batch::default() }));
    profile.spans.push(Span {
        start: time,
        duration: 1234,
        thread,
        kind: SpanKind::Preprocess,
        name,
        batch,
        extra: 0,
    });
    profile.gauges.push(Gauge { time, process, name, value: 1 << 40 });
    let texts = [("dataset".to_owned(), "Photos".to_owned())].into();
    let object = profile.objects.push(Object { thread, class, instance: 2, found: time, texts });
    profile.objects[ObjectId(0)].thread = thread;
    profile.readings.extend([i64::MIN, 7].map(|value| Reading { time, object, name, value }));
    let gpu = profile.gpus.push(Gpu { uuid: format!("GPU-{second}"), name: "H100".into(), ..Gpu::default() });
    profile.gpus[GpuId(0)].processes.push(process);
    profile.gpus[GpuId(0)].shared = second > 0;
    profile.gpu_activity.push(GpuActivity { gpu, start: time, end: time + 900, busy: 0.3 });
    let source = profile.marked.push(Marked { process, kind: "DataLoader".into(), ..Marked::default() });
    profile.marked[MarkedId(0)].numbers.insert("workers".into(), -(second as i64));
    let (start, end, number) = (time + 10, time + 90, 7 * second);
    profile.marks.push(Mark {
        start,
        end,
        inside: 30,
        gpu_busy: 10 * (second % 2),
        gpu_idle: 20 * (second % 2),
        thread,
        source,
        epoch: 4,
        number,
        calls: 2,
        items: 9,
        kind: MarkKind::Batch,
    });
    (profile.runs[RunId(0)].end, profile.runs[RunId(0)].finished) = (time + 1000, second == 2);
}

/// A profile of three seconds, its file, and the file's length after each flush.
fn written() -> (Profile, Vec<u8>, Vec<usize>) {
    let (mut whole, mut streamed) = (Builder::default(), Builder::default());
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = Writer::new(file.as_file()).unwrap();
    let mut lengths = Vec::new();
    for second in 0..3 {
        grow(&mut whole, second);
        grow(&mut streamed, second);
        writer.flush(&mut streamed.profile).unwrap();
        lengths.push(file.as_file().metadata().unwrap().len() as usize);
    }
    (whole.profile, std::fs::read(file.path()).unwrap(), lengths)
}

fn decode(bytes: &[u8]) -> Result<Profile, Error> {
    recording::decode(Path::new("run"), bytes)
}

/// Checks that `bytes` opens with exactly the flushes before `damage`, and a warning.
#[track_caller]
fn assert_opens_up_to(damage: usize, bytes: &[u8], whole: &Profile, lengths: &[usize]) {
    match (lengths.iter().filter(|length| **length <= damage).count(), decode(bytes)) {
        (0, result) => {
            assert!(matches!(result, Err(Error::Damaged(_) | Error::NotARecording(_))), "{damage}")
        }
        (flushes, result) => {
            let profile = result.unwrap();
            assert_eq!(profile.samples, whole.samples[..3 * flushes], "{damage}");
            assert_eq!(profile.runs[RunId(0)].warnings.len(), 1, "{damage}");
        }
    }
}

#[test]
fn everything_comes_back() {
    let (whole, bytes, _) = written();
    assert_eq!(decode(&bytes).unwrap(), whole);
}

#[test]
fn a_file_cut_at_any_byte_opens_up_to_the_cut() {
    let (whole, bytes, lengths) = written();
    (0..bytes.len()).for_each(|cut| assert_opens_up_to(cut, &bytes[..cut], &whole, &lengths));
}

#[test]
fn a_file_with_any_bit_flipped_opens_up_to_the_damage() {
    let (whole, mut bytes, lengths) = written();
    for bit in 0..8 * bytes.len() {
        bytes[bit / 8] ^= 1 << (bit % 8);
        assert_opens_up_to(bit / 8, &bytes, &whole, &lengths);
        bytes[bit / 8] ^= 1 << (bit % 8);
    }
}

#[test]
fn a_repeated_chunk_counts_once_and_a_missing_one_is_noticed() {
    let (whole, bytes, lengths) = written();
    let repeated = decode(&[&bytes[..lengths[1]], &bytes[lengths[0]..]].concat()).unwrap();
    assert_eq!(repeated.samples, whole.samples);
    assert_eq!(repeated.runs[RunId(0)].warnings, ["run repeats 1 of its parts; each is counted once."]);
    let holed = decode(&[&bytes[..lengths[0]], &bytes[lengths[1]..]].concat()).unwrap();
    assert_eq!(holed.samples, whole.samples[..3]);
    assert!(holed.runs[RunId(0)].warnings[0].contains("lacks a part"));
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let (_, mut bytes, _) = written();
    bytes[12] = 9;
    let checksum = crc32fast::hash(&bytes[..16]);
    bytes[16..20].copy_from_slice(&checksum.to_le_bytes());
    let message = decode(&bytes).unwrap_err().to_string();
    assert!(message.contains("format 9") && message.contains("upgrade feedscope"), "{message}");
}

#[test]
fn a_reference_to_nothing_counts_as_damage() {
    let mut builder = Builder::default();
    grow(&mut builder, 0);
    builder.profile.samples[1].stack = StackId(99);
    let mut writer = Writer::new(Vec::new()).unwrap();
    writer.flush(&mut builder.profile).unwrap();
    let profile = decode(&writer.into_inner()).unwrap();
    assert!(profile.samples.is_empty() && profile.runs[RunId(0)].warnings[0].contains("damaged"));
}

#[test]
fn gpu_activity_that_breaks_its_promises_counts_as_damage() {
    let good = GpuActivity { gpu: GpuId(0), start: 900, end: 1000, busy: 1.0 };
    let bad = [
        GpuActivity { gpu: GpuId(1), ..good },
        GpuActivity { start: 899, ..good },
        GpuActivity { end: 900, ..good },
        GpuActivity { busy: f32::NAN, ..good },
    ];
    for next in bad.into_iter().chain([good]) {
        let (mut builder, mut writer) = (Builder::default(), Writer::new(Vec::new()).unwrap());
        grow(&mut builder, 0);
        writer.flush(&mut builder.profile).unwrap();
        builder.profile.gpu_activity.push(next);
        writer.flush(&mut builder.profile).unwrap();
        let read = decode(&writer.into_inner()).unwrap();
        assert_eq!(read.gpu_activity.len(), 1 + usize::from(next == good), "{next:?}");
    }
}

#[test]
fn a_mark_that_breaks_its_promises_counts_as_damage() {
    let good = Mark { start: 10, end: 20, inside: 10, calls: 1, ..Mark::default() };
    let bad = [
        Mark { thread: ThreadId(1), ..good },
        Mark { source: MarkedId(1), ..good },
        Mark { start: 9, ..good },
        Mark { start: 21, ..good },
        Mark { inside: 11, ..good },
        Mark { calls: 0, ..good },
        Mark { number: u64::MAX, ..good },
    ];
    for next in bad.into_iter().chain([good]) {
        let (mut builder, mut writer) = (Builder::default(), Writer::new(Vec::new()).unwrap());
        grow(&mut builder, 0);
        writer.flush(&mut builder.profile).unwrap();
        builder.profile.marks.push(next);
        writer.flush(&mut builder.profile).unwrap();
        let read = decode(&writer.into_inner()).unwrap();
        assert_eq!(read.marks.len(), 1 + usize::from(next == good), "{next:?}");
    }
}

#[test]
fn a_long_runs_marks_are_summed_exactly_and_a_window_has_each() {
    const MS: u64 = 1_000_000;
    let (mut builder, mut writer) = (Builder::default(), Writer::new(Vec::new()).unwrap());
    grow(&mut builder, 0);
    let (mut time, mut all) = (1000 * MS, Vec::new());
    builder.profile.marks.clear();
    for step in 0..60_000 {
        let inside = if step == 30_123 { 3000 * MS } else { (1 + step % 3) * MS };
        let (epoch, number) = ((step / 20_000) as u32, step % 20_000);
        let batch = Mark {
            start: time,
            end: time + inside,
            inside,
            epoch,
            number,
            calls: 1,
            items: 8,
            ..Mark::default()
        };
        time = batch.end + 8 * MS;
        let kind = MarkKind::Optimizer;
        let marks = [batch, Mark { start: time, end: time, kind, number: step, calls: 1, ..Mark::default() }];
        all.extend(marks);
        builder.profile.marks.extend(marks);
        if step % 100 == 99 {
            writer.flush(&mut builder.profile).unwrap();
        }
    }
    let bytes = writer.into_inner();
    let read = |part| recording::decode_part(Path::new("run"), &bytes, &part).unwrap().marks;
    let totals = |marks: &[Mark]| {
        let mut totals = std::collections::BTreeMap::<_, [u64; 3]>::new();
        for mark in marks {
            let [calls, inside, items] = totals.entry((mark.kind, mark.epoch)).or_default();
            (*calls, *inside, *items) =
                (*calls + u64::from(mark.calls), *inside + mark.inside, *items + mark.items);
        }
        totals
    };
    let summed = read(recording::Part { room: 2000, ..recording::Part::WHOLE });
    assert!(summed.len() <= 1000 && summed.is_sorted_by_key(|mark| mark.start), "{}", summed.len());
    assert_eq!(totals(&summed), totals(&all));
    assert!(summed.contains(&all[2 * 30_123]) && summed.contains(&all[2 * 40_000]));

    let origin = builder.profile.origin_unix_ns;
    let window = Some(origin + 200_000 * MS..origin + 201_000 * MS);
    all.retain(|mark| mark.end >= 170_000 * MS && mark.start < 231_000 * MS);
    assert_eq!(read(recording::Part { window, room: 30_000, cuts: true }), all);
}

#[test]
fn merging_shares_code_and_keeps_each_recordings_clock_and_threads() {
    let (first, ..) = written();
    let second = Profile { origin_unix_ns: first.origin_unix_ns + 5, ..first.clone() };
    let merged = Profile::merge(vec![second, first.clone()]);
    assert_eq!((merged.stacks.len(), merged.threads.len()), (first.stacks.len(), 6));
    let (later, earlier) = (merged.samples[0], merged.samples[9]);
    assert_eq!((later.time - earlier.time, later.stack), (5, earlier.stack));
    assert_eq!([later, earlier].map(|sample| merged.process_of(sample.thread).run), [RunId(0), RunId(1)]);
    let (later, earlier) = (merged.readings[0], merged.readings[6]);
    assert_eq!((later.time - earlier.time, later.name), (5, earlier.name));
    let objects = [later, earlier].map(|reading| &merged.objects[reading.object]);
    assert_eq!(objects.map(|object| (object.thread, object.found)), [(ThreadId(2), 5), (ThreadId(5), 0)]);
    let (later, earlier) = (merged.marks[0], merged.marks[3]);
    assert_eq!((later.start - earlier.start, later.end - earlier.end, later.inside), (5, 5, 30));
    assert_eq!((earlier.thread, merged.marked[earlier.source].process), (ThreadId(3), ProcessId(3)));
    let (later, earlier) = (merged.gpu_activity[0], merged.gpu_activity[3]);
    assert_eq!((later.start - earlier.start, later.end - earlier.end), (5, 5));
    let gpu = &merged.gpus[earlier.gpu];
    assert_eq!((gpu.run, gpu.processes.as_slice()), (RunId(1), [3, 4, 5].map(ProcessId).as_slice()));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]
    #[test]
    fn any_times_and_weights_are_exact(values in prop::collection::vec((any::<u64>(), any::<u64>(), 0u32..8), 0..6)) {
        let mut builder = Builder::default();
        grow(&mut builder, 0);
        let profile = &mut builder.profile;
        let (sample, span) = (profile.samples[0], profile.spans[0].clone());
        let values = values.into_iter().map(|(a, b, digits)| (a - a % 10u64.pow(digits), b - b % 10u64.pow(digits)));
        profile.samples = values.clone().map(|(time, weight)| Sample { time, weight, ..sample }).collect();
        profile.spans = values.map(|(start, duration)| Span { start, duration, ..span.clone() }).collect();
        let expected = profile.clone();
        let mut writer = Writer::new(Vec::new()).unwrap();
        writer.flush(profile).unwrap();
        let read = decode(&writer.into_inner()).unwrap();
        prop_assert_eq!((read.samples, read.spans), (expected.samples, expected.spans));
    }
}
