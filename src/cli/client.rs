//! What the commands that talk to a running gateway share.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::{Certificate, Method, RequestBuilder, Response};
use serde_json::Value;
use url::Url;

use crate::campus::nodes::peer::{client, parse_url};
use crate::format::text::printable;

#[derive(clap::Args)]
pub struct Remote {
    /// Where the gateway is
    #[arg(long, env = "TRANSOM_URL", default_value = "http://127.0.0.1:7420", value_parser = parse_url)]
    url: Url,
    /// The gateway's token, if it has one
    #[arg(long, env = "TRANSOM_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// The PEM certificate to trust for an https URL [default: the system's]
    #[arg(long, env = "TRANSOM_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
}

/// What the gateway answered when it refused a request.
#[derive(Debug, thiserror::Error)]
#[error("{}", printable(.0["detail"].as_str().unwrap_or_default()))]
pub struct Refusal(pub Value);

impl Remote {
    /// Where the gateway is, for messages.
    pub fn place(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// A request for `/v1/` and these segments.
    pub fn request(&self, method: Method, segments: &[&str]) -> Result<RequestBuilder> {
        let mut url = self.url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().push("v1").extend(segments);
        }
        let authorities = self.ca.as_deref().filter(|_| url.scheme() == "https").map(certificates);
        let request = client(&url, authorities.transpose()?)?.request(method, url);
        Ok(self.token.iter().fold(request, RequestBuilder::bearer_auth))
    }

    /// The response, if it is a success. The gateway's own errors are a [`Refusal`].
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let place = self.place();
        let response = request.send().await.map_err(|error| {
            let error = anyhow!(error.without_url());
            let cause = error.root_cause().to_string();
            let advice = if cause.contains("certificate") {
                "name its authority with --ca, and in --url a host that it is for"
            } else if cause.contains("HTTP version") {
                "if it has a certificate, start --url with https://"
            } else {
                "name it with --url"
            };
            anyhow!("cannot reach a gateway at {place}: {cause}; {advice}")
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        match response.json::<Value>().await {
            Ok(problem) if problem["detail"].is_string() => Err(Refusal(problem).into()),
            _ => Err(anyhow!("{place} answered {status}; is it a Transom gateway?")),
        }
    }
}

fn certificates(file: &Path) -> Result<Vec<Certificate>> {
    let pem = std::fs::read(file).with_context(|| format!("cannot read `{}`", file.display()))?;
    let certificates = Certificate::from_pem_bundle(&pem).unwrap_or_default();
    ensure!(!certificates.is_empty(), "`{}` holds no PEM certificate", file.display());
    Ok(certificates)
}

/// A response of JSON Lines that goes on.
pub struct Lines {
    response: Response,
    unread: Vec<u8>,
    ready: VecDeque<Value>,
}

impl Lines {
    pub fn new(response: Response) -> Self {
        Self { response, unread: Vec::new(), ready: VecDeque::new() }
    }

    /// The next line. The end of the response is an error, which says why. Safe to cancel.
    pub async fn next(&mut self) -> Result<Value> {
        loop {
            if let Some(line) = self.ready.pop_front() {
                return line["error"]
                    .as_str()
                    .map(printable)
                    .map_or(Ok(line), |why| Err(anyhow!(why)));
            }
            let chunk =
                self.response.chunk().await.ok().flatten().context("the gateway is gone")?;
            self.unread.extend_from_slice(&chunk);
            let whole =
                self.unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
            for line in serde_json::Deserializer::from_slice(self.unread.drain(..whole).as_slice())
                .into_iter()
            {
                self.ready.push_back(line.context("the answer is not a Transom gateway's")?);
            }
        }
    }

    /// The next line, and those that came with it.
    pub async fn batch(&mut self) -> Result<Vec<Value>> {
        let first = self.next().await?;
        let rest =
            std::iter::from_fn(|| self.ready.pop_front_if(|line| line.get("error").is_none()));
        Ok(std::iter::once(first).chain(rest).collect())
    }
}

/// How results are printed.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// For people
    Text,
    /// A JSON object on each line
    Json,
}
