//! The same stops of one run, unwound by us and by gdb.

use feedscope_replay::{Knowledge, Process, Workshop, skip};
use feedscope_unwind::{End, Unwinder};

const STOPS: usize = 3;

/// Separate debug files would add inlined frames and tail calls, which are not on the stack.
const SETTINGS: &str = "set debug-file-directory /nonexistent
set debuginfod enabled off
set backtrace past-main on
handle SIGSEGV nostop noprint pass
run
";

const AT_EACH_STOP: &str = "echo STOP\\n
frame apply all -q printf \"FRAME %lx %lx\\n\", $pc, $sp
continue
";

#[test]
fn frames_agree_with_gdb_through_libc_a_signal_and_a_thread() {
    if std::process::Command::new("gdb").arg("--version").output().is_err() {
        return skip("gdb");
    }
    let workshop = Workshop::default();
    workshop.build(&["-O2", "stops.c"]);
    std::fs::write(workshop.path("script"), format!("{SETTINGS}{}", AT_EACH_STOP.repeat(STOPS))).unwrap();
    let output = workshop.run(&["gdb", "-batch", "-nx", "-x", "script", "./program"]);
    let capture = workshop.capture();
    let process = Process::new(&capture, Knowledge::All);
    let mut stacks = Vec::new();
    for (sample, theirs) in capture.samples().zip(output.split("STOP\n").skip(1)) {
        let mut frames = Vec::new();
        assert_eq!(
            Unwinder::default().walk(&process, &sample.registers(), &sample.stack, &mut frames),
            End::Root
        );
        let names: Vec<_> = frames.iter().map(|frame| process.function(frame.address)).collect();
        // gdb shows return addresses as they are. Ours are one less, but for the frames that made no call.
        let ours = frames.iter().zip(&names).map(|(frame, name)| {
            let made_call = name != "stop" && name != "faults_at_once";
            format!("{:x} {:x}", frame.address + u64::from(made_call), frame.sp)
        });
        let theirs: Vec<_> = theirs.lines().filter_map(|line| line.strip_prefix("FRAME ")).collect();
        assert_eq!(ours.collect::<Vec<_>>(), theirs, "{names:?}");
        assert!(frames.windows(2).all(|pair| pair[0].cfa == pair[1].sp));
        stacks.push(names.join(" "));
    }
    assert_eq!(stacks.len(), STOPS, "{output}");
    assert!(stacks[0].contains("through_libc main") && stacks[0].ends_with("_start"), "{stacks:?}");
    assert!(stacks[1].contains("on_fault") && stacks[1].contains("faults_at_once main"), "{stacks:?}");
    assert!(stacks[2].contains("through_libc in_thread"), "{stacks:?}");
}
