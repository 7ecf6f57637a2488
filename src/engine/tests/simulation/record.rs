//! What could be seen from outside the engine while a history played.

use std::collections::BTreeMap;

use transom_sdk::{Timestamp, Value};

use super::history::{Job, Millis, PRICES};
use crate::engine::{Decision, Row};

#[derive(Debug, Default)]
pub struct Record {
    /// In the order in which they were sent.
    pub requests: Vec<Request>,
    pub results: Vec<Change>,
    /// The rows of `sys.calls`.
    pub reports: Vec<Report>,
    pub decisions: Vec<Decision>,
    /// The building after each instant that changed it.
    pub scenes: Vec<Scene>,
    /// What was seen to be wrong as it happened.
    pub complaints: Vec<String>,
}

/// What a device was sent. Its inputs tell for which query and which job.
#[derive(Debug, Clone)]
pub struct Request {
    pub at: Millis,
    pub device: usize,
    pub function: String,
    pub key: String,
    pub asker: String,
    pub job: i64,
    /// A camera's place, or the pager's photo.
    pub detail: Option<i64>,
    /// Whether the device had left three calls in a row unanswered.
    pub is_probe: bool,
    /// Whether it never reached the device.
    pub is_unreached: bool,
    pub end: Option<(Millis, End)>,
}

/// How a request ended, for all that the gateway can know.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum End {
    Ok { rows: usize },
    Failed,
    Unknown,
}

#[derive(Debug)]
pub struct Change {
    pub query: String,
    pub is_stream: bool,
    pub stamp: Timestamp,
    pub row: Row,
    pub weight: i64,
}

#[derive(Debug)]
pub struct Report {
    pub at: Millis,
    pub key: Option<String>,
    pub query: Option<String>,
    pub device: Option<usize>,
    pub job: Option<i64>,
    pub outcome: String,
    pub error: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Scene {
    pub at: Millis,
    pub present: Vec<usize>,
    pub tariff: [bool; PRICES],
    pub motion: Vec<Job>,
    pub wanted: Vec<Job>,
}

pub fn integer(value: &Value) -> Option<i64> {
    if let Value::Integer(number) = value { Some(*number) } else { None }
}

pub fn in_millis(time: Timestamp) -> Millis {
    time.nanos() / 1_000_000
}

pub fn grouped<'a, K: Ord>(
    requests: impl Iterator<Item = &'a Request>,
    key: impl Fn(&'a Request) -> K,
) -> impl Iterator<Item = Vec<&'a Request>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    requests.for_each(|request| groups.entry(key(request)).or_default().push(request));
    groups.into_values()
}

impl Request {
    pub fn is_action(&self) -> bool {
        matches!(self.function.as_str(), "shoot" | "page")
    }

    pub fn ended(&self) -> End {
        self.end.map_or(End::Unknown, |(_, end)| end)
    }

    pub fn is_ok(&self) -> bool {
        matches!(self.ended(), End::Ok { .. })
    }
}

impl Change {
    pub fn job(&self) -> Option<i64> {
        integer(&self.row[0])
    }
}

impl Record {
    pub fn actions(&self) -> impl Iterator<Item = &Request> {
        self.requests.iter().filter(|request| request.is_action())
    }

    pub fn shots<'a>(&'a self, query: &'a str) -> impl Iterator<Item = &'a Request> {
        self.actions().filter(move |action| action.function == "shoot" && action.asker == query)
    }

    pub fn results_of<'a>(&'a self, query: &'a str) -> impl Iterator<Item = &'a Change> {
        self.results.iter().filter(move |change| change.query == query)
    }

    pub fn scene_at(&self, at: Millis) -> &Scene {
        self.scenes.iter().rfind(|scene| scene.at <= at).unwrap()
    }

    /// A job of `motion` or `wanted`, and the building as it arose.
    pub fn origin(&self, id: i64) -> Option<(Job, &Scene)> {
        self.scenes.iter().find_map(|scene| {
            Some((*scene.motion.iter().chain(&scene.wanted).find(|job| job.id == id)?, scene))
        })
    }

    /// Whether anything but one true row ever came of a call by `query` to `device`.
    pub fn had_trouble(&self, query: &str, device: usize) -> bool {
        let is_odd = |request: &Request| {
            (request.device, request.asker.as_str()) == (device, query)
                && request.ended() != End::Ok { rows: 1 }
        };
        let is_bad = |report: &Report| {
            (report.device, report.query.as_deref()) == (Some(device), Some(query))
                && report.outcome != "ok"
        };
        self.requests.iter().any(is_odd) || self.reports.iter().any(is_bad)
    }

    /// Whether a camera has named two prices, which makes two candidates of it.
    pub fn has_two_prices(&self, query: &str) -> bool {
        self.requests.iter().any(|request| {
            (request.function.as_str(), request.asker.as_str()) == ("price", query)
                && request.ended() == End::Ok { rows: 2 }
        })
    }

    /// The requests, the failures and the results, a line each.
    pub fn story(&self) -> Vec<String> {
        let requests = self.requests.iter().map(|request| {
            let Request { at, device, function, key, asker, job, detail, end, .. } = request;
            format!("{at}: d{device}.{function}({asker}, {job}, {detail:?}) {key} ended {end:?}")
        });
        let failures = self.reports.iter().filter(|report| report.error.is_some());
        let results = self.results.iter().map(|Change { query, stamp, row, weight, .. }| {
            let row: Vec<_> = row.iter().map(Value::to_string).collect();
            format!("{query} at {} ns: {weight:+} ({})", stamp.nanos(), row.join(", "))
        });
        requests.chain(failures.map(|report| format!("{report:?}"))).chain(results).collect()
    }
}
