//! What `transom discover` knows of KNX: its interfaces, and the group addresses that ETS exports.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use transom_knx::{Access, Endpoint, Export, Server};
use transom_mdns::Interfaces;

use crate::cli::client::Format;
use crate::format::text::{self, printable};

/// An export of all 65,535 addresses is a fraction of this.
const LARGEST_EXPORT: u64 = 64 << 20;

#[derive(clap::Args)]
#[group(id = "knx_args")]
pub struct Args {
    /// Search for nothing, but print rules for the group addresses that ETS exported as CSV or XML
    #[arg(long, value_name = "FILE", conflicts_with = "format")]
    ets: Option<PathBuf>,
    /// The KNX interface that those rules use [default: env('KNX_URL')]
    #[arg(long, value_name = "URL", requires = "ets")]
    knx: Option<Endpoint>,
}

impl Args {
    /// Prints the rules for an export, if one is named.
    pub fn print_rules(&self) -> Option<Result<()>> {
        let print = |path: &PathBuf| {
            let export = read(path).with_context(|| format!("cannot read `{}`", path.display()))?;
            Ok(write!(io::stdout(), "{}", export.rules(self.knx.as_ref()))?)
        };
        self.ets.as_ref().map(print)
    }
}

fn read(path: &Path) -> Result<Export> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LARGEST_EXPORT + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= LARGEST_EXPORT, "it has over {} MiB", LARGEST_EXPORT >> 20);
    ensure!(
        !bytes.starts_with(b"PK\x03\x04"),
        "it is a whole project or a workbook; in ETS, choose Export Group Addresses, as CSV or XML"
    );
    // ETS 5 writes CSV in the code page of Windows.
    let text = text::read_all(&bytes[..])
        .unwrap_or_else(|_| encoding_rs::WINDOWS_1252.decode(&bytes).0.into_owned());
    Ok(text.parse()?)
}

pub async fn search(on: &Interfaces, period: Duration) -> Vec<Server> {
    let is_wanted = |name: &str, address: Ipv4Addr| match on {
        Interfaces::Off => false,
        Interfaces::Loopback => address.is_loopback(),
        Interfaces::All => true,
        Interfaces::Named(names) => names.iter().any(|it| it == name),
    };
    let found = transom_knx::search(is_wanted, period).await;
    found.inspect_err(|why| tracing::warn!("{why}")).unwrap_or_default()
}

pub fn write(out: &mut dyn Write, servers: &[Server], format: &Format) -> io::Result<()> {
    servers.iter().try_for_each(|server| match format {
        Format::Text => write_comments(out, server),
        Format::Json => write_object(out, server),
    })
}

/// A bus cannot list its addresses, so there are no statements yet.
fn write_comments(out: &mut dyn Write, server: &Server) -> io::Result<()> {
    const SECURE: &str = "requires KNX IP Secure, which is not supported";
    let Server { name, individual_address, address, interface, .. } = server;
    writeln!(out, "-- KNX {name:?} ({individual_address}) at {address}")?;
    match &server.tunnelling {
        Access::Plain(url) => {
            writeln!(out, "--   tunnelling: url = '{url}'")?;
            writeln!(out, "--   for rules: transom discover --ets EXPORT.csv --knx {url}")?;
        }
        Access::Secure => writeln!(out, "--   tunnelling {SECURE}")?,
        Access::None => {}
    }
    match &server.routing {
        Access::Plain(url) => {
            writeln!(out, "--   routing: url = '{url}', interface = '{}'", printable(interface))?;
        }
        Access::Secure => writeln!(out, "--   routing {SECURE}")?,
        Access::None => {}
    }
    writeln!(out)
}

fn write_object(out: &mut dyn Write, server: &Server) -> io::Result<()> {
    let access = |access: &Access| match access {
        Access::Plain(url) => Some(url.to_string()),
        Access::Secure => Some("secure".to_owned()),
        Access::None => None,
    };
    let object = json!({
        "type": "knx",
        "name": server.name,
        "addresses": [server.address],
        "individual_address": server.individual_address,
        "tunnelling": access(&server.tunnelling),
        "routing": access(&server.routing),
    });
    writeln!(out, "{object}")
}
