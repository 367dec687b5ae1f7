#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| sepal::fuzzing::fuzz_restore(data));
