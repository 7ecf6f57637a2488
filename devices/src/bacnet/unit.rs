//! One controller's answers to requests, and its notifications.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;
use std::time::{Duration, Instant};

use super::objects::{Objects, PRESENT_VALUE, Refusal, STATUS_FLAGS};
use super::quirk::BacnetQuirk as Quirk;
use super::tags::{Datum, Reader, Writer};

const SUBSCRIBE_COV: u8 = 5;
const READ_PROPERTY: u8 = 12;
const READ_MULTIPLE: u8 = 14;
const WRITE_PROPERTY: u8 = 15;
const MAX_SUBSCRIPTIONS: usize = 4096;
const NO_SPACE: Refusal = (3, 19);
/// How long a controller with one buffer takes over a request.
pub const BUSY_TIME: Duration = Duration::from_millis(20);

pub struct Unit {
    pub objects: Objects,
    /// Its address on the network behind the router, if there is one.
    pub mac: u8,
    /// By subscriber, its process and the object.
    pub subscriptions: BTreeMap<(SocketAddrV4, u32, u32), Subscription>,
    pub writes: usize,
    /// How many requests came while it was busy.
    pub unheard: usize,
    max_apdu: u32,
    busy_until: Option<Instant>,
}

pub struct Subscription {
    until: Option<Instant>,
    told: Option<[Datum; 2]>,
}

enum Answer {
    Done,
    Data(Writer),
    Silence,
    UnknownService,
}

impl Unit {
    pub fn new(objects: Objects, mac: u8, max_apdu: u32) -> Self {
        let (subscriptions, writes, unheard, busy_until) = Default::default();
        Self { objects, mac, subscriptions, writes, unheard, max_apdu, busy_until }
    }

    pub fn i_am(&self) -> Vec<u8> {
        let mut apdu = Writer(vec![0x10, 0]);
        apdu.datum(&Datum::Object(self.objects.device)).datum(&Datum::Unsigned(self.max_apdu));
        // No segmentation, and the vendor number that is kept for examples.
        apdu.datum(&Datum::Enumerated(3)).datum(&Datum::Unsigned(555));
        apdu.0
    }

    /// Whether a Who-Is with these parameters is for it.
    pub fn is_asked(&self, parameters: &[u8]) -> bool {
        let mut limits = Reader(parameters);
        let range = limits.number(0).zip(limits.number(1));
        range.is_none_or(|(low, high)| (low..=high).contains(&self.objects.instance()))
    }

    /// The answer to a confirmed request.
    pub fn answer(&mut self, apdu: &[u8], from: SocketAddrV4, quirks: &[Quirk]) -> Option<Vec<u8>> {
        let (&[_, _, invoke, service], parameters) = apdu.split_first_chunk()?;
        if quirks.contains(&Quirk::OneBuffer) {
            if self.busy_until.is_some_and(|until| Instant::now() < until) {
                self.unheard += 1;
                return None;
            }
            self.busy_until = Some(Instant::now() + BUSY_TIME);
        }
        let (mut request, has) = (Reader(parameters), |quirk| quirks.contains(&quirk));
        let answer = match service {
            READ_MULTIPLE | SUBSCRIBE_COV if has(Quirk::Silent) => Some(Ok(Answer::Silence)),
            READ_PROPERTY => self.read(&mut request, quirks),
            READ_MULTIPLE if !has(Quirk::NoMultiple) => self.read_multiple(&mut request, quirks),
            WRITE_PROPERTY => self.write(&mut request, quirks),
            SUBSCRIBE_COV if !has(Quirk::NoCov) => self.subscribe(&mut request, from, quirks),
            _ => Some(Ok(Answer::UnknownService)),
        };
        let room = if has(Quirk::SmallBuffer) { 128 } else { self.max_apdu as usize };
        Some(match answer {
            None => vec![0x60, invoke, 4],
            Some(Ok(Answer::Silence)) => return None,
            Some(Ok(Answer::UnknownService)) => vec![0x60, invoke, 9],
            Some(Ok(Answer::Done)) => vec![0x20, invoke, service],
            Some(Ok(Answer::Data(data))) if data.0.len() + 3 > room => vec![0x71, invoke, 4],
            Some(Ok(Answer::Data(data))) => [vec![0x30, invoke, service], data.0].concat(),
            Some(Err((class, code))) => {
                let mut error = Writer(vec![0x50, invoke, service]);
                error.datum(&Datum::Enumerated(class)).datum(&Datum::Enumerated(code));
                error.0
            }
        })
    }

    fn read(&self, request: &mut Reader, quirks: &[Quirk]) -> Option<Result<Answer, Refusal>> {
        let asked @ (object, property, index) =
            (request.number(0)?, request.number(1)?, request.number(2));
        Some(self.objects.read(asked, quirks.contains(&Quirk::Latin1)).map(|values| {
            let mut answer = Writer::default();
            answer.object(0, object).number(1, property);
            index
                .into_iter()
                .fold(&mut answer, |it, index| it.number(2, index))
                .enclosed(3, &values);
            Answer::Data(answer)
        }))
    }

    fn read_multiple(
        &self,
        request: &mut Reader,
        quirks: &[Quirk],
    ) -> Option<Result<Answer, Refusal>> {
        let mut answer = Writer::default();
        while !request.0.is_empty() {
            let object = request.number(0)?;
            request.open(1)?;
            answer.object(0, object).open(1);
            while request.close(1).is_none() {
                let (property, index) = (request.number(0)?, request.number(1));
                index.into_iter().fold(answer.number(2, property), |it, index| it.number(3, index));
                match self.objects.read((object, property, index), quirks.contains(&Quirk::Latin1))
                {
                    Ok(values) => answer.enclosed(4, &values),
                    Err(why) if quirks.contains(&Quirk::AllOrNothing) => return Some(Err(why)),
                    Err((class, code)) => answer.enclosed(5, &[class, code].map(Datum::Enumerated)),
                };
            }
            answer.close(1);
        }
        Some(Ok(Answer::Data(answer)))
    }

    fn write(&mut self, request: &mut Reader, quirks: &[Quirk]) -> Option<Result<Answer, Refusal>> {
        let place = (request.number(0)?, request.number(1)?);
        let (_, value, _) = (request.open(3)?, request.datum()?, request.close(3)?);
        self.writes += 1;
        if quirks.contains(&Quirk::IgnoresWrites) {
            return Some(Ok(Answer::Done));
        }
        let written = self.objects.write(place, value, request.number(4).unwrap_or(16));
        let answer = if quirks.contains(&Quirk::LostAcks) { Answer::Silence } else { Answer::Done };
        Some(written.map(|()| answer))
    }

    fn subscribe(
        &mut self,
        request: &mut Reader,
        from: SocketAddrV4,
        quirks: &[Quirk],
    ) -> Option<Result<Answer, Refusal>> {
        let key @ (.., object) = (from, request.number(0)?, request.number(1)?);
        let (is_confirmed, lifetime) = (request.number(2), request.number(3));
        self.subscriptions.remove(&key);
        let room = if quirks.contains(&Quirk::FewSubscriptions) { 2 } else { MAX_SUBSCRIPTIONS };
        if let Err(why) = self.objects.state(object) {
            return Some(Err(why));
        } else if is_confirmed.is_some() && self.subscriptions.len() >= room {
            return Some(Err(NO_SPACE));
        } else if is_confirmed.is_some() {
            let lifetime = lifetime.filter(|it| *it > 0).map(|it| Duration::from_secs(it.into()));
            let until = lifetime.map(|lifetime| Instant::now() + lifetime);
            self.subscriptions.insert(key, Subscription { until, told: None });
        }
        Some(Ok(Answer::Done))
    }

    /// A notification for each subscription that is new, or whose point has changed.
    pub fn notifications(&mut self, quirks: &[Quirk]) -> Vec<(SocketAddrV4, Vec<u8>)> {
        let (now, mut notifications) = (Instant::now(), Vec::new());
        self.subscriptions.retain(|_, it| it.until.is_none_or(|until| now < until));
        for (&(to, process, object), subscription) in &mut self.subscriptions {
            let Ok(state) = self.objects.state(object) else { continue };
            let is_mute = quirks.contains(&Quirk::MuteCov);
            if subscription.told.as_ref().is_some_and(|told| *told == state || is_mute) {
                continue;
            }
            let remaining = subscription.until.map_or(0, |until| (until - now).as_secs() as u32);
            let mut apdu = Writer(vec![0x10, 2]);
            apdu.number(0, process).object(1, self.objects.device).object(2, object);
            apdu.number(3, remaining).open(4).number(0, PRESENT_VALUE).enclosed(2, &state[..1]);
            apdu.number(0, STATUS_FLAGS).enclosed(2, &state[1..]).close(4);
            notifications.push((to, apdu.0));
            subscription.told = Some(state);
        }
        notifications
    }
}
