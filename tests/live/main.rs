//! Tests that run the `feedscope` binary on live programs.
