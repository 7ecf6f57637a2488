//! Keeps the broker's subscriptions in step with the listeners.
//!
//! Where two subscriptions match a message, some brokers send it twice and others once, and MQTT
//! 3.1.1 cannot tell which happened. So filters that overlap are merged into one wider filter.

use std::collections::{BTreeSet, HashSet};
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rumqttc_v5::{Packet, QoS, Subscribe, SubscribeFilter, SubscribeReasonCode, Unsubscribe};
use tokio::sync::watch;
use tokio::time::timeout;
use transom_sdk::Error;

use super::HANDOVER_PERIOD;
use super::listener::{Listener, Listeners};
use super::outbox::Outbox;
use crate::topic::Filter;

/// How often a refused subscription is asked for again.
const RETRY_INTERVAL: Duration = Duration::from_secs(30);
const ACK_TIMEOUT: Duration = Duration::from_secs(5);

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
    pub async fn maintain(&mut self, outbox: &Outbox, is_resumed: bool) -> Infallible {
        if !is_resumed {
            self.held.clear();
        }
        let mut groups = Vec::new();
        while self.subscribe_added(outbox, &mut groups).await.is_some() {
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
                    if self.unsubscribe(outbox, unused).await.is_none() {
                        break;
                    }
                }
            }
        }
        std::future::pending().await
    }

    async fn subscribe_added(&mut self, outbox: &Outbox, groups: &mut Vec<Group>) -> Option<()> {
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
        // Each is asked even if it stands already, for that makes the broker replay what it retains.
        for group in planned.into_iter().filter(|group| !group.is_granted) {
            let outcome = self.subscribe(outbox, &group).await?;
            if outcome.is_ok() {
                groups.retain(|old| old.filter.merge(&group.filter).is_none());
                // Those that overlap it go only now, so that no message falls between.
                self.unsubscribe(outbox, self.overlapping(&group.filter)).await?;
                groups.push(Group { is_granted: true, ..group.clone() });
            }
            let new = group.members.iter().filter(|member| added.contains(&address(member)));
            new.for_each(|listener| listener.recipient.subscribed(outcome.clone()));
        }
        self.save().await;
        Some(())
    }

    fn overlapping(&self, filter: &Filter) -> Vec<String> {
        let may_overlap = |text: &&String| filter.is_wild() || text.contains(['+', '#']);
        let overlaps = |other: Filter| other != *filter && other.merge(filter).is_some();
        let others = self.held.iter().filter(may_overlap);
        others.filter(|text| text.parse().is_ok_and(overlaps)).cloned().collect()
    }

    async fn subscribe(&mut self, outbox: &Outbox, group: &Group) -> Option<Result<(), Error>> {
        let filter = group.filter.to_string();
        let qos = group.members.iter().map(|member| member.qos).max_by_key(|&qos| qos as u8);
        let filters = vec![SubscribeFilter::new(&filter, qos.unwrap_or(QoS::AtMostOnce))];
        self.held.insert(filter.clone());
        let make = |pkid| {
            Packet::Subscribe(Subscribe { pkid, filters: filters.clone(), properties: None })
        };
        if let Packet::SubAck(answer) = request(outbox, make).await?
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
