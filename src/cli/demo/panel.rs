//! The routes by which the console shows the simulated building, and makes things happen in it.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::building::Building;

const MESSAGES_SHOWN: usize = 10;

type Shared = State<Arc<Building>>;

pub fn routes(building: Arc<Building>) -> Router {
    Router::new()
        .route("/building", get(state))
        .route("/motion/{place}", post(motion))
        .route("/plug/{camera}", post(plug))
        .route("/photos/{number}", get(photo))
        .with_state(building)
}

async fn state(State(building): Shared) -> Json<Value> {
    let inbox = building.carrier.inbox();
    let messages = inbox.iter().rev().take(MESSAGES_SHOWN).map(|message| {
        let has_photo = !message.media.is_empty();
        json!({ "number": message.number, "to": message.to, "body": message.body, "has_photo": has_photo })
    });
    let messages: Value = messages.collect();
    Json(
        json!({ "places": building.places(), "cameras": building.cameras(), "messages": messages }),
    )
}

async fn motion(State(building): Shared, Path(place): Path<String>) -> Response {
    building.hand_over();
    outcome(building.walk_into(&place).await)
}

async fn plug(State(building): Shared, Path(camera): Path<String>) -> Response {
    building.hand_over();
    outcome(building.pull_or_replug(&camera).await)
}

fn outcome(done: anyhow::Result<()>) -> Response {
    match done {
        Ok(()) => StatusCode::NO_CONTENT.into_response(),
        Err(why) => (StatusCode::CONFLICT, why.to_string()).into_response(),
    }
}

async fn photo(State(building): Shared, Path(number): Path<u64>) -> Response {
    let message = building.carrier.inbox().into_iter().find(|message| message.number == number);
    match message.as_ref().and_then(|message| message.media.first()) {
        Some(photo) => {
            ([(header::CONTENT_TYPE, "image/jpeg")], photo.content.clone()).into_response()
        }
        None => StatusCode::NOT_FOUND.into_response(),
    }
}
