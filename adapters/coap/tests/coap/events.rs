use coap_lite::CoapOption::{Block2, MaxAge, Observe, UriPath};
use coap_lite::MessageType::{Acknowledgement, Reset};
use coap_lite::Packet;

use crate::gateway::{Watch, service};
use crate::puppet::{CONTENT, Puppet, option, response, separate};

/// A notification whose level is its number.
fn notification(registration: &Packet, number: u8) -> Packet {
    let body = format!(r#"{{"level":{number}}}"#);
    separate(response(registration, CONTENT, &[(Observe, &[number])], &body), number.into())
}

async fn register(device: &mut Puppet, number: u8, max_age: u8) -> Packet {
    let options = [(Observe, &[number][..]), (MaxAge, &[max_age])];
    let request = device.answer(CONTENT, &options, r#"{"level":-1}"#).await;
    assert_eq!(option(&request, UriPath), [b"tampered"]);
    assert_eq!(option(&request, Observe), [b""]);
    request
}

#[tokio::test]
async fn state_duplicates_and_stale_notifications_are_no_events() {
    let mut device = Puppet::new().await;
    let service = service(device.address);
    let mut watch = Watch::new(&service);
    let registration = register(&mut device, 1, 60).await;
    for number in [3, 3, 2, 4] {
        assert_eq!(device.confirm(&notification(&registration, number)).await, Acknowledgement);
    }
    assert_eq!(watch.next().await, "tampered 3");
    assert_eq!(
        watch.next().await,
        "event `tampered`: one was dropped, as a later one had overtaken it"
    );
    assert_eq!(watch.next().await, "tampered 4");

    drop(watch);
    tokio::task::yield_now().await;
    assert_eq!(device.confirm(&notification(&registration, 5)).await, Reset);
}

#[tokio::test]
async fn it_renews_after_max_age_and_follows_a_restarted_count() {
    let mut device = Puppet::new().await;
    let mut watch = Watch::new(&service(device.address));
    let registration = register(&mut device, 100, 0).await;

    let renewal = device.receive().await;
    assert_eq!(renewal.get_token(), registration.get_token());
    device.confirm(&notification(&registration, 101)).await;
    device.send(&response(&renewal, CONTENT, &[(Observe, &[1])], r#"{"level":-1}"#)).await;
    device.confirm(&notification(&registration, 2)).await;
    assert_eq!(watch.next().await, "tampered 101");
    assert_eq!(watch.next().await, "tampered 2");
}

#[tokio::test]
async fn a_change_whose_notification_is_lost_is_an_event_once_at_the_renewal() {
    let mut device = Puppet::new().await;
    let mut watch = Watch::new(&service(device.address));
    let registration = register(&mut device, 1, 0).await;
    let mut renew = async |number: u8, max_age: u8, body| {
        device.answer(CONTENT, &[(Observe, &[number]), (MaxAge, &[max_age])], body).await;
    };
    renew(2, 0, r#"{"level":-1,"uptime":9}"#).await;
    renew(4, 60, r#"{"level":3}"#).await;
    for number in [3, 5] {
        device.confirm(&notification(&registration, number)).await;
    }
    assert_eq!([watch.next().await, watch.next().await], ["tampered 3", "tampered 5"]);
}

#[tokio::test]
async fn the_rest_of_a_long_notification_is_fetched() {
    let mut device = Puppet::new().await;
    let mut watch = Watch::new(&service(device.address));
    let registration = register(&mut device, 1, 60).await;
    let options = [(Observe, &[2][..]), (Block2, &[0x08])];
    device
        .confirm(&separate(response(&registration, CONTENT, &options, r#"{"level":1234567"#), 9))
        .await;
    let request = device.answer(CONTENT, &[(Block2, &[0x10])], "89}").await;
    assert!(option(&request, Observe).is_empty());
    assert_eq!(watch.next().await, "tampered 123456789");
}

#[tokio::test]
async fn a_refusal_is_reported_once_and_tried_again() {
    let mut device = Puppet::new().await;
    let mut watch = Watch::new(&service(device.address));
    device.answer(CONTENT, &[], "{}").await;
    device.answer(CONTENT, &[], "{}").await;
    let registration = register(&mut device, 1, 60).await;
    device.confirm(&separate(response(&registration, 0x84, &[], ""), 9)).await;
    let registration = register(&mut device, 1, 60).await;
    device.confirm(&notification(&registration, 2)).await;

    assert_eq!(watch.next().await, "event `tampered`: the resource cannot be observed");
    assert_eq!(watch.next().await, "event `tampered`: 4.04 NotFound");
    assert_eq!(watch.next().await, "tampered 2");
}
