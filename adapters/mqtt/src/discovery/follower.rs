//! Listens to one discovered device: its availability, its state, and the changes that are events.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value as Tree;
use tokio::time::{Instant, sleep_until};
use transom_sdk::{Error, Found, Registry, Text, Value, excerpt};

use super::twin::{State, Twin};
use crate::availability::Availability;
use crate::client::{Message, Subscriber, SubscriberEvent};

/// How long retained messages get to follow a subscription, before their lack means anything.
const REPLAY: Duration = Duration::from_millis(200);
/// How long a bridge that has started takes to publish the states that it had cached.
const CACHE_REPLAY: Duration = Duration::from_secs(3);

/// What a message says of the property at this position.
type News = (usize, Tree);

pub struct Follower {
    name: Text,
    twin: Arc<Twin>,
    registry: Arc<dyn Registry>,
    availability: Availability,
    /// From when the link counts as up.
    linked_at: Option<Instant>,
    last_report: Instant,
    /// When a sensor with an off delay goes off.
    off_at: Option<Instant>,
    /// When the device's bridge was heard to start.
    bridge_start: Option<Instant>,
}

impl Follower {
    pub fn new(name: Text, twin: Twin, registry: Arc<dyn Registry>) -> Self {
        Self {
            name,
            availability: twin.device.availability.clone(),
            twin: twin.into(),
            registry,
            linked_at: None,
            last_report: Instant::now(),
            off_at: None,
            bridge_start: None,
        }
    }

    pub async fn run(mut self) {
        let mut subscriber = Subscriber::new(&self.twin.connection, self.twin.device.filters());
        loop {
            let now = Instant::now();
            self.judge_presence(now).await;
            let changes = [self.linked_at, self.expires_at()].into_iter().flatten();
            let due = changes.filter(|&time| time > now).chain(self.off_at).min();
            let wait = async {
                if let Some(due) = due { sleep_until(due).await } else { pending().await }
            };
            tokio::select! {
                event = subscriber.next() => match event {
                    SubscriberEvent::Message(message) => self.handle(&message).await,
                    SubscriberEvent::Ready => _ = self.linked_at.get_or_insert(Instant::now() + REPLAY),
                    SubscriberEvent::Problem(why) => self.report(why).await,
                    SubscriberEvent::Down(_) => {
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

    async fn handle(&mut self, message: &Message) {
        let (twin, now, is_live) = (self.twin.clone(), Instant::now(), !message.is_retained);
        self.availability.handle(message);
        if is_live && twin.device.bridge.as_ref().is_some_and(|it| it.matches(&message.topic)) {
            self.bridge_start = Some(now);
        }
        let (payload, mut news, mut is_on) =
            (String::from_utf8_lossy(&message.payload), vec![], false);
        let state = twin.entity_state();
        for (position, property) in twin.device.properties.iter().enumerate() {
            let report = property.report.as_ref().filter(|it| it.topic.matches(&message.topic));
            let Some(report) = report else { continue };
            match report.read(&payload, &state) {
                Ok(None) => {}
                Ok(Some(said)) => {
                    is_on |= report.obeys(&said, true);
                    news.push((position, said));
                }
                Err(why) => self.report(why).await,
            }
        }
        if news.is_empty() {
            return;
        }
        // Nobody knows how old a retained "on" is.
        let off_delay = twin.device.off_delay.filter(|_| is_on);
        self.off_at = off_delay.map(|delay| if is_live { now + delay } else { now });
        if is_live {
            self.last_report = now;
            // A live report is not kept waiting for the replay.
            self.linked_at = Some(self.linked_at.map_or(now, |time| time.min(now)));
            self.judge_presence(now).await;
        }
        self.update(&news, is_live).await;
    }

    async fn go_off(&mut self) {
        if self.off_at.take_if(|time| *time <= Instant::now()).is_some() {
            let offs =
                self.twin.device.properties.iter().enumerate().filter_map(|(position, it)| {
                    Some((position, it.report.as_ref()?.form.word_for(false)?.raw.clone()))
                });
            let is_live = self.twin.state.borrow().readings.iter().any(|it| it.reports > 0);
            self.update(&offs.collect::<Vec<_>>(), is_live).await;
        }
    }

    async fn update(&self, news: &[News], is_live: bool) {
        let Twin { device, needs, state, .. } = &*self.twin;
        let mut changed = Vec::new();
        state.send_modify(|state| changed = self.record(state, news, is_live));
        let now = state.borrow().clone();
        let has_changed =
            |name: &Text| device.property(name).is_some_and(|(it, _)| changed.contains(&it));
        for event in needs.events.iter().filter(|it| is_live && it.properties().any(has_changed)) {
            let (mut values, mut problems) = (Vec::new(), Vec::new());
            for slot in &event.outputs {
                let value = self.twin.value(slot, &now).unwrap_or(Ok(Value::Null));
                values.push(value.map_err(|why| problems.push(why)).unwrap_or_default());
            }
            problems.extend(self.twin.raise(&event.name, values).err());
            for why in problems {
                self.report(why).await;
            }
        }
    }

    /// Notes the readings, and gives the positions of those that are events. Devices repeat their
    /// whole state with each battery report, so only a change is one.
    fn record(&self, state: &mut State, news: &[News], is_live: bool) -> Vec<usize> {
        let is_cached = self.bridge_start.is_some_and(|time| time.elapsed() < CACHE_REPLAY);
        let (properties, mut changed) = (self.twin.device.properties.iter(), Vec::new());
        for (position, (property, reading)) in properties.zip(&mut state.readings).enumerate() {
            if property.is_momentary {
                reading.said = None;
            }
            let Some((_, said)) = news.iter().find(|(about, _)| *about == position) else {
                continue;
            };
            reading.reports += u64::from(is_live);
            let is_event = match reading.said.replace(said.clone()) {
                // A button is blanked after each press, so that the next is a change.
                _ if said == "" => false,
                Some(old) => old != *said,
                None => !said.is_null() && (property.is_momentary || !is_cached),
            };
            changed.extend(is_event.then_some(position));
        }
        changed
    }

    async fn report(&self, why: Error) {
        self.registry.report(Error::new(format!("{}: {why}", excerpt(&*self.name)))).await;
    }
}
