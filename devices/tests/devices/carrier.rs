use serde_json::{Value, json};
use transom_devices::{Camera, CameraConfig, Carrier, CarrierConfig, Protocol};

use crate::{http, soon};

const TO: (&str, &str) = ("To", "+15555550101");
const FROM: (&str, &str) = ("From", "+15555550100");

async fn start() -> Carrier {
    Carrier::start(CarrierConfig::new("AC1", "token")).await.unwrap()
}

async fn send(carrier: &Carrier, token: &str, fields: &[(&str, &str)]) -> (u16, Value) {
    let url = format!("{}/2010-04-01/Accounts/AC1/Messages.json", carrier.url());
    let request = http().post(url).basic_auth("AC1", Some(token)).form(fields);
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

async fn get(carrier: &Carrier, path: &Value) -> reqwest::Response {
    let url = format!("{}{}", carrier.url(), path.as_str().unwrap());
    http().get(url).basic_auth("AC1", Some("token")).send().await.unwrap()
}

#[tokio::test]
async fn it_fetches_the_media_and_then_delivers() {
    let mut config = CameraConfig::new(1, ["hall"]);
    config.protocol = Protocol::Http;
    let (carrier, web) = (start().await, Camera::start(config).await.unwrap());
    let media = format!("http://{}/", web.address());
    let (status, accepted) =
        send(&carrier, "token", &[TO, FROM, ("Body", "a&b"), ("MediaUrl", &media)]).await;
    assert_eq!(
        (status, &accepted["status"], &accepted["num_media"]),
        (201, &json!("queued"), &json!("1"))
    );

    let message = soon(carrier.delivery_after(0)).await;
    assert_eq!((&*message.to, &*message.body), (TO.1, "a&b"));
    assert_eq!(message.media[0].content, b"A simulated pan/tilt camera\n");
    let inbox: Value = get(&carrier, &json!("/inbox")).await.json().await.unwrap();
    assert_eq!(inbox[0]["sid"], accepted["sid"]);
    let copy = get(&carrier, &inbox[0]["media"][0]["url"]).await.bytes().await.unwrap();
    assert_eq!(copy, message.media[0].content);
}

#[tokio::test]
async fn a_message_whose_media_is_missing_fails_later() {
    let carrier = start().await;
    let missing = format!("{}/missing.jpg", carrier.url());
    let (_, mut message) = send(&carrier, "token", &[TO, FROM, ("MediaUrl", &missing)]).await;
    while message["status"] == "queued" {
        message = get(&carrier, &message["uri"]).await.json().await.unwrap();
    }
    assert_eq!((&message["status"], &message["error_code"]), (&json!("failed"), &json!(11200)));
    assert!(carrier.inbox().is_empty());
}

#[tokio::test]
async fn refusals_have_twilios_form() {
    let (carrier, body, long) = (start().await, ("Body", "hello"), "x".repeat(1601));
    for (token, fields, status, code) in [
        ("wrong", &[TO, FROM, body][..], 401, 20003),
        ("token", &[FROM, body], 400, 21604),
        ("token", &[("To", "guard"), FROM, body], 400, 21211),
        ("token", &[TO, FROM], 400, 21602),
        ("token", &[TO, FROM, ("Body", &long)], 400, 21617),
        ("token", &[TO, FROM, ("MediaUrl", "photo.jpg")], 400, 21620),
    ] {
        let (actual, error) = send(&carrier, token, fields).await;
        assert_eq!(
            (actual, &error["status"], &error["code"]),
            (status, &json!(status), &json!(code))
        );
    }
}
