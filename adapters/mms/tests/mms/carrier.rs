//! The senders that carry the picture themselves.

use std::sync::Arc;

use axum::http::StatusCode;
use jpeg_encoder::{ColorType, Encoder};
use tokio::net::TcpListener;
use transom_devices::{Carrier, CarrierConfig, CarrierQuirk, Fault};
use transom_mms::{Mmsc, Smtp, Twilio};
use transom_sdk::conformance::{Case, Kit};
use transom_sdk::testing::{TestHost, action, configure};
use transom_sdk::{Adapter, Blob, Call, CallError, Function, Interface, Service, Type, Value};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;

const GUARD: &str = "+15555550101";
const BODY: &str = "Entrée: 100% sure\n.\nBcc: x@example.org";

fn send() -> Function {
    action(
        "send",
        &[("to", Type::Text), ("body", Type::Text), ("photo", Type::Blob)],
        &[("ok", Type::Boolean)],
    )
}

fn sender(adapter: &dyn Adapter, given: &[(&str, &str)]) -> Arc<dyn Service> {
    configure(given, |it| adapter.service(&Interface::new("i", vec![send()], vec![]), it)).unwrap()
}

fn call(number: &str, photo: Option<&[u8]>) -> Call {
    let photo = photo.map(|photo| Value::from(Blob::new(photo.to_vec()))).unwrap_or_default();
    Call::new(send().into(), vec![number.into(), BODY.into(), photo], "k")
}

async fn ask(service: &dyn Service, number: &str, photo: Option<&[u8]>) -> Result<(), CallError> {
    let rows = service.call(&TestHost::default().shared(), &call(number, photo)).await?;
    assert_eq!(rows, [[true.into()]]);
    Ok(())
}

async fn carrier() -> Carrier {
    Carrier::start(CarrierConfig::new("AC1", "t")).await.unwrap()
}

fn senders(carrier: &Carrier) -> [Arc<dyn Service>; 2] {
    let (mmsc, relay) =
        (format!("{}/mmsc", carrier.url()), format!("smtp://{}", carrier.smtp_address()));
    let limit = ("max_bytes", "10000");
    let mail = [
        ("url", &*relay),
        ("tls", "false"),
        ("from", "a@example.org"),
        ("to", "{digits}@mms.test"),
        limit,
    ];
    [sender(&Mmsc::default(), &[("url", &mmsc), limit]), sender(&Smtp::default(), &mail)]
}

/// Noise that is dark on the left and light on the right, 400 by 200.
fn large_photo() -> Vec<u8> {
    let shade =
        |n: u32| (n.wrapping_mul(2_654_435_761) >> 26) as u8 + if n % 400 < 200 { 0 } else { 180 };
    let (pixels, mut jpeg) = (Vec::from_iter((0..400 * 200).map(shade)), Vec::new());
    Encoder::new(&mut jpeg, 100).encode(&pixels, 400, 200, ColorType::Luma).unwrap();
    jpeg
}

#[tokio::test]
async fn text_and_photo_arrive_and_an_oversized_photo_is_scaled_down() {
    let (carrier, small, large) = (carrier().await, b"\xFF\xD8\xFF\0\r\n.\r\n\xD9", large_photo());
    for sender in senders(&carrier) {
        let deliver = async |photo| {
            ask(&*sender, GUARD, photo).await.unwrap();
            carrier.inbox().pop().unwrap()
        };
        let text = deliver(None).await;
        assert_eq!((&*text.to, &*text.body.replace('\r', ""), text.media.len()), (GUARD, BODY, 0));
        let both = deliver(Some(small)).await;
        assert_eq!((&both.body, &*both.media[0].content_type), (&text.body, "image/jpeg"));
        assert_eq!(both.media[0].content, small);

        let scaled = deliver(Some(&large)).await.media[0].content.clone();
        assert!(
            large.len() > 50_000 && (3_000..=10_000).contains(&scaled.len()),
            "{}",
            scaled.len()
        );
        let mut decoder = JpegDecoder::new(ZCursor::new(&scaled));
        let (pixels, (width, height)) = (decoder.decode().unwrap(), decoder.dimensions().unwrap());
        assert!(
            width.abs_diff(2 * height) <= 2 && pixels[0] < 100 && pixels[pixels.len() - 1] > 150
        );

        let unusable = deliver(Some(&[0; 20_000])).await;
        assert!(unusable.media.is_empty() && unusable.body.ends_with("and it is not a JPEG.)"));
    }
}

#[tokio::test]
async fn a_retry_waits_for_the_photo_that_is_on_its_way() {
    let carrier = carrier().await;
    let ([mmsc, _], photo) = (senders(&carrier), Some(&b"GIF89a"[..]));
    carrier.faults().set(Fault::Slow);
    tokio::select! {
        biased;
        _ = carrier.delivery_after(0) => {}
        outcome = ask(&*mmsc, GUARD, photo) => panic!("it was answered early: {outcome:?}"),
    }
    carrier.faults().set(Fault::None);
    ask(&*mmsc, GUARD, photo).await.unwrap();
    assert_eq!(carrier.inbox().len(), 1);
}

#[tokio::test]
async fn a_relay_that_wants_a_name_is_given_one() {
    let mut config = CarrierConfig::new("AC1", "t");
    config.quirks = vec![CarrierQuirk::NamedGreeting];
    let carrier = Carrier::start(config).await.unwrap();
    let relay = format!("smtp://{}", carrier.smtp_address());
    let given = [("url", &*relay), ("tls", "false"), ("from", "a@example.org")];
    let named = [&given[..], &[("hostname", "gateway.example.org")]].concat();
    let to = "15555550101@mms.test";
    let refusal = ask(&*sender(&Smtp::default(), &given), to, None).await.unwrap_err();
    assert!(refusal.to_string().ends_with("[127.0.0.1] is no host's name"), "{refusal}");
    ask(&*sender(&Smtp::default(), &named), to, None).await.unwrap();
}

#[tokio::test]
async fn a_bad_number_fails_and_nothing_is_sent() {
    let carrier = carrier().await;
    for sender in senders(&carrier) {
        for number in ["+123", "the guard", "1\r\nRCPT TO:<x@y>"] {
            let outcome = ask(&*sender, number, None).await;
            assert!(matches!(outcome, Err(CallError::Refused(_))), "{number}: {outcome:?}");
        }
    }
    assert!(carrier.inbox().is_empty());
}

#[tokio::test]
async fn a_relay_without_tls_is_not_used_unless_that_is_asked_for() {
    let carrier = carrier().await;
    let relay = format!("smtp://{}", carrier.smtp_address());
    let sender = sender(&Smtp::default(), &[("url", &relay), ("from", "a@example.org")]);
    assert!(matches!(
        ask(&*sender, "15555550101@mms.test", None).await,
        Err(CallError::Unreachable(_))
    ));
}

#[tokio::test]
async fn only_an_mmsc_s_own_word_makes_a_success() {
    let cases: [(u16, &[u8], Option<bool>); 8] = [
        (200, b"\x8C\x81\x92\x80", Some(true)),
        (200, b"\x8C\x81\x92\xEB", Some(false)),
        (429, b"", Some(false)),
        (200, b"<html>", None),
        (200, b"\x8C\x81\x98another\0\x92\x80", None),
        (403, b"", Some(false)),
        (503, b"", Some(false)),
        (500, b"", None),
    ];
    for (status, answer, is_sent) in cases {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = format!("http://{}", listener.local_addr().unwrap());
        let handle =
            async move |_: axum::body::Bytes| (StatusCode::from_u16(status).unwrap(), answer);
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(handle)).into_future());
        let mmsc = sender(&Mmsc::default(), &[("url", "http://mmsc.invalid/"), ("proxy", &proxy)]);
        let outcome = ask(&*mmsc, GUARD, None).await;
        let verdict = match &outcome {
            Ok(()) => Some(true),
            Err(CallError::Unreachable(_)) if matches!(status, 429 | 503) => Some(false),
            Err(CallError::Refused(_)) if !matches!(status, 429 | 503) => Some(false),
            Err(CallError::Unclear(_)) => None,
            Err(other) => panic!("{other}"),
        };
        assert_eq!(verdict, is_sent, "{status}: {outcome:?}");
    }
}

#[tokio::test]
async fn each_sender_conforms() {
    let conforms = async |which: usize| {
        let carrier = carrier().await;
        let account = [
            ("url", &*carrier.url()),
            ("account", "AC1"),
            ("token", "t"),
            ("from", "+15555550100"),
        ];
        let sender = senders(&carrier)
            .get(which)
            .cloned()
            .unwrap_or_else(|| sender(&Twilio::default(), &account));
        let case = Case::new(call(GUARD, None), vec![vec![true.into()]]);
        Kit::new(carrier.faults()).service(sender, &[case]).await.unwrap();
    };
    tokio::join!(conforms(0), conforms(1), conforms(2));
}
