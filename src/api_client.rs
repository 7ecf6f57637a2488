//! What is needed to reach another process's HTTP API: by commands, and by a manager.

use std::time::Duration;

use reqwest::{Certificate, Client};
use url::Url;

/// `http://` may be left out.
pub fn parse_url(text: &str) -> Result<Url, &'static str> {
    let scheme = if text.contains("://") { "" } else { "http://" };
    transom_web::parse_url(&format!("{scheme}{text}"))
        .map_err(|_| "expected a URL such as http://127.0.0.1:7420")
}

/// With no `authorities` it trusts the system's.
pub fn client(url: &Url, authorities: Option<Vec<Certificate>>) -> reqwest::Result<Client> {
    transom_web::client_for(url, authorities, Duration::from_secs(10)).build()
}
