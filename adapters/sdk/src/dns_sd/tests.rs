//! The tracker on a simulated network and clock.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use super::tracker::{MAX_CLAIMS, MAX_DEVICES, MAX_TXT, Output, Ping, Tracker};
use crate::{Announcement, Sighting};

const A: &str = "192.0.2.1:5683";
const B: &str = "192.0.2.2:5683";
const NOTHING: [&str; 0] = [];

/// How an address treats pings. By default it answers in 5 ms.
#[derive(Clone, Copy)]
enum Manner {
    AnswersAfter(u64),
    Drops(u32),
    Refuses,
}

const UNPLUGGED: Manner = Manner::Drops(u32::MAX);

struct Network {
    tracker: Tracker<SocketAddr>,
    now: Instant,
    manners: BTreeMap<SocketAddr, Manner>,
    /// Results on their way, by arrival and ping number.
    results: BTreeMap<(Instant, usize), (Ping, bool)>,
    pings: usize,
    log: Vec<String>,
}

impl Network {
    fn new(seed: u64) -> Self {
        let selector = "kind=camera".parse().unwrap();
        Self {
            tracker: Tracker::new(selector, Box::new(|address, _| address), Rng::with_seed(seed)),
            now: Instant::now(),
            manners: BTreeMap::new(),
            results: BTreeMap::new(),
            pings: 0,
            log: Vec::new(),
        }
    }

    fn announce(&mut self, instance: &str, addresses: &[&str], txt: &str) {
        let addresses = addresses.iter().map(|address| address.parse().unwrap()).collect();
        let txt = txt.split(' ').map(|pair| match pair.split_once('=') {
            Some((key, value)) => (key.into(), Some(value.into())),
            None => (pair.into(), None),
        });
        let seen = Announcement::new(instance, addresses, txt.collect());
        self.tracker.handle_sighting(Sighting::Seen(seen), self.now);
    }

    /// Announces the camera `c`.
    fn hello(&mut self, instance: &str, addresses: &[&str]) {
        self.announce(instance, addresses, "kind=camera uid=c");
    }

    fn goodbye(&mut self, instance: &str) {
        self.tracker.handle_sighting(Sighting::Gone(instance.into()), self.now);
    }

    fn set(&mut self, address: &str, manner: Manner) {
        self.manners.insert(address.parse().unwrap(), manner);
    }

    /// Lets time pass, and tells what the gateway heard.
    fn run(&mut self, millis: u64) -> Vec<String> {
        let end = self.now + Duration::from_millis(millis);
        loop {
            self.drain();
            let arrival = self.results.keys().next().map(|(at, _)| *at);
            let next = arrival.into_iter().chain(self.tracker.next_deadline()).min();
            let Some(next) = next.filter(|next| *next <= end) else { break };
            self.now = self.now.max(next);
            if arrival == Some(next) {
                let (_, (ping, is_answered)) = self.results.pop_first().unwrap();
                self.tracker.handle_ping(&ping, is_answered, self.now);
            } else {
                self.tracker.handle_timeout(self.now);
            }
        }
        self.now = end;
        std::mem::take(&mut self.log)
    }

    fn drain(&mut self) {
        while let Some(output) = self.tracker.poll() {
            match output {
                Output::Found { name, attributes, service, rival, host, .. } => {
                    let extras = attributes.iter().skip(2).map(|(k, v)| format!(" {k}={v}"));
                    let rival = rival.map(|rival| format!(" rival {rival}"));
                    let host = host.map(|host| format!(" on {host}"));
                    let rest: String = extras.chain(rival).chain(host).collect();
                    self.log.push(format!("{name} at {service}{rest}"));
                }
                Output::Lost(name) => self.log.push(format!("{name} lost")),
                Output::Problem(problem) => self.log.push(problem.to_string()),
                Output::Ping(ping, address) => self.send(ping, address),
            }
        }
    }

    fn send(&mut self, ping: Ping, address: SocketAddr) {
        self.pings += 1;
        let (millis, is_answered) = match self.manners.get_mut(&address) {
            None | Some(Manner::Drops(0)) => (5, true),
            Some(Manner::AnswersAfter(millis)) => (*millis, true),
            Some(Manner::Refuses) => (1, false),
            Some(Manner::Drops(left)) => return *left -= 1,
        };
        let arrival = self.now + Duration::from_millis(millis);
        self.results.insert((arrival, self.pings), (ping, is_answered));
    }
}

/// Runs a story many times, from any point in the ping cycle of the camera `c` at `A`.
fn with_camera(story: impl Fn(&mut Network)) {
    for seed in 0..100 {
        let mut network = Network::new(seed);
        network.hello("hall", &[A]);
        assert_eq!(network.run(0), [at(A)]);
        assert_eq!(network.run(5000 + 37 * seed), NOTHING);
        story(&mut network);
        assert_eq!(network.run(60_000), NOTHING, "seed {seed}");
    }
}

fn at(address: &str) -> String {
    format!("c at {address}")
}

#[test]
fn without_a_uid_the_instance_is_the_name() {
    let mut network = Network::new(0);
    network.announce("Hall", &[A], "kind=camera id=1 ptz");
    network.announce("Lamp", &[B], "kind=lamp");
    assert_eq!(network.run(0), [format!("Hall at {A} ptz=true")]);
}

#[test]
fn changed_txt_updates_the_row_and_a_repeat_does_not() {
    with_camera(|network| {
        network.hello("hall", &[A]);
        network.announce("hall", &[A], "kind=camera uid=c floor=2");
        assert_eq!(network.run(0), [format!("{} floor=2", at(A))]);
        network.announce("hall", &[A], "kind=lamp uid=c");
        assert_eq!(network.run(1000), ["c lost"]);
    });
}

#[test]
fn a_changed_uid_is_another_service() {
    with_camera(|network| {
        network.announce("hall", &[A], "kind=camera uid=d");
        assert_eq!(network.run(1000), [format!("d at {A}"), "c lost".into()]);
    });
}

#[test]
fn a_goodbye_deletes_the_row_though_pings_are_answered() {
    with_camera(|network| {
        network.goodbye("HALL");
        assert_eq!(network.run(1000), ["c lost"]);
        assert_eq!(network.tracker.next_deadline(), None);
    });
}

#[test]
fn a_rename_in_either_order_changes_nothing() {
    with_camera(|network| {
        network.goodbye("hall");
        assert_eq!(network.run(700), NOTHING);
        network.hello("hall (2)", &[A]);
        assert_eq!(network.run(5000), NOTHING);
        network.hello("hall (3)", &[A]);
        assert_eq!(network.run(5000), NOTHING);
        network.goodbye("hall (2)");
    });
}

#[test]
fn a_rename_with_a_move_is_one_change() {
    with_camera(|network| {
        network.hello("hall (2)", &[B]);
        assert_eq!(network.run(1500), NOTHING);
        network.goodbye("hall");
        assert_eq!(network.run(0), [at(B)]);
    });
    with_camera(|network| {
        network.set(A, UNPLUGGED);
        network.hello("hall (2)", &[B]);
        assert_eq!(network.run(6000), [at(B)]);
    });
}

#[test]
fn a_new_port_is_taken_at_once() {
    with_camera(|network| {
        network.hello("hall", &["192.0.2.1:9"]);
        assert_eq!(network.run(0), [at("192.0.2.1:9")]);
    });
}

#[test]
fn a_new_address_is_taken_once_the_old_one_is_dead() {
    for (manner, millis) in [(UNPLUGGED, 4000), (Manner::Refuses, 2100)] {
        with_camera(|network| {
            network.set(A, manner);
            network.hello("hall", &[B]);
            assert_eq!(network.run(millis), [at(B)]);
        });
    }
}

#[test]
fn a_second_interface_is_a_spare() {
    with_camera(|network| {
        network.hello("hall", &[B, A]);
        assert_eq!(network.run(30_000), NOTHING);
        network.set(A, UNPLUGGED);
        assert_eq!(network.run(9000), [at(B)]);
        network.set(A, Manner::AnswersAfter(5));
    });
}

#[test]
fn an_address_that_never_worked_soon_gives_way() {
    let mut network = Network::new(0);
    network.set(A, Manner::Refuses);
    network.hello("hall", &[A, "[fe80::1%2]:5683"]);
    assert_eq!(network.run(10), [at(A), at("[fe80::1%2]:5683")]);
}

#[test]
fn a_silent_device_is_lost_and_returns_by_itself() {
    for manner in [UNPLUGGED, Manner::Refuses] {
        with_camera(|network| {
            network.set(A, manner);
            assert_eq!(network.run(9005), ["c lost"]);
            network.hello("hall", &[A]);
            assert_eq!(network.run(600_000), NOTHING, "mDNS alone is no sign of life");
            network.set(A, Manner::AnswersAfter(5));
            assert_eq!(network.run(4005), [at(A)]);
        });
    }
}

#[test]
fn a_lost_device_that_is_announced_elsewhere_is_back_at_once() {
    with_camera(|network| {
        network.set(A, UNPLUGGED);
        assert_eq!(network.run(20_000), ["c lost"]);
        network.hello("hall", &[B]);
        assert_eq!(network.run(0), [at(B)]);
    });
}

#[test]
fn lost_packets_a_slow_device_and_a_stalled_gateway_do_not_flap() {
    with_camera(|network| network.set(A, Manner::Drops(2)));
    with_camera(|network| network.set(A, Manner::AnswersAfter(5000)));
    with_camera(|network| network.now += Duration::from_secs(600));
}

#[test]
fn a_second_live_claim_is_a_rival_until_it_goes() {
    for instance in ["intruder", "hall"] {
        with_camera(|network| {
            network.set(A, Manner::Drops(1));
            network.announce(instance, &[B], "kind=camera uid=C floor=9");
            assert_eq!(network.run(10_000), [format!("{} rival {B}", at(A))]);
            network.set(A, Manner::Drops(2));
            assert_eq!(network.run(30_000), NOTHING);
            network.set(B, UNPLUGGED);
            assert_eq!(network.run(9005), [at(A)]);
        });
    }
}

#[test]
fn a_rival_that_is_left_alone_takes_the_name_aloud() {
    with_camera(|network| {
        network.hello("intruder", &[B]);
        assert_eq!(network.run(4000), [format!("{} rival {B}", at(A))]);
        network.set(A, UNPLUGGED);
        let warning = format!("`c` has left {A}, and its name has passed to its rival at {B}");
        assert_eq!(network.run(12_000), [warning, at(B)]);
    });
}

#[test]
fn a_claim_from_a_dead_address_is_no_rival() {
    with_camera(|network| {
        network.set(B, UNPLUGGED);
        network.hello("stale", &[B]);
    });
}

#[test]
fn a_full_discovery_reports_the_rest_and_pings_sparingly() {
    let mut network = Network::new(0);
    for n in 0..MAX_DEVICES + 3 {
        network.announce(&format!("n{n}"), &[&format!("192.0.2.1:{}", n + 1)], "kind=camera");
    }
    assert_eq!(network.run(0).len(), MAX_DEVICES);
    let report = "ignored the announcement `n2048`: a discovery holds at most 2048 devices";
    assert_eq!(network.run(10_000), [format!("{report} (and 2 more)")]);
    assert!((3 * MAX_DEVICES..5 * MAX_DEVICES).contains(&network.pings));
}

#[test]
fn txt_and_claims_are_bounded() {
    with_camera(|network| {
        network.announce("wordy", &[B], &format!("kind=camera x={}", "y".repeat(MAX_TXT)));
        let report = "ignored the announcement `wordy`: its TXT is over 2048 bytes";
        assert_eq!(network.run(1000), [report]);
        (1..=MAX_CLAIMS).for_each(|n| network.hello(&format!("hall {n}"), &[A]));
        let report = "ignored the announcement `hall 4`: 4 instances claim its name already";
        assert_eq!(network.run(1000), [report]);
    });
}

#[test]
fn a_device_s_host_is_that_of_the_announcement_with_the_address_that_is_called() {
    let mut network = Network::new(1);
    let hello = |network: &mut Network, instance: &str, address: &str, host: &str| {
        let txt = [("kind", "camera"), ("uid", "c")].map(|(key, it)| (key.into(), Some(it.into())));
        let mut seen = Announcement::new(instance, vec![address.parse().unwrap()], txt.into());
        seen.host = Some(host.into());
        network.tracker.handle_sighting(Sighting::Seen(seen), network.now);
    };
    hello(&mut network, "Hall", A, "camera");
    assert_eq!(network.run(1000), [format!("c at {A} on camera")]);
    hello(&mut network, "Hall", B, "laptop");
    assert!(network.run(1000).iter().all(|said| !said.contains("laptop")));
    network.set(A, UNPLUGGED);
    let moved = network.run(20_000);
    assert_eq!(moved.last(), Some(&format!("c at {B} on laptop")));
    assert!(
        moved
            .iter()
            .all(|said| !said.starts_with(&format!("c at {B}")) || said.ends_with("laptop"))
    );
    hello(&mut network, "Hall", B, "phone");
    assert_eq!(network.run(1000), [format!("c at {B} on phone")]);
}
