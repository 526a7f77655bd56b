//! Any bytes as a configuration and as the input of `berth simulate`, which reaches every plugin's parsers.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| berth_scheduler::fuzz(bytes));
