//! `GET /metrics`

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use axum::Extension;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet, EncodeMetric, text};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use transom_sdk::{Text, Value};

use super::access::{Caller, Scope};
use super::problem::Problem;
use crate::catalog::fold_case;
use crate::engine::Answer;
use crate::gateway::{Handle, Snapshot};

const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Get figures for Prometheus, per source, query, service, node and sink
///
/// Needs `read`.
#[utoipa::path(
    get,
    path = "/metrics",
    operation_id = "getMetrics",
    responses((status = OK, body = String, content_type = "application/openmetrics-text"))
)]
pub async fn scrape(
    State(gateway): State<Handle>,
    Extension(caller): Extension<Caller>,
) -> Result<Response, Problem> {
    caller.need(&Scope::Read)?;
    let mut registry = Registry::with_prefix("transom");
    registry.register_collector(Box::new(gateway.snapshot().await?));
    let mut body = String::new();
    text::encode(&mut body, &registry)
        .map_err(|why| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, why))?;
    Ok(([(header::CONTENT_TYPE, MEDIA_TYPE)], body).into_response())
}

impl Collector for Snapshot {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let page = &mut Page(encoder);
        [sources, queries, services, nodes, sinks, whole]
            .iter()
            .try_for_each(|write| write(self, page))
    }
}

fn sources(Snapshot { metrics, sources, .. }: &Snapshot, page: &mut Page) -> fmt::Result {
    let is_up = sources.iter().map(|(name, listens)| (by("source", name), flag(*listens)));
    page.family("source_ready", "Whether it has begun to listen", is_up)?;
    let rows = metrics.rows.iter().map(|(name, rows)| (by("source", name), count(*rows)));
    page.family("source_rows", "Rows that messages and requests brought", rows)
}

fn queries(Snapshot { queries, .. }: &Snapshot, page: &mut Page) -> fmt::Result {
    let numbers = |name| {
        column(queries, name)
            .filter_map(|(query, value)| Some((by("query", query), value.as_f64()?)))
    };
    let is_up = column(queries, "state").map(|(query, state)| {
        (by("query", query), flag(!["failed".into(), "deploying".into()].contains(state)))
    });
    page.family("query_up", "Whether it has started, and has not failed", is_up)?;
    for (name, source, help) in [
        ("query_rows", "rows", "Rows in its table, or that its stream has given"),
        ("query_state_bytes", "state_bytes", "The size of its state"),
        ("query_lag_seconds", "lag", "How far it is behind its input"),
    ] {
        page.family(name, help, numbers(source).map(|(labels, x)| (labels, ConstGauge::new(x))))?;
    }
    let errors = numbers("errors").map(|(labels, errors)| (labels, count(errors as u64)));
    page.family("query_errors", "Faults in its expressions, and calls that went wrong", errors)
}

fn services(Snapshot { metrics, services, .. }: &Snapshot, page: &mut Page) -> fmt::Result {
    page.family("service_up", "Whether it is present and admitted", presence("service", services))?;
    let calls = metrics.devices.iter().flat_map(|(name, device)| {
        let labels = |outcome| [("service", name.as_str()), ("outcome", outcome)];
        device.outcomes.map(|(outcome, calls)| (labels(outcome), count(calls)))
    });
    page.family("service_calls", "Attempts at its functions and actions", calls)?;
    let seconds =
        metrics.devices.iter().map(|(name, it)| (by("service", name), it.seconds.clone()));
    page.family("service_call_seconds", "From sending an attempt to its end", seconds)
}

fn nodes(Snapshot { nodes, .. }: &Snapshot, page: &mut Page) -> fmt::Result {
    page.family("node_up", "Whether it is admitted and answers", presence("node", nodes))
}

fn sinks(Snapshot { metrics, backlogs, .. }: &Snapshot, page: &mut Page) -> fmt::Result {
    let sinks = || metrics.sinks.iter();
    let is_up = sinks().map(|(name, it)| (by("sink", name), flag(!it.is_away.load(Relaxed))));
    page.family("sink_up", "Whether its target took the last row that it was offered", is_up)?;
    let rows = sinks().flat_map(|(name, device)| {
        let labels = |outcome| [("sink", name.as_str()), ("outcome", outcome)];
        [("written", &device.written), ("refused", &device.refused), ("dropped", &device.dropped)]
            .map(|(outcome, rows)| (labels(outcome), count(rows.load(Relaxed))))
    });
    page.family("sink_rows", "Rows that have left its backlog", rows)?;
    let waiting = |name: &Text| backlogs.get(&fold_case(name)).copied().unwrap_or_default();
    let backlogs = sinks().map(|(name, _)| (by("sink", name), ConstGauge::new(waiting(name))));
    page.family("sink_backlog_rows", "Rows that wait for it", backlogs)
}

fn whole(Snapshot { metrics, inbox, can_store, .. }: &Snapshot, page: &mut Page) -> fmt::Result {
    let errors = metrics.errors.iter().map(|(name, errors)| (by("source", name), count(*errors)));
    page.family("errors", "Rows of sys.errors", errors)?;
    page.single("inbox_jobs", "Messages and requests that wait for the instance", *inbox)?;
    page.single("store_up", "Whether the data folder takes writes", usize::from(*can_store))
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn family<M: EncodeMetric + TypedMetric>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl Iterator<Item = (impl EncodeLabelSet, M)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, M::TYPE)?;
        for (labels, metric) in samples {
            metric.encode(family.encode_family(&labels)?)?;
        }
        Ok(())
    }

    fn single(&mut self, name: &str, help: &str, value: usize) -> fmt::Result {
        let gauge = ConstGauge::new(value);
        gauge.encode(self.0.encode_descriptor(name, help, None, gauge.metric_type())?)
    }
}

/// Each row's name, which is its first column, with its value in the column `name`.
fn column<'a>(
    table: &'a Answer,
    name: &str,
) -> impl Iterator<Item = (&'a Text, &'a Value)> + use<'a> {
    let position = table.columns.iter().position(|column| column.as_str() == name);
    table.rows.iter().filter_map(move |row| Some((row.first()?.as_text()?, row.get(position?)?)))
}

fn presence<'a>(
    label: &'static str,
    table: &'a Answer,
) -> impl Iterator<Item = (impl EncodeLabelSet, ConstGauge<i64>)> + use<'a> {
    let states = column(table, "state");
    states.map(move |(name, state)| (by(label, name), flag(*state == "present".into())))
}

fn by<'a>(label: &'static str, name: &'a Text) -> [(&'static str, &'a str); 1] {
    [(label, name.as_str())]
}

fn flag(is_so: bool) -> ConstGauge<i64> {
    ConstGauge::new(is_so.into())
}

fn count(total: u64) -> ConstCounter<u64> {
    ConstCounter::new(total)
}
