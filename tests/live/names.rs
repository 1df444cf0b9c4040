//! Code gets its own name, or none: never that of a neighbour, another build or another namespace's file.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use feedscope_profile::{EventKind, FrameKind, Profile, Sample, WalkEnd};

use crate::support::{Recording, Running, Scratch, User, is_root, succeed, which};

const RATE: [&str; 2] = ["-F", "499"];

fn shell(scratch: &Scratch, script: &str) {
    succeed(&mut scratch.command(&["sh", "-ec", script]));
}

/// Builds `NAME.so`, whose hot function is `in_NAME`.
fn plugin(scratch: &Scratch, name: &str, flags: &[&str]) {
    let define = format!("-DNAME=in_{name}");
    let flags = [&["-O2", "-g", "-shared", "-fPIC", "-fno-toplevel-reorder", &define], flags].concat();
    scratch.compile("symbols/plugin.c", &format!("{name}.so"), &flags);
}

fn with_host(user: User) -> Scratch {
    let scratch = Scratch::new(user);
    scratch.compile("symbols/host.c", "host", &["-O2", "-ldl"]);
    scratch
}

fn cpu_samples(profile: &Profile) -> impl Iterator<Item = &Sample> {
    profile.samples.iter().filter(|sample| profile.events[sample.event].kind == EventKind::Cpu)
}

/// The frames in `library` that most samples have, outermost first. Nine tenths of them must agree.
#[track_caller]
fn usual_frames(profile: &Profile, library: &str) -> String {
    let mut counts = BTreeMap::<String, usize>::new();
    for sample in cpu_samples(profile) {
        let frames = profile.frames_of(sample.stack);
        let functions = frames.iter().map(|&frame| profile.function_of(frame));
        let inside = functions.filter(|function| {
            function.library.is_some_and(|id| profile.libraries[id].name().starts_with(library))
        });
        *counts
            .entry(inside.map(|function| function.name.as_str()).collect::<Vec<_>>().join(";"))
            .or_default() += 1;
    }
    counts.remove("");
    let total: usize = counts.values().sum();
    let usual = counts.iter().find(|&(_, &count)| total >= 20 && count * 10 >= total * 9);
    usual.unwrap_or_else(|| panic!("{library}: {counts:?}")).0.clone()
}

#[test]
fn every_way_of_linking_and_stripping() {
    let scratch = with_host(User::Current);
    need!(which("ld.lld"), "lld");
    plugin(&scratch, "lld", &["-fuse-ld=lld"]);
    plugin(&scratch, "moved", &["-Wl,--section-start=.text=0x345000"]);
    let others = ["packed", "linked", "mini", "stripped", "headless"];
    others.iter().for_each(|name| plugin(&scratch, name, &[]));
    let start = |name: &str| {
        let elf =
            feedscope_symbols::Elf::parse(std::fs::read(scratch.path(&format!("{name}.so"))).unwrap().into());
        elf.unwrap().symbol_address(&format!("in_{name}")).unwrap()
    };
    let [stripped, headless] =
        ["stripped", "headless"].map(|name| format!("work;{name}.so+{:#x}", start(name)));
    shell(
        &scratch,
        "objcopy --compress-debug-sections packed.so
         objcopy --only-keep-debug linked.so linked.debug
         objcopy --strip-all --add-gnu-debuglink=linked.debug linked.so
         objcopy --strip-all --keep-symbol=in_mini mini.so mini; xz mini
         objcopy --strip-all --add-section .gnu_debugdata=mini.xz mini.so
         strip stripped.so
         truncate -s -500 headless.so",
    );
    let libraries: Vec<_> =
        ["lld", "moved"].iter().chain(&others).map(|name| format!("./{name}.so")).collect();
    let job: Vec<_> = ["./host", "0.3"].into_iter().chain(libraries.iter().map(String::as_str)).collect();
    let profile = scratch.record(&RATE, &job).profile();

    for name in ["lld", "moved", "packed", "linked"] {
        assert_eq!(usual_frames(&profile, name), format!("work;in_{name};inlined_step"));
    }
    assert_eq!(usual_frames(&profile, "mini"), "work;in_mini");
    assert_eq!(usual_frames(&profile, "stripped"), stripped);
    assert_eq!(usual_frames(&profile, "headless"), headless);

    let source = std::fs::read_to_string(scratch.path("symbols/plugin.c")).unwrap();
    let hot_line = source.lines().position(|line| line.contains("the hot line")).unwrap() as u32 + 1;
    for frame in
        profile.frames.values().filter(|frame| profile.functions[frame.function].name == "inlined_step")
    {
        assert!(frame.inlined && frame.line == hot_line, "{frame:?}");
    }
}

/// Attaches to a host that has loaded `real.so`, after `script` has done something to that file.
fn attach_after<'a>(scratch: &'a Scratch, script: &str) -> Recording<'a> {
    plugin(scratch, "real", &[]);
    plugin(scratch, "impostor", &[]);
    let mut host =
        Running(scratch.command(&["./host", "600", "./real.so"]).stdout(Stdio::piped()).spawn().unwrap());
    BufReader::new(host.0.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    shell(scratch, script);
    scratch.record(&["-F", "999", "-d", "1.5", "-p", &host.0.id().to_string()], &[])
}

#[test]
fn a_replaced_or_deleted_file_lends_no_false_name() {
    for user in [User::Current, User::Unprivileged] {
        let scratch = with_host(user);
        for script in ["mv impostor.so real.so", "rm real.so"] {
            let recording = attach_after(&scratch, script);
            let frames = usual_frames(&recording.profile(), "real.so");
            // Only a capability opens a file that has no name any more.
            let admitted = frames.starts_with("real.so") && recording.summary.contains("could not be read");
            let may_fail = user == User::Unprivileged || !is_root();
            assert!(
                frames == "work;in_real;inlined_step" || admitted && may_fail,
                "{script}: {frames}\n{}",
                recording.summary
            );
        }
    }
}

/// The words that run a shell script in new user, mount and pid namespaces, if the kernel allows that.
fn contained(scratch: &Scratch) -> Option<[&'static str; 5]> {
    let words = ["unshare", "-Urmpf", "--mount-proc", "sh", "-ec"];
    scratch.command(&words).arg("true").output().ok()?.status.success().then_some(words)
}

#[test]
fn a_container_has_its_own_file_at_the_same_path() {
    for user in [User::Current, User::Unprivileged] {
        let scratch = with_host(user);
        let unshare = need!(contained(&scratch), "user namespaces");
        plugin(&scratch, "outside", &[]);
        plugin(&scratch, "inside", &[]);
        // The debug file too exists only inside.
        let script = "mount -t tmpfs none lib
            objcopy --only-keep-debug inside.so lib/plugin.debug
            objcopy --strip-all --add-gnu-debuglink=lib/plugin.debug inside.so lib/plugin.so
            exec ./host 1.5 lib/plugin.so";
        shell(&scratch, "mkdir lib; cp outside.so lib/plugin.so");
        let profile = scratch.record(&RATE, &[&unshare[..], &[script]].concat()).profile();
        assert_eq!(usual_frames(&profile, "plugin.so"), "work;in_inside;inlined_step", "{user:?}");
    }
}

#[test]
fn root_sees_kernel_functions() {
    let kallsyms = std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
    need!((is_root() && kallsyms.starts_with("ffff")).then_some(()), "root and the kernel's addresses");
    let scratch = Scratch::default();
    let job = ["dd", "if=/dev/urandom", "of=/dev/null", "bs=1M", "count=200"];
    let profile = scratch.record(&RATE, &job).profile();
    let in_read = cpu_samples(&profile).filter(|sample| {
        let mut functions = profile.walk(sample.stack).map(|frame| profile.function_of(frame));
        functions.any(|function| function.kind == FrameKind::Kernel && function.name == "vfs_read")
    });
    let (in_read, all) = (in_read.count(), cpu_samples(&profile).count());
    assert!(in_read >= 20 && in_read * 10 >= all * 8, "{in_read} of {all}");
}

#[test]
fn the_vdso_is_named_and_left_without_a_file() {
    let scratch = Scratch::default();
    let source = "#include <time.h>\nint main(void) { struct timespec t; while (clock() < 500000) \
                  for (int i = 0; i < 9999; i++) clock_gettime(CLOCK_MONOTONIC_COARSE, &t); }";
    std::fs::write(scratch.path("clock.c"), source).unwrap();
    scratch.compile("clock.c", "clock", &["-O2"]);
    let profile = scratch.record(&RATE, &["./clock"]).profile();
    let mut inside = 0;
    for sample in cpu_samples(&profile) {
        let leaf = profile.function_of(profile.stacks[sample.stack].frame);
        if leaf.library.is_some_and(|id| profile.libraries[id].path == "[vdso]") {
            inside += 1;
            assert!(leaf.name == "clock_gettime" || leaf.name.starts_with("[vdso]+0x"), "{}", leaf.name);
            assert_eq!(sample.end, WalkEnd::Root);
        }
    }
    assert!(inside >= 20, "{inside} samples");
}

#[test]
fn a_library_that_is_rewritten_in_place_gets_its_new_names() {
    let scratch = Scratch::new(User::Unprivileged);
    for (file, name) in [("libwork.so", "-DNAME=first_work"), ("new.so", "-DNAME=later_work")] {
        scratch.compile("symbols/renamed.c", file, &["-shared", "-fPIC", name]);
    }
    scratch.compile("symbols/renamed.c", "host", &["-DHOST", "-L.", "-lwork", "-Wl,-rpath,$ORIGIN"]);
    let recording = scratch.record(&[], &["sh", "-c", "./host; cp new.so libwork.so; ./host"]);
    let report = recording.report(&["--by", "function"]);
    for name in ["first_work", "later_work"] {
        let seconds = crate::support::Truth::seconds(&report, name);
        // Each runs for 0.5 s, so one name for both would have 1 s. A busy host adds to what perf's clock counts.
        assert!((0.4..0.8).contains(&seconds), "{name}: {report:#}");
    }
}
