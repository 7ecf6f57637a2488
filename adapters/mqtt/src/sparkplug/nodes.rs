//! What is known of each edge node, and what its messages mean in the light of that.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use transom_sdk::{Error, Text, Timestamp, Value, excerpt};

use super::payload::{Metric, Payload};

pub const NAMESPACE: &str = "spBv1.0";

/// The time before a node is asked again for its births. It doubles while the node does not answer.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// How long after a node's birth its devices have to be born again.
const BIRTH_TIME: Duration = Duration::from_secs(10);
/// How long, and how much, values wait for the birth that names them.
const HOLD_TIME: Duration = Duration::from_secs(60);
const MOST_HELD_BYTES: usize = 8 << 20;
/// How many nodes, devices and metrics are kept track of, in all.
const MOST_NAMES: usize = 500_000;
const LONGEST_TOPIC: usize = 1024;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeId {
    pub group: Text,
    pub name: Text,
}

impl NodeId {
    /// The topic for this kind of message from the node, or from its `device` if that is not empty.
    pub fn topic(&self, kind: &str, device: &str) -> String {
        let Self { group, name } = self;
        match device {
            "" => format!("{NAMESPACE}/{group}/N{kind}/{name}"),
            _ => format!("{NAMESPACE}/{group}/D{kind}/{name}/{device}"),
        }
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {}/{}", excerpt(&*self.group), excerpt(&*self.name))
    }
}

/// What a source is to make rows of.
#[derive(Default)]
pub struct News {
    pub updates: Vec<Update>,
    pub problems: Vec<Error>,
}

pub struct Update {
    pub node: NodeId,
    /// It is empty for the node's own metrics.
    pub device: Text,
    pub change: Change,
}

pub enum Change {
    Data(Vec<Sample>),
    /// All that the device has, and the metrics that it no longer has.
    Birth {
        samples: Vec<Sample>,
        gone: Vec<Text>,
    },
    Death {
        gone: Vec<Text>,
    },
}

pub struct Sample {
    pub name: Text,
    pub value: Result<Value, Error>,
    pub timestamp: Option<Timestamp>,
    pub is_historical: bool,
    /// Whether a birth only says again what was known.
    pub is_repeat: bool,
}

/// The names of all nodes and what is alive on them: what must outlast a restart, for a death to remove its rows.
pub type Census = Vec<(NodeId, Vec<(Text, Vec<Text>)>)>;

#[derive(Default)]
pub struct Nodes {
    nodes: BTreeMap<NodeId, Node>,
    held: Held,
    /// How many nodes, devices and metrics there are.
    names: usize,
    /// Whether the census has changed since it was last taken.
    has_changed: bool,
    /// Whether anything may come due.
    is_waiting: bool,
}

#[derive(Default)]
struct Node {
    devices: BTreeMap<Text, Device>,
    session: Option<Value>,
    next_seq: Option<u8>,
    wants_birth: bool,
    /// When it was last asked for its births, and how long until it may be again.
    request: Option<(Instant, Duration)>,
    /// When to give up on the devices that have not been born again.
    births_due: Option<Instant>,
}

#[derive(Default)]
struct Device {
    metrics: BTreeMap<Text, Known>,
    aliases: HashMap<u64, Text>,
    is_born: bool,
}

#[derive(Default)]
struct Known {
    datatype: u32,
    /// There is none after a restart.
    last: Option<Value>,
}

impl Nodes {
    pub fn restore(&mut self, census: Census) {
        for (id, devices) in census {
            let node = self.nodes.entry(id).or_default();
            self.names += 1;
            for (name, metrics) in devices {
                self.names += 1 + metrics.len();
                let metrics = metrics.into_iter().map(|name| (name, Known::default())).collect();
                node.devices.insert(name, Device { metrics, ..Device::default() });
            }
        }
    }

    /// The census, if it has changed.
    pub fn take_census(&mut self) -> Option<Census> {
        let devices = |node: &Node| {
            let names =
                |(name, it): (&Text, &Device)| (name.clone(), it.metrics.keys().cloned().collect());
            node.devices.iter().map(names).collect()
        };
        let nodes = self.nodes.iter().map(|(id, node)| (id.clone(), devices(node)));
        std::mem::take(&mut self.has_changed).then(|| nodes.collect())
    }

    pub fn has_work(&self) -> bool {
        self.is_waiting || self.has_changed
    }

    /// Notes that any message may have been missed, and that `expected` should be there.
    pub fn doubt_all(&mut self, expected: Option<&NodeId>) {
        if let Some(id) = expected.filter(|id| !self.nodes.contains_key(id)) {
            self.nodes.insert(id.clone(), Node::default());
            self.names += 1;
        }
        self.nodes.values_mut().for_each(|node| (node.wants_birth, node.request) = (true, None));
        self.is_waiting = true;
    }

    pub fn receive(&mut self, topic: &str, payload: Bytes, now: Instant) -> News {
        let mut news = News::default();
        let (id, kind, device) = match topic.split('/').collect::<Vec<_>>()[..] {
            [_, group, kind @ ("NBIRTH" | "NDATA" | "NDEATH"), name] => ((group, name), kind, ""),
            [_, group, kind @ ("DBIRTH" | "DDATA" | "DDEATH"), name, device]
                if !device.is_empty() =>
            {
                ((group, name), kind, device)
            }
            _ => return news,
        };
        let id = NodeId { group: id.0.into(), name: id.1.into() };
        let payload = Payload::decode(payload).and_then(|payload| match topic.len() {
            ..=LONGEST_TOPIC => Ok(payload),
            _ => Err(Error::new(format!("its topic has over {LONGEST_TOPIC} bytes"))),
        });
        let mut reception =
            Reception { nodes: self, id, device: device.into(), now, news: &mut news };
        if let Err(why) = payload.and_then(|payload| reception.take(kind, payload)) {
            news.problems.push(Error::new(format!("{}: message refused: {why}", excerpt(topic))));
        }
        news
    }

    /// The nodes that are to be asked for their births now.
    pub fn take_requests(&mut self, now: Instant) -> Vec<NodeId> {
        let is_due = |node: &Node| node.request.is_none_or(|(at, pause)| at + pause <= now);
        let due = self.nodes.iter_mut().filter(|(_, node)| node.wants_birth && is_due(node));
        let asked = due.map(|(id, node)| {
            let pause = node.request.map_or(FIRST_PAUSE, |(_, pause)| LONGEST_PAUSE.min(pause * 2));
            (node.request, node.wants_birth) = (Some((now, pause)), pause < LONGEST_PAUSE);
            id.clone()
        });
        asked.collect()
    }

    /// Gives up on the devices and the values whose births have not come.
    pub fn expire(&mut self, now: Instant) -> News {
        let mut news = News::default();
        self.held.give_up(|it| it.since + HOLD_TIME <= now, &mut news);
        let mut gone = Vec::new();
        for (id, node) in &mut self.nodes {
            if node.births_due.take_if(|at| *at <= now).is_some() {
                let unborn = node.devices.extract_if(.., |_, device| !device.is_born);
                gone.extend(unborn.map(|(name, device)| (id.clone(), name, device)));
            }
        }
        gone.into_iter().for_each(|(id, name, device)| self.bury(id, name, device, &mut news));
        let is_waiting = |node: &Node| node.wants_birth || node.births_due.is_some();
        self.is_waiting = !self.held.values.is_empty() || self.nodes.values().any(is_waiting);
        news
    }

    fn bury(&mut self, node: NodeId, name: Text, device: Device, news: &mut News) {
        (self.names, self.has_changed) = (self.names - 1 - device.metrics.len(), true);
        let change = Change::Death { gone: device.metrics.into_keys().collect() };
        news.updates.push(Update { node, device: name, change });
    }
}

/// The taking in of one message.
struct Reception<'a> {
    nodes: &'a mut Nodes,
    id: NodeId,
    device: Text,
    now: Instant,
    news: &'a mut News,
}

impl Reception<'_> {
    fn take(&mut self, kind: &str, payload: Payload) -> Result<(), Error> {
        if kind == "NDEATH" {
            self.node_death(&payload);
            return Ok(());
        } else if kind != "DDEATH" && self.nodes.names + payload.metrics.len() > MOST_NAMES
            || self.nodes.names > 2 * MOST_NAMES
        {
            return Err(Error::new(format!("there are over {MOST_NAMES} metrics and devices")));
        }
        let is_new = !self.nodes.nodes.contains_key(&self.id);
        let mut node = self.nodes.nodes.remove(&self.id).unwrap_or_default();
        self.nodes.names += usize::from(is_new);
        if kind == "NBIRTH" {
            node.begin_session(&payload, self.now);
        } else if let Some(problem) = node.follow(payload.seq) {
            self.news.problems.push(Error::new(format!("{}: {problem}", self.id)));
        }
        let device = node.devices.remove(&self.device);
        if kind == "DDEATH" {
            if let Some(device) = device {
                self.nodes.bury(self.id.clone(), self.device.clone(), device, self.news);
            }
        } else {
            let before = device.as_ref().map_or(0, |it| 1 + it.metrics.len());
            let mut device = device.unwrap_or_default();
            match kind {
                "NBIRTH" | "DBIRTH" => self.birth(&mut device, payload),
                _ => node.wants_birth |= !self.data(&mut device, payload),
            }
            let after = 1 + device.metrics.len();
            self.nodes.names = self.nodes.names - before + after;
            self.nodes.has_changed |= before != after;
            node.devices.insert(self.device.clone(), device);
        }
        self.nodes.is_waiting |= node.wants_birth || node.births_due.is_some();
        self.nodes.nodes.insert(self.id.clone(), node);
        Ok(())
    }

    /// A broker can publish the will of an old connection after the birth on a new one.
    fn node_death(&mut self, payload: &Payload) {
        let session = self.nodes.nodes.get(&self.id).and_then(|node| node.session.clone());
        if session.zip(payload.session()).is_some_and(|(born, died)| born != died) {
            return;
        }
        // The next session may give their aliases to other metrics.
        self.nodes.held.give_up(|it| it.node == self.id, self.news);
        // The node stays known, since its next birth may fall in an outage.
        if let Some(node) = self.nodes.nodes.get_mut(&self.id).map(std::mem::take) {
            for (name, device) in node.devices {
                self.nodes.bury(self.id.clone(), name, device, self.news);
            }
        }
    }

    fn birth(&mut self, device: &mut Device, payload: Payload) {
        let mut earlier = std::mem::take(device).metrics;
        let mut unheard = Vec::new();
        for metric in &payload.metrics {
            let name = Text::from(format!("{}{}", metric.name, metric.member));
            let known = earlier.remove(&name);
            unheard.push(known.is_none());
            let last = known.and_then(|known| known.last);
            device.metrics.entry(name).or_insert(Known { datatype: metric.datatype, last });
            device.aliases.extend(metric.alias.map(|alias| (alias, metric.name.clone())));
        }
        device.is_born = true;
        self.nodes.has_changed |= !earlier.is_empty() || unheard.contains(&true);

        let mut late = Vec::new();
        for held in self.nodes.held.take(|it| (&it.node, &it.device) == (&self.id, &self.device)) {
            match device.sample(&held.metric) {
                Some((sample, _)) => late.push(sample),
                None => self.nodes.held.add(held, self.news),
            }
        }
        self.tell(Change::Data(late));

        let samples = payload.metrics.iter().zip(unheard).filter_map(|(metric, is_unheard)| {
            let (sample, before) = device.sample(metric)?;
            let is_repeat = before.map_or(!is_unheard, |before| Ok(before) == sample.value);
            Some(Sample { is_repeat, ..sample })
        });
        self.tell(Change::Birth {
            samples: samples.collect(),
            gone: earlier.into_keys().collect(),
        });
    }

    /// Says whether the births that are known cover it.
    fn data(&mut self, device: &mut Device, payload: Payload) -> bool {
        let (mut samples, mut is_covered) = (Vec::new(), device.is_born);
        for metric in payload.metrics {
            match device.sample(&metric) {
                Some((sample, _)) => samples.push(sample),
                None => {
                    let (node, device) = (self.id.clone(), self.device.clone());
                    self.nodes
                        .held
                        .add(HeldValue { node, device, metric, since: self.now }, self.news);
                    is_covered = false;
                }
            }
        }
        self.tell(Change::Data(samples));
        is_covered
    }

    fn tell(&mut self, change: Change) {
        self.news.updates.push(Update {
            node: self.id.clone(),
            device: self.device.clone(),
            change,
        });
    }
}

impl Node {
    /// Its devices keep their rows for now, so that a rebirth makes none leave and enter.
    fn begin_session(&mut self, birth: &Payload, now: Instant) {
        for device in self.devices.values_mut() {
            (device.is_born, device.aliases) = (false, HashMap::new());
        }
        (self.session, self.next_seq, self.wants_birth) = (birth.session(), None, false);
        self.request = self.request.map(|(at, _)| (at, FIRST_PAUSE));
        self.births_due = Some(now + BIRTH_TIME);
        self.follow(birth.seq);
    }

    /// Notes a message's number, and says so if it is the first sign that some were missed.
    fn follow(&mut self, seq: Option<u64>) -> Option<String> {
        let seq = seq? as u8;
        let expected = self.next_seq.replace(seq.wrapping_add(1)).filter(|&it| it != seq)?;
        let is_first = !std::mem::replace(&mut self.wants_birth, true);
        is_first
            .then(|| format!("message {seq} came where {expected} was due, so some may be lost"))
    }
}

impl Device {
    /// What `metric` says and the value before it, unless that takes a birth which is not known.
    fn sample(&mut self, metric: &Metric) -> Option<(Sample, Option<Value>)> {
        let name = match metric.name.as_str() {
            "" => self.aliases.get(&metric.alias?)?,
            name => name,
        };
        let name = Text::from(format!("{name}{}", metric.member));
        let declared = self.metrics.get(&name).map_or(0, |known| known.datatype);
        let datatype = [metric.datatype, declared].into_iter().find(|&it| it != 0)?;
        let value = metric.value(datatype);
        let known = self.metrics.entry(name.clone()).or_default();
        let before = match &value {
            Ok(value) if !metric.is_historical => known.last.replace(value.clone()),
            _ => known.last.clone(),
        };
        let Metric { timestamp, is_historical, .. } = *metric;
        Some((Sample { name, value, timestamp, is_historical, is_repeat: false }, before))
    }
}

/// The values that wait for a birth, oldest first.
#[derive(Default)]
struct Held {
    values: VecDeque<HeldValue>,
    bytes: usize,
    is_overflowing: bool,
}

struct HeldValue {
    node: NodeId,
    device: Text,
    metric: Metric,
    since: Instant,
}

impl Held {
    fn add(&mut self, value: HeldValue, news: &mut News) {
        let bytes = self.bytes + value.metric.footprint();
        if bytes <= MOST_HELD_BYTES {
            self.values.push_back(value);
            self.bytes = bytes;
        } else if !std::mem::replace(&mut self.is_overflowing, true) {
            let why = "too many values wait for a birth, so further ones are dropped";
            news.problems.push(Error::new(format!("{}: {why}", value.node)));
        }
    }

    fn take(&mut self, is_wanted: impl Fn(&HeldValue) -> bool) -> VecDeque<HeldValue> {
        let taken: VecDeque<_>;
        (taken, self.values) = std::mem::take(&mut self.values).into_iter().partition(is_wanted);
        self.bytes -= taken.iter().map(|it| it.metric.footprint()).sum::<usize>();
        self.is_overflowing &= !self.values.is_empty();
        taken
    }

    fn give_up(&mut self, is_wanted: impl Fn(&HeldValue) -> bool, news: &mut News) {
        let mut counts = BTreeMap::<_, usize>::new();
        self.take(is_wanted).into_iter().for_each(|it| *counts.entry(it.node).or_default() += 1);
        news.problems.extend(counts.into_iter().map(|(node, count)| {
            Error::new(format!(
                "{node}: no birth came to name {count} of its values, which are lost"
            ))
        }));
    }
}
