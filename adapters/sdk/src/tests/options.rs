use std::net::IpAddr;
use std::time::Duration;

use crate::testing::configure;

type Read = (IpAddr, Option<u8>, Option<bool>, Option<Duration>, Option<char>);

fn read(given: &[(&str, &str)]) -> Result<Read, String> {
    configure(given, |options| {
        options.also_known(&["admit"]);
        assert!(!format!("{options:?}").contains("hunter2"));
        Ok((
            options.required("address", "192.0.2.1")?,
            options.integer("qos", 0..=2)?,
            options.boolean("retain")?,
            options.duration("pause")?,
            options.choice("f.format", &[("json", 'j'), ("form", 'f')])?,
        ))
    })
}

const NAMES: [&str; 5] = ["ADDRESS", "qos", "retain", "pause", "f.Format"];

#[test]
fn each_kind_is_read() {
    let given: Vec<_> = NAMES.into_iter().zip(["secret:::1", "2", "on", "1 min", "FORM"]).collect();
    let minute = Some(Duration::from_secs(60));
    assert_eq!(read(&given), Ok(("::1".parse().unwrap(), Some(2), Some(true), minute, Some('f'))));
}

#[test]
fn an_unread_secret_passes_every_reading() {
    assert!(read(&NAMES.map(|name| (name, "unread:"))).is_ok());
}

#[test]
fn a_bad_secret_is_never_quoted() {
    for name in NAMES {
        let error = read(&[(name, "secret:hunter2"), ("address", "::1")]).unwrap_err();
        assert!(error.contains("env() or file()") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn mistakes_name_the_fix() {
    let error = |given: &[_]| read(given).unwrap_err();
    assert_eq!(error(&[]), "missing option `address`: add address = '192.0.2.1'");
    assert_eq!(error(&[("adress", "::1")]), "unknown option `adress`; did you mean `address`?");
    for (mistake, expected) in [
        (("admti", "auto"), "unknown option `admti`; did you mean `admit`?"),
        (("Address", "::2"), "option `Address`: it is given twice"),
        (("qos", "3"), "option `qos`: expected a whole number from 0 to 2"),
        (("pause", "0 s"), "option `pause`: expected a length of time, such as '30 seconds'"),
        (
            ("f.format", "jsno"),
            "option `f.format`: expected one of 'json', 'form'; did you mean `json`?",
        ),
    ] {
        assert_eq!(error(&[("address", "::1"), mistake]), expected);
    }
}
