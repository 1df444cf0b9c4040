//! Makes kept runs of a benchmark small enough to commit, and free of this machine's names.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};
use feedscope_profile::recording::{self, Writer};
use feedscope_profile::trouble::Trouble;
use feedscope_profile::{Builder, Frame, FrameId, Function, Library, Profile};
use serde_json::{Value, json};

use crate::shell::cache;

/// What stands for the UUID of a GPU.
const GPU: &str = "GPU-0";

/// Writes a recording for each run in `kept` but the variants `fixed`, and the truth of all. They go to the
/// directory of `tests/recordings` that has the name of `kept`.
pub fn write(kept: &Path) -> Result<()> {
    let home = Path::new("tests/recordings").join(kept.file_name().context("give a directory with a name")?);
    let list = home.join("truth.json");
    let mut truths: BTreeMap<String, Value> =
        fs::read(&list).map_or_else(|_| Ok(BTreeMap::new()), |text| serde_json::from_slice(&text))?;
    fs::create_dir_all(&home)?;
    for entry in fs::read_dir(kept).with_context(|| format!("cannot read {}", kept.display()))? {
        let dir = entry?.path();
        let name = dir.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let truth: Value = serde_json::from_slice(&fs::read(dir.join("truth.json"))?)?;
        let keys = [
            "batches_per_second",
            "items_per_second",
            "lost",
            "costly",
            "workers",
            "epochs",
            "batches",
            "synchronous",
            "ranks",
            "gpu_busy",
            "idle_in",
        ];
        let mut known: Value = keys
            .into_iter()
            .filter(|key| !truth[key].is_null())
            .map(|key| (key, truth[key].clone()))
            .collect();
        if name.ends_with("-slow") {
            known["marks"] = truth["marks"].clone();
        }
        if !name.ends_with("-fixed") {
            let mut profile = shrink(recording::open(&dir)?, &cache()?.to_string_lossy());
            Writer::new(File::create(home.join(format!("{name}.fsr")))?)?.flush(&mut profile)?;
        }
        truths.insert(name, known);
    }
    let lines: Vec<_> = truths.iter().map(|(name, truth)| format!("{}: {truth}", json!(name))).collect();
    Ok(fs::write(list, format!("{{\n{}\n}}\n", lines.join(",\n")))?)
}

/// `path` with the environments' directory and the temporary one renamed.
fn anonymous(path: &str, cache: &str) -> String {
    let temporary = Path::new(path).strip_prefix(std::env::temp_dir());
    match temporary {
        _ if path.contains(cache) => path.replace(cache, "/env"),
        Ok(rest) => {
            Path::new("/job").join(rest.iter().skip(1).collect::<std::path::PathBuf>()).display().to_string()
        }
        Err(_) => path.to_owned(),
    }
}

/// Every sample stays. Most of a short recording's size is the stacks of imports, which end at the import.
fn shrink(mut old: Profile, cache: &str) -> Profile {
    let mut builder = Builder::default();
    let mut samples = std::mem::take(&mut old.samples);
    let mut troubles: Vec<_> = old.troubles.values().cloned().collect();
    let of_troubles = troubles.iter_mut().flat_map(Trouble::stacks_mut);
    for stack in samples.iter_mut().map(|sample| &mut sample.stack).chain(of_troubles) {
        let mut frames = old.frames_of(*stack);
        if let Some(import) = frames.iter().position(|&frame| old.function_of(frame).name == "_find_and_load")
        {
            frames.truncate(import + 1);
        }
        let frames: Vec<_> = frames.into_iter().map(|frame| copy(&old, frame, cache, &mut builder)).collect();
        *stack = builder.stack(frames);
    }
    old.troubles = Default::default();
    troubles.into_iter().for_each(|trouble| _ = old.troubles.push(trouble));
    let mut objects = old.objects.clone();
    for (id, object) in old.objects.iter() {
        objects[id].class = builder.class(old.classes[object.class].clone());
    }
    let command = |words: &[String]| words.iter().map(|word| anonymous(word, cache)).collect();
    let runs = old.runs.map(|run| feedscope_profile::Run {
        host: "host".into(),
        command: command(&run.command),
        warnings: run
            .warnings
            .iter()
            .map(|text| old.gpus.values().fold(text.clone(), |text, gpu| text.replace(&gpu.uuid, GPU)))
            .collect(),
        facts: run
            .facts
            .iter()
            .filter(|(key, _)| !key.contains('/'))
            .map(|(key, it)| (key.clone(), it.clone()))
            .collect(),
        ..run.clone()
    });
    let processes =
        old.processes.map(|it| feedscope_profile::Process { command: command(&it.command), ..it.clone() });
    let gpus = old.gpus.map(|gpu| feedscope_profile::Gpu { uuid: GPU.into(), ..gpu.clone() });
    let Profile { libraries, functions, classes, frames, stacks, .. } = builder.profile;
    Profile { runs, processes, gpus, libraries, functions, classes, frames, stacks, samples, objects, ..old }
}

fn copy(old: &Profile, frame: FrameId, cache: &str, builder: &mut Builder) -> FrameId {
    let (function, frame) = (old.function_of(frame), old.frames[frame]);
    let library = function.library.map(|id| anonymous(&old.libraries[id].path, cache));
    let library = library.map(|path| builder.library(Library { path, build_id: String::new() }));
    let file = anonymous(&function.file, cache);
    let function =
        Function { file, library, full_name: String::new(), address: 0, size: 0, ..function.clone() };
    let (function, receiver) =
        (builder.function(function), frame.receiver.map(|id| builder.class(old.classes[id].clone())));
    builder.frame(Frame { function, receiver, ..frame })
}
