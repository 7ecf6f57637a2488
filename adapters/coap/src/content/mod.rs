//! Content formats. CBOR and SenML are turned into the JSON that the convention reads.

mod cbor;
mod senml;

use std::time::SystemTime;

use bytes::Bytes;
use serde_json::Value as Tree;
use transom_sdk::MessageBudget;

pub const JSON: u32 = 50;
pub const CBOR: u32 = 60;
const SENML_JSON: u32 = 110;
const SENSML_JSON: u32 = 111;
const SENML_CBOR: u32 = 112;
const SENSML_CBOR: u32 = 113;

/// The formats that can be asked for, by name.
pub const CHOICES: &[(&str, u32)] = &[
    ("text", 0),
    ("json", JSON),
    ("cbor", CBOR),
    ("senml+json", SENML_JSON),
    ("senml+cbor", SENML_CBOR),
];

/// The number that CoAP has for a media type.
pub fn format_of(media_type: &str) -> Option<u32> {
    match media_type.split(';').next()? {
        "text/plain" => Some(0),
        "image/jpeg" => Some(22),
        "image/png" => Some(23),
        "application/octet-stream" => Some(42),
        "application/json" => Some(JSON),
        _ => None,
    }
}

/// A body in a form that the convention reads. An unknown format is passed on as it is.
pub fn decode(format: Option<u32>, body: Vec<u8>) -> Result<Bytes, String> {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    let tree = match format {
        _ if body.is_empty() => return Ok(Bytes::new()),
        Some(CBOR) => match cbor::parse(&body)? {
            ciborium::Value::Bytes(bytes) => return Ok(bytes.into()),
            item => cbor::to_json(item),
        },
        Some(SENML_CBOR | SENSML_CBOR) => senml::rows(&cbor::to_json(cbor::parse(&body)?), now())?,
        Some(SENML_JSON | SENSML_JSON) => {
            MessageBudget::check_json(&body).map_err(|why| format!("bad SenML: {why}"))?;
            let pack = serde_json::from_slice(&body).map_err(|why| format!("bad SenML: {why}"))?;
            senml::rows(&pack, now())?
        }
        _ => return Ok(body.into()),
    };
    Ok(tree.to_string().into())
}

/// A JSON body as CBOR.
pub fn json_as_cbor(json: &[u8]) -> Result<Bytes, String> {
    let tree: Tree = serde_json::from_slice(json).map_err(|why| why.to_string())?;
    let mut body = Vec::new();
    ciborium::into_writer(&cbor::from_json(tree), &mut body).map_err(|why| why.to_string())?;
    Ok(body.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(format: u32, digits: &str) -> Result<String, String> {
        let body = decode(Some(format), hex::decode(digits.replace(' ', "")).unwrap())?;
        Ok(String::from_utf8(body.into()).unwrap())
    }

    #[test]
    fn cbor_becomes_json() {
        for (digits, json) in [
            ("f9 4d60", "21.5"),
            ("f9 7e00", "null"),
            ("1b ffffffffffffffff", "18446744073709551615"),
            ("c4 82 21 196ab3", "273.15"),
            ("c5 82 20 03", "1.5"),
            ("c1 1a 514b67b0", "1363896240"),
            ("bf 6161 01 02 9f f5 f6 ff ff", r#"{"a":1,"2":[true,null]}"#),
            ("a1 6162 42 0102", r#"{"b":{"base64":"AQI="}}"#),
            ("43 616263", "abc"),
        ] {
            assert_eq!(decoded(CBOR, digits).unwrap(), json);
        }
    }

    #[test]
    fn broken_cbor_is_an_error() {
        for digits in ["a1 61", "01 02", "ff", "5b ffffffffffffffff", &"81".repeat(100_000)] {
            assert!(decoded(CBOR, digits).unwrap_err().starts_with("bad CBOR"), "{digits:.40}");
        }
    }

    #[test]
    fn cbor_may_hold_a_large_photo_but_not_millions_of_items() {
        let with_head = |head: u8| [&[head, 0, 0x20, 0, 0][..], &vec![0; 2 << 20]].concat();
        assert_eq!(decode(Some(CBOR), with_head(0x5a)).unwrap().len(), 2 << 20);
        assert!(decode(Some(CBOR), with_head(0x9a)).unwrap_err().ends_with("too many items"));
    }

    #[test]
    fn senml_in_cbor_has_numbers_for_labels() {
        let pack = "82 a4 21 6372312f 00 6174 01 6343656c 02 f94d60 a2 00 63706972 04 f5";
        let rows: Tree = decoded(SENML_CBOR, pack).unwrap().parse().unwrap();
        assert_eq!((&rows[0]["r1/t"], &rows[0]["pir"]), (&21.5.into(), &true.into()));
    }

    #[test]
    fn json_becomes_cbor_with_its_blobs_as_bytes() {
        let body = json_as_cbor(br#"{"a":[-1,1.5,null],"b":{"base64":"AQI="}}"#).unwrap();
        assert_eq!(hex::encode(body), "a261618320f93e00f66162420102");
    }
}
