//! Errors as `application/problem+json` (RFC 9457).

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::MAX_BODY_BYTES;
use crate::format::LineError;
use crate::gateway::Failure;

const MEDIA_TYPE: HeaderValue = HeaderValue::from_static("application/problem+json");

pub struct Problem {
    status: StatusCode,
    body: Value,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl ToString) -> Self {
        let (title, detail) = (status.canonical_reason(), detail.to_string());
        Self {
            status,
            body: json!({ "title": title, "status": status.as_u16(), "detail": detail }),
        }
    }

    pub fn bad_request(detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub fn with(mut self, member: &str, value: impl Into<Value>) -> Self {
        self.body[member] = value.into();
        self
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, [(header::CONTENT_TYPE, MEDIA_TYPE)], format!("{}\n", self.body))
            .into_response()
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        let status = match failure {
            Failure::Unknown(_) => StatusCode::NOT_FOUND,
            Failure::ReadOnly(_) => StatusCode::CONFLICT,
            Failure::Refused(_) | Failure::Statement(_) => StatusCode::BAD_REQUEST,
            Failure::Busy(_) | Failure::Stopped => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, failure)
    }
}

impl From<LineError> for Problem {
    fn from(error: LineError) -> Self {
        Self::bad_request(&error).with("line", error.line)
    }
}

/// Puts axum's own refusals, such as of a method or of a large body, in the same form.
pub async fn from_rejection(response: Response) -> Response {
    let status = response.status();
    if status.as_u16() < 400 || response.headers().get(header::CONTENT_TYPE) == Some(&MEDIA_TYPE) {
        return response;
    }
    let detail = match status {
        StatusCode::METHOD_NOT_ALLOWED => "this route does not take that method".to_owned(),
        StatusCode::PAYLOAD_TOO_LARGE => format!("a body holds at most {MAX_BODY_BYTES} bytes"),
        _ => {
            let text = axum::body::to_bytes(response.into_body(), 4096).await.unwrap_or_default();
            String::from_utf8_lossy(&text).into_owned()
        }
    };
    Problem::new(status, detail).into_response()
}
