//! Where a description is, and where it may send the gateway.

use std::net::SocketAddr;
use std::sync::Arc;

use transom_sdk::{Announcement, Call, Error, Field, Function, Host, Service, Text, Type, Value};
use url::{Position, Url};

use crate::description::Description;

const WELL_KNOWN: &str = "/.well-known/wot";
const MAX_DESCRIPTION: usize = 1 << 20;

/// The URL of a Thing's description.
#[derive(Clone)]
pub struct Home {
    pub url: Url,
    /// For an announced Thing, its address as a URL has it, with the zone that `url` cannot hold.
    announced_host: Option<String>,
    /// Whether no part of it may be shown.
    pub is_secret: bool,
}

impl Home {
    pub fn declared(text: &str) -> Result<Self, &'static str> {
        let url = Url::parse(text).ok().filter(|url| is_spoken(url.scheme()) && url.has_host());
        let mut url = url.ok_or("expected the http, https, coap or coaps URL of a description")?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("give the login as `user` and `password`");
        }
        if matches!(url.path(), "" | "/") && !text.ends_with('/') {
            url.set_path(WELL_KNOWN);
        }
        Ok(Self { url, announced_host: None, is_secret: false })
    }

    pub fn announced(
        address: SocketAddr,
        service_type: &str,
        seen: &Announcement,
    ) -> Result<Self, Error> {
        let usual =
            if service_type.to_ascii_lowercase().contains("._udp") { "coap" } else { "http" };
        let scheme = seen.get("scheme").map_or(usual, |scheme| scheme);
        if !is_spoken(scheme) {
            return Err(Error::new("its TXT `scheme` is none of http, https, coap and coaps"));
        }
        let without_zone = SocketAddr::new(address.ip(), address.port());
        let url = Url::parse(&format!("{scheme}://{without_zone}{WELL_KNOWN}"));
        let announced_host = address.to_string().rsplit_once(':').map(|(host, _)| host.into());
        Ok(Self { url: url.map_err(Error::new)?, announced_host, is_secret: false })
    }

    /// The same host and port, with the path from a TXT `td`.
    pub fn at(&self, path: Option<&Text>) -> Result<Self, Error> {
        let Some(path) = path else { return Ok(self.clone()) };
        let url = format!("{}/{}", &self.url[..Position::BeforePath], path.trim_start_matches('/'));
        Ok(Self { url: url.parse().map_err(Error::new)?, ..self.clone() })
    }

    /// Whether it was written in the rules, and so may be sent a login before anyone admits it.
    pub fn is_declared(&self) -> bool {
        self.announced_host.is_none()
    }

    pub fn is_on(&self, url: &Url) -> bool {
        url.host_str() == self.url.host_str()
    }

    /// The scheme, host and port to call for `url`.
    ///
    /// Anyone can announce a description, so an announced one leads only to its own address.
    pub fn origin(&self, url: &Url) -> Result<String, String> {
        let named = url.host_str().unwrap_or_default();
        let host = match &self.announced_host {
            _ if !is_spoken(url.scheme()) => return Err("it is by neither HTTP nor CoAP".into()),
            None => named,
            Some(host) if self.is_on(url) || named.trim_end_matches('.').ends_with(".local") => {
                host
            }
            Some(_) => return Err("it is on another host than its description".into()),
        };
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        Ok(format!("{}://{host}{port}", url.scheme()))
    }

    /// What `sys.services` shows. A query may hold a secret.
    pub fn label(&self) -> String {
        match self.origin(&self.url) {
            Ok(origin) if !self.is_secret => origin + self.url.path(),
            _ => "(a secret URL)".into(),
        }
    }

    /// The function by which a transport fetches a description.
    pub fn fetch() -> Function {
        Function::new("td", Vec::new(), vec![Field::new("td", Type::Blob)], false)
    }

    /// Reads the description through a service that has [`fetch`](Self::fetch).
    pub async fn read(
        &self,
        host: &Arc<dyn Host>,
        reader: &dyn Service,
    ) -> Result<Description, Error> {
        let failed = |why: &dyn std::fmt::Display| {
            Error::new(format!("cannot read the description at {}: {why}", self.label()))
        };
        let call = Call::new(Self::fetch().into(), Vec::new(), "");
        let rows = reader.call(host, &call).await.map_err(|why| failed(&why))?;
        let json = match rows.first().and_then(|row| row.first()) {
            Some(Value::Blob(blob)) => blob.content().map_or(&[][..], |content| content),
            _ => &[],
        };
        if json.len() > MAX_DESCRIPTION {
            return Err(failed(&"it is over 1 MiB"));
        }
        Description::parse(json).map_err(|why| failed(&why))
    }
}

fn is_spoken(scheme: &str) -> bool {
    matches!(scheme, "http" | "https" | "coap" | "coaps")
}
