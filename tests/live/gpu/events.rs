//! The probe's CUDA events, on a pretend driver that aborts where a real job would be harmed.

use serde_json::{Value, json};

use super::{NEEDED, feedscope, machine};
use crate::support::succeed;

#[test]
fn events_go_only_into_the_stream_that_trains_and_never_into_a_capture() {
    let (python, scratch) = (torch!(), need!(machine(), "{NEEDED}"));
    let told =
        succeed(&mut feedscope(&scratch, "", &["record", "-o", "run", "--", &python, "gpu/events.py"]));
    let expected = json!({
        "before CUDA": 0,
        "before a backward pass": 0,
        "idle": 2,
        "busy": 1,
        "on another thread": 0,
        "beside a capture": 2,
        "in a capture": 0,
        "on another stream": 0,
        "with no context": 0,
        "after a reset": 0,
        "after a reset and a backward pass": 2,
    });
    assert_eq!(serde_json::from_slice::<Value>(&told.stdout).unwrap(), expected);
}
