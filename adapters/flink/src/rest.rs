//! Requests to a JobManager, and its complaints in a line.

use std::sync::OnceLock;
use std::time::Duration;

use reqwest::{Certificate, Client, Method, RequestBuilder, Url, redirect};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use transom_sdk::{Error, OptionError, Options};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const TIMEOUT: Duration = Duration::from_secs(20);
const LARGEST_ANSWER: usize = 16 << 20;
const LONGEST_CAUSE: usize = 300;

pub struct Rest {
    url: Url,
    address: String,
    ca: Option<Vec<Certificate>>,
    /// Made on first use, since reading the system's certificates is I/O.
    client: OnceLock<Result<Client, Error>>,
}

impl Rest {
    pub fn new(options: &mut Options) -> Result<Self, OptionError> {
        let url = options.required_with("url", "http://flink:8081", |text| {
            let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            url.ok_or("expected the http:// or https:// URL of Flink's REST API")
        })?;
        let ca = options.parsed_with("ca", |pem| {
            let bundle = Certificate::from_pem_bundle(pem.as_bytes()).ok();
            let bundle = bundle.filter(|certificates| !certificates.is_empty());
            bundle.ok_or("expected a PEM certificate, as file('ca.pem') gives")
        })?;
        let address = match options.is_secret("url") {
            true => "(secret URL)".to_owned(),
            false => url.origin().ascii_serialization(),
        };
        Ok(Self { url, address, ca, client: OnceLock::new() })
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.send(self.request(Method::GET, path)?).await
    }

    pub fn request(&self, method: Method, path: &str) -> Result<RequestBuilder, Error> {
        let client = self.client.get_or_init(|| self.build().map_err(|why| self.failed(why)));
        let url = format!("{}/{path}", self.url.as_str().trim_end_matches('/'));
        Ok(client.as_ref().map_err(Error::clone)?.request(method, url))
    }

    pub async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Error> {
        #[derive(Deserialize)]
        struct Complaint {
            errors: Vec<String>,
        }
        let mut response = request.send().await.map_err(|why| self.failed(why))?;
        let (address, status, mut body) = (&self.address, response.status(), Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(|why| self.failed(why))? {
            body.extend_from_slice(&chunk);
            if body.len() > LARGEST_ANSWER {
                return Err(Error::new(format!("{address} gave an answer of over 16 MiB")));
            }
        }
        if status.is_success() {
            return serde_json::from_slice(&body)
                .map_err(|_| Error::new(format!("{address} does not answer as Flink does")));
        }
        Err(Error::new(match serde_json::from_slice(&body) {
            Ok(Complaint { errors }) => {
                format!("Flink at {address} refused: {}", root_cause(&errors.join("\n")))
            }
            Err(_) => format!("{address} answered {status}"),
        }))
    }

    fn build(&self) -> reqwest::Result<Client> {
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = Client::builder()
            .no_proxy()
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(TIMEOUT);
        if self.ca.is_some() || self.url.scheme() == "http" {
            builder = builder.tls_certs_only(self.ca.clone().unwrap_or_default());
        }
        builder.build()
    }

    fn failed(&self, error: reqwest::Error) -> Error {
        let mut cause: &dyn std::error::Error = &error.without_url();
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        Error::new(format!("cannot reach Flink at {}: {cause}", self.address))
    }
}

/// The message of the innermost exception of a Java stack trace.
pub fn root_cause(trace: &str) -> String {
    let innermost = trace.lines().rev().find_map(|line| line.strip_prefix("Caused by: "));
    let line = innermost.or(trace.lines().next()).unwrap_or_default();
    let is_class = |name: &str| name.contains('.') && !name.contains(' ');
    let message = line.split_once(": ").filter(|(class, _)| is_class(class));
    message.map_or(line, |(_, message)| message).chars().take(LONGEST_CAUSE).collect()
}
