//! The carrier's routes.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::header::{AUTHORIZATION, CONTENT_SECURITY_POLICY, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Form, Json, Router};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value, json};
use url::Url;

use super::inbox::{FILTERED, Inbox, Message, Status, Submission, is_phone_number};
use super::{CarrierConfig, CarrierQuirk};
use crate::fault::misbehave;
use crate::{Faults, place_shown};

type Fields = Vec<(String, String)>;

struct Api {
    config: CarrierConfig,
    inbox: Arc<Inbox>,
}

pub fn routes(config: CarrierConfig, inbox: Arc<Inbox>, faults: Faults) -> Router {
    Router::new()
        .route("/2010-04-01/Accounts/{account}/Messages.json", get(list).post(create))
        .route("/2010-04-01/Accounts/{account}/Messages/{file}", get(fetch))
        .route("/mmsc", post(submit))
        .route("/inbox", get(read_inbox))
        .route("/inbox/{sid}/{index}", get(read_media))
        .fallback(async || NOT_FOUND)
        .layer(middleware::from_fn_with_state(faults, misbehave))
        .with_state(Arc::new(Api { config, inbox }))
}

async fn submit(State(api): State<Arc<Api>>, request: Bytes) -> impl IntoResponse {
    let answer = super::mmsc::take(&request, &api.inbox);
    api.inbox.upload_time(request.len()).await;
    ([(CONTENT_TYPE, "application/vnd.wap.mms-message")], answer)
}

/// An error in Twilio's form: an HTTP status, Twilio's code, and a message.
struct Refusal(StatusCode, u32, &'static str);

const NOT_FOUND: Refusal = Refusal(StatusCode::NOT_FOUND, 20404, "There is no such resource");

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(status, code, message) = self;
        let more_info = format!("https://www.twilio.com/docs/errors/{code}");
        let body = json!({
            "code": code, "message": message, "more_info": more_info, "status": status.as_u16(),
        });
        let mut response = (status, Json(body)).into_response();
        if status == StatusCode::UNAUTHORIZED {
            let challenge = HeaderValue::from_static(r#"Basic realm="carrier""#);
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        }
        response
    }
}

impl Api {
    fn authenticate(&self, account: &str, headers: &HeaderMap) -> Result<(), Refusal> {
        let CarrierConfig { account: own, token, .. } = &self.config;
        if !login(headers).is_some_and(|(user, password)| {
            (user == *own || user.starts_with("SK")) && password == *token
        }) {
            return Err(Refusal(StatusCode::UNAUTHORIZED, 20003, "Authenticate"));
        }
        if account == self.config.account { Ok(()) } else { Err(NOT_FOUND) }
    }

    fn resource(&self, message: &Submission) -> Value {
        let (status, error) = match message.status {
            Status::Queued => ("queued", None),
            Status::Delivered => ("delivered", None),
            Status::Failed(FILTERED) => ("undelivered", Some((FILTERED, "Message filtered"))),
            Status::Failed(code) => ("failed", Some((code, "The media could not be used"))),
        };
        let (error_code, error_message) = error.unzip();
        let account = &self.config.account;
        json!({
            "sid": message.sid, "account_sid": account, "api_version": "2010-04-01",
            "direction": "outbound-api", "from": message.from, "to": message.to,
            "body": message.body, "num_media": message.media_urls.len().to_string(),
            "status": status, "error_code": error_code, "error_message": error_message,
            "uri": format!("/2010-04-01/Accounts/{account}/Messages/{}.json", message.sid),
        })
    }
}

/// The user and password of a Basic login.
fn login(headers: &HeaderMap) -> Option<(String, String)> {
    let (scheme, code) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let login = String::from_utf8(BASE64.decode(code).ok()?).ok()?;
    let (user, password) =
        login.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some((user.into(), password.into()))
}

async fn create(
    State(api): State<Arc<Api>>,
    Path(account): Path<String>,
    headers: HeaderMap,
    form: Result<Form<Fields>, axum::extract::rejection::FormRejection>,
) -> Result<(StatusCode, Json<Value>), Refusal> {
    api.authenticate(&account, &headers)?;
    // To Twilio, a body that is not a form is one with no fields.
    let submission = submission(&form.map(|Form(fields)| fields).unwrap_or_default())?;
    if api.inbox.has(CarrierQuirk::NoMms) && !submission.media_urls.is_empty() {
        return Err(Refusal(StatusCode::BAD_REQUEST, 21612, "There is no route for MMS"));
    }
    if !api.inbox.accept(&submission) {
        return Err(Refusal(StatusCode::TOO_MANY_REQUESTS, 20429, "Too many requests"));
    }
    Ok((StatusCode::CREATED, Json(api.resource(&submission))))
}

fn submission(fields: &Fields) -> Result<Submission, Refusal> {
    let bad = |code, message| Refusal(StatusCode::BAD_REQUEST, code, message);
    let all = |name: &'static str| {
        fields.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    };
    let to = all("To").next().ok_or(bad(21604, "A 'To' phone number is required"))?;
    let from = all("From").chain(all("MessagingServiceSid")).next();
    let from = from.ok_or(bad(21603, "A 'From' phone number is required"))?;
    let body = all("Body").next().unwrap_or_default();
    let is_web = |url: &Url| matches!(url.scheme(), "http" | "https");
    let media_urls = all("MediaUrl").map(|url| Url::parse(url).ok().filter(is_web));
    let media_urls: Vec<_> =
        media_urls.collect::<Option<_>>().ok_or(bad(21620, "A 'MediaUrl' is not valid"))?;

    let faults = [
        (!is_phone_number(to), 21211, "The 'To' number is not a valid phone number"),
        (!is_phone_number(from) && !from.starts_with("MG"), 21606, "The 'From' number cannot send"),
        (body.is_empty() && media_urls.is_empty(), 21602, "A 'Body' or a 'MediaUrl' is required"),
        (body.chars().count() > 1600, 21617, "The 'Body' is over 1600 characters"),
        (media_urls.len() > 10, 21623, "There are more than 10 media"),
    ];
    if let Some((_, code, message)) = faults.into_iter().find(|(applies, ..)| *applies) {
        return Err(bad(code, message));
    }
    let kind = if media_urls.is_empty() { "SM" } else { "MM" };
    Ok(Submission {
        sid: format!("{kind}{:032x}", fastrand::u128(..)),
        from: from.into(),
        to: to.into(),
        body: body.into(),
        media_urls,
        status: Status::Queued,
    })
}

async fn list(
    State(api): State<Arc<Api>>,
    Path(account): Path<String>,
    Query(filter): Query<HashMap<String, String>>,
    headers: HeaderMap,
) -> Result<Json<Value>, Refusal> {
    api.authenticate(&account, &headers)?;
    let passes = |name, value: &String| filter.get(name).is_none_or(|wanted| wanted == value);
    let found = api.inbox.submissions(|s| passes("To", &s.to) && passes("From", &s.from));
    let messages: Vec<_> = found.iter().map(|message| api.resource(message)).collect();
    Ok(Json(json!({ "messages": messages, "page": 0, "next_page_uri": null })))
}

async fn fetch(
    State(api): State<Arc<Api>>,
    Path((account, file)): Path<(String, String)>,
    headers: HeaderMap,
) -> Result<Json<Value>, Refusal> {
    api.authenticate(&account, &headers)?;
    let found = api.inbox.submissions(|message| file.strip_suffix(".json") == Some(&message.sid));
    Ok(Json(api.resource(found.first().ok_or(NOT_FOUND)?)))
}

async fn read_inbox(State(api): State<Arc<Api>>) -> Result<Json<Value>, StatusCode> {
    let messages = api.inbox.delivered();
    // Telling the places means decoding every picture.
    let listing = tokio::task::spawn_blocking(move || messages.iter().map(|m| entry(m)).collect());
    listing.await.map(Json).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

fn entry(message: &Message) -> Value {
    let Message { number, sid, from, to, body, media } = message;
    let media = media.iter().enumerate().map(|(index, media)| {
        json!({
            "url": format!("/inbox/{sid}/{index}"), "type": media.content_type,
            "bytes": media.content.len(), "shows": place_shown(&media.content),
        })
    });
    let media: Vec<_> = media.collect();
    json!({ "number": number, "sid": sid, "from": from, "to": to, "body": body, "media": media })
}

async fn read_media(
    State(api): State<Arc<Api>>,
    Path((sid, index)): Path<(String, usize)>,
) -> Result<Response, Refusal> {
    let message = api.inbox.delivered().into_iter().find(|message| message.sid == sid);
    let media = message.and_then(|message| message.media.get(index).cloned()).ok_or(NOT_FOUND)?;
    let headers = [(CONTENT_TYPE, media.content_type), (CONTENT_SECURITY_POLICY, "sandbox".into())];
    Ok((headers, media.content).into_response())
}
