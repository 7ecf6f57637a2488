//! One browse for one service type, shared by all its readers.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, thread};

use futures_util::stream::{self, BoxStream, StreamExt};
use mdns_sd::{Receiver, RecvTimeoutError, ServiceEvent};
use tokio::sync::watch;
use transom_sdk::{Announcement, Error, Sighting};

use crate::daemon::{Daemon, failure};
use crate::directory::{Directory, MAX_INSTANCES, MAX_TXT};
use crate::{Interfaces, records};

/// How often the thread looks up from its events.
const UPKEEP: Duration = Duration::from_secs(1);
/// How long an instance has to show up again after the browse was started anew.
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(10);
/// A device that was cut off for minutes may come back without announcing itself, while mDNS
/// has backed off to one query an hour. So after a departure, ask this often for this long.
const ASK_AGAIN_EVERY: Duration = Duration::from_secs(60);
const ASK_AGAIN_FOR: Duration = Duration::from_secs(24 * 60 * 60);
/// mdns-sd's cache has no bound of its own, so past this many records it is thrown away.
const MAX_RECORDS: i64 = 10 * MAX_INSTANCES as i64;

/// A running browse. It stops soon after the last reference is dropped.
pub struct Browser(watch::Receiver<Directory>);

impl Browser {
    pub fn start(interfaces: &Interfaces, domain: &str) -> Result<Arc<Self>, Error> {
        let empty = if lists_types(domain) { Directory::of_types() } else { Directory::default() };
        let (directory, readers) = watch::channel(empty);
        let daemon = Daemon::start(interfaces)?;
        let listener = Listener {
            interfaces: interfaces.clone(),
            domain: domain.to_owned(),
            events: daemon.command(|daemon| daemon.browse(domain))?,
            daemon,
            directory,
            asked_at: Instant::now(),
            last_departure: None,
            unconfirmed: BTreeSet::new(),
            overruns: 0,
            refused: 0,
        };
        // mdns-sd ends a browse whose reader falls behind, so a busy runtime must not be the reader.
        let thread = thread::Builder::new().name("mdns-browse".into());
        thread.spawn(|| listener.run()).map_err(failure)?;
        Ok(Arc::new(Self(readers)))
    }

    pub fn sightings(self: Arc<Self>) -> BoxStream<'static, Sighting> {
        let mut directory = self.0.clone();
        directory.mark_changed();
        let reader =
            Reader { _browser: self, directory, told: Directory::default(), news: VecDeque::new() };
        stream::unfold(reader, |mut reader| async { Some((reader.next().await?, reader)) }).boxed()
    }
}

fn lists_types(domain: &str) -> bool {
    records::without_domain(domain) == records::ALL_TYPES
}

struct Reader {
    _browser: Arc<Browser>,
    directory: watch::Receiver<Directory>,
    told: Directory,
    news: VecDeque<Sighting>,
}

impl Reader {
    async fn next(&mut self) -> Option<Sighting> {
        while self.news.is_empty() {
            self.directory.changed().await.ok()?;
            self.news = self.told.catch_up(&self.directory.borrow_and_update());
        }
        self.news.pop_front()
    }
}

/// Keeps the directory up to date. It has a daemon to itself, and so is free to replace it.
struct Listener {
    interfaces: Interfaces,
    domain: String,
    daemon: Daemon,
    events: Receiver<ServiceEvent>,
    directory: watch::Sender<Directory>,
    asked_at: Instant,
    last_departure: Option<Instant>,
    /// The keys of the instances that have not shown up since `asked_at`.
    unconfirmed: BTreeSet<String>,
    /// How often in quick succession mdns-sd has ended the browse.
    overruns: u32,
    /// Announcements turned away and not yet reported.
    refused: u64,
}

impl Listener {
    fn run(mut self) {
        self.check_interfaces();
        let mut next_upkeep = Instant::now() + UPKEEP;
        while !self.directory.is_closed() {
            match self.events.recv_deadline(next_upkeep) {
                Ok(event) => self.handle(event),
                Err(RecvTimeoutError::Disconnected) => self.recover(),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if Instant::now() >= next_upkeep {
                self.upkeep();
                next_upkeep = Instant::now() + UPKEEP;
            }
        }
    }

    fn check_interfaces(&self) {
        let Interfaces::Named(names) = &self.interfaces else { return };
        let missing = self.daemon.missing(names);
        if !missing.is_empty() {
            self.report(failure(format!("waiting for `{}` to come up", missing.join("`, `"))));
        }
    }

    fn handle(&mut self, event: ServiceEvent) {
        match event {
            ServiceEvent::ServiceFound(_, name) if lists_types(&self.domain) => {
                self.seen(Announcement::new(records::without_domain(&name), vec![], vec![]));
            }
            ServiceEvent::ServiceResolved(service) => match records::announcement(&service) {
                seen if seen.addresses.is_empty() => self.gone(&seen.instance),
                seen => self.seen(seen),
            },
            ServiceEvent::ServiceRemoved(_, name) => self.gone(&records::instance(&name)),
            _ => {}
        }
    }

    fn seen(&mut self, seen: Announcement) {
        if !self.directory.borrow().has_room_for(&seen) {
            self.refused += 1;
            return self.gone(&seen.instance);
        }
        // An awaited instance is passed on even if unchanged: a reader may have room by now.
        let is_awaited = self.unconfirmed.remove(&self.directory.borrow().key(&seen.instance));
        if is_awaited || self.directory.borrow().get(&seen.instance) != Some(&seen) {
            self.directory.send_modify(|directory| directory.insert(seen));
        }
    }

    fn gone(&mut self, instance: &str) {
        if self.directory.send_if_modified(|directory| directory.remove(instance)) {
            self.last_departure = Some(Instant::now());
        }
    }

    fn upkeep(&mut self) {
        if self.refused > 0 {
            let refused = mem::take(&mut self.refused);
            self.report(failure(format!(
                "ignored {refused} announcements of `{}`: at most {MAX_INSTANCES} instances are \
                 held, with {MAX_TXT} bytes of TXT each",
                records::without_domain(&self.domain)
            )));
        }
        if self.asked_at.elapsed() >= CONFIRM_TIMEOUT {
            self.overruns = 0;
            mem::take(&mut self.unconfirmed).iter().for_each(|instance| self.gone(instance));
        }
        if self.daemon.cached_records().is_some_and(|count| count > MAX_RECORDS) {
            self.report(failure(format!("emptied a cache of more than {MAX_RECORDS} records")));
            self.replace_daemon();
        } else if self.asked_at.elapsed() >= ASK_AGAIN_EVERY
            && self.last_departure.is_some_and(|at| at.elapsed() < ASK_AGAIN_FOR)
        {
            self.ask_again();
        }
    }

    /// Picks up a browse that mdns-sd ended because a burst filled its channel.
    fn recover(&mut self) {
        self.overruns += 1;
        thread::sleep(UPKEEP.min(Duration::from_millis(20) * self.overruns));
        // A new browse replays the cache, which may itself be too great a burst.
        if self.overruns.is_multiple_of(5) { self.replace_daemon() } else { self.ask_again() }
    }

    fn replace_daemon(&mut self) {
        match Daemon::start(&self.interfaces) {
            Ok(daemon) => self.daemon = daemon,
            Err(problem) => self.report(problem),
        }
        self.ask_again();
    }

    /// Browses anew. Goodbyes may be missed meanwhile, so every instance must show up again.
    fn ask_again(&mut self) {
        self.unconfirmed = self.directory.borrow().keys().collect();
        self.asked_at = Instant::now();
        match self.daemon.command(|daemon| daemon.browse(&self.domain)) {
            Ok(events) => self.events = events,
            Err(problem) => self.report(problem),
        }
    }

    fn report(&self, problem: Error) {
        self.directory.send_modify(|directory| directory.report(problem));
    }
}
