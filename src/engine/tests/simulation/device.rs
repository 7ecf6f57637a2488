//! A simulated device: the truth that it tells, and the ways in which it fails to.

use fastrand::Rng;
use transom_sdk::{CallError, Error, Value};

use super::history::{ACTION_TIMEOUT, FUNCTION_TIMEOUT, Millis, PRICES};
use super::record::Request;

pub const PAGER: usize = 0;
/// What a camera that names two prices adds to the second.
const SURCHARGE: i64 = 100;

pub type Response = Result<Vec<Vec<Value>>, CallError>;

#[derive(Debug, Clone, Copy, Default)]
pub enum Mood {
    #[default]
    Well,
    /// It answers in the end, perhaps after its timeout.
    Slow,
    Hung,
    Refusing,
    /// It does any of the things that a device can do.
    Erratic,
}

#[derive(Debug, Default)]
pub struct Device {
    pub is_here: bool,
    pub is_admitted: bool,
    pub mood: Mood,
    /// How many calls in a row it has left unanswered.
    pub silences: u32,
}

pub fn name(device: usize) -> String {
    format!("d{device}")
}

pub fn covers(device: usize, place: i64) -> bool {
    (device as i64 + place) % 3 != 0
}

/// Some prices are equal, so that ties are broken too.
pub fn price(device: usize, place: i64) -> i64 {
    (device as i64 * (place + 1) + place) % PRICES as i64
}

pub fn photo(device: usize, job: i64) -> i64 {
    job * 100 + device as i64 * 10
}

pub fn receipt(job: i64) -> i64 {
    -job
}

impl Mood {
    pub fn generate(rng: &mut Rng) -> Self {
        let moods =
            [Self::Well, Self::Slow, Self::Hung, Self::Refusing, Self::Erratic, Self::Erratic];
        rng.choice(moods).unwrap()
    }
}

impl Device {
    pub fn may_be_called(&self) -> bool {
        self.is_here && self.is_admitted
    }

    pub fn is_present(&self) -> bool {
        self.may_be_called() && self.silences < 3
    }

    /// What it will answer and after how long, if it ever does.
    pub fn respond(&self, request: &Request, rng: &mut Rng) -> Option<(Millis, Response)> {
        let timeout = if request.is_action() { ACTION_TIMEOUT } else { FUNCTION_TIMEOUT };
        let (soon, late) = (rng.i64(0..=20), rng.i64(0..=timeout * 3 / 2));
        let truth = Ok(rows(request, 1));
        let error = || Error::new("simulated");
        let response = match (self.mood, rng.u32(..14)) {
            (Mood::Well, _) => return Some((soon, truth)),
            (Mood::Slow, _) => return Some((late, truth)),
            (Mood::Hung, _) | (Mood::Erratic, 0) => return None,
            (Mood::Refusing, _) if !request.is_action() => truth,
            (Mood::Refusing, _) | (_, 1..3) => Err(CallError::Refused(error())),
            (_, 3) => Err(CallError::Unreachable(error())),
            (_, 4) => Err(CallError::Unclear(error())),
            (_, 5) => Err(CallError::Lost(error())),
            (_, 6) => Ok(Vec::new()),
            (_, 7) => Ok(rows(request, 2)),
            (_, 8) => return Some((timeout, truth)),
            _ => truth,
        };
        Some((if rng.bool() { soon } else { late }, response))
    }
}

/// The true answer, and then perhaps another row.
fn rows(request: &Request, count: usize) -> Vec<Vec<Value>> {
    let Request { device, job, detail, .. } = *request;
    let both = |first: i64, step: i64| [first.into(), (first + step).into()];
    let values: [Value; 2] = match request.function.as_str() {
        "covers" => [covers(device, detail.unwrap()).into(), false.into()],
        "price" => both(price(device, detail.unwrap()), SURCHARGE),
        "shoot" => both(photo(device, job), 1),
        "page" => both(receipt(job), -1),
        _ => return Vec::new(),
    };
    values.into_iter().take(count).map(|value| vec![value]).collect()
}
