//! Keeps a test's multicast off the network, and away from other tests.
//!
//! ```
//! #[tokio::test]
//! async fn finds_a_camera() {
//!     let Some(_network) = transom_netns::confine() else { return };
//!     // Use mDNS on loopback only. Child processes are confined too.
//! }
//! ```

#![expect(clippy::expect_used, reason = "a test that cannot be set up must fail")]

use std::fs::File;
use std::io::{self, Read};
use std::process::Command;
use std::{env, thread};

use socket2::{Domain, Socket, Type};

/// Set for the copy of a test that runs inside a namespace.
const INSIDE: &str = "TRANSOM_TEST_NETNS";

/// The right to use loopback multicast, until it is dropped.
#[must_use]
pub struct Network {
    _turn: Option<File>,
}

/// Runs the calling test again in a network namespace of its own, and returns `None` once that
/// copy has passed. The copy gets `Some`, and goes on to do the work.
///
/// Where the system allows no namespace, tests take turns on the machine's loopback instead.
/// Call it first, on the test's own thread.
pub fn confine() -> Option<Network> {
    if env::var_os(INSIDE).is_some() {
        raise_loopback().expect("loopback comes up in a new namespace");
        return Some(Network { _turn: None });
    }
    let Some(flags) = unshare_flags() else {
        return Some(Network { _turn: Some(take_turn().expect("the lock file can be locked")) });
    };
    rerun(flags);
    None
}

/// The flags with which `unshare` can make a namespace here, if it can.
fn unshare_flags() -> Option<&'static [&'static str]> {
    [&["--net"][..], &["--net", "--map-root-user"]].into_iter().find(|flags| {
        let trial = Command::new("unshare").args(*flags).arg("true").output();
        trial.is_ok_and(|output| output.status.success())
    })
}

fn rerun(flags: &[&str]) {
    let thread = thread::current();
    let test = thread.name().expect("the test harness names each thread after its test");
    let output = Command::new("unshare")
        .args(flags)
        .arg(env::current_exe().expect("the test binary has a path"))
        .args(["--exact", test, "--include-ignored", "--nocapture", "--color=never"])
        .env(INSIDE, "1")
        .output()
        .expect("unshare runs");
    let stdout = String::from_utf8_lossy(&output.stdout);
    print!("{stdout}");
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "`{test}` failed in its network namespace");
    assert!(stdout.contains("ok. 1 passed"), "no test is named `{test}`");
}

fn take_turn() -> io::Result<File> {
    let file = File::create(env::temp_dir().join("transom-test-multicast.lock"))?;
    file.lock()?;
    Ok(file)
}

/// Does `ip link set lo up multicast on` by netlink, as a bare system has no `ip`.
fn raise_loopback() -> io::Result<()> {
    const AF_NETLINK: i32 = 16;
    const RTM_NEWLINK: u16 = 16;
    const REQUEST_WITH_ACK: u16 = 0x1 | 0x4;
    const LOOPBACK_INDEX: u32 = 1;
    const UP_AND_MULTICAST: u32 = 0x1 | 0x1000;

    let request = [
        // struct nlmsghdr: length, type, flags, sequence and port.
        &32_u32.to_ne_bytes()[..],
        &RTM_NEWLINK.to_ne_bytes(),
        &REQUEST_WITH_ACK.to_ne_bytes(),
        &[0; 8],
        // struct ifinfomsg: family and type, index, flags, and which flags to change.
        &[0; 4],
        &LOOPBACK_INDEX.to_ne_bytes(),
        &UP_AND_MULTICAST.to_ne_bytes(),
        &UP_AND_MULTICAST.to_ne_bytes(),
    ];
    let mut socket = Socket::new(Domain::from(AF_NETLINK), Type::DGRAM, None)?;
    socket.send(&request.concat())?;

    // The answer is a header, then zero or a negated error number.
    let mut answer = [0; 20];
    socket.read_exact(&mut answer)?;
    let [.., a, b, c, d] = answer;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        negated => Err(io::Error::from_raw_os_error(-negated)),
    }
}
