//! Messages on a few topics, read one by one: how services and discoveries listen.

use std::sync::Arc;

use bytes::Bytes;
use rumqttc_v5::{Publish, QoS};
use tokio::sync::{mpsc, watch};
use transom_sdk::{Error, excerpt};

use super::{Arrival, Connection, Kind, Listener, Listening, Recipient, State};
use crate::topic::Filter;

/// How many messages wait in a subscriber before the connection waits for it.
const CAPACITY: usize = 16;

pub enum SubscriberEvent {
    Message(Message),
    /// The broker has granted every filter, as it does again on each new link.
    Ready,
    /// A filter was refused, or a message was dropped.
    Problem(Error),
    /// There is no link.
    Down(Error),
}

pub struct Message {
    pub topic: String,
    pub payload: Bytes,
    pub is_retained: bool,
    pub correlation: Option<Bytes>,
}

enum Notice {
    Granted(usize),
    Problem(Error),
}

pub struct Subscriber {
    state: watch::Receiver<State>,
    messages: mpsc::Receiver<Message>,
    notices: mpsc::Receiver<Notice>,
    is_granted: Vec<bool>,
    _filters: Vec<Listening>,
}

impl Subscriber {
    /// Receives each message once, however many of `filters` it matches, retained ones included.
    pub fn new(connection: &Arc<Connection>, filters: impl IntoIterator<Item = Filter>) -> Self {
        Self::with_qos(connection, filters, QoS::AtLeastOnce)
    }

    pub fn with_qos(
        connection: &Arc<Connection>,
        filters: impl IntoIterator<Item = Filter>,
        qos: QoS,
    ) -> Self {
        let mut distinct = Vec::new();
        for filter in filters {
            if !distinct.contains(&filter) {
                distinct.push(filter);
            }
        }
        let (message_sender, messages) = mpsc::channel(CAPACITY);
        let (notice_sender, notices) = mpsc::channel(CAPACITY + 2 * distinct.len());
        let all: Arc<[Filter]> = distinct.into();
        let filters = all.iter().enumerate().map(|(number, filter)| {
            let (messages, notices) = (message_sender.clone(), notice_sender.clone());
            let recipient =
                Arc::new(SubscriberRecipient { all: all.clone(), number, messages, notices });
            connection.listen(Listener::new(filter.clone(), qos, recipient).with_retained(true))
        });
        let mut state = connection.state();
        state.mark_changed();
        Self {
            state,
            messages,
            notices,
            is_granted: vec![false; all.len()],
            _filters: filters.collect(),
        }
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> SubscriberEvent {
        loop {
            tokio::select! {
                biased;
                Some(notice) = self.notices.recv() => match notice {
                    Notice::Problem(why) => return SubscriberEvent::Problem(why),
                    Notice::Granted(number) => {
                        self.is_granted.get_mut(number).into_iter().for_each(|it| *it = true);
                        if !self.is_granted.contains(&false) {
                            return SubscriberEvent::Ready;
                        }
                    }
                },
                Some(message) = self.messages.recv() => return SubscriberEvent::Message(message),
                Ok(()) = self.state.changed() => match &*self.state.borrow_and_update() {
                    State::Up if self.is_granted.is_empty() => return SubscriberEvent::Ready,
                    State::Down(why) => {
                        self.is_granted.fill(false);
                        return SubscriberEvent::Down(why.clone());
                    }
                    _ => {}
                },
                else => std::future::pending().await,
            }
        }
    }
}

/// Feeds a subscriber from one of its filters.
struct SubscriberRecipient {
    all: Arc<[Filter]>,
    number: usize,
    messages: mpsc::Sender<Message>,
    notices: mpsc::Sender<Notice>,
}

#[transom_sdk::async_trait]
impl Recipient for SubscriberRecipient {
    fn subscribed(&self, outcome: Result<(), Error>) {
        let notice = outcome.map_or_else(Notice::Problem, |()| Notice::Granted(self.number));
        _ = self.notices.try_send(notice);
    }

    fn dropped(&self, topic: &str, why: &str) {
        let problem = Error::new(format!("dropped a message on {}: {why}", excerpt(topic)));
        _ = self.notices.try_send(Notice::Problem(problem));
    }

    async fn receive(&self, topic: &str, message: &Publish, arrival: Arrival) {
        let mut earlier = self.all.iter().take(self.number);
        let is_news = matches!(arrival.kind, Kind::Live | Kind::Replay);
        if !is_news || earlier.any(|filter| filter.matches(topic)) {
            return;
        }
        let correlation = message.properties.as_ref().and_then(|it| it.correlation_data.clone());
        let (topic, payload) = (topic.to_owned(), message.payload.clone());
        _ = self
            .messages
            .send(Message { topic, payload, is_retained: message.retain, correlation })
            .await;
    }
}
