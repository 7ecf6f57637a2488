//! What a seed stands for: rules, devices, and what happens when.

use fastrand::Rng;

use super::device::{Mood, PAGER};
use super::query::{Query, Source, odd_query, one_in};

pub type Millis = i64;

/// From now on every device is there, admitted and well.
pub const FAULTS_END: Millis = 30_000;
/// By now every back-off has run out, so all must be as if nothing had gone wrong.
pub const RECOVERED: Millis = 100_000;
/// When the wanted states are looked at, before everything is taken away.
pub const INSPECTION: Millis = 110_000;
pub const END: Millis = 140_000;
/// Seeds in a row share their rules, since planning costs as much as playing.
pub const HISTORIES_PER_RULES: u64 = 4;
pub const PLACES: i64 = 3;
pub const PRICES: usize = 4;
pub const FUNCTION_TIMEOUT: Millis = 1000;
pub const ACTION_TIMEOUT: Millis = 2000;

#[derive(Debug)]
pub struct History {
    pub seed: u64,
    /// Whether no device ever misbehaves.
    pub is_calm: bool,
    /// The pager is device 0, and the cameras follow it.
    pub devices: usize,
    pub concurrency: usize,
    pub policy: Policy,
    pub queries: Vec<Query>,
    /// Whether `relay` pages for each result of the first query.
    pub has_relay: bool,
    /// Whether `alarm` pages for each failure in `sys.calls`.
    pub has_alarm: bool,
    /// The statement of `odd`, a query of a rarer shape.
    pub odd: Option<String>,
    pub steps: Vec<(Millis, Step)>,
}

#[derive(Debug)]
pub struct Policy {
    pub is_at_least_once: bool,
    pub is_cached: bool,
    pub action_retries: usize,
    pub function_retries: usize,
    pub expire: Millis,
}

/// Something to take a photo for: an event, a row of `wanted`, or a `CALL`.
#[derive(Debug, Clone, Copy)]
pub struct Job {
    pub id: i64,
    pub place: i64,
    pub level: i64,
}

#[derive(Debug, Clone)]
pub enum Step {
    Motion(Vec<Job>),
    /// The job takes its place's row of `wanted`.
    Want(Job),
    Unwant {
        place: i64,
    },
    /// A column of `wanted` that no query uses changes.
    Annotate,
    Tariff {
        price: usize,
        is_allowed: bool,
    },
    Call(usize, Job),
    Replace(usize),
    Drop(usize),
    Arrive(usize),
    Leave(usize),
    Admit(usize),
    Revoke(usize),
    Turn(usize, Mood),
}

impl History {
    pub fn generate(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed / HISTORIES_PER_RULES);
        let queries: Vec<_> = (0..1 + usize::from(one_in(rng, 3)))
            .map(|n| Query::generate(format!("q{n}"), rng))
            .collect();
        let mut history = Self {
            seed,
            is_calm: seed.is_multiple_of(5),
            devices: rng.usize(2..=4),
            concurrency: if one_in(rng, 4) { 2 } else { 1 },
            policy: Policy {
                is_at_least_once: rng.bool(),
                is_cached: one_in(rng, 4),
                action_retries: rng.usize(..=2),
                function_retries: usize::from(one_in(rng, 3)),
                expire: if one_in(rng, 3) { 3000 } else { 300_000 },
            },
            has_relay: queries[0].source == Source::Events && one_in(rng, 5),
            has_alarm: one_in(rng, 8),
            odd: (queries.len() == 1 && one_in(rng, 2)).then(|| odd_query(rng)),
            queries,
            steps: Vec::new(),
        };
        history.add_steps(&mut Rng::with_seed(seed.reverse_bits()));
        history
    }

    fn add_steps(&mut self, rng: &mut Rng) {
        for device in 0..self.devices {
            self.steps.extend([(0, Step::Arrive(device)), (0, Step::Admit(device))]);
            if !self.is_calm && rng.bool() {
                self.steps.push((0, Step::Turn(device, Mood::generate(rng))));
            }
        }
        // Of events that overlap under THROTTLE either may pass, so calm ones are kept apart.
        let is_spaced = self.is_calm && self.queries.iter().any(|query| query.is_throttled);
        let mut at = 0;
        let length = if one_in(rng, 6) { 8..=20 } else { 3..=7 };
        for _ in 0..rng.usize(length) {
            let longest = rng.choice([20, 500, 1500, 3000]).unwrap();
            at += if is_spaced { 50 } else { 1 } + rng.i64(0..longest);
            let step = match !self.is_calm && one_in(rng, 3) {
                true => self.fault(rng),
                false => self.work(at, rng),
            };
            self.steps.extend((at < FAULTS_END).then_some((at, step)));
        }
        self.add_ending(rng);
    }

    fn add_ending(&mut self, rng: &mut Rng) {
        for device in (0..self.devices).filter(|_| !self.is_calm) {
            let steps = [Step::Turn(device, Mood::Well), Step::Arrive(device), Step::Admit(device)];
            self.steps.extend(steps.map(|step| (FAULTS_END, step)));
        }
        let last = Job { id: RECOVERED * 10, place: rng.i64(0..PLACES), level: 9 };
        self.steps.push((RECOVERED, Step::Motion(vec![last])));
        self.steps.extend((0..PLACES).map(|place| (INSPECTION + 1, Step::Unwant { place })));
    }

    fn fault(&self, rng: &mut Rng) -> Step {
        let device = rng.usize(..self.devices);
        let undoing = self.steps.iter().rev().find_map(|(_, step)| match *step {
            Step::Leave(device) => Some(Some(Step::Arrive(device))),
            Step::Revoke(device) => Some(Some(Step::Admit(device))),
            Step::Arrive(_) | Step::Admit(_) => Some(None),
            _ => None,
        });
        match (undoing.flatten(), rng.u32(..8)) {
            (Some(undoing), 0..6) => undoing,
            (_, 0..3) => Step::Leave(device),
            (_, 3) => Step::Revoke(device),
            _ => Step::Turn(device, Mood::generate(rng)),
        }
    }

    /// A job's number tells when it arose.
    fn work(&self, at: Millis, rng: &mut Rng) -> Step {
        let job = |n: i64, rng: &mut Rng| Job {
            id: at * 10 + n,
            place: rng.i64(0..PLACES),
            level: rng.i64(2..10),
        };
        let index = rng.usize(..self.queries.len());
        let is_there = self.dropped_at(&self.queries[index]).is_none();
        let reads_table = match self.odd.is_some() && one_in(rng, 3) {
            true => rng.bool(),
            false => matches!(self.queries[index].source, Source::Table { .. }),
        };
        match rng.u32(..40) {
            0..2 => Step::Call(rng.usize(PAGER + 1..self.devices), job(0, rng)),
            2 if is_there => Step::Replace(index),
            3 if is_there && index > 0 => Step::Drop(index),
            4..7 => Step::Tariff { price: rng.usize(..PRICES), is_allowed: rng.bool() },
            7..10 if reads_table => Step::Annotate,
            10..16 if reads_table => Step::Unwant { place: rng.i64(0..PLACES) },
            _ if reads_table => Step::Want(job(0, rng)),
            10..16 => Step::Motion((0..rng.i64(2..=3)).map(|n| job(n, rng)).collect()),
            _ => Step::Motion(vec![job(0, rng)]),
        }
    }

    pub fn query(&self, name: &str) -> Option<&Query> {
        self.queries.iter().find(|query| query.name == name)
    }

    pub fn dropped_at(&self, query: &Query) -> Option<Millis> {
        let is_drop =
            |step: &Step| matches!(step, Step::Drop(n) if self.queries[*n].name == query.name);
        self.steps.iter().find(|(_, step)| is_drop(step)).map(|(at, _)| *at)
    }

    /// When a query was replaced or dropped.
    pub fn upheavals(&self, query: &Query) -> impl Iterator<Item = Millis> {
        self.steps.iter().filter_map(|(at, step)| match step {
            Step::Replace(n) | Step::Drop(n) if self.queries[*n].name == query.name => Some(*at),
            _ => None,
        })
    }

    pub fn rules(&self) -> String {
        let Policy { is_at_least_once, is_cached, action_retries, function_retries, expire } =
            self.policy;
        let cache = if is_cached { "CACHE 4 SECONDS" } else { "" };
        let reads = format!("TIMEOUT 1 SECOND RETRY {function_retries} {cache}");
        let once = if is_at_least_once { "AT LEAST ONCE" } else { "AT MOST ONCE" };
        let acts =
            format!("TIMEOUT 2 SECONDS {once} RETRY {action_retries} EXPIRE {expire} MILLISECONDS");
        let concurrency = self.concurrency;
        let interfaces = format!(
            "CREATE SERVICE INTERFACE lens {{
  FUNCTION covers(asker TEXT, job INTEGER, place INTEGER) : (yes BOOLEAN) {reads}
  FUNCTION price(asker TEXT, job INTEGER, place INTEGER) : (seconds INTEGER) {reads}
  ACTION shoot(asker TEXT, job INTEGER, place INTEGER) : (photo INTEGER) {acts} }};
CREATE SERVICE INTERFACE beeper {{
  ACTION page(asker TEXT, job INTEGER, photo INTEGER) : (receipt INTEGER) {acts} }};
CREATE DISCOVERY lenses IMPLEMENTS lens USING coap WITH (concurrency = {concurrency});
CREATE DISCOVERY beepers IMPLEMENTS beeper USING coap WITH (concurrency = {concurrency});"
        );
        let mut rules = vec![interfaces, TABLES.into()];
        if self.queries.iter().any(|query| query.joins_tariff) {
            rules.push(TARIFFS.into());
        }
        rules.extend(self.queries.iter().map(|query| query.statement(is_cached)));
        rules.extend(self.odd.clone());
        rules.extend(self.has_relay.then(|| RELAY.into()));
        rules.extend(self.has_alarm.then(|| ALARM.into()));
        rules.join("\n")
    }
}

impl Job {
    pub fn arose(id: i64) -> Millis {
        id / 10
    }
}

const TABLES: &str = "CREATE VIRTUAL TABLE camera (id INTEGER, asker TEXT VIRTUAL,
  ticket INTEGER VIRTUAL, job INTEGER VIRTUAL, place INTEGER VIRTUAL, covers BOOLEAN VIRTUAL,
  price INTEGER VIRTUAL, photo INTEGER VIRTUAL)
BINDING PATTERNS FOR camera USING lens { FUNCTION covers(asker, ticket, place) : (covers)
  FUNCTION price(asker, ticket, place) : (price) ACTION shoot(asker, job, place) : (photo) };
CREATE VIRTUAL TABLE pager (asker TEXT VIRTUAL, job INTEGER VIRTUAL, photo INTEGER VIRTUAL,
  receipt INTEGER VIRTUAL)
BINDING PATTERNS FOR pager USING beeper { ACTION page(asker, job, photo) : (receipt) };
CREATE STREAM motion (job INTEGER, place INTEGER, level INTEGER);
CREATE TABLE wanted (job INTEGER, place INTEGER PRIMARY KEY, level INTEGER, note INTEGER);
CREATE TABLE tariff (price INTEGER PRIMARY KEY, is_allowed BOOLEAN);";

/// What [`TARIFFS`] says of each price.
pub const FIRST_TARIFF: [bool; PRICES] = [true, false, true, true];

const TARIFFS: &str = "CREATE TABLE first_tariff (price INTEGER, is_allowed BOOLEAN);
INSERT INTO tariff VALUES (0, true), (1, false), (2, true), (3, true);
INSERT INTO first_tariff VALUES (0, true), (1, false), (2, true), (3, true);";

const RELAY: &str = "CREATE QUERY relay AS SELECT r.job, p.receipt FROM q0 r, pager p
  WHERE p.asker = 'relay' AND p.job = r.job AND p.photo = r.photo;";

const ALARM: &str = "CREATE QUERY alarm AS SELECT k.key, p.receipt FROM sys.calls k, pager p
  WHERE k.outcome <> 'ok' AND p.asker = 'alarm' AND p.job = 0 AND p.photo = 0;";
