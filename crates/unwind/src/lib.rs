//! Native stack walking through DWARF CFI and code analysis.
