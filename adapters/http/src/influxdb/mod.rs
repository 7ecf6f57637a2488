//! A sink for InfluxDB, by the write API of its version 1 or 2.

mod points;

use std::sync::Arc;
use std::time::Duration;

use reqwest::StatusCode;
use transom_sdk::plain::Method;
use transom_sdk::{Adapter, Body, Change, Delivery, Error, Host, OptionError, Options, Outgoing};
use transom_sdk::{Position, Schema, Sink, SinkError};
use url::Url;

use self::points::Points;
use crate::client::{Client, unanswered};
use crate::webhook::MAX_BATCH;

const TIMEOUT: Duration = Duration::from_secs(30);
/// Why InfluxDB does not take a write, in words that can hold no secret.
const REASONS: &[&str] = &[
    "field type conflict",
    "beyond retention policy",
    "outside retention policy",
    "max-values-per-tag",
    "max-series-per-database",
    "database not found",
    "retention policy not found",
    "unable to parse",
];

/// `USING influxdb`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct InfluxDb;

impl Adapter for InfluxDb {
    fn name(&self) -> &'static str {
        "influxdb"
    }

    fn sink(&self, schema: &Schema, options: &mut Options) -> Result<Box<dyn Sink>, OptionError> {
        let points = Points::new(schema, options)?;
        let mut delivery = Delivery::default();
        delivery.deduplicates = true;
        delivery.batch = options.integer("batch", 2..=MAX_BATCH)?.unwrap_or(MAX_BATCH);
        delivery.pause = options.duration("pause")?.unwrap_or_default();
        let client = Client::for_service(options, "Token", REASONS)?;
        let url = write_url(options)?;
        Ok(Box::new(Writer { client: client.calling(&url), url, points, delivery }))
    }
}

/// Reads `url`, and the options that say where in the server the points go.
fn write_url(options: &mut Options) -> Result<Url, OptionError> {
    let (database, policy) = (options.text("database")?, options.text("retention_policy")?);
    let (bucket, organisation) = (options.text("bucket")?, options.text("org")?);
    let mut url = options.required_with("url", "http://192.168.1.9:8086", |text| {
        let url = transom_web::parse_url(text)?;
        match url.path().trim_end_matches('/').ends_with("/write") {
            true => Err(Error::new("give only the server, such as 'http://192.168.1.9:8086'")),
            false => Ok(url),
        }
    })?;
    let (path, parameters) = match (&database, &bucket) {
        (Some(_), Some(_)) => {
            let why = "give `database` for InfluxDB 1, or `bucket` for InfluxDB 2, and not both";
            return Err(OptionError::invalid("bucket", why));
        }
        (Some(_), None) if organisation.is_some() => {
            return Err(OptionError::invalid("org", "it goes with `bucket`, not with `database`"));
        }
        (None, Some(_)) if policy.is_some() => {
            return Err(OptionError::invalid("retention_policy", "a bucket has its own"));
        }
        (Some(_), None) => ("write", [("db", database), ("rp", policy)]),
        (None, Some(_)) => ("api/v2/write", [("bucket", bucket), ("org", organisation)]),
        (None, None) => {
            let why = "add database = '…' for InfluxDB 1, or bucket = '…' for InfluxDB 2";
            let misspelt = ["database", "bucket"].map(|name| options.missing(name, "…"));
            let misspelt = misspelt.into_iter().find(|error| error.option().is_some());
            return Err(misspelt.unwrap_or_else(|| OptionError::new(why)));
        }
    };
    url.set_path(&format!("{}/{path}", url.path().trim_end_matches('/')));
    let given = parameters.iter().filter_map(|(name, value)| Some((name, value.as_deref()?)));
    url.query_pairs_mut().extend_pairs(given);
    Ok(url)
}

struct Writer {
    url: Url,
    client: Client,
    points: Points,
    delivery: Delivery,
}

#[transom_sdk::async_trait]
impl Sink for Writer {
    async fn write(&mut self, host: &Arc<dyn Host>, change: &Change) -> Result<(), SinkError> {
        self.write_batch(host, Position::new(0, 0), std::slice::from_ref(change)).await
    }

    /// A server may take a part of what it refuses. That does no harm, since a point which is
    /// written again replaces itself.
    async fn write_batch(
        &mut self,
        _: &Arc<dyn Host>,
        first: Position,
        changes: &[Change],
    ) -> Result<(), SinkError> {
        let lines = self.points.lines(first, changes).map_err(SinkError::Refused)?;
        if lines.is_empty() {
            return Ok(());
        }
        let body = Body::new(lines, Body::TEXT);
        let sent = self.client.send(Method::Post, &self.url, Some(&body), |it| it.timeout(TIMEOUT));
        let response = sent.await.map_err(unanswered)?;
        match response.status() {
            StatusCode::NO_CONTENT => Ok(()),
            // A 200 is some other server's page. The rest are a login or a bucket that is wrong.
            StatusCode::OK | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => {
                Err(SinkError::Away(self.client.complaint(response).await))
            }
            _ => Err(self.client.sink_error(response).await),
        }
    }

    fn delivery(&self) -> Delivery {
        self.delivery
    }

    fn dry_run(&self, change: &Change) -> Result<Outgoing, Error> {
        let line = self.points.lines(Position::new(0, 0), std::slice::from_ref(change))?;
        Ok(Outgoing::new(&self.url[url::Position::BeforePath..], line.trim_end()))
    }
}
