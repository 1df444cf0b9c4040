//! Operators from native frames, against PyTorch's own profiler and headers.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use feedscope_attribute::operator_name;

use super::{FAST, number, rows};
use crate::support::{Scratch, succeed, text};

#[test]
fn shares_agree_with_the_torch_profiler() {
    let (python, scratch) = (torch!(), Scratch::default());
    let recording = scratch.record(&FAST, &[&python, "attribution/operators.py"]);
    let truth: BTreeMap<String, f64> = serde_json::from_str(&recording.stdout).unwrap();
    let report = recording.report(&["--by", "operator"]);
    let seconds = |name: &str, direction: Option<&str>| -> f64 {
        let named = rows(&report).iter().filter(|row| row["name"] == name);
        let directed = named.filter(|row| direction.is_none_or(|direction| row["direction"] == direction));
        directed.map(|row| number(&row["cpu_seconds"])).sum()
    };
    let (seen, real): (f64, f64) = (truth.keys().map(|name| seconds(name, None)).sum(), truth.values().sum());
    // The profiler's clock is the wall's, so each of its operators also holds its share of a loaded machine.
    for (name, time) in &truth {
        let (ours, theirs) = (seconds(name, None) / seen, time / real);
        println!("{name}: {:.1}% against {:.1}%", 100.0 * ours, 100.0 * theirs);
        assert!((ours - theirs).abs() < 0.05, "{name}");
    }
    assert!(seconds("aten::addmm", Some("forward")) > 0.0 && seconds("aten::addmm", Some("backward")) == 0.0);
    assert!(seconds("aten::mm", Some("backward")) > 0.0 && seconds("aten::mm", Some("forward")) == 0.0);
    let transform = recording.report(&["--by", "operator", "--transform", "Normalize"]);
    let names: Vec<_> = rows(&transform).iter().map(|row| row["name"].as_str().unwrap()).collect();
    assert!(names.contains(&"aten::div_") && !names.contains(&"aten::addmm"), "{names:?}");
}

/// The directory of the `torch` package.
pub fn torch_home(scratch: &Scratch, python: &str) -> String {
    let find =
        "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0], end='')";
    text(&succeed(&mut scratch.command(&[python, "-c", find])).stdout)
}

#[test]
fn every_operator_in_torchs_headers_gets_its_own_name() {
    let (python, scratch) = (torch!(), Scratch::default());
    let declaration = regex::Regex::new(r#"(?s)struct TORCH_API (\w+) \{.*? name = "(aten::\w+)""#).unwrap();
    let mut count = 0;
    for entry in fs::read_dir(Path::new(&torch_home(&scratch, &python)).join("include/ATen/ops")).unwrap() {
        let path = entry.unwrap().path();
        if path.to_string_lossy().ends_with("_ops.h") {
            for found in declaration.captures_iter(&fs::read_to_string(path).unwrap()) {
                assert_eq!(
                    operator_name(&format!("at::_ops::{}::call", &found[1])).as_deref(),
                    Some(&found[2])
                );
                count += 1;
            }
        }
    }
    assert!(count > 3000, "{count} operators");
}
