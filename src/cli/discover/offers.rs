//! Asks the devices that can say what they offer.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use transom_sdk::{Announcement, Error, Interface, Text};

use super::Findings;

const MAX_CONCURRENT: usize = 64;
/// How long all the devices together have to answer.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// By service type and instance, as the findings are.
pub type Offers = BTreeMap<(Text, Text), Offer>;

#[derive(Clone, Default)]
pub struct Offer {
    /// What a CoAP device lists, a line each.
    pub resources: Vec<String>,
    /// What a Thing's description covers.
    pub interface: Option<Interface>,
    pub problem: Option<String>,
}

pub async fn ask(findings: &Findings) -> Offers {
    let offers = stream::iter(findings).map(|(key, seen)| async move {
        let failed = |why: Error| Offer { problem: Some(why.to_string()), ..Offer::default() };
        (key.clone(), offer(&key.0, seen).await.unwrap_or_else(failed))
    });
    offers
        .buffer_unordered(MAX_CONCURRENT)
        .take_until(tokio::time::sleep(PROBE_TIMEOUT))
        .collect()
        .await
}

#[cfg_attr(not(feature = "coap"), expect(unused_variables, reason = "no adapter can ask"))]
async fn offer(service_type: &str, seen: &Announcement) -> Result<Offer, Error> {
    #[cfg(feature = "coap")]
    if let ("_coap._udp", Some(&address)) = (service_type, seen.addresses.first()) {
        let links = transom_coap::Coap::default().links(address).await?;
        let resources = links.iter().map(|link| {
            let types = link.types.iter().map(|rt| format!(" rt={rt}")).collect::<String>();
            format!("{}{types}{}", link.path, if link.is_observable { " obs" } else { "" })
        });
        return Ok(Offer { resources: resources.collect(), ..Offer::default() });
    }
    #[cfg(feature = "wot")]
    if matches!(service_type, "_wot._tcp" | "_wot._udp") {
        let (http, coap) = (transom_http::Http::default(), transom_coap::Coap::default());
        let interface = transom_wot::Wot::new(http, coap).offer(service_type, seen).await?;
        return Ok(Offer { interface: Some(interface), ..Offer::default() });
    }
    Ok(Offer::default())
}
