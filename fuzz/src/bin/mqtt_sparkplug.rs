#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| transom_mqtt::fuzz::mqtt_sparkplug(data));
