//! Tells the user's own Python files from those of libraries.
//!
//! A path alone does not say: libraries get installed anywhere, and users install their own package
//! beside them. So a directory counts as a home of libraries once a known one is seen in it or it has a
//! name that Python gives it, and the package that the job was started from is the user's wherever it lies.

use std::collections::BTreeSet;

use feedscope_profile::{FrameKind, Function, FunctionId, Profile, StackId, Table};

use crate::names::INSTALLED;
use crate::rules::{Kind, Rules};

/// Whose code a function is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner<'a> {
    User,
    /// That of the package at this path, or of this file where it is in none.
    Library(&'a str),
}

pub(crate) fn find<'a>(profile: &'a Profile, rules: &Rules) -> Table<FunctionId, Owner<'a>> {
    let python = || profile.functions.values().filter(|function| function.kind == FrameKind::Python);
    let files: BTreeSet<&str> = python().map(|function| function.file.as_str()).collect();
    let patterns: Vec<_> = rules
        .list
        .iter()
        .filter(|rule| rule.kind == Kind::Library)
        .flat_map(|rule| &rule.frame.file)
        .collect();
    let home_of = |file| patterns.iter().find_map(|pattern| pattern.before_end(file));
    let known: BTreeSet<&str> = files.iter().copied().filter(|&file| home_of(file).is_some()).collect();
    let mut homes: BTreeSet<&str> = known.iter().filter_map(|&file| home_of(file)).collect();
    homes.extend(
        files
            .iter()
            .filter_map(|file| INSTALLED.iter().find_map(|dir| Some(&file[..file.rfind(dir)? + dir.len()]))),
    );
    homes.extend(files.iter().copied().filter_map(standard_library));

    let mut own_packages = BTreeSet::new();
    for file in entry_files(profile, &known) {
        // A library that is copied next to the script does not make the script a library.
        homes.remove(&file[..file.rfind('/').map_or(0, |at| at + 1)]);
        own_packages.extend(package(file, &homes).filter(|package| package.ends_with('/')));
    }
    // A library's own programs, such as its daemons, are started from it too.
    for package in known.iter().filter_map(|file| package(file, &homes)) {
        own_packages.remove(package);
    }
    // Text that is run without a file is a library's, such as the line that starts each spawned process,
    // unless the job itself was given with `python -c`.
    let typed = profile.runs.values().any(|run| run.command.iter().any(|word| word == "-c"));
    let owner = |function: &'a Function| {
        let (file, package) = (function.file.as_str(), package(&function.file, &homes));
        let is_users = function.kind == FrameKind::Python
            && (typed || file != "<string>")
            && !known.contains(file)
            && package.is_none_or(|package| own_packages.contains(package));
        if is_users { Owner::User } else { Owner::Library(package.unwrap_or(file)) }
    };
    profile.functions.values().map(owner).collect()
}

/// `file` up to the end of a directory such as `lib/python3.12`.
fn standard_library(file: &str) -> Option<&str> {
    let inside =
        ["/lib/python3.", "/lib64/python3."].iter().find_map(|dir| Some(file.find(dir)? + dir.len()))?;
    Some(&file[..=inside + file[inside..].find('/')?])
}

/// `file` up to the end of its top-level package, if it lies in one of the `homes`.
fn package<'a>(file: &'a str, homes: &BTreeSet<&str>) -> Option<&'a str> {
    let start = file.rmatch_indices('/').map(|(at, _)| at + 1).find(|&at| homes.contains(&file[..at]))?;
    Some(&file[..file[start..].find('/').map_or(file.len(), |at| start + at + 1)])
}

/// The files from which main threads were started: the script or module, and where that is a console
/// script, which has no extension, the file that it calls.
fn entry_files<'a>(profile: &'a Profile, known: &BTreeSet<&str>) -> BTreeSet<&'a str> {
    #[derive(Clone, Copy, PartialEq)]
    enum Seen {
        Nothing,
        ConsoleScript,
        Entry,
    }
    let mut files = BTreeSet::new();
    let mut seen = Table::<StackId, Seen>::default();
    for node in profile.stacks.values() {
        let (before, function) =
            (node.parent.map_or(Seen::Nothing, |id| seen[id]), profile.function_of(node.frame));
        let file = function.file.as_str();
        seen.push(match before {
            Seen::Entry => before,
            _ if function.kind != FrameKind::Python || file.contains("runpy") => before,
            _ if known.contains(file) || (before == Seen::Nothing && function.name != "<module>") => {
                Seen::Entry
            }
            Seen::Nothing if !file.ends_with(".py") => Seen::ConsoleScript,
            _ => {
                files.insert(file);
                Seen::Entry
            }
        });
    }
    files
}
