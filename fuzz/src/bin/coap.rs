#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| transom_coap::fuzz::coap(data));
