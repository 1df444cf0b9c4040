//! ELF files, debug information, JIT maps and readable names.
