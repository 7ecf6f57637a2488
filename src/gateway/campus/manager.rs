//! Makes the nodes run what the engine has deployed, and nothing else of this gateway's.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use serde_json::json;
use tokio::time::{sleep, timeout};
use transom_sdk::{Announcement, Error, Host, Text, Value};

use super::directory::Directory;
use super::here::Here;
use crate::campus::nodes::{Node, Order};
use crate::campus::placement::Part;
use crate::campus::{Sighted, Task, attribute, is_part_of, review};
use crate::catalog::{MANAGER, NodeKind};
use crate::engine::{Deployment, Fate, Input, News, Row};
use crate::gateway::driver::Driver;
use crate::gateway::roster::Nodes;
use crate::gateway::{Failure, Handle};
use crate::sql::ast::ObjectKind;

/// How often the nodes are asked what they run.
const PERIOD: Duration = Duration::from_secs(5);
/// How many of them are spoken to at a time.
const AT_ONCE: usize = 64;

pub async fn run(handle: &Handle) -> Result<(), Failure> {
    let roster = &handle.facilities.roster;
    let mut manager = Manager { handle, nodes: Nodes::new(), directory: None, shown: None };
    loop {
        let waiting = std::mem::take(&mut *roster.waiting.lock());
        manager.round().await?;
        drop(waiting);
        match manager.nodes.len() {
            0 | 1 => roster.changed.notified().await,
            _ => _ = timeout(PERIOD, roster.changed.notified()).await,
        }
    }
}

struct Manager<'a> {
    handle: &'a Handle,
    /// The declared ones, itself, and those that were dropped and may still have parts.
    nodes: Nodes,
    directory: Option<Directory>,
    /// The rows of `sys.nodes`.
    shown: Option<Vec<Row>>,
}

impl Manager<'_> {
    async fn round(&mut self) -> Result<(), Failure> {
        let handle = self.handle.clone();
        let look = move |driver: &mut Driver| {
            let (engine, catalog) = (&driver.engine, driver.engine.catalog());
            let kinds = catalog
                .names(ObjectKind::Node)
                .filter_map(|it| Some((it.to_ascii_lowercase().into(), catalog.node(it)?.kind)));
            let has_bridges = engine.bridge_ends().next().is_some();
            let nodes = nodes_of(&handle);
            (
                engine.deployments().collect(),
                kinds.collect(),
                nodes,
                has_bridges,
                driver.journal.store().barrier(),
            )
        };
        let (deployments, kinds, nodes, has_bridges, stored): (Vec<_>, BTreeMap<Text, _>, _, _, _) =
            self.handle.ask(look).await?;
        self.nodes.extend(nodes);
        if self.nodes.len() == 1 && !has_bridges {
            return self.show(Vec::new()).await;
        }
        // No node may hear of a deployment that a crash would undo.
        if stored.wait().await.is_err() {
            return Ok(());
        }
        let announced = self.locate(&kinds);
        let mut sighted = self.survey().await;
        attribute(&deployments, &mut sighted);
        self.shun_twins(&kinds, &mut sighted);
        for task in review(&deployments, &sighted.clone()) {
            self.carry_out(task, &mut sighted).await?;
        }
        let is_cleared = |name: &Text| sighted[name].as_ref().is_ok_and(BTreeMap::is_empty);
        self.nodes
            .retain(|name, _| kinds.contains_key(name) || **name == *MANAGER || !is_cleared(name));
        self.show(self.rows(&kinds, &sighted, &announced)).await
    }

    fn locate(&mut self, kinds: &BTreeMap<Text, NodeKind>) -> BTreeMap<Text, Vec<Announcement>> {
        if self.nodes.len() == 1 {
            self.directory = None;
        } else if self.directory.is_none() && !kinds.is_empty() {
            self.directory = Some(Directory::start(self.handle));
        }
        let announced = self.directory.as_ref().map(Directory::by_name).unwrap_or_default();
        self.nodes
            .iter()
            .for_each(|(name, node)| node.locate(announced.get(name).map_or(&[], |it| it)));
        announced
    }

    async fn survey(&self) -> BTreeMap<Text, Sighted> {
        let identity = self.handle.facilities.identity();
        let asking = self.nodes.iter().map(|(name, node)| {
            let ask = async move {
                let own = |parts: Vec<(Text, _)>| {
                    parts.into_iter().filter(|(it, _)| is_part_of(identity, it)).collect()
                };
                (name.clone(), node.parts().await.map(own).map_err(|why| why.to_string().into()))
            };
            ask.boxed()
        });
        together(asking.collect()).await.into_iter().collect()
    }

    /// One gateway cannot be two nodes, since it would have the share of only one.
    fn shun_twins(&self, kinds: &BTreeMap<Text, NodeKind>, sighted: &mut BTreeMap<Text, Sighted>) {
        let mut first_at = BTreeMap::new();
        for name in kinds.keys() {
            let Some(address) = self.nodes.get(name).and_then(|it| it.address()) else { continue };
            let first = *first_at.entry(address).or_insert(name);
            for (one, other) in [(first, name), (name, first)].into_iter().filter(|(a, b)| a != b) {
                sighted.insert(one.clone(), Err(format!("`{other}` has the same address").into()));
            }
        }
    }

    async fn carry_out(
        &self,
        task: Task<'_>,
        sighted: &mut BTreeMap<Text, Sighted>,
    ) -> Result<(), Failure> {
        match task {
            Task::Stop { node, name } => {
                let stopped = self.nodes[&node].stop(&name).await;
                sighted.entry(node).and_modify(|parts| match (stopped, &mut *parts) {
                    (Ok(()), Ok(parts)) => _ = parts.remove(&name),
                    (Err(why), _) => *parts = Err(why.to_string().into()),
                    (Ok(()), Err(_)) => {}
                });
                Ok(())
            }
            // An old part that could not be stopped would act beside its successor.
            Task::Start(_, missing) if missing.iter().any(|(node, _)| sighted[*node].is_err()) => {
                Ok(())
            }
            Task::Start(deployment, missing) => {
                let fate = self.start(deployment, &missing).await;
                for (node, part) in missing.into_iter().filter(|_| fate == Fate::Complete) {
                    let parts = sighted.get_mut(node).into_iter().flatten();
                    parts.for_each(|parts| _ = parts.insert(deployment.name_of(part), None));
                }
                self.tell(deployment, fate).await
            }
            Task::Tell(deployment, fate) => self.tell(deployment, fate).await,
        }
    }

    async fn start(&self, deployment: &Deployment, missing: &[(&Text, &Part)]) -> Fate {
        if let Err(why) =
            give(&self.nodes, deployment, missing, |node, order| node.check(order)).await
        {
            let has_begun = missing.len() < deployment.placed().count();
            return if has_begun { Fate::Lost(why) } else { Fate::Held(why) };
        }
        let Err(why) =
            give(&self.nodes, deployment, missing, |node, order| node.start(order)).await
        else {
            return Fate::Complete;
        };
        for (node, part) in missing {
            _ = self.nodes[*node].stop(&deployment.name_of(part)).await;
        }
        // The next try follows at once, and may well fail in the same way.
        sleep(PERIOD).await;
        Fate::Lost(why)
    }

    async fn tell(&self, deployment: &Deployment, fate: Fate) -> Result<(), Failure> {
        let news = News::Deployment { id: deployment.id.clone(), fate };
        self.handle.ask(|driver| driver.feed(MANAGER, [Input::Campus(news)])).await
    }

    fn rows(
        &self,
        kinds: &BTreeMap<Text, NodeKind>,
        sighted: &BTreeMap<Text, Sighted>,
        announced: &BTreeMap<Text, Vec<Announcement>>,
    ) -> Vec<Row> {
        let row = |name: &Text,
                   kind: Option<&NodeKind>,
                   state: &str,
                   address: Option<String>,
                   parts: Value,
                   reason: Option<&str>| {
            Row::from([
                name.clone().into(),
                kind.map(|it| it.name()).into(),
                state.into(),
                address.into(),
                parts,
                reason.into(),
            ])
        };
        let known =
            self.nodes.iter().filter(|(name, _)| ***name != *MANAGER).map(|(name, node)| {
                let state =
                    |fate: &Option<Fate>| json!(if fate.is_some() { "failed" } else { "running" });
                let (kind, address) = (kinds.get(name), node.address());
                match &sighted[name] {
                    Ok(parts) => {
                        let parts = parts.iter().map(|(part, fate)| (part.as_str(), state(fate)));
                        row(
                            name,
                            kind,
                            "present",
                            address,
                            parts.collect::<serde_json::Value>().into(),
                            None,
                        )
                    }
                    Err(why) => row(
                        name,
                        kind,
                        if kind.is_some() { "absent" } else { "dropped" },
                        address,
                        Value::Null,
                        Some(why),
                    ),
                }
            });
        let strangers = announced.iter().filter(|(name, _)| !self.nodes.contains_key(*name)).map(
            |(name, claimants)| {
                let address =
                    claimants.iter().flat_map(|it| &it.addresses).next().map(ToString::to_string);
                row(
                    name,
                    Some(&NodeKind::Transom),
                    "waiting",
                    address,
                    Value::Null,
                    Some("CREATE NODE admits it"),
                )
            },
        );
        known.chain(strangers).collect()
    }

    async fn show(&mut self, rows: Vec<Row>) -> Result<(), Failure> {
        if self.shown.replace(rows.clone()).as_ref() == Some(&rows) {
            return Ok(());
        }
        self.handle.ask(|driver| driver.feed(MANAGER, [Input::Campus(News::Nodes(rows))])).await
    }
}

/// The declared nodes, and the gateway itself.
pub fn nodes_of(handle: &Handle) -> Nodes {
    let mut nodes = handle.facilities.roster.nodes.lock().clone();
    nodes.insert(MANAGER.into(), Arc::new(Here(handle.clone())));
    nodes
}

/// Gives each part's node an order, and says why one of them refused, if any did.
pub async fn give<'a>(
    nodes: &'a Nodes,
    deployment: &'a Deployment,
    parts: &[(&'a Text, &'a Part)],
    order: fn(&'a dyn Node, Order<'a>) -> BoxFuture<'a, Result<(), Error>>,
) -> Result<(), Text> {
    let giving = parts.iter().map(|&(node, part)| {
        let give = async move {
            let reached = nodes.get(node).ok_or_else(|| format!("`{node}` is not connected"))?;
            order(&**reached, Order { deployment, part, node })
                .await
                .map_err(|why| format!("`{node}`: {why}"))
        };
        give.boxed()
    });
    together(giving.collect()).await.into_iter().collect::<Result<(), String>>().map_err(Text::from)
}

async fn together<T: Send>(work: Vec<BoxFuture<'_, T>>) -> Vec<T> {
    stream::iter(work).buffered(AT_ONCE).collect().await
}
