//! Real ELF files from gcc, binutils and lld, whole and damaged.

mod support;

use std::path::Path;
use std::sync::LazyLock;

use feedscope_symbols::{Elf, Error, Sizes, SymbolTable};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use support::{Build, SOURCE};

fn name_at(table: &SymbolTable, address: u64) -> Option<String> {
    table.function_at(address).map(|symbol| symbol.name().short)
}

fn without_section_headers(elf: &Elf) -> Elf {
    let mut data = elf.data().to_vec();
    data[0x28..0x30].fill(0);
    data[0x3c..0x40].fill(0);
    Elf::parse(data.into()).unwrap()
}

#[track_caller]
fn assert_inlines(table: &SymbolTable, spot: u64) {
    let frames = table.source_frames(spot);
    let found: Vec<_> = frames.iter().map(|frame| (&frame.name[..], frame.line as usize)).collect();
    let line = |name| SOURCE.lines().position(|line| line.contains(&format!("{name}'s line"))).unwrap() + 1;
    assert_eq!(found, ["outer", "middle", "inner"].map(|name| (name.as_bytes(), line(name))));
    assert!(frames[2].file.ends_with("/library.c"), "{frames:?}");
}

#[test]
fn shared_between_threads() {
    fn check<T: Send + Sync>() {}
    check::<Elf>();
    check::<SymbolTable>();
}

#[test]
fn bounds_agree_with_nm() {
    let build = Build::new("");
    let table = build.table();
    let listed = build.run("nm -S lib.so | awk 'NF == 4 && $3 ~ /^[tT]$/ { print $1, $2 }'");
    assert!(listed.lines().count() >= 4);
    for line in listed.lines() {
        let (start, size) = line.split_once(' ').unwrap();
        let [start, size] = [start, size].map(|hex| u64::from_str_radix(hex, 16).unwrap());
        let symbol = table.function_at(start + size - 1).unwrap();
        assert_eq!((symbol.start, symbol.size), (start, size));
    }
    assert_eq!(name_at(&table, build.address("__internal_lookup")).unwrap(), "lookup");
    assert_eq!(name_at(&table, build.address("inlined_spot")).unwrap(), "outer");
    assert_eq!(name_at(&table, build.address("next_kernel") + 4), None);
    assert_eq!(name_at(&table, build.address("exported_counter")), None);
}

#[test]
fn assembly_without_a_size_ends_at_the_next_function() {
    let build = Build::new("");
    let table = build.table();
    let symbol = table.function_at(build.address("LM_LOOPgas_1") + 2).unwrap();
    assert_eq!((symbol.name().short.as_str(), symbol.size), ("bare_kernel", 16));
}

#[test]
fn a_stripped_file_offers_no_neighbour() {
    let build = Build::new("");
    let [hidden, outer, label] = ["hidden", "outer", "LM_LOOPgas_1"].map(|name| build.address(name));
    build.run("strip lib.so");
    let table = build.table();
    assert_eq!(name_at(&table, outer).unwrap(), "outer");
    assert_eq!((name_at(&table, hidden + 1), name_at(&table, label)), (None, None));
    assert_eq!(build.elf().fde_at(hidden + 1).unwrap().start, hidden);
    assert!(!table.has_dwarf());
}

#[test]
fn a_stripped_extension_is_named_from_its_method_table() {
    let build = Build::new("");
    let addresses = ["decode", "shared", "getter"].map(|name| build.address(name) + 1);
    build.run("strip lib.so");
    let table = build.table();
    assert_eq!(addresses.map(|address| name_at(&table, address)), [Some("lib.imread".into()), None, None]);
}

#[test]
fn stubs_are_named_after_their_target() {
    for flags in ["", "-fuse-ld=lld", "-fcf-protection -Wl,-z,ibtplt", "-Wl,-z,now"] {
        let build = Build::new(flags);
        let table = build.table();
        let stubs = build.run("objdump -d lib.so | sed -n 's/^\\([0-9a-f]*\\) <\\(.*@plt\\)>:$/\\1 \\2/p'");
        assert!(stubs.contains("getenv@plt"), "{flags}: {stubs}");
        for (address, name) in stubs.lines().filter_map(|line| line.split_once(' ')) {
            let address = u64::from_str_radix(address, 16).unwrap();
            assert_eq!(name_at(&table, address + 7).as_deref(), Some(name), "{flags}");
        }
    }
}

#[test]
fn inlines_are_read_from_plain_and_compressed_sections() {
    let build = Build::new("");
    let spot = build.address("inlined_spot");
    build.run("cp lib.so plain.so");
    for method in ["none", "zlib-gabi", "zlib-gnu", "zstd"] {
        build.run(&format!("objcopy --compress-debug-sections={method} plain.so lib.so"));
        assert_inlines(&build.table(), spot);
    }
}

#[test]
fn a_debug_link_is_followed_to_the_same_build_only() {
    for id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let (build, other) = (Build::new(id), Build::new(&format!("{id} -Dhidden=impostor")));
        let [hidden, spot] = ["hidden", "inlined_spot"].map(|name| build.address(name));
        build.run("mkdir .debug; objcopy --only-keep-debug lib.so .debug/lib.debug; strip lib.so");
        build.run("objcopy --add-gnu-debuglink=.debug/lib.debug lib.so");
        assert_eq!(name_at(&build.table(), hidden).unwrap(), "hidden");
        assert_inlines(&build.table(), spot);

        std::fs::copy(other.path("lib.so"), build.path(".debug/lib.debug")).unwrap();
        assert_eq!(name_at(&build.table(), hidden), None);
    }
}

#[test]
fn a_debug_file_is_found_by_build_id() {
    let build = Build::new("-Wl,--build-id=0xabcdef01");
    let [hidden, spot] = ["hidden", "inlined_spot"].map(|name| build.address(name));
    build.run(
        "mkdir -p .build-id/ab; objcopy --only-keep-debug lib.so .build-id/ab/cdef01.debug; strip lib.so",
    );
    assert_eq!(build.elf().build_id(), "abcdef01");
    assert_eq!(name_at(&build.table(), hidden).unwrap(), "hidden");
    assert_inlines(&build.table(), spot);
}

#[test]
fn mini_debug_info_adds_to_the_exports() {
    let build = Build::new("");
    let addresses = ["hidden", "outer"].map(|name| build.address(name));
    build.run(
        "objcopy --only-keep-debug lib.so mini; objcopy -S --keep-symbol=hidden mini; xz mini; strip lib.so",
    );
    build.run("objcopy --add-section .gnu_debugdata=mini.xz lib.so");
    let table = build.table();
    assert_eq!(addresses.map(|address| name_at(&table, address).unwrap()), ["hidden", "outer"]);
}

#[test]
fn symbols_are_found_by_name() {
    for style in ["gnu", "sysv"] {
        let build = Build::new(&format!("-Wl,--hash-style={style}"));
        let (elf, counter) = (build.elf(), build.address("exported_counter"));
        assert_eq!(elf.symbol_address("hidden"), Some(build.address("hidden")));
        assert_eq!(elf.exported_address("hidden"), None);
        for elf in [without_section_headers(&elf), elf] {
            assert_eq!(elf.symbol_address("exported_counter"), Some(counter));
            assert_eq!(elf.bytes_at(counter).unwrap()[..4], 7_u32.to_le_bytes());
            assert_eq!([elf.symbol_address("getenv"), elf.symbol_address("exported")], [None, None]);
        }
    }
}

#[test]
fn a_file_without_section_headers_keeps_its_frames_and_exports() {
    let build = Build::new("-Wl,--build-id");
    let (whole, bare) = (build.elf(), without_section_headers(&build.elf()));
    assert!(bare.section_headers().is_empty());
    assert_eq!((bare.build_id(), bare.eh_frame_hdr()), (whole.build_id(), whole.section(".eh_frame_hdr")));
    let (frames, expected) = (bare.eh_frame().unwrap(), whole.section(".eh_frame").unwrap());
    assert!(frames.address == expected.address && frames.data.starts_with(&expected.data));
    let table = SymbolTable::build(&bare, Path::new("lib.so"), &|_| None);
    assert_eq!(name_at(&table, build.address("outer")).unwrap(), "outer");
}

#[test]
fn the_bias_is_the_same_from_every_segment() {
    const BIAS: u64 = 0x7f00_0000_0000;
    for flags in ["", "-fuse-ld=lld", "-Wl,--section-start=.text=0x345000"] {
        let elf = Build::new(flags).elf();
        for segment in elf.segments().iter().filter(|segment| segment.executable || segment.offset == 0) {
            let bias =
                elf.load_bias(BIAS + (segment.address & !0xfff), segment.offset & !0xfff, segment.executable);
            assert_eq!(bias, Some(BIAS), "{flags}: {segment:x?}");
        }
        assert_eq!(elf.load_bias(BIAS, 1 << 40, true), None);
    }
}

#[test]
fn the_vdso_has_frames_and_names() {
    let vdso = Elf::vdso().unwrap();
    let address = vdso.symbol_address("__vdso_clock_gettime").unwrap();
    let table = SymbolTable::build(&vdso, Path::new("[vdso]"), &|_| None);
    assert_eq!(name_at(&table, address).unwrap(), "clock_gettime");
    assert!(vdso.fde_at(address).is_some());
}

#[test]
fn other_files_are_refused_by_cause() {
    assert_eq!(Elf::parse("#!/bin/sh\n".into()).unwrap_err(), Error::NotElf);
    assert_eq!(Elf::parse("\x7fELF\x01\x01\x01".into()).unwrap_err(), Error::Unsupported);
    assert_eq!(Elf::parse("\x7fELF\x02\x01\x01".into()).unwrap_err(), Error::Damaged("file header"));
}

static WHOLE: LazyLock<Elf> = LazyLock::new(|| Build::new("-fuse-ld=lld -Wl,--build-id").elf());

/// Asks everything of `data`. Whatever comes back must include the address that was asked for.
fn exercise(data: Vec<u8>) {
    let Ok(elf) = Elf::parse(data.into()) else { return };
    let table = SymbolTable::build(&elf, Path::new("/lib.so"), &|_| Some(elf.data().clone()));
    let _ =
        (elf.symbol_address("outer"), elf.symbol_address("none"), elf.load_bias(0, 0, true), elf.eh_frame());
    if let Ok(sizes) = Sizes::new(&elf, Path::new("/lib.so"), &|_| None) {
        for parts in [sizes.by_section(), sizes.by_symbol(false)] {
            assert_eq!(parts.iter().map(|part| part.file).sum::<u64>(), elf.data().len() as u64);
        }
    }
    let code = WHOLE.segments().iter().find(|segment| segment.executable).unwrap();
    for address in (code.address..code.address + code.file_size).step_by(13).chain([0, u64::MAX]) {
        let _ = (elf.bytes_at(address), elf.fde_at(address), table.source_frames(address));
        if let Some(symbol) = table.function_at(address) {
            assert!(address - symbol.start < symbol.size, "{symbol:?}");
            symbol.name();
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..Default::default() })]

    #[test]
    fn a_cut_file_never_panics(length: prop::sample::Index) {
        exercise(WHOLE.data()[..length.index(WHOLE.data().len())].to_vec());
    }

    #[test]
    fn a_corrupt_file_never_panics(damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>(), any::<bool>()), 1..24)) {
        let mut data = WHOLE.data().to_vec();
        for (place, byte, whole_word) in damage {
            let at = place.index(data.len() - 8);
            if whole_word { data[at & !7..][..8].fill(byte | 0xfe) } else { data[at] = byte }
        }
        exercise(data);
    }
}
