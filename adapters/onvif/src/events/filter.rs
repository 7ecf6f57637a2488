//! Turns a camera's notifications into the events of an interface. It does no I/O.
//!
//! Cameras repeat a state for as long as it lasts, tell one motion under two topics, and tell every
//! state anew to each subscription. An event is raised once for all of that.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use transom_sdk::{Event, Field, Interface, OptionError, Options, Text, Value, Zone};

use super::message::{Change, Notification, plain_topic};

/// The events that need no option `topic`.
const KNOWN: [(&str, &[&str]); 9] = [
    (
        "motion",
        &[
            "VideoSource/MotionAlarm",
            "RuleEngine/CellMotionDetector/Motion",
            "RuleEngine/MotionRegionDetector/Motion",
        ],
    ),
    ("person", &["RuleEngine/PeopleDetector/People", "RuleEngine/MyRuleDetector/PeopleDetect"]),
    ("vehicle", &["RuleEngine/MyRuleDetector/VehicleDetect"]),
    ("intrusion", &["RuleEngine/FieldDetector/ObjectsInside"]),
    ("crossing", &["RuleEngine/LineDetector/Crossed"]),
    ("tampered", &["VideoSource/GlobalSceneChange", "RuleEngine/TamperDetector/Tamper"]),
    ("sound", &["AudioAnalytics/Audio/DetectedSound"]),
    ("doorbell", &["RuleEngine/MyRuleDetector/Visitor"]),
    ("input", &["Device/Trigger/DigitalInput"]),
];
/// The field by which an event asks for ends as well as starts.
const ACTIVE: &str = "active";
/// Some cameras never tell an end. So a start that comes after this much silence is a new one.
const REPEAT_GAP: Duration = Duration::from_secs(10);
/// Starts under two topics that are this close are one.
const SAME_START: Duration = Duration::from_secs(2);
/// How long after the first subscription the states from before it may arrive.
const INITIAL_STATES: Duration = Duration::from_secs(5);
const MOST_STATES: usize = 1024;

/// The topics of each event of an interface that has any.
pub struct Bindings {
    events: Vec<(Event, Vec<String>)>,
    zone: Zone,
}

impl Bindings {
    pub fn new(interface: &Interface, options: &mut Options) -> Result<Self, OptionError> {
        let mut events = Vec::new();
        for event in &interface.events {
            let given = options.parsed_with(&Options::key(&event.name, "topic"), |list| {
                let topics: Vec<_> = list.split(',').map(plain_topic).collect();
                let is_valid = topics.iter().all(|topic| !topic.is_empty());
                is_valid.then_some(topics).ok_or("expected topics such as 'Device/Trigger/Relay'")
            })?;
            let known = KNOWN.iter().find(|(name, _)| name.eq_ignore_ascii_case(&event.name));
            let known = known.map(|(_, topics)| topics.iter().map(|&it| it.into()).collect());
            events.extend(given.or(known).map(|topics| (event.clone(), topics)));
        }
        Ok(Self { events, zone: options.zone().clone() })
    }

    /// A field is `active`, `topic`, `source`, or an item of the notification. What does not fit
    /// its type is NULL.
    fn values(&self, event: &Event, notification: &Notification, is_active: bool) -> Vec<Value> {
        let Notification { topic, source, data, .. } = notification;
        let value = |field: &Field| {
            let is = |name: &str| field.name.eq_ignore_ascii_case(name);
            let value = match data.iter().chain(source).find(|(name, _)| is(name)) {
                _ if is(ACTIVE) => is_active.into(),
                Some((_, value)) => value.as_str().into(),
                None if is("topic") => topic.as_str().into(),
                None if is("source") => {
                    source.first().map_or(Value::Null, |it| it.1.as_str().into())
                }
                None => Value::Null,
            };
            value.convert(field.ty, &self.zone).unwrap_or_default()
        };
        event.fields.iter().map(value).collect()
    }
}

/// One camera's events. It outlasts subscriptions.
pub struct Filter {
    bindings: Arc<Bindings>,
    /// Until when an initial state is one from before the first subscription.
    old_until: Option<Instant>,
    active: HashMap<Key, State>,
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    event: Text,
    topic: String,
    source: Vec<(String, String)>,
}

struct State {
    started: Instant,
    heard: Instant,
    /// Whether another topic told of the same start first.
    is_echo: bool,
}

impl Filter {
    pub fn new(bindings: Arc<Bindings>) -> Self {
        Self { bindings, old_until: None, active: HashMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.bindings.events.is_empty()
    }

    pub fn subscribed(&mut self, now: Instant) {
        self.old_until = Some(self.old_until.map_or(now + INITIAL_STATES, |_| now));
    }

    /// The events that `notification` raises, each with its name and values.
    pub fn events(&mut self, notification: &Notification, now: Instant) -> Vec<(Text, Vec<Value>)> {
        let Notification { topic, change, source, .. } = notification;
        let (bindings, mut raised) = (self.bindings.clone(), Vec::new());
        let state = if *change == Change::Deleted { Some(false) } else { state_in(notification) };
        for (event, topics) in &bindings.events {
            if !topics.iter().any(|wanted| is_under(topic, wanted)) {
                continue;
            }
            let key =
                Key { event: event.name.clone(), topic: topic.clone(), source: source.clone() };
            let wants_ends = event.fields.iter().any(|it| it.name.eq_ignore_ascii_case(ACTIVE));
            let is_news = match state {
                Some(true) => self.start(key, *change, now),
                Some(false) => self.active.remove(&key).is_some_and(|it| !it.is_echo) && wants_ends,
                None => *change == Change::Changed,
            };
            if is_news {
                let values = bindings.values(event, notification, state.unwrap_or(true));
                raised.push((event.name.clone(), values));
            }
        }
        raised
    }

    /// Notes that a state is active, and tells whether that is a start.
    fn start(&mut self, key: Key, change: Change, now: Instant) -> bool {
        if let Some(state) = self.active.get_mut(&key)
            && (change == Change::Initialized || now < state.heard + REPEAT_GAP)
        {
            state.heard = now;
            return false;
        }
        let is_echo = self.active.iter().any(|(other, state)| {
            (other.event == key.event && other.topic != key.topic)
                && (!state.is_echo && now < state.started + SAME_START)
        });
        if self.active.len() >= MOST_STATES {
            self.active.clear();
        }
        self.active.insert(key, State { started: now, heard: now, is_echo });
        // What was active before the gateway started may have been acted on already.
        let is_old = change == Change::Initialized && self.old_until.is_none_or(|end| now < end);
        !is_echo && !is_old
    }
}

fn is_under(topic: &str, wanted: &str) -> bool {
    topic.split_at_checked(wanted.len()).is_some_and(|(start, rest)| {
        start.eq_ignore_ascii_case(wanted) && (rest.is_empty() || rest.starts_with('/'))
    })
}

/// Whether the notification's state is active, if it has one. A line that is crossed has none.
fn state_in(notification: &Notification) -> Option<bool> {
    notification.data.iter().find_map(|(name, value)| {
        let name = name.to_ascii_lowercase();
        let is_flag = name.starts_with("is") || name.ends_with("state") || name == ACTIVE;
        match value.trim().to_ascii_lowercase().as_str() {
            "true" | "active" => Some(true),
            "false" | "inactive" => Some(false),
            digit @ ("0" | "1") if is_flag => Some(digit == "1"),
            _ => None,
        }
    })
}

#[cfg(test)]
mod tests {
    use transom_sdk::Type;
    use transom_sdk::testing::configure;

    use super::*;
    use Change::{Changed, Initialized};

    const CELL: &str = "RuleEngine/CellMotionDetector/Motion";
    const ALARM: &str = "VideoSource/MotionAlarm";

    /// What is raised by notifications, each of a second, a topic, a source and `Name=value`.
    fn raised(fields: &[(&str, Type)], told: &[(u64, Change, &str, &str, &str)]) -> Vec<String> {
        let fields: Vec<_> = fields.iter().map(|&(name, ty)| Field::new(name, ty)).collect();
        let events = ["Motion", "crossing", "relay"].map(|name| Event::new(name, fields.clone()));
        let interface = Interface::new("camera", Vec::new(), events.into());
        let options = [("relay.topic", "tns1:Device/Trigger")];
        let bindings = configure(&options, |options| Bindings::new(&interface, options)).unwrap();
        let (mut filter, start) = (Filter::new(bindings.into()), Instant::now());
        filter.subscribed(start);
        let mut raised = Vec::new();
        for &(second, change, topic, source, item) in told {
            let (name, value) = item.split_once('=').unwrap();
            let (source, data) = ([("Rule".into(), source.into())], [(name.into(), value.into())]);
            let notification = Notification {
                topic: topic.into(),
                change,
                source: source.into(),
                data: data.into(),
            };
            for (name, values) in filter.events(&notification, start + Duration::from_secs(second))
            {
                let values: String = values.iter().map(|it| format!(" {it}")).collect();
                raised.push(format!("{second} {name}{values}"));
            }
        }
        raised
    }

    #[test]
    fn one_motion_is_one_event_however_often_it_is_told() {
        let told = [
            (10, Changed, CELL, "a", "IsMotion=true"),
            (10, Changed, ALARM, "v", "State=1"),
            (15, Changed, CELL, "a", "IsMotion=True"),
            (60, Initialized, CELL, "a", "IsMotion=true"),
            (70, Changed, ALARM, "v", "State=0"),
            (70, Changed, CELL, "a", "IsMotion=false"),
            (71, Changed, CELL, "a", "IsMotion=false"),
            (72, Changed, CELL, "a", "IsMotion=true"),
        ];
        assert_eq!(raised(&[], &told), ["10 Motion", "72 Motion"]);
        let with_ends = ["10 Motion true", "70 Motion false", "72 Motion true"];
        assert_eq!(raised(&[("active", Type::Boolean)], &told), with_ends);
    }

    #[test]
    fn no_start_is_lost_but_one_from_before_the_gateway() {
        let told = [
            (0, Initialized, CELL, "old", "IsMotion=true"),
            (10, Changed, CELL, "endless", "IsMotion=true"),
            (10, Changed, CELL, "beside", "IsMotion=true"),
            (30, Changed, CELL, "endless", "IsMotion=true"),
            (40, Initialized, CELL, "unsubscribed", "IsMotion=true"),
        ];
        assert_eq!(
            raised(&[("source", Type::Text)], &told),
            [
                "10 Motion endless",
                "10 Motion beside",
                "30 Motion endless",
                "40 Motion unsubscribed"
            ]
        );
    }

    #[test]
    fn any_topic_and_item_can_be_named() {
        let line = "RuleEngine/LineDetector/Crossed";
        let told = [
            (0, Initialized, line, "a", "ObjectId=0"),
            (1, Changed, line, "a", "ObjectId=1"),
            (1, Changed, line, "a", "ObjectId=0"),
            (2, Changed, "Device/Triggered", "a", "LogicalState=active"),
            (3, Changed, "Device/Trigger/Relay", "a", "LogicalState=active"),
        ];
        let raised = raised(&[("objectid", Type::Integer)], &told);
        assert_eq!(raised, ["1 crossing 1", "1 crossing 0", "3 relay NULL"]);
    }
}
