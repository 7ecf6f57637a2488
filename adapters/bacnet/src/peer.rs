//! What is known of one device, which all statements share.

use std::time::Duration;

use bacnet_services::cov::COVNotificationRequest;
use bacnet_types::primitives::ObjectIdentifier;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use transom_sdk::Error;

use crate::batch::{BatchSize, MAX_APDU};
use crate::frame::Route;
use crate::property::{self, Property, Sample};

/// An I-Am this soon after a Who-Is is its answer. Any other may be a device that has started.
const ANSWER_PERIOD: Duration = Duration::from_secs(3);
const FIRST_SEARCH_PAUSE: Duration = Duration::from_millis(500);
/// Every device on the site must attend to a broadcast, so they are rare.
const MAX_SEARCH_PAUSE: Duration = Duration::from_secs(60);

/// What a device's properties were at one time.
pub struct Samples {
    pub device: ObjectIdentifier,
    pub at: Instant,
    pub values: Vec<(Property, Sample)>,
}

/// A device answers, and perhaps a second one with its number does, at this route.
pub type Presence = Result<Option<Route>, Error>;

pub struct Peer {
    pub id: ObjectIdentifier,
    /// Held through each request, as many devices have one buffer. It has the last invoke id.
    pub turn: tokio::sync::Mutex<u8>,
    /// Held through each check of its presence. It has the last one's end and outcome.
    pub check: tokio::sync::Mutex<Option<(Instant, Presence)>>,
    pub batch: Mutex<BatchSize>,
    /// Changes when the device may have started anew, and so forgotten what it was told.
    pub starts: watch::Sender<()>,
    location: Mutex<Location>,
    listeners: Mutex<Vec<mpsc::Sender<Samples>>>,
}

#[derive(Default)]
struct Location {
    route: Option<Route>,
    /// Another route from which its number was announced: it has moved, or has a double.
    other: Option<Route>,
    max_apdu: Option<usize>,
    is_silent: bool,
    /// When it was last sent a Who-Is, and how many of the latest ones it has yet to answer.
    asked: Option<(Instant, u32)>,
    /// When it was last searched for, and the pause before the next search.
    searched: Option<(Instant, Duration)>,
}

impl Location {
    fn answers_owed(&self) -> u32 {
        self.asked.filter(|(at, _)| at.elapsed() < ANSWER_PERIOD).map_or(0, |(_, owed)| owed)
    }
}

impl Peer {
    pub fn new(id: ObjectIdentifier) -> Self {
        let (turn, check, batch, starts, location, listeners) = Default::default();
        Self { id, turn, check, batch, starts, location, listeners }
    }

    pub fn route(&self) -> Option<Route> {
        self.location.lock().route.clone()
    }

    pub fn other_route(&self) -> Option<Route> {
        self.location.lock().other.clone()
    }

    pub fn max_apdu(&self) -> usize {
        self.location.lock().max_apdu.unwrap_or(MAX_APDU.into())
    }

    /// Someone has sent a Who-Is that it should answer.
    pub fn was_asked(&self) {
        let mut location = self.location.lock();
        location.asked = Some((Instant::now(), location.answers_owed().saturating_add(1)));
    }

    /// Takes in its I-Am.
    pub fn announced(&self, route: Route, max_apdu: usize) {
        let mut location = self.location.lock();
        let is_answer = location.answers_owed() > 0;
        location.asked.iter_mut().for_each(|(_, owed)| *owed = owed.saturating_sub(1));
        let is_new = location.route.as_ref() != Some(&route);
        let is_news = location.is_silent || !is_answer;
        if is_new && location.route.is_some() && !location.is_silent {
            if location.other.replace(route) == location.other {
                return;
            }
        } else {
            (location.route, location.max_apdu) = (Some(route), Some(max_apdu));
            location.is_silent = false;
        }
        if is_new || is_news {
            self.starts.send_replace(());
        }
    }

    /// It has answered at `route`, and so has `rival`, if there is one.
    pub fn answered(&self, route: Route, rival: Option<Route>, probed: Option<&Route>) {
        let mut location = self.location.lock();
        if location.other.as_ref() == probed {
            location.other = rival;
        }
        (location.route, location.is_silent, location.searched) = (Some(route), false, None);
    }

    /// It has not answered, so an I-Am from anywhere is believed.
    pub fn fell_silent(&self) {
        self.location.lock().is_silent = true;
    }

    /// Whether it is time for another Who-Is. If so, that counts as sent.
    pub fn take_search(&self) -> bool {
        let searched = &mut self.location.lock().searched;
        let pause = match *searched {
            Some((at, pause)) if at.elapsed() < pause => return false,
            Some((_, pause)) => MAX_SEARCH_PAUSE.min(pause * 2),
            None => FIRST_SEARCH_PAUSE,
        };
        *searched = Some((Instant::now(), pause));
        true
    }

    /// Sends its notifications to `listener`, for as long as that is open.
    pub fn listen(&self, listener: mpsc::Sender<Samples>) {
        let mut listeners = self.listeners.lock();
        listeners.retain(|it| !it.is_closed());
        listeners.push(listener);
    }

    /// A listener that is far behind misses a notification, and has the value at its next poll.
    pub fn notify(&self, notification: &COVNotificationRequest) {
        let (object, at) = (notification.monitored_object_identifier, Instant::now());
        for listener in self.listeners.lock().iter() {
            let values = notification.list_of_values.iter().map(|it| {
                let (id, index) = (it.property_identifier, it.property_array_index);
                (Property { object, id, index }, property::decode(&it.value))
            });
            _ = listener.try_send(Samples { device: self.id, at, values: values.collect() });
        }
    }
}
