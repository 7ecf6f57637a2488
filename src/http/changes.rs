//! `GET /v1/tables/{name}/changes`

use std::io::{self, Write};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use serde_json::json;

use super::problem::Problem;
use crate::format::changes;
use crate::gateway::{Handle, Watcher};

/// Proxies close an event stream that is silent for long.
const KEEP_ALIVE: Duration = Duration::from_secs(30);

/// What goes around each JSON object.
struct Framing {
    media_type: &'static str,
    before_change: &'static str,
    before_end: &'static str,
    after: &'static str,
    keep_alive: Option<&'static str>,
}

const JSON_LINES: Framing = Framing {
    media_type: "application/x-ndjson",
    before_change: "",
    before_end: "",
    after: "\n",
    keep_alive: None,
};

const EVENT_STREAM: Framing = Framing {
    media_type: "text/event-stream",
    before_change: "data: ",
    before_end: "event: end\ndata: ",
    after: "\n\n",
    keep_alive: Some(":\n\n"),
};

pub async fn watch(
    State(gateway): State<Handle>,
    Path(table): Path<String>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let wants_events = super::accepts(&headers, EVENT_STREAM.media_type);
    let framing = if wants_events { &EVENT_STREAM } else { &JSON_LINES };
    let chunks =
        stream::try_unfold(Some(gateway.watch(table).await?), async move |watcher| match watcher {
            Some(watcher) => next_chunk(watcher, framing).await.map(Some),
            None => Ok(None),
        });
    let headers = [(header::CONTENT_TYPE, framing.media_type), (header::CACHE_CONTROL, "no-store")];
    Ok((headers, Body::from_stream(chunks)).into_response())
}

/// Gives the watcher back, unless the chunk is the last.
async fn next_chunk(
    mut watcher: Watcher,
    framing: &Framing,
) -> io::Result<(Vec<u8>, Option<Watcher>)> {
    let next = match framing.keep_alive {
        None => watcher.next().await,
        Some(comment) => match tokio::time::timeout(KEEP_ALIVE, watcher.next()).await {
            Ok(next) => next,
            Err(_) => return Ok((comment.into(), Some(watcher))),
        },
    };
    let mut chunk = Vec::new();
    match next {
        Ok(changes) => {
            for change in &changes {
                chunk.extend(framing.before_change.bytes());
                changes::write(&mut chunk, &watcher.schema, change)?;
                chunk.extend(framing.after.bytes());
            }
            Ok((chunk, Some(watcher)))
        }
        Err(end) => {
            let reason = json!({ "error": end.to_string() });
            write!(chunk, "{}{reason}{}", framing.before_end, framing.after)?;
            Ok((chunk, None))
        }
    }
}
