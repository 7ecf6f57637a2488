//! A sink that makes a request for each change, or for each batch of them.

use std::sync::Arc;
use std::time::Duration;

use transom_sdk::plain::{Check, Form, Method};
use transom_sdk::{Blob, Column, Type};
use transom_sdk::{Body, Change, Delivery, Encoder, Error, Host, OptionError, Options, Schema};
use transom_sdk::{Outgoing, Position, Sink, SinkError, Template, Value};
use url::Url;

use crate::client::{Client, unanswered};

const TIMEOUT: Duration = Duration::from_secs(10);
pub const MAX_BATCH: usize = 5000;

pub struct Webhook {
    url: Template,
    method: Method,
    timeout: Duration,
    encoder: Encoder,
    forms: Option<Forms>,
    check: Check,
    client: Client,
    /// Its `batch` is zero if each row is a request of its own.
    delivery: Delivery,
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
        let mut delivery = Delivery::default();
        delivery.batch = options.integer("batch", 1..=MAX_BATCH)?.unwrap_or_default();
        delivery.pause = options.duration("pause")?.unwrap_or_default();
        let webhook = Self {
            url,
            delivery,
            method: options.choice("method", Method::CHOICES)?.unwrap_or(Method::Post),
            timeout: options.duration("timeout")?.unwrap_or(TIMEOUT),
            forms: Forms::new(schema, &encoder.names(), options)?,
            check: Check::new(options)?,
            encoder,
            client: Client::for_webhooks(options)?.calling(&sample),
        };
        match webhook.obstacle_to_batches(schema).filter(|_| options.has("batch")) {
            Some(why) => Err(OptionError::invalid("batch", why)),
            None => Ok(webhook),
        }
    }

    fn obstacle_to_batches(&self, schema: &Schema) -> Option<&'static str> {
        let sample = |column: &Column| match column.ty {
            Type::Blob => Blob::new("\0").into(),
            _ => Value::Integer(1),
        };
        let row: Arc<[Value]> = schema.columns.iter().map(sample).collect();
        let body = |has_left| self.body(&Change::new(Default::default(), row.clone(), has_left));
        let (entered, left) = (body(false), body(!schema.is_stream));
        if (0..=schema.columns.len()).any(|column| self.url.mentions(column)) {
            Some("a batch goes to one URL, so `url` cannot have a {column}")
        } else if self.method == Method::Get {
            Some("a GET has no body to hold the rows")
        } else if self.forms.is_some() || entered.content[..] == *b"\0" {
            Some("a form or a BLOB cannot hold several rows")
        } else if !left.content.is_empty() && left.media_type != entered.media_type {
            Some("`payload` and `payload_left` must both be JSON, or both be text")
        } else {
            None
        }
    }

    fn body(&self, change: &Change) -> Body {
        let form =
            self.forms.as_ref().and_then(|Forms { entered, left }| match change.is_deletion {
                true => left.as_ref(),
                false => Some(entered),
            });
        form.map_or_else(|| self.encoder.encode(change), |it| it.fill(&self.encoder.values(change)))
    }

    /// The body for a batch: a JSON array if its rows are JSON, and else a line for each.
    fn joined(&self, changes: &[Change]) -> Option<Body> {
        let mut rows: Vec<_> = changes.iter().map(|change| self.body(change)).collect();
        rows.retain(|row| !row.content.is_empty());
        let mut body = rows.first()?.clone();
        let contents = rows.iter().map(|row| &row.content[..]);
        body.content = if body.media_type.as_str() == Body::JSON {
            [b"[", &contents.collect::<Vec<_>>().join(&b',')[..], b"]"].concat().into()
        } else {
            // A value must not pass for a row of its own.
            let flat = |byte: &u8| if b"\r\n".contains(byte) { b' ' } else { *byte };
            contents.flat_map(|row| row.iter().map(flat).chain(*b"\n")).collect()
        };
        Some(body)
    }

    /// Where a change goes and with what, unless it has no place in a batch.
    fn request(&self, change: &Change) -> Result<Option<(Url, Option<Body>)>, Error> {
        let url = render(&self.url, &self.encoder.values(change))?;
        Ok(match self.delivery.batch {
            0 => Some((url, (self.method != Method::Get).then(|| self.body(change)))),
            _ => self.joined(std::slice::from_ref(change)).map(|body| (url, Some(body))),
        })
    }

    async fn send(&self, url: &Url, body: Option<&Body>) -> Result<(), SinkError> {
        let sent = self.client.send(self.method, url, body, |it| it.timeout(self.timeout));
        let response = sent.await.map_err(unanswered)?;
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
            _ => Err(self.client.sink_error(response).await),
        }
    }
}

#[transom_sdk::async_trait]
impl Sink for Webhook {
    async fn write(&mut self, _: &Arc<dyn Host>, change: &Change) -> Result<(), SinkError> {
        let Some((url, body)) = self.request(change).map_err(SinkError::Refused)? else {
            return Ok(());
        };
        self.send(&url, body.as_ref()).await
    }

    async fn write_batch(
        &mut self,
        _: &Arc<dyn Host>,
        _: Position,
        changes: &[Change],
    ) -> Result<(), SinkError> {
        let Some(body) = self.joined(changes) else { return Ok(()) };
        self.send(&render(&self.url, &[]).map_err(SinkError::Refused)?, Some(&body)).await
    }

    fn delivery(&self) -> Delivery {
        self.delivery
    }

    fn dry_run(&self, change: &Change) -> Result<Outgoing, Error> {
        let empty = || Error::new("its message is empty, and so is left out of its batch");
        let (url, body) = self.request(change)?.ok_or_else(empty)?;
        let content = body.map(|body| body.content).unwrap_or_default();
        Ok(Outgoing::new(&url[url::Position::BeforePath..], content))
    }
}

fn render(url: &Template, values: &[Value]) -> Result<Url, Error> {
    transom_web::parse_url(&url.render_url(values)?)
}
