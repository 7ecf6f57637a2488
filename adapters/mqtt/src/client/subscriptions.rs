//! Keeps the broker's subscriptions in step with the listeners.
//!
//! Where two subscriptions match a message, some brokers send it twice and others once, and MQTT
//! 3.1.1 cannot tell which happened. So filters that overlap are merged into one wider filter.
//! Two overlap only while one takes over from the other, which the classifier sees to.

use std::collections::{BTreeSet, HashSet};
use std::convert::Infallible;
use std::mem::take;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rumqttc_v5::{Packet, QoS, RetainForwardRule, Subscribe, SubscribeFilter};
use rumqttc_v5::{SubscribeProperties, SubscribeReasonCode, Unsubscribe};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use transom_sdk::Error;

use super::HANDOVER_PERIOD;
use super::classifier::Mode;
use super::inbox::Inbox;
use super::listener::{Listener, Listeners};
use super::outbox::Outbox;
use crate::topic::Filter;

/// How often a refused subscription is asked for again.
const RETRY_INTERVAL: Duration = Duration::from_secs(30);
const ACK_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a new link waits for the end of the broker's queue, and a new subscription for the end
/// of its replay. Only a gateway that cannot keep up waits that long.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(120);
const REPLAY_TIMEOUT: Duration = Duration::from_secs(1);
/// The time between the pings that look for that end, and how many in a row must find it. A broker
/// may answer a ping ahead of messages that it is still fetching.
const PROBE_INTERVAL: Duration = Duration::from_millis(20);
const PROBES: u8 = 2;

/// The link on which subscriptions are made.
#[derive(Clone, Copy)]
pub struct Requests<'a> {
    pub inbox: &'a Mutex<Inbox>,
    pub outbox: &'a Outbox,
    /// Whether the broker keeps the session, as it does for sources.
    pub is_kept: bool,
    pub has_ids: bool,
}

impl Requests<'_> {
    /// A table must know which messages are retained, to tell later whether a replay is news. A
    /// stream's subscription asks too, since Mosquitto 2.0 does not let one change its mind.
    fn mode(self, group: &Group) -> Mode {
        match group.members.iter().any(|member| member.takes_retained()) {
            _ if !(self.is_kept && self.has_ids) => Mode::Plain,
            true => Mode::Replaying,
            false => Mode::Live,
        }
    }

    /// Waits until the broker has sent all that it holds for this client.
    ///
    /// MQTT marks no end to that. But a broker holds messages back only while its window is full,
    /// so it has none left when fewer are in flight than there have been.
    async fn drain(self) {
        let (mut most, mut found) = (0, 0);
        while found < PROBES {
            sleep(PROBE_INTERVAL).await;
            let mut answers = self.inbox.lock().ping(self.outbox);
            if timeout(ACK_TIMEOUT, answers.changed()).await.is_ok() {
                let in_flight = *answers.borrow();
                found = if in_flight == 0 || in_flight < most { found + 1 } else { 0 };
                most = most.max(in_flight);
            }
        }
    }
}

pub struct Subscriptions {
    listeners: watch::Receiver<Listeners>,
    /// The filters that the broker may hold. MQTT has no way to ask.
    held: BTreeSet<String>,
    /// Where those filters are saved for the next run, whose rules may no longer want them.
    file: Option<PathBuf>,
    saved: BTreeSet<String>,
}

/// One subscription, and the listeners that it serves.
#[derive(Clone)]
struct Group {
    filter: Filter,
    members: Vec<Arc<Listener>>,
    is_granted: bool,
}

impl Subscriptions {
    pub fn new(listeners: watch::Receiver<Listeners>, file: Option<PathBuf>) -> Self {
        let text = file.as_ref().and_then(|file| std::fs::read_to_string(file).ok());
        let lines = text.iter().flat_map(|text| text.lines());
        let held: BTreeSet<_> =
            lines.filter(|line| line.parse::<Filter>().is_ok()).map(str::to_owned).collect();
        Self { listeners, saved: held.clone(), held, file }
    }

    /// Runs for one link. A request that fails means that the link is ending.
    pub async fn maintain(&mut self, link: Requests<'_>, is_resumed: bool) -> Infallible {
        if !is_resumed {
            self.held.clear();
        }
        let (mut groups, mut catches_up) = (Vec::new(), link.is_kept);
        while self.subscribe_added(link, &mut groups, take(&mut catches_up)).await.is_some() {
            let wanted: HashSet<_> = groups.iter().map(|group| group.filter.to_string()).collect();
            let unused: Vec<_> =
                self.held.iter().filter(|it| !wanted.contains(*it)).cloned().collect();
            let pause = if unused.is_empty() { RETRY_INTERVAL } else { HANDOVER_PERIOD };
            match timeout(pause, self.listeners.changed()).await {
                Ok(Ok(())) => {}
                Ok(Err(_)) => break,
                // Sources that all leave at once are a gateway that stops, and will be back.
                Err(_) if groups.is_empty() && self.file.is_some() => {}
                Err(_) => {
                    if self.unsubscribe(link.outbox, unused).await.is_none() {
                        break;
                    }
                }
            }
        }
        std::future::pending().await
    }

    async fn subscribe_added(
        &mut self,
        link: Requests<'_>,
        groups: &mut Vec<Group>,
        catches_up: bool,
    ) -> Option<()> {
        let wanted: Vec<_> = self.listeners.borrow_and_update().all().cloned().collect();
        let mut added: HashSet<_> = wanted.iter().map(address).collect();
        for group in groups.iter_mut() {
            group.members.retain(|member| added.remove(&address(member)));
        }
        groups.retain(|group| !group.members.is_empty());
        let mut planned = groups.clone();
        for listener in wanted.iter().filter(|listener| added.contains(&address(listener))) {
            join(&mut planned, listener);
        }
        planned.retain(|group| !group.is_granted);
        let is_replaying = |group: &Group| link.mode(group) == Mode::Replaying;
        if planned.iter().any(is_replaying) {
            let filters = planned.iter().filter(|it| is_replaying(it)).map(|it| it.filter.clone());
            link.inbox.lock().classifier.expect_replay(filters.collect());
        }
        let tell = |group: &Group, outcome: Result<(), Error>| {
            let new = group.members.iter().filter(|member| added.contains(&address(member)));
            new.for_each(|listener| listener.recipient.subscribed(outcome.clone()));
        };
        let mut sources = Vec::new();
        // Each is asked even if it stands already, for that makes the broker replay what it retains.
        for group in planned {
            if let Err(why) = self.subscribe(link, &group, link.mode(&group)).await? {
                tell(&group, Err(why));
                continue;
            }
            groups.retain(|old| old.filter.merge(&group.filter).is_none());
            // Those that overlap it go only now, so that no message falls between.
            self.unsubscribe(link.outbox, self.overlapping(&group.filter)).await?;
            groups.push(Group { is_granted: true, ..group.clone() });
            if link.is_kept { sources.push(group) } else { tell(&group, Ok(())) }
        }
        self.save().await;

        if catches_up {
            _ = timeout(CATCH_UP_TIMEOUT, link.drain()).await;
            let delivered = link.inbox.lock().caught_up();
            _ = delivered.await;
        } else if sources.iter().any(is_replaying) {
            _ = timeout(REPLAY_TIMEOUT, link.drain()).await;
        }
        link.inbox.lock().classifier.replay_ended();
        for group in &sources {
            let outcome = match is_replaying(group) {
                true => self.subscribe(link, group, Mode::Live).await?,
                false => Ok(()),
            };
            tell(group, outcome);
        }
        Some(())
    }

    fn overlapping(&self, filter: &Filter) -> Vec<String> {
        let may_overlap = |text: &&String| filter.is_wild() || text.contains(['+', '#']);
        let overlaps = |other: Filter| other != *filter && other.merge(filter).is_some();
        let others = self.held.iter().filter(may_overlap);
        others.filter(|text| text.parse().is_ok_and(overlaps)).cloned().collect()
    }

    async fn subscribe(
        &mut self,
        link: Requests<'_>,
        group: &Group,
        mode: Mode,
    ) -> Option<Result<(), Error>> {
        let filter = group.filter.to_string();
        let qos = group.members.iter().map(|member| member.qos).max_by_key(|&qos| qos as u8);
        let filters = vec![SubscribeFilter {
            preserve_retain: mode != Mode::Plain,
            retain_forward_rule: match mode {
                Mode::Live => RetainForwardRule::Never,
                _ => RetainForwardRule::OnEverySubscribe,
            },
            ..SubscribeFilter::new(&filter, qos.unwrap_or(QoS::AtMostOnce))
        }];
        let id = link.has_ids.then(|| mode.subscription_id(&filter));
        self.held.insert(filter.clone());
        let make = |pkid| {
            let properties = Some(SubscribeProperties { id, user_properties: Vec::new() });
            Packet::Subscribe(Subscribe { pkid, filters: filters.clone(), properties })
        };
        if let Packet::SubAck(answer) = request(link.outbox, make).await?
            && let [SubscribeReasonCode::Success(_)] = answer.return_codes[..]
        {
            return Some(Ok(()));
        }
        self.held.remove(&filter);
        Some(Err(Error::new(format!("the broker refused a subscription to `{filter}`"))))
    }

    async fn unsubscribe(&mut self, outbox: &Outbox, filters: Vec<String>) -> Option<()> {
        for filter in filters {
            let make = |pkid| {
                let filters = vec![filter.clone()];
                Packet::Unsubscribe(Unsubscribe { pkid, filters, properties: None })
            };
            request(outbox, make).await?;
            self.held.remove(&filter);
        }
        Some(())
    }

    async fn save(&mut self) {
        let Some(file) = self.file.as_ref().filter(|_| self.saved != self.held) else { return };
        self.saved.clone_from(&self.held);
        let text: String = self.held.iter().flat_map(|filter| [filter, "\n"]).collect();
        let draft = file.with_extension("new");
        let written = async {
            tokio::fs::create_dir_all(file.parent().unwrap_or(file)).await?;
            tokio::fs::write(&draft, text).await?;
            tokio::fs::rename(&draft, file).await
        };
        if let Err(why) = written.await {
            tracing::warn!("cannot note the MQTT subscriptions in {}: {why}", file.display());
        }
    }
}

/// Asks until there is an answer. Mosquitto drops even those while its queue for the client is full.
async fn request(outbox: &Outbox, make: impl Fn(u16) -> Packet) -> Option<Packet> {
    loop {
        if let Ok(answer) = timeout(ACK_TIMEOUT, outbox.request(&make)).await {
            return answer;
        }
    }
}

fn address(listener: &Arc<Listener>) -> usize {
    Arc::as_ptr(listener).addr()
}

/// Adds `listener` to `groups`, of which no two overlap before or after.
fn join(groups: &mut Vec<Group>, listener: &Arc<Listener>) {
    let (mut filter, mut members) = (listener.filter.clone(), vec![listener.clone()]);
    while let Some((position, wider)) = (groups.iter().enumerate())
        .find_map(|(position, other)| Some((position, other.filter.merge(&filter)?)))
    {
        filter = wider;
        members.extend(groups.swap_remove(position).members);
    }
    groups.push(Group { filter, members, is_granted: false });
}
