//! Unwinding beside framehop, and the whole way from a sample to its row, on stacks of a PyTorch job.
//!
//! The stacks are captured when the benchmark starts, from the PyTorch that `cargo xtask test` installs.
#![allow(missing_docs)]

use std::hint::black_box;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use bytes::Bytes;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use feedscope_attribute::{Options, Rules, attribute};
use feedscope_profile::{Builder, Event, Process, Run, Thread};
use feedscope_recorder::ThisMachine;
use feedscope_recorder::native::{Namer, Space, Walker};
use feedscope_replay::{Binary, Capture, Sample, Workshop, torch_python};
use feedscope_sampler::proc::Mapping;
use feedscope_unwind::{End, Unwinder};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, Unwinder as _};

/// The CPU seconds of training to capture.
const SECONDS: &str = "8";

struct Framehop {
    unwinder: UnwinderX86_64<Bytes>,
    cache: CacheX86_64,
}

impl Framehop {
    fn new(capture: &Capture) -> Self {
        let mut unwinder = UnwinderX86_64::new();
        for mapping in capture.mappings.iter().filter(|mapping| !mapping.name.is_empty()) {
            let elf = Binary::open(&mapping.file).elf;
            let split = |section: Option<feedscope_symbols::Section>| {
                section
                    .map(|found| (found.address..found.address + found.data.len() as u64, found.data))
                    .unzip()
            };
            let (eh_frame_svma, eh_frame) = split(elf.eh_frame());
            let (eh_frame_hdr_svma, eh_frame_hdr) = split(elf.eh_frame_hdr());
            let sections = ExplicitModuleSectionInfo {
                eh_frame_svma,
                eh_frame,
                eh_frame_hdr_svma,
                eh_frame_hdr,
                ..Default::default()
            };
            let bias = elf.load_bias(mapping.range.start, mapping.offset, true).unwrap();
            unwinder.add_module(framehop::Module::new(
                mapping.name.clone(),
                mapping.range.clone(),
                bias,
                sections,
            ));
        }
        Self { unwinder, cache: CacheX86_64::new() }
    }

    fn walk(&mut self, sample: &Sample, addresses: &mut Vec<u64>) {
        let [.., bp, sp, ip] = *sample.perf_registers.first_chunk::<9>().unwrap();
        let mut read = |address: u64| {
            let bytes = sample.stack.get(address.wrapping_sub(sp) as usize..).and_then(<[u8]>::first_chunk);
            bytes.map(|word| u64::from_le_bytes(*word)).ok_or(())
        };
        let mut frames =
            self.unwinder.iter_frames(ip, UnwindRegsX86_64::new(ip, sp, bp), &mut self.cache, &mut read);
        addresses.clear();
        while let Ok(Some(frame)) = frames.next() {
            addresses.push(frame.address_for_lookup());
        }
    }
}

/// The recorder's own view of the captured process.
fn recorder(capture: &Capture) -> (Walker, Space) {
    let (mut walker, mut space) = (Walker::new(Arc::new(ThisMachine)), Space::default());
    for found in &capture.mappings {
        let inode = std::fs::metadata(&found.name).map_or(0, |file| file.ino());
        let (start, end, path) = (found.range.start, found.range.end, found.name.clone().into());
        let mapping = Mapping { start, end, offset: found.offset, device: (0, 0), inode, path };
        walker.map(&mut space, std::process::id(), &mapping);
    }
    (walker, space)
}

/// Times both on the samples on which they agree, so that they do the same work.
fn beside_framehop(criterion: &mut Criterion, capture: &Capture, samples: &[Sample]) {
    let ((_, space), mut ours, mut theirs) = (recorder(capture), Unwinder::default(), Framehop::new(capture));
    let (mut frames, mut addresses) = (Vec::new(), Vec::new());
    let (mut agreed, mut complete, mut frame_count) = (Vec::new(), 0, 0);
    for sample in samples {
        complete +=
            usize::from(ours.walk(&space, &sample.registers(), &sample.stack, &mut frames) == End::Root);
        theirs.walk(sample, &mut addresses);
        if frames.iter().map(|frame| &frame.address).eq(&addresses) {
            agreed.push(sample);
            frame_count += frames.len() as u64;
        }
    }
    println!(
        "{} samples, {complete} complete; framehop agrees on {}, with {frame_count} frames",
        samples.len(),
        agreed.len()
    );
    let mut group = criterion.benchmark_group("frames");
    group.throughput(Throughput::Elements(frame_count));
    group.bench_function("feedscope", |bencher| {
        bencher.iter(|| {
            for sample in &agreed {
                black_box(ours.walk(&space, &sample.registers(), &sample.stack, black_box(&mut frames)));
            }
        });
    });
    group.bench_function("framehop", |bencher| {
        bencher.iter(|| agreed.iter().for_each(|sample| theirs.walk(sample, black_box(&mut addresses))));
    });
}

/// Unwinds, names and interns every sample with warm caches, then attributes them all from scratch.
fn sample_to_row(criterion: &mut Criterion, capture: &Capture, samples: &[Sample]) {
    let ((mut walker, mut space), mut namer) = (recorder(capture), Namer::new(Arc::new(ThisMachine)));
    walker.take_new_images().into_iter().for_each(|image| namer.add(image));
    let (mut builder, rules) = (Builder::default(), Rules::builtin());
    builder.profile.runs.push(Run::default());
    builder.profile.processes.push(Process::default());
    let (thread, event) = (builder.profile.threads.push(Thread::default()), builder.event(Event::cpu()));
    let (mut walked, mut frames) = (Vec::new(), Vec::new());
    let mut round = || {
        builder.profile.samples.clear();
        for (time, sample) in (0..).zip(samples) {
            walked.clear();
            frames.clear();
            walker.walk(&mut space, std::process::id(), &sample.registers(), &sample.stack, &mut walked);
            namer.name(&mut builder, &walked, &mut frames);
            let (isa, spinning) = namer.instruction(&walked[walked.len() - 1]);
            let stack = builder.stack(frames.iter().copied());
            let sample = feedscope_profile::Sample {
                time,
                weight: 1,
                thread,
                stack,
                event,
                isa,
                spinning,
                ..Default::default()
            };
            builder.profile.samples.push(sample);
        }
        attribute(&builder.profile, &rules, &Options::default())
    };
    round();
    let mut group = criterion.benchmark_group("samples");
    group.throughput(Throughput::Elements(samples.len() as u64));
    group.bench_function("unwind, name and attribute", |bencher| bencher.iter(&mut round));
}

fn all(criterion: &mut Criterion) {
    let python = torch_python().expect("this benchmark needs PyTorch: run `cargo xtask test` once");
    let workshop = Workshop::default();
    workshop.run(&[&python, "training.py", SECONDS]);
    let capture = workshop.capture();
    let samples: Vec<_> = capture.samples().collect();
    beside_framehop(criterion, &capture, &samples);
    sample_to_row(criterion, &capture, &samples);
}

criterion_group!(benches, all);
criterion_main!(benches);
