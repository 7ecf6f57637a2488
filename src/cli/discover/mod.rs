//! `transom discover`

#[cfg(feature = "bacnet")]
mod bacnet;
#[cfg(feature = "knx")]
mod knx;
mod offers;
mod statements;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use serde_json::json;
use transom_mdns::{Interfaces, Mdns};
use transom_sdk::{Announcement, Sighting, Text};

use super::client::Format;
use super::values::parse_period;
use crate::format::text::printable;
use offers::Offers;

#[derive(clap::Args)]
pub struct Args {
    /// Only this service type, such as _coap._udp, or only bacnet or knx
    #[arg(value_name = "TYPE")]
    service_type: Option<String>,
    /// Where to look
    #[arg(long, env = "TRANSOM_MDNS", value_name = "loopback|all|IFACE,…", default_value = "all")]
    mdns: Interfaces,
    /// How long to listen
    #[arg(long = "for", value_name = "DURATION", default_value = "3 seconds", value_parser = parse_period)]
    period: Duration,
    /// Text is SQL, with the findings as its comments
    #[arg(long, default_value = "text")]
    format: Format,
    #[cfg(feature = "bacnet")]
    #[command(flatten)]
    bacnet: bacnet::Args,
    #[cfg(feature = "knx")]
    #[command(flatten)]
    knx: knx::Args,
}

/// By service type and instance.
type Findings = BTreeMap<(Text, Text), Announcement>;

pub async fn run(args: Args) -> Result<()> {
    #[cfg(feature = "knx")]
    if let Some(printed) = args.knx.print_rules() {
        return printed;
    }
    let only = args.service_type.as_deref().map(str::to_ascii_lowercase);
    let searches = [
        (!matches!(only.as_deref(), Some("bacnet" | "knx"))).then(|| browse(&args).boxed_local()),
        #[cfg(feature = "bacnet")]
        matches!(only.as_deref(), None | Some("bacnet")).then(|| ask_bacnet(&args).boxed_local()),
        #[cfg(feature = "knx")]
        matches!(only.as_deref(), None | Some("knx")).then(|| ask_knx(&args).boxed_local()),
    ];
    ensure!(searches.iter().any(Option::is_some), "this build lacks that adapter");
    for report in join_all(searches.into_iter().flatten()).await {
        io::stdout().write_all(&report?)?;
    }
    Ok(())
}

async fn browse(args: &Args) -> Result<Vec<u8>> {
    let (findings, mut report) = (listen(args).await?, Vec::new());
    if findings.is_empty() {
        _ = writeln!(io::stderr(), "Nothing announced itself by mDNS.");
    }
    let offers = offers::ask(&findings).await;
    match args.format {
        Format::Text => statements::write(&mut report, &findings, &offers)?,
        Format::Json => write_objects(&mut report, &findings, &offers)?,
    }
    Ok(report)
}

#[cfg(feature = "bacnet")]
async fn ask_bacnet(args: &Args) -> Result<Vec<u8>> {
    let networks = bacnet::Networks::survey(&args.bacnet, &args.mdns, args.period).await;
    if networks.is_empty() && args.service_type.is_some() {
        _ = writeln!(io::stderr(), "No BACnet device answered.");
    }
    let mut report = Vec::new();
    networks.write(&mut report, args.format)?;
    Ok(report)
}

#[cfg(feature = "knx")]
async fn ask_knx(args: &Args) -> Result<Vec<u8>> {
    let (servers, mut report) = (knx::search(&args.mdns, args.period).await, Vec::new());
    if servers.is_empty() && args.service_type.is_some() {
        _ = writeln!(io::stderr(), "No KNX interface answered.");
    }
    knx::write(&mut report, &servers, &args.format)?;
    Ok(report)
}

async fn listen(args: &Args) -> Result<Findings> {
    let mdns = Mdns::new(args.mdns.clone());
    let sightings = match args.service_type.as_deref().map(Text::from) {
        Some(only) => mdns.browse(&only)?.map(move |sighting| (only.clone(), sighting)).boxed(),
        None => mdns.browse_all()?,
    };
    let mut sightings = pin!(sightings.take_until(tokio::time::sleep(args.period)));
    let mut findings = Findings::new();
    while let Some((service_type, sighting)) = sightings.next().await {
        match sighting {
            Sighting::Seen(seen) => {
                _ = findings.insert((service_type, seen.instance.clone()), seen)
            }
            Sighting::Gone(instance) => _ = findings.remove(&(service_type, instance)),
            Sighting::Problem(problem) => tracing::warn!("{}", printable(&problem.to_string())),
            _ => {}
        }
    }
    Ok(findings)
}

fn write_objects(out: &mut dyn Write, findings: &Findings, offers: &Offers) -> io::Result<()> {
    findings.iter().try_for_each(|(key @ (service_type, instance), seen)| {
        let txt: BTreeMap<_, _> = seen.txt.iter().cloned().collect();
        let object = json!({
            "type": service_type,
            "instance": instance,
            "name": seen.name(),
            "addresses": seen.addresses,
            "txt": txt,
            "resources": offers.get(key).map_or(&[][..], |offer| &offer.resources),
        });
        writeln!(out, "{object}")
    })
}
