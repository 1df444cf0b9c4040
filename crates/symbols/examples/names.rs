//! Measures demangling: reads mangled symbols from standard input, one a line, and prints how they fared.

use std::io::{self, BufRead};

use feedscope_symbols::Name;

fn main() -> io::Result<()> {
    let (mut symbols, mut demangled, mut folded, mut disagree) = (0, 0, 0, 0);
    for line in io::stdin().lock().lines() {
        let line = line?;
        let name = Name::of(line.as_bytes());
        symbols += 1;
        demangled += usize::from(!name.full.starts_with("_Z"));
        folded += usize::from(!name.short.contains('…'));
        disagree += usize::from(Name::short_of(line.as_bytes()) != name.short);
    }
    println!("{symbols} symbols, {demangled} demangled, {folded} with a whole short name");
    println!("{disagree} on which `Name::of` and `Name::short_of` disagree");
    Ok(())
}
