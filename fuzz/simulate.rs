//! The inputs are described in `src/simulate/fuzzing.rs`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    berth_scheduler::fuzz(bytes);
});
