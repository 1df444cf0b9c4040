//! Shares against the CPU time that workloads log for their own steps.
//!
//! Each run takes 6,000 samples or more, so the allowed 3 points are five standard errors.

use serde_json::Value;

use crate::support::{Job, Scratch, Truth, User};

const STEPS: [&str; 2] = ["python3", "record/steps.py"];
const RATE: [&str; 2] = ["-F", "997"];

/// Records `job` wrapped and attached, and holds both against its truth.
fn wrapped_and_attached(user: User, job: &[&str], check: impl Fn(&Value, &Truth)) {
    let scratch = Scratch::new(user);
    let wrapped = scratch.record(&RATE, &[job, &["7"]].concat());
    check(&wrapped.report(&[]), &Truth::take(&scratch));
    let waiting = Job::ready(scratch.command(job).arg("0"));
    let attached = waiting.finish_under(&scratch, scratch.feedscope(&["record"]).args(RATE), "attached", "7");
    check(&attached.report(&[]), &Truth::take(&scratch));
}

fn check_totals(report: &Value, truth: &Truth) {
    truth.assert_matches(report);
    let [seen, by_the_os] =
        ["cpu_seconds", "os_cpu_seconds"].map(|key| report["quality"][key].as_f64().unwrap());
    assert!((seen / by_the_os - 1.0).abs() < 0.1, "{seen} s seen, {by_the_os} s by the OS");
}

fn check_steps(report: &Value, truth: &Truth) {
    check_totals(report, truth);
    // With 400 samples or more in the lighter step, the ratio's standard error is under 6%.
    let ratio = Truth::seconds(report, "Heavy") / Truth::seconds(report, "Light");
    let true_ratio = truth.steps["Heavy"] / truth.steps["Light"];
    assert!((ratio / true_ratio - 1.0).abs() < 0.25, "{ratio} seen, {true_ratio} true");
}

#[test]
fn steps_made_of_python_native_code_faults_and_reads_get_their_shares() {
    wrapped_and_attached(User::Unprivileged, &STEPS, check_steps);
}

#[test]
fn slow_they_do_with_privileges_too() {
    wrapped_and_attached(User::Current, &STEPS, check_steps);
}

#[test]
fn slow_a_torchvision_loader_gets_its_shares() {
    wrapped_and_attached(User::Current, &[&torch!(), "record/image_folder.py"], check_totals);
}

#[test]
fn slow_it_does_without_privileges_too() {
    wrapped_and_attached(User::Unprivileged, &[&torch!(), "record/image_folder.py"], check_totals);
}

#[test]
fn kernel_time_lands_on_the_steps_that_spend_it() {
    let scratch = Scratch::new(User::Unprivileged);
    let recording = scratch.record(&RATE, &[&STEPS[..], &["4", "1"]].concat());
    let stacks = recording.folded(&[]);
    let in_kernel = |step: &str| {
        let of_step = || stacks.iter().filter(|(frames, _)| frames[0] == step);
        let is_kernel = |frame: &String| {
            frame.starts_with("[kernel]") || frame.starts_with("entry_SYSCALL") || frame.starts_with("asm_")
        };
        let kernel: f64 =
            of_step().filter(|(frames, _)| frames.iter().any(is_kernel)).map(|(_, weight)| weight).sum();
        kernel / of_step().map(|(_, weight)| weight).sum::<f64>()
    };
    let shares = ["Reads", "Faults", "Heavy"].map(in_kernel);
    assert!(shares[0] > 0.8 && shares[1] > 0.5 && shares[2] < 0.15, "{shares:?}");
}

#[test]
fn four_workers_a_core_are_right_or_flagged() {
    for user in [User::Current, User::Unprivileged] {
        let scratch = Scratch::new(user);
        let report = scratch.record(&RATE, &[&STEPS[..], &["7", "8"]].concat()).report(&[]);
        let truth = Truth::take(&scratch);
        let verified = report["quality"]["verified_python"].as_f64().unwrap();
        let flagged = report["quality"]["warnings"].to_string().contains("could not be verified");
        println!("{user:?}: {:.0}% verified", 100.0 * verified);
        assert_eq!(flagged, verified < 0.9, "{:#}", report["quality"]);
        // The warning excuses some points of a share. It excuses no missing time, and no table that is useless.
        truth.assert_within(if flagged { 10.0 } else { 3.0 }, &report);
    }
}

#[test]
fn slow_spawned_and_forkserver_workers_get_the_same_shares() {
    let scratch = Scratch::default();
    for method in ["spawn", "forkserver"] {
        let report = scratch.record(&RATE, &[&STEPS[..], &["7", "2", method]].concat()).report(&[]);
        check_totals(&report, &Truth::take(&scratch));
    }
}

#[test]
fn a_counter_is_sampled_itself_and_charges_the_step_that_causes_it() {
    let scratch = Scratch::new(User::Unprivileged);
    let recording =
        scratch.record(&["-e", "page-faults/period=101/,cycles"], &[&STEPS[..], &["2", "1"]].concat());
    let stacks = recording.folded(&["--event", "page-faults"]);
    let of = |step: &str| {
        stacks.iter().filter(|(frames, _)| frames[0] == step).map(|(_, weight)| weight).sum::<f64>()
    };
    assert!(
        of("Faults") > 20_000.0 && of("Heavy") + of("Light") + of("Reads") < 0.02 * of("Faults"),
        "{stacks:?}"
    );
    let has_cycles = recording.profile().events.values().any(|event| event.name == "cycles");
    assert_ne!(has_cycles, recording.summary.contains("Not sampled: cycles"), "{}", recording.summary);
}

#[test]
fn a_busy_threads_short_waits_go_to_where_they_happen() {
    let program = "import select, time
spent = {'nap': 0.0, 'poll': 0.0}
def nap(): time.sleep(0.003)
def poll(): select.poll().poll(30)
end = time.monotonic() + 12
while time.monotonic() < end:
    for wait in [nap] * 7 + [poll]:
        busy = time.thread_time() + 0.006
        while time.thread_time() < busy: pass
        start = time.monotonic()
        wait()
        spent[wait.__name__] += time.monotonic() - start
print(spent['nap'], spent['poll'])";
    let scratch = Scratch::default();
    let recording = scratch.record(&[], &["python3", "-c", program]);
    let profile = recording.profile();
    for (name, real) in ["nap", "poll"].into_iter().zip(recording.stdout.split_whitespace()) {
        let is_in = |stack| profile.walk(stack).any(|frame| profile.function_of(frame).name == name);
        let waited = profile.samples.iter().filter(|sample| is_in(sample.stack)).map(|sample| sample.weight);
        let (seen, real) = (waited.sum::<u64>() as f64 / 1e9, real.parse::<f64>().unwrap());
        // Five points of the 12 s.
        assert!((seen - real).abs() < 0.6, "{name}: {seen} s seen, {real} s true");
    }
}
