//! `transom discover`

#[cfg(feature = "bacnet")]
mod bacnet;
mod offers;
mod statements;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use serde_json::json;
use transom_mdns::{Interfaces, Mdns};
use transom_sdk::{Announcement, Sighting, Text};

use super::client::Format;
use super::values::parse_period;
use crate::format::text::printable;
use offers::Offers;

#[derive(clap::Args)]
pub struct Args {
    /// Only this service type, such as _coap._udp, or only `bacnet`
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
}

/// By service type and instance.
type Findings = BTreeMap<(Text, Text), Announcement>;

pub async fn run(args: Args) -> Result<()> {
    #[cfg(feature = "bacnet")]
    match args.service_type.as_deref() {
        Some(only) if only.eq_ignore_ascii_case("bacnet") => {
            let networks = bacnet::Networks::survey(&args.bacnet, &args.mdns, args.period).await;
            if networks.is_empty() {
                _ = writeln!(io::stderr(), "No BACnet device answered.");
            }
            return Ok(networks.write(&mut io::stdout().lock(), args.format)?);
        }
        None => {
            let survey = bacnet::Networks::survey(&args.bacnet, &args.mdns, args.period);
            let (findings, networks) = tokio::join!(listen(&args), survey);
            write(&args, findings?).await?;
            return Ok(networks.write(&mut io::stdout().lock(), args.format)?);
        }
        Some(_) => {}
    }
    write(&args, listen(&args).await?).await
}

async fn write(args: &Args, findings: Findings) -> Result<()> {
    if findings.is_empty() {
        _ = writeln!(io::stderr(), "Nothing announced itself by mDNS.");
    }
    let offers = offers::ask(&findings).await;
    let mut out = io::stdout().lock();
    match args.format {
        Format::Text => statements::write(&mut out, &findings, &offers)?,
        Format::Json => write_objects(&mut out, &findings, &offers)?,
    }
    Ok(())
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
