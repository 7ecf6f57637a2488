//! The fields of a form or of a URL's query.

use percent_encoding::percent_decode;
use serde_json::Value as Json;
use serde_json::value::RawValue;

/// The field of a query that holds the webhook's secret.
pub const SECRET: &str = "secret";

/// Older systems send Windows-1252, which is seldom valid as UTF-8.
pub fn text_of(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|error| {
        encoding_rs::WINDOWS_1252.decode_without_bom_handling(error.as_bytes()).0.into_owned()
    })
}

/// Each name with its value, as they were sent.
fn encoded_fields(form: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    form.trim_ascii().split(|byte| *byte == b'&').filter(|it| !it.is_empty()).map(|field| {
        let mut halves = field.splitn(2, |byte| *byte == b'=');
        (halves.next().unwrap_or_default(), halves.next().unwrap_or_default())
    })
}

fn decoded(encoded: &[u8]) -> String {
    let spaced: Vec<u8> = encoded.iter().map(|&it| if it == b'+' { b' ' } else { it }).collect();
    text_of(percent_decode(&spaced).collect())
}

/// Each name with its value.
pub fn fields(form: &[u8]) -> impl Iterator<Item = (String, String)> {
    encoded_fields(form).map(|(name, value)| (decoded(name), decoded(value)))
}

/// What the secret in `query` may mean. A `+` is a space, unless it was pasted in from base64.
pub fn secrets_in(query: &str) -> Vec<String> {
    let field = encoded_fields(query.as_bytes()).find(|(name, _)| *name == SECRET.as_bytes());
    let Some((_, value)) = field else { return Vec::new() };
    let mut meanings = vec![decoded(value), text_of(percent_decode(value).collect())];
    meanings.dedup();
    meanings
}

/// The fields as a JSON object. An empty one is null, and a `PATH` can lead into one that holds
/// JSON. A name that comes twice stays twice, for the decoder to judge.
pub fn as_json(fields: impl Iterator<Item = (String, String)>) -> String {
    let mut object = String::from("{");
    for (name, value) in fields {
        let is_json =
            value.starts_with(['{', '[']) && serde_json::from_str::<&RawValue>(&value).is_ok();
        let value = match value {
            json if is_json => json,
            text if text.is_empty() => Json::Null.to_string(),
            text => Json::from(text).to_string(),
        };
        let separator = if object.len() > 1 { "," } else { "" };
        object.extend([separator, &Json::from(name).to_string(), ":", &value]);
    }
    object + "}"
}
