//! Python frames read from a running interpreter.
