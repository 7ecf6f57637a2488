//! Listens to one discovered device: its availability, its state, and the changes that are events.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value as Tree;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};
use transom_sdk::{Error, Found, Registry, Text, Value, excerpt};

use super::device::{Device, bare};
use super::needs::Needs;
use super::twin::{Reading, State, Twin};
use crate::availability::Availability;
use crate::client::{Connection, Heard, Message, Tap};
use crate::topic::Filter;

/// How long retained messages get to follow a subscription, before their lack means anything.
const REPLAY: Duration = Duration::from_millis(200);
const MOST_EVENTS_WAITING: usize = 256;

pub struct Follower {
    name: Text,
    twin: Arc<Twin>,
    registry: Arc<dyn Registry>,
    events: mpsc::Sender<(Text, Vec<Value>)>,
    availability: Availability,
    /// From when the link counts as up.
    linked_at: Option<Instant>,
    last_report: Instant,
    /// When a sensor with an off delay goes off.
    off_at: Option<Instant>,
}

impl Follower {
    pub fn new(
        name: Text,
        device: Device,
        needs: Arc<Needs>,
        connection: Arc<Connection>,
        registry: Arc<dyn Registry>,
    ) -> Self {
        let (events, waiting) = mpsc::channel(MOST_EVENTS_WAITING);
        let readings = vec![Reading::default(); device.properties.len()];
        let state = watch::Sender::new(State { is_present: false, readings });
        let availability = device.availability.clone();
        let twin = Arc::new(Twin { device, needs, connection, state, events: waiting.into() });
        let last_report = Instant::now();
        Self {
            name,
            twin,
            registry,
            events,
            availability,
            linked_at: None,
            last_report,
            off_at: None,
        }
    }

    pub async fn run(mut self) {
        // They were checked when the device was fitted to the interface.
        let filters = self.twin.device.filters().unwrap_or_default();
        let mut tap = Tap::new(&self.twin.connection, filters);
        loop {
            let now = Instant::now();
            self.judge_presence(now).await;
            let changes = [self.linked_at, self.expires_at()].into_iter().flatten();
            let due = changes.filter(|&time| time > now).chain(self.off_at).min();
            let wait = async {
                if let Some(due) = due { sleep_until(due).await } else { pending().await }
            };
            tokio::select! {
                heard = tap.next() => match heard {
                    Heard::Message(message) => self.hear(&message).await,
                    Heard::Ready => _ = self.linked_at.get_or_insert(Instant::now() + REPLAY),
                    Heard::Problem(why) => self.report(why).await,
                    Heard::Down(_) => {
                        self.linked_at = None;
                        self.availability.forget_absence();
                    }
                },
                () = wait => self.go_off().await,
            }
        }
    }

    fn expires_at(&self) -> Option<Instant> {
        self.twin.device.expiry.map(|expiry| self.last_report + expiry)
    }

    async fn judge_presence(&self, now: Instant) {
        let is_present = self.linked_at.is_some_and(|time| time <= now)
            && self.expires_at().is_none_or(|time| now < time)
            && self.availability.is_available();
        let set =
            |state: &mut State| std::mem::replace(&mut state.is_present, is_present) != is_present;
        match (self.twin.state.send_if_modified(set), is_present) {
            (false, _) => {}
            (true, false) => self.registry.lost(&self.name).await,
            (true, true) => {
                let attributes = self.twin.device.attributes.clone();
                self.registry
                    .found(Found::new(self.name.clone(), attributes, self.twin.clone()))
                    .await;
            }
        }
    }

    async fn hear(&mut self, message: &Message) {
        self.availability.hear(message);
        let (twin, payload) = (self.twin.clone(), String::from_utf8_lossy(&message.payload));
        let mut news = Vec::new();
        for (position, property) in twin.device.properties.iter().enumerate() {
            let Some(report) = &property.report else { continue };
            if !report.topic.parse().is_ok_and(|it: Filter| it.matches(&message.topic)) {
                continue;
            }
            match report.read(&payload) {
                Ok(said) => news.extend(said.map(|said| (position, said))),
                Err(why) => self.report(why).await,
            }
        }
        if !message.is_retained && !news.is_empty() {
            let now = Instant::now();
            self.last_report = now;
            self.off_at = twin.device.off_delay.map(|delay| now + delay);
            // A live report is not kept waiting for the replay.
            self.linked_at = Some(self.linked_at.map_or(now, |time| time.min(now)));
            self.judge_presence(now).await;
        } else if !news.is_empty() {
            self.off_at = twin.device.off_delay.map(|_| Instant::now());
        }
        self.update(news, !message.is_retained).await;
    }

    async fn go_off(&mut self) {
        if self.off_at.take_if(|time| *time <= Instant::now()).is_some() {
            let reports = self.twin.device.properties.iter().map(|it| it.report.as_ref());
            let offs = reports.enumerate().filter_map(|(position, report)| {
                report?.words.as_ref().map(|[_, off]| (position, bare(off).into()))
            });
            let is_live = self.twin.state.borrow().readings.iter().any(|it| it.reports > 0);
            self.update(offs.collect(), is_live).await;
        }
    }

    /// Devices repeat their whole state with each battery report, so only a change is an event.
    async fn update(&self, news: Vec<(usize, Tree)>, is_live: bool) {
        let Twin { device, needs, state, .. } = &*self.twin;
        let (mut now, mut changed) = (state.borrow().clone(), Vec::new());
        for (position, (property, reading)) in
            device.properties.iter().zip(&mut now.readings).enumerate()
        {
            if property.is_momentary {
                reading.said = None;
            }
            let Some((_, said)) = news.iter().find(|(about, _)| *about == position) else {
                continue;
            };
            let is_blank = said.is_null() || said == "";
            if reading.said.as_ref().map_or(!is_blank, |old| old != said) {
                changed.push(position);
            }
            *reading =
                Reading { said: Some(said.clone()), reports: reading.reports + u64::from(is_live) };
        }
        state.send_replace(now.clone());
        let has_changed =
            |name: &Text| device.property(name).is_some_and(|(it, _)| changed.contains(&it));
        let is_news = is_live && now.is_present;
        for event in
            needs.events.iter().filter(|event| is_news && event.properties().any(has_changed))
        {
            let mut values = Vec::new();
            for slot in &event.outputs {
                let value = self.twin.value(slot, &now).unwrap_or(Ok(Value::Null));
                if let Err(why) = &value {
                    self.report(why.clone()).await;
                }
                values.push(value.unwrap_or_default());
            }
            if self.events.try_send((event.name.clone(), values)).is_err() {
                self.report(Error::new(format!("dropped a `{}`, as too many wait", event.name)))
                    .await;
            }
        }
    }

    async fn report(&self, why: Error) {
        self.registry.report(Error::new(format!("{}: {why}", excerpt(&*self.name)))).await;
    }
}
