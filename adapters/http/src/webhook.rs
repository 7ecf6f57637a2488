//! A sink that makes a request for each change.

use std::sync::Arc;
use std::time::Duration;

use transom_sdk::plain::{Check, Form, Method};
use transom_sdk::{Body, CallError, Change, Encoder, Error, Host, OptionError, Options, Schema};
use transom_sdk::{Outgoing, Sink, SinkError, Template, Value};
use url::{Position, Url};

use crate::client::{Client, retry_after};

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Webhook {
    url: Template,
    method: Method,
    timeout: Duration,
    encoder: Encoder,
    forms: Option<Forms>,
    check: Check,
    client: Client,
}

/// The bodies of a webhook that takes forms.
struct Forms {
    entered: Form,
    /// With none, a row that left is an empty message.
    left: Option<Form>,
}

impl Forms {
    /// Reads the option `format` and, for a form, the templates.
    fn new(
        schema: &Schema,
        names: &[&str],
        options: &mut Options,
    ) -> Result<Option<Self>, OptionError> {
        let payload = options.text("payload")?;
        let formats =
            [("json", None), ("text", None), ("form", Some(false)), ("multipart", Some(true))];
        let is_multipart = options.choice("format", &formats)?.unwrap_or_else(|| {
            payload.is_some_and(|text| Form::is_implied(&text, options)).then_some(false)
        });
        let Some(is_multipart) = is_multipart else { return Ok(None) };
        let encoded = |form: Form| if is_multipart { form.multipart() } else { form };
        let mut read = |option| options.parsed_with(option, |text| Form::parse(text, names));
        let entered =
            read("payload")?.unwrap_or_else(|| Form::of(names.iter().copied().enumerate()));
        let has_op = entered.mentions(schema.columns.len());
        let left = read("payload_left")?.or_else(|| has_op.then(|| entered.clone()));
        Ok(Some(Self { entered: encoded(entered), left: left.map(encoded) }))
    }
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
            forms: Forms::new(schema, &encoder.names(), options)?,
            check: Check::new(options)?,
            encoder,
            client: Client::for_webhooks(options)?.calling(&sample),
        })
    }

    fn body(&self, change: &Change) -> Body {
        let form =
            self.forms.as_ref().and_then(|Forms { entered, left }| match change.is_deletion {
                true => left.as_ref(),
                false => Some(entered),
            });
        form.map_or_else(|| self.encoder.encode(change), |it| it.fill(&self.encoder.values(change)))
    }

    async fn send(&self, url: &Url, change: &Change) -> Result<(), SinkError> {
        let body = (self.method != Method::Get).then(|| self.body(change));
        let sent = self.client.send(self.method, url, body.as_ref(), |it| it.timeout(self.timeout));
        let response = sent.await.map_err(|why| match why {
            CallError::Refused(why) => SinkError::Refused(why),
            CallError::Unreachable(why) => SinkError::Away(why),
            // A server may hang up on one row, or hang over it.
            why => SinkError::Failed(Error::new(why)),
        })?;
        match response.status().as_u16() {
            // Whether the row is at fault is not known, as for a 500.
            200..300 if !self.check.is_empty() => {
                let checked = self.client.checked_body(response, &self.check).await;
                checked.map(drop).map_err(|why| SinkError::Failed(Error::new(why)))
            }
            200..300 | 303 => {
                // Read only so that the connection can be used again.
                _ = self.client.body(response).await;
                Ok(())
            }
            status => {
                let pause = retry_after(&response);
                let why = self.client.complaint(response).await;
                Err(match (status, pause) {
                    (_, Some(pause)) => SinkError::Busy(why, pause),
                    (401 | 407 | 425 | 429 | 503, _) => SinkError::Away(why),
                    (400 | 409 | 413 | 414 | 422 | 431, _) => SinkError::Refused(why),
                    // A 404 may be a server that is being deployed, or a room that it does not know.
                    _ => SinkError::Failed(why),
                })
            }
        }
    }
}

#[transom_sdk::async_trait]
impl Sink for Webhook {
    async fn write(&mut self, _: &Arc<dyn Host>, change: &Change) -> Result<(), SinkError> {
        let url = render(&self.url, &self.encoder.values(change)).map_err(SinkError::Refused)?;
        self.send(&url, change).await
    }

    fn dry_run(&self, change: &Change) -> Result<Outgoing, Error> {
        let url = render(&self.url, &self.encoder.values(change))?;
        let body = (self.method != Method::Get).then(|| self.body(change).content);
        Ok(Outgoing::new(&url[Position::BeforePath..], body.unwrap_or_default()))
    }
}

fn render(url: &Template, values: &[Value]) -> Result<Url, Error> {
    transom_web::parse_url(&url.render_url(values)?)
}
