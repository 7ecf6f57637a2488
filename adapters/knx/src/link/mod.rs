//! The task that keeps a bus connected, by a tunnel or by routing.

pub mod hub;
pub mod queue;
mod routing;
pub mod socket;
mod tunnel;

use std::sync::Arc;

use transom_sdk::{Backoff, Text};

use self::hub::Hub;
use self::queue::Queue;
use self::routing::Backbone;
use self::tunnel::Interface;
use crate::endpoint::Endpoint;

/// Connects, and connects again, until it is dropped. `network` names the interface for routing.
pub async fn run(endpoint: Endpoint, network: Option<Text>, hub: Arc<Hub>, mut queue: Queue) {
    let mut backbone = endpoint.group().map(|group| Backbone::new(group, network));
    let mut interface = Interface::new(endpoint);
    let mut backoff = Backoff::default();
    loop {
        let Err(why) = match &mut backbone {
            Some(backbone) => backbone.route(&hub, &mut queue).await,
            None => interface.tunnel(&hub, &mut queue).await,
        };
        hub.set_down(why.clone());
        tokio::select! {
            () = backoff.wait() => {}
            () = queue.refuse_all(&why) => {}
        }
    }
}
