//! The operations of a pull-point subscription, and the notifications that it gives. No I/O.

use std::time::Duration;

use roxmltree::Node;

use crate::operation::{EVENTS, Operation, Reference};
use crate::soap::{ADDRESSING, all, children, escape, find, text};

const NOTIFICATION: &str = "http://docs.oasis-open.org/wsn/b-2";
const MANAGER: &str = "http://docs.oasis-open.org/wsn/bw-2/SubscriptionManager";
const MESSAGES_PER_PULL: &str = "100";

/// In seconds, since some cameras read any number as such.
fn duration(length: Duration) -> String {
    format!("PT{}S", length.as_secs())
}

pub fn subscribe(service: &str, lease: Duration) -> Operation<Reference> {
    let action = format!("{EVENTS}/EventPortType/CreatePullPointSubscriptionRequest");
    Operation::new(EVENTS, "CreatePullPointSubscription", Reference::read)
        .with("InitialTerminationTime", &duration(lease))
        .addressed(action, &Reference { address: service.into(), parameters: String::new() })
}

impl Reference {
    fn read(answer: Node) -> Option<Self> {
        let reference = find(answer, "SubscriptionReference")?;
        let parameters = find(reference, "ReferenceParameters").into_iter();
        let parameters =
            parameters.flat_map(|it| it.children()).filter(Node::is_element).map(|it| {
                let (name, value) = (it.tag_name().name(), escape(it.text().unwrap_or_default()));
                let namespace = escape(it.tag_name().namespace().unwrap_or_default());
                format!(
                    "<{name} xmlns=\"{namespace}\" xmlns:a=\"{ADDRESSING}\" \
                 a:IsReferenceParameter=\"true\">{value}</{name}>"
                )
            });
        Some(Self { address: text(reference, "Address")?.into(), parameters: parameters.collect() })
    }

    pub fn pull(&self, wait: Duration) -> Operation<Vec<Notification>> {
        let read = |answer: Node| {
            Some(children(answer, "NotificationMessage").filter_map(Notification::read).collect())
        };
        let mut pull = Operation::new(EVENTS, "PullMessages", read)
            .with("Timeout", &duration(wait))
            .with("MessageLimit", MESSAGES_PER_PULL)
            .addressed(format!("{EVENTS}/PullPointSubscription/PullMessagesRequest"), self);
        pull.wait = wait;
        pull
    }

    pub fn renew(&self, lease: Duration) -> Operation<()> {
        Operation::new(NOTIFICATION, "Renew", |_| Some(()))
            .with("TerminationTime", &duration(lease))
            .addressed(format!("{MANAGER}/RenewRequest"), self)
    }

    pub fn end(&self) -> Operation<()> {
        Operation::new(NOTIFICATION, "Unsubscribe", |_| Some(()))
            .addressed(format!("{MANAGER}/UnsubscribeRequest"), self)
    }
}

/// What a notification says of its state: ONVIF's `PropertyOperation`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Change {
    /// The state as it was when the subscription began.
    Initialized,
    Changed,
    Deleted,
}

/// Its time is left out, since cameras' clocks cannot be believed.
#[derive(Debug, Clone, PartialEq)]
pub struct Notification {
    pub topic: String,
    pub change: Change,
    /// The names and values that say which input or rule it is about.
    pub source: Vec<(String, String)>,
    pub data: Vec<(String, String)>,
}

impl Notification {
    fn read(node: Node) -> Option<Self> {
        let items = |part| {
            let items = find(node, part).into_iter().flat_map(|part| all(part, "SimpleItem"));
            items
                .filter_map(|it| {
                    Some((it.attribute("Name")?.into(), it.attribute("Value")?.into()))
                })
                .collect()
        };
        let change = match all(node, "Message").find_map(|it| it.attribute("PropertyOperation")) {
            Some("Initialized") => Change::Initialized,
            Some("Deleted") => Change::Deleted,
            _ => Change::Changed,
        };
        let topic = plain_topic(text(node, "Topic")?);
        Some(Self { topic, change, source: items("Source"), data: items("Data") })
    }
}

/// A topic without namespace prefixes, or the `/` or `//.` that some cameras end it with.
pub fn plain_topic(topic: &str) -> String {
    let steps = topic.split('/').filter_map(|step| step.trim().rsplit(':').next());
    steps.filter(|step| !["", "."].contains(step)).collect::<Vec<_>>().join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn topics_lose_their_prefixes_and_tails() {
        for topic in ["tns1:Device/axis:IO/Port", " tns1:Device/IO/Port//.", "Device/IO/Port/"] {
            assert_eq!(plain_topic(topic), "Device/IO/Port");
        }
    }
}
