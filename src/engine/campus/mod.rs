//! The queries that are joined to other nodes by bridges: parts, and the results of deployments.
//!
//! The ends of bridges are state like any other. So a row is as safe as the instant that made or
//! took it, and none is lost or doubled if a driver sends only what is stored.

mod frontier;
mod inlet;
mod outlet;

use std::collections::BTreeMap;
use std::time::Duration;

use inlet::Inlet;
#[cfg(test)]
pub use outlet::MAX_WAITING;
pub use outlet::Outlet;
use serde::{Deserialize, Serialize};
use transom_sdk::{Text, Timestamp};

use super::batch::{Batch, negate};
use super::dispatch::QueryId;
use super::news::{Fate, News, Parcel, Route};
use super::query::Delivery;
use super::{Engine, Output, Row, Stamp};
use crate::campus::placement::Part;
use crate::catalog::system::NODES;
use crate::catalog::{Bridge, Key, MANAGER, PART, fold_case, some_of};

/// What a query's feed calls all its bridges together.
const BRIDGES: &str = "sys.bridges";
/// With this many rows held back, a query takes more only from the sender that it waits for.
const MAX_HELD: usize = 200_000;
/// A sender whose clock is far ahead must not move a frontier there for good.
const MAX_LEAD: Duration = Duration::from_secs(3600);
/// A sender that is further behind is named in `sys.queries`.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Campus {
    members: BTreeMap<QueryId, Member>,
    deployments_made: u64,
}

/// A query's bridges.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Member {
    query: Text,
    deployment: Text,
    node: Text,
    inlets: Vec<Inlet>,
    duty: Duty,
    /// That of the engine when it started. An engine that was restored from a backup has another.
    key_prefix: Text,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
enum Duty {
    Send(Outlet),
    Manage { parts: Vec<Part>, is_complete: bool, obstacle: Option<Text> },
}

/// How a query that is about to start is joined to others.
#[derive(Debug)]
pub enum Joining {
    Part { deployment: Text, node: Text, receives: Vec<Bridge>, sends: Bridge },
    Result { receives: Vec<Bridge>, parts: Vec<Part> },
}

/// One start of a query whose parts run on other nodes.
#[derive(Debug, Clone, PartialEq)]
pub struct Deployment {
    pub id: Text,
    pub query: Text,
    pub parts: Vec<Part>,
    /// Whether all its parts have been seen running.
    pub is_complete: bool,
}

/// One end of a bridge, on this node.
pub struct End<'a> {
    pub deployment: &'a Text,
    pub node: &'a Text,
    pub bridge: &'a Bridge,
    /// If it is the sending end: its rows, and the time before which there will be no more.
    pub outlet: Option<(&'a Outlet, Timestamp)>,
}

impl Deployment {
    /// Each part, once for each node that runs it.
    pub fn placed(&self) -> impl Iterator<Item = (&Text, &Part)> {
        self.parts.iter().flat_map(|part| part.nodes.iter().map(move |node| (node, part)))
    }

    /// What a part is called on its nodes.
    pub fn name_of(&self, part: &Part) -> Text {
        format!("{PART}{}:{}:{}", self.query, part.number, self.id).into()
    }
}

impl Member {
    fn frontier(&self) -> Option<Timestamp> {
        self.inlets.iter().flat_map(Inlet::progress).map(|(until, _)| until).min()
    }

    fn inlet_of(&self, route: &Route) -> Option<usize> {
        let is_here = self.deployment == route.deployment && self.node == route.receiver;
        self.inlets.iter().position(|inlet| is_here && inlet.bridge.number == route.bridge)
    }

    fn outlet_of(&mut self, route: &Route) -> Option<&mut Outlet> {
        let Duty::Send(outlet) = &mut self.duty else { return None };
        let is_here = self.deployment == route.deployment && self.node == route.sender;
        (is_here && outlet.bridge.number == route.bridge).then_some(outlet)
    }
}

impl Engine {
    pub fn bridge_ends(&self) -> impl Iterator<Item = End<'_>> {
        self.campus.members.iter().flat_map(
            |(id, Member { deployment, node, inlets, duty, .. })| {
                let end = move |bridge, outlet| End { deployment, node, bridge, outlet };
                let sending = match (duty, self.queries.get(id)) {
                    (Duty::Send(it), Some(query)) => {
                        Some(end(&it.bridge, Some((it, self.progress_of(query)))))
                    }
                    _ => None,
                };
                inlets.iter().map(move |inlet| end(&inlet.bridge, None)).chain(sending)
            },
        )
    }

    /// The number of the next row that is to come by `route`.
    pub fn expects(&self, route: &Route) -> Option<u64> {
        let mut members = self.campus.members.values();
        members.find_map(|it| Some(it.inlets[it.inlet_of(route)?].sender(&route.sender)?.next))
    }

    /// Why the query of this name has stopped, if it has.
    pub fn failure_of(&self, query: &str) -> Option<&Text> {
        self.named_queries.get(&fold_case(query))?.as_ref().err()
    }

    pub fn deployments(&self) -> impl Iterator<Item = Deployment> {
        self.campus.members.values().filter_map(|member| {
            let Duty::Manage { parts, is_complete, .. } = &member.duty else { return None };
            let (id, query) = (member.deployment.clone(), member.query.clone());
            Some(Deployment { id, query, parts: parts.clone(), is_complete: *is_complete })
        })
    }

    pub(super) fn join_campus(&mut self, id: QueryId, joining: Joining) {
        let name = self.queries.get(&id).and_then(|it| it.circuit.caller().name.clone());
        let Some(query) = name else { return };
        let key_prefix = self.dispatcher.key_prefix.clone();
        let (deployment, node, receives, duty) = match joining {
            Joining::Part { deployment, node, receives, sends } => {
                (deployment, node, receives, Duty::Send(Outlet::new(sends)))
            }
            Joining::Result { receives, parts } => {
                self.campus.deployments_made += 1;
                let deployment = format!("{key_prefix}-{}", self.campus.deployments_made).into();
                (
                    deployment,
                    MANAGER.into(),
                    receives,
                    Duty::Manage { parts, is_complete: false, obstacle: None },
                )
            }
        };
        let inlets = receives.into_iter().map(Inlet::new).collect();
        let member = Member { query, deployment, node, inlets, duty, key_prefix };
        self.queries.entry(id).and_modify(|query| {
            query.feed.is_bridged = true;
            query.feed.wait_for(&BRIDGES.into(), member.frontier());
        });
        self.campus.members.insert(id, member);
        self.emit(Output::Bridges);
    }

    pub(super) fn leave_campus(&mut self, id: QueryId) {
        if self.campus.members.remove(&id).is_some() {
            self.emit(Output::Bridges);
        }
    }

    /// Puts a query's result on its bridge, if it is a part.
    pub(super) fn send_on(&mut self, id: QueryId, stamp: Stamp, changes: &Batch) {
        let Some(Member { duty: Duty::Send(outlet), query, .. }) = self.campus.members.get_mut(&id)
        else {
            return;
        };
        let (has_filled, query) = (outlet.push(stamp, changes), query.clone());
        self.has_lasting_change = true;
        self.emit(Output::Mail);
        if has_filled {
            let message = format!(
                "{} MiB wait for its bridge, so later rows are dropped; once those have crossed, \
                 its manager starts the query afresh",
                outlet::MAX_WAITING >> 20
            );
            self.report(query, message, false);
        }
    }

    pub(super) fn hear(&mut self, news: News) {
        self.has_inner_change = true;
        match news {
            News::Parcel(route, parcel) => self.receive(&route, parcel),
            News::Kept(route, count) => self.note_kept(&route, count),
            News::Deployment { id, fate } => self.follow_fate(&id, fate),
            News::Nodes(rows) => self.show_nodes(rows),
        }
    }

    fn receive(&mut self, route: &Route, mut parcel: Parcel) {
        let mut members = self.campus.members.iter_mut();
        let Some((inlet, id, member)) =
            members.find_map(|(id, it)| Some((it.inlet_of(route)?, *id, it)))
        else {
            return;
        };
        let (before, is_crowded) =
            (member.frontier(), member.inlets.iter().map(Inlet::held).sum::<usize>() >= MAX_HELD);
        let Some(sender) = member.inlets[inlet].sender_mut(&route.sender) else { return };
        if parcel.oldest > sender.next {
            return self.lose_step(id, &format!("rows from `{}` are missing here", route.sender));
        } else if is_crowded && Some(sender.until) > before {
            return;
        }
        parcel.until = parcel.until.min(self.now.time.saturating_add(MAX_LEAD));
        sender.take(parcel);

        let frontier = member.frontier().filter(|frontier| Some(*frontier) > before);
        let (Some(frontier), Some(query)) = (frontier, self.queries.get_mut(&id)) else { return };
        for inlet in &mut member.inlets {
            let schema = inlet.bridge.schema.clone();
            for (stamp, changes) in inlet.release(frontier) {
                let (relation, clock) = (&schema.name, self.clock);
                query.gauge.count_rows(changes.len());
                query.feed.receive(
                    changes,
                    &Delivery {
                        relation,
                        schema: &schema,
                        time_by: None,
                        clock,
                        stamp,
                        causes: &[],
                    },
                );
            }
        }
        query.feed.wait_for(&BRIDGES.into(), Some(frontier));
        self.ready.insert((query.depth, id));
    }

    fn note_kept(&mut self, route: &Route, count: u64) {
        let mut members = self.campus.members.iter_mut();
        let Some((id, outlet)) = members.find_map(|(id, it)| Some((*id, it.outlet_of(route)?)))
        else {
            return;
        };
        if count > outlet.end() {
            return self
                .lose_step(id, &format!("`{}` has rows that are missing here", route.receiver));
        }
        outlet.note_kept(&route.receiver, count);
        if outlet.is_spent() {
            self.lose_step(id, "its bridge was full");
        }
    }

    /// A backup knows less than the nodes at the other ends of its bridges do.
    pub(super) fn forsake_copied_bridges(&mut self) {
        let members = self.campus.members.iter();
        let copied = members.filter(|(_, member)| member.key_prefix != self.dispatcher.key_prefix);
        for id in copied.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.lose_step(id, "this gateway was restored from a backup");
        }
    }

    /// The two ends of a bridge no longer agree. A part goes, so that its manager starts the query
    /// afresh, and a manager does that at once.
    fn lose_step(&mut self, id: QueryId, why: &str) {
        let Some(Member { query, duty, .. }) = self.campus.members.get(&id) else { return };
        let (query, is_part) = (query.clone(), matches!(duty, Duty::Send(_)));
        self.has_lasting_change = true;
        self.report(query.clone(), format!("it starts afresh, with empty windows: {why}"), false);
        if is_part {
            self.drop_object(&Key::relation(&query));
        } else if let Err(error) = self.create_again(&Key::relation(&query)) {
            self.fail_query(id, error.message);
        }
    }

    fn follow_fate(&mut self, deployment: &str, fate: Fate) {
        let found =
            self.campus.members.iter_mut().find_map(|(id, member)| match &mut member.duty {
                Duty::Manage { is_complete, obstacle, .. } if *member.deployment == *deployment => {
                    Some((*id, member.query.clone(), is_complete, obstacle))
                }
                _ => None,
            });
        let Some((id, query, is_complete, obstacle)) = found else { return };
        match fate {
            Fate::Complete => (*is_complete, *obstacle) = (true, None),
            Fate::Held(why) if obstacle.as_ref() == Some(&why) => return,
            Fate::Held(why) => {
                *obstacle = Some(why.clone());
                self.report(query.clone(), format!("it is not deployed yet: {why}"), false);
            }
            Fate::Lost(why) => self.lose_step(id, &why),
            Fate::Failed(why) => self.fail_query(id, why.to_string()),
        }
        self.has_lasting_change = true;
        self.show_query(&fold_case(&query));
    }

    fn show_nodes(&mut self, rows: Vec<Row>) {
        let (now, zone) = (self.now.time, self.zone().clone());
        let Some(table) = self.table_to_change(NODES) else { return };
        negate(&table.rows(now, &zone)).for_each(|(row, weight)| table.stage(row, weight));
        rows.into_iter().for_each(|row| table.upsert(row));
    }

    /// The state and the reason that `sys.queries` gives a query that its bridges hold up.
    pub(super) fn hindrance(&self, id: QueryId) -> Option<(&'static str, Option<Text>)> {
        let member = self.campus.members.get(&id)?;
        let senders = member.inlets.iter().flat_map(Inlet::progress);
        let late = senders.filter(|(until, _)| self.now.time.since(*until) > PATIENCE);
        let mut late: Vec<_> = late.map(|(_, sender)| sender.clone()).collect();
        late.sort();
        late.dedup();
        let reason = match &member.duty {
            Duty::Manage { is_complete: false, obstacle, .. } => {
                return Some(("deploying", obstacle.clone()));
            }
            _ if !late.is_empty() => format!("it waits for {}", some_of(&late)),
            Duty::Send(outlet) if outlet.waiting() > 0 => {
                format!("rows that wait for its bridge: {}", outlet.waiting())
            }
            _ => return None,
        };
        Some(("running", Some(reason.into())))
    }
}
