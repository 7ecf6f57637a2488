//! Keeps the broker's subscriptions in step with the sources.
//!
//! Where two subscriptions match a message, some brokers send it twice and others once, and MQTT
//! 3.1.1 cannot tell which happened. So filters that overlap are merged into one wider filter.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use rumqttc::{AsyncClient, QoS, SubscribeReasonCode};
use tokio::sync::watch;
use transom_sdk::Error;

use crate::inbox::{Subscriber, Subscribers};
use crate::topic::Filter;

/// How often a refused subscription is asked for again.
const RETRY: Duration = Duration::from_secs(30);

/// One subscription, and the sources that it serves.
#[derive(Clone)]
struct Group {
    filter: Filter,
    members: Subscribers,
}

/// Runs for one session. A request that fails means that the session is ending.
pub async fn maintain(
    client: &AsyncClient,
    mut subscribers: watch::Receiver<Subscribers>,
) -> Infallible {
    let mut granted = Vec::new();
    loop {
        let wanted = subscribers.borrow_and_update().clone();
        if reconcile(client, &mut granted, wanted).await.is_err() {
            break;
        }
        if let Ok(Err(_closed)) = tokio::time::timeout(RETRY, subscribers.changed()).await {
            break;
        }
    }
    std::future::pending().await
}

async fn reconcile(
    client: &AsyncClient,
    granted: &mut Vec<Group>,
    wanted: Subscribers,
) -> Result<(), Error> {
    for group in granted.iter_mut() {
        group.members.retain(|member| contains(&wanted, member));
    }
    for unused in granted.extract_if(.., |group| group.members.is_empty()).collect::<Vec<_>>() {
        unsubscribe(client, &unused.filter).await?;
    }
    let is_served = |source: &_| granted.iter().any(|group| contains(&group.members, source));
    let new: Subscribers = wanted.into_iter().filter(|source| !is_served(source)).collect();
    let mut groups = granted.clone();
    for source in &new {
        join(&mut groups, source);
    }
    for group in groups {
        let newcomers: Vec<_> = new.iter().filter(|new| contains(&group.members, new)).collect();
        if newcomers.is_empty() {
            continue;
        }
        let filter = group.filter.clone();
        // Asked even if it stands already, for that makes the broker replay its retained messages.
        if !subscribe(client, &group).await? {
            let refusal = Error::new(format!("the broker refused a subscription to `{filter}`"));
            newcomers.iter().for_each(|source| source.refuse(refusal.clone()));
            continue;
        }
        // The narrower ones go only now, so that no message falls between them and the wider one.
        let narrower = granted.extract_if(.., |old| old.filter.merge(&filter).is_some());
        for old in narrower.filter(|old| old.filter != filter).collect::<Vec<_>>() {
            unsubscribe(client, &old.filter).await?;
        }
        newcomers.iter().for_each(|source| source.inlet.ready());
        granted.push(group);
    }
    Ok(())
}

/// Adds `source` to `groups`, of which no two overlap before or after.
fn join(groups: &mut Vec<Group>, source: &Arc<Subscriber>) {
    let mut group = Group { filter: source.pattern.filter.clone(), members: vec![source.clone()] };
    while let Some((position, wider)) = (groups.iter().enumerate())
        .find_map(|(position, other)| Some((position, other.filter.merge(&group.filter)?)))
    {
        group.filter = wider;
        group.members.extend(groups.remove(position).members);
    }
    groups.push(group);
}

fn contains(sources: &Subscribers, source: &Arc<Subscriber>) -> bool {
    sources.iter().any(|other| Arc::ptr_eq(other, source))
}

/// Whether the broker granted it.
async fn subscribe(client: &AsyncClient, group: &Group) -> Result<bool, Error> {
    let qos = group.members.iter().map(|member| member.qos).max_by_key(|&qos| qos as u8);
    let request =
        client.subscribe_tracked(group.filter.to_string(), qos.unwrap_or(QoS::AtMostOnce));
    let answer = request.await.map_err(Error::new)?.wait_async().await.map_err(Error::new)?;
    Ok(!answer.return_codes.contains(&SubscribeReasonCode::Failure))
}

async fn unsubscribe(client: &AsyncClient, filter: &Filter) -> Result<(), Error> {
    let request = client.unsubscribe_tracked(filter.to_string()).await.map_err(Error::new)?;
    request.wait_completion_async().await.map_err(Error::new)
}
