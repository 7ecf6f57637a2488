//! A sink that makes a request for each change.

use std::sync::Arc;
use std::time::Duration;

use transom_sdk::plain::Method;
use transom_sdk::{Change, Encoder, Error, Host, OptionError, Options, Schema};
use transom_sdk::{Sink, SinkError, Template, Value};
use url::Url;

use crate::client::Client;

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Webhook {
    url: Template,
    method: Method,
    timeout: Duration,
    encoder: Encoder,
    client: Client,
}

impl Webhook {
    pub fn new(schema: &Schema, options: &mut Options) -> Result<Self, OptionError> {
        let encoder = Encoder::new(schema, options)?;
        let (url, sample) = options.required_with("url", "https://example.com/hook", |text| {
            let template = encoder.template(text)?;
            // Two different rows must lead to the same place.
            let ones = vec![Value::Integer(1); schema.columns.len() + 1];
            let sample = render(&template, &[])?;
            if sample.authority() != render(&template, &ones)?.authority() {
                return Err(Error::new(
                    "a column can go in the path or the query, not in the host",
                ));
            }
            Ok((template, sample))
        })?;
        Ok(Self {
            url,
            method: options.choice("method", Method::CHOICES)?.unwrap_or(Method::Post),
            timeout: options.duration("timeout")?.unwrap_or(TIMEOUT),
            encoder,
            client: Client::for_webhooks(options)?.calling(&sample),
        })
    }

    async fn send(&self, url: &Url, change: &Change) -> Result<(), SinkError> {
        let away = |why| SinkError::Away(Error::new(why));
        let body = (self.method != Method::Get).then(|| self.encoder.encode(change));
        let request = self.client.request(self.method, url, body).map_err(away)?;
        let response = self.client.send(request.timeout(self.timeout), url).await.map_err(away)?;
        match response.status().as_u16() {
            200..300 | 303 => {
                // Read only so that the connection can be used again.
                _ = self.client.body(response).await;
                Ok(())
            }
            500 => Err(SinkError::Failed(self.client.complaint(response).await)),
            // None of these is the row's fault, so it waits for the fault to be mended.
            401 | 403 | 408 | 425 | 429 | 501.. => {
                Err(SinkError::Away(self.client.complaint(response).await))
            }
            _ => Err(SinkError::Refused(self.client.complaint(response).await)),
        }
    }
}

#[transom_sdk::async_trait]
impl Sink for Webhook {
    async fn write(&mut self, _: &Arc<dyn Host>, change: &Change) -> Result<(), SinkError> {
        let url = render(&self.url, &self.encoder.values(change)).map_err(SinkError::Refused)?;
        self.send(&url, change).await
    }
}

fn render(url: &Template, values: &[Value]) -> Result<Url, Error> {
    transom_web::parse_url(&url.render_url(values)?)
}
