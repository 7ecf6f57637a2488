//! Requests to a JobManager, and its complaints in a line.

use std::sync::OnceLock;
use std::time::Duration;

use reqwest::{Certificate, Client, Method, RequestBuilder, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use transom_sdk::{Error, OptionError, Options};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const TIMEOUT: Duration = Duration::from_secs(20);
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
        let ca = transom_web::authorities(options)?;
        let address = transom_web::label(&url, options.is_secret("url"));
        Ok(Self { url, address, ca, client: OnceLock::new() })
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.send(self.request(Method::GET, path)?).await
    }

    pub fn request(&self, method: Method, path: &str) -> Result<RequestBuilder, Error> {
        let client = self.client.get_or_init(|| self.build());
        let url = format!("{}/{path}", self.url.as_str().trim_end_matches('/'));
        Ok(client.as_ref().map_err(Error::clone)?.request(method, url))
    }

    pub async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Error> {
        #[derive(Deserialize)]
        struct Complaint {
            errors: Vec<String>,
        }
        let address = &self.address;
        let peer = format!("Flink at {address}");
        let response = transom_web::send(request, &peer).await.map_err(Error::new)?;
        let status = response.status();
        let body = transom_web::body(response, &peer).await.map_err(Error::new)?;
        if status.is_success() {
            return serde_json::from_slice(&body)
                .map_err(|_| Error::new(format!("{address} does not answer as Flink does")));
        }
        Err(Error::new(match serde_json::from_slice(&body) {
            Ok(Complaint { errors }) => {
                format!("{peer} refused: {}", root_cause(&errors.join("\n")))
            }
            Err(_) => format!("{address} answered {status}"),
        }))
    }

    fn build(&self) -> Result<Client, Error> {
        let client = transom_web::client_for(&self.url, self.ca.clone(), CONNECT_TIMEOUT);
        let client = client.timeout(TIMEOUT).build();
        client.map_err(|why| transom_web::explain("cannot reach Flink at", &self.address, &why))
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
