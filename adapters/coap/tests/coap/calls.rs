use coap_lite::CoapOption::{ContentFormat, Unknown, UriHost, UriPath, UriQuery};
use coap_lite::MessageType::{Acknowledgement, Reset};
use futures_util::future::join_all;
use transom_coap::Coap;
use transom_sdk::{Adapter, Options, Setting, Zone};

use crate::gateway::{call, host, interface, options, outcome, service, service_of, soon, text};
use crate::puppet::{CONTENT, Puppet, empty, option, response, separate};

#[tokio::test]
async fn a_call_is_a_post_of_json_and_only_an_action_has_a_key() {
    let mut device = Puppet::new().await;
    let service = service(device.address);
    for (name, query) in [("read", vec![]), ("write", vec![b"key=k-a&b"])] {
        let answer = call(&service, name, "a&b");
        let request = device.answer(CONTENT, &[], r#"{"text":"done"}"#).await;
        assert_eq!(request.header.get_code(), "0.02");
        assert_eq!(option(&request, UriPath), [name.as_bytes()]);
        assert_eq!(option(&request, UriQuery), query);
        assert_eq!(option(&request, ContentFormat), [[50]]);
        assert_eq!(request.payload, br#"{"target":"a&b"}"#);
        assert_eq!(answer.await, text("done"));
    }
}

#[tokio::test]
async fn options_remap_a_call_below_the_url() {
    let mut device = Puppet::new().await;
    let url = format!("coap://localhost:{}/api/", device.address.port());
    let given = [("url", &*url), ("read.method", "GET"), ("read.path", "/room/{target}?unit=C")];
    let service = Coap::default().service(&interface(), &mut options(&given)).unwrap();
    let answer = call(&service, "read", "a/b");
    let request = device.answer(CONTENT, &[], "21.5").await;
    assert_eq!(request.header.get_code(), "0.01");
    assert_eq!(option(&request, UriHost), [b"localhost"]);
    assert_eq!(option(&request, UriPath), [&b"api"[..], b"room", b"a/b"]);
    assert_eq!(option(&request, UriQuery), [b"unit=C"]);
    assert_eq!(answer.await, text("21.5"));
}

#[tokio::test]
async fn a_lost_request_is_sent_again_unchanged() {
    let mut device = Puppet::new().await;
    let service = service_of(&Coap::default(), device.address, &[("ack_timeout", "10 ms")]);
    let answer = call(&service, "write", "a");
    let first = device.receive().await;
    assert_eq!(device.receive().await, first);
    assert_eq!(device.answer(CONTENT, &[], "done").await, first);
    assert_eq!(answer.await, text("done"));
}

#[tokio::test]
async fn a_separate_response_and_its_duplicate_are_acknowledged() {
    let mut device = Puppet::new().await;
    let service = service(device.address);
    for is_ack_lost in [false, true] {
        let answer = call(&service, "write", "a");
        let request = device.receive().await;
        if !is_ack_lost {
            device.send(&empty(Acknowledgement, &request)).await;
        }
        let late = separate(response(&request, CONTENT, &[], "done"), 7);
        assert_eq!(device.confirm(&late).await, Acknowledgement);
        assert_eq!(answer.await, text("done"));
        assert_eq!(device.confirm(&late).await, Acknowledgement);
        assert_eq!(device.confirm(&separate(late, 8)).await, Reset);
    }
}

#[tokio::test]
async fn each_error_tells_whether_the_action_may_have_been_done() {
    let mut device = Puppet::new().await;
    let service = service(device.address);
    for (code, options, expected) in [
        (0x84, &[][..], "Refused: 4.04 NotFound: why"),
        (0x9f, &[], "Refused: 4.31: why"),
        (0xa3, &[], "Refused: 5.03 ServiceUnavailable: why"),
        (0xa0, &[], "Unclear: 5.00 InternalServerError: why"),
        (
            CONTENT,
            &[(Unknown(2049), &[][..])],
            "Unclear: the answer has the unknown critical option 2049",
        ),
    ] {
        let answer = call(&service, "write", "a");
        device.answer(code, options, "why").await;
        assert_eq!(outcome(answer.await), expected);
    }
    let answer = call(&service, "write", "a");
    let request = device.receive().await;
    device.send(&empty(Reset, &request)).await;
    assert_eq!(outcome(answer.await), "Refused: the request was reset");
}

#[tokio::test]
async fn a_secret_url_stays_out_of_errors() {
    let mut device = Puppet::new().await;
    let url = Setting::Secret(format!("coap://{}/hunter2", device.address).into());
    let mut options = Options::new(vec![("url".into(), url)], Zone::UTC);
    let service = Coap::default().service(&interface(), &mut options).unwrap();
    let answer = call(&service, "read", "a");
    device.answer(0x84, &[], "no /hunter2/read").await;
    assert_eq!(answer.await.unwrap_err().to_string(), "(a secret URL): 4.04 NotFound");
    assert_eq!(service.address(), "(a secret URL)");
}

#[tokio::test]
async fn a_closed_port_is_unreachable_only_if_no_copy_got_through() {
    let Some(_network) = transom_netns::confine() else { return };
    let address = Puppet::new().await.address;
    let service = service_of(&Coap::default(), address, &[("ack_timeout", "200 ms")]);
    assert!(outcome(call(&service, "write", "a").await).starts_with("Unreachable"));

    let mut device = Puppet::at(address).await.unwrap();
    let answer = call(&service, "write", "a");
    device.receive().await;
    drop(device);
    assert!(outcome(answer.await).starts_with("Lost"));
}

#[tokio::test]
async fn a_ping_that_finds_the_port_closed_ends_a_call_as_lost() {
    let Some(_network) = transom_netns::confine() else { return };
    for is_acknowledged in [false, true] {
        let mut device = Puppet::new().await;
        let service = service(device.address);
        let answer = call(&service, "write", "a");
        let request = device.receive().await;
        if is_acknowledged {
            device.send(&empty(Acknowledgement, &request)).await;
        }
        drop(device);
        while soon(service.ping(&host())).await.is_ok() {}
        assert_eq!(outcome(answer.await), "Lost: the port is closed");
    }
}

#[tokio::test]
async fn a_device_that_ignores_pings_is_asked_for_its_links() {
    let mut device = Puppet::new().await;
    let service = service(device.address);
    let ignore_pings = async {
        assert_eq!(device.receive_any().await.header.get_code(), "0.00");
        let request = device.receive_any().await;
        assert_eq!(option(&request, UriPath), [&b".well-known"[..], b"core"]);
        device.send(&response(&request, 0x84, &[], "")).await;
    };
    let host = host();
    assert_eq!(tokio::join!(service.ping(&host), ignore_pings).0, Ok(()));
}

#[tokio::test]
async fn garbage_and_forgeries_do_not_disturb_a_call() {
    let mut device = Puppet::new().await;
    let service = service(device.address);
    let answer = call(&service, "read", "a");
    let request = device.receive().await;
    let mut forged = response(&request, CONTENT, &[], "forged");
    forged.set_token(vec![1; 8]);
    device.send(&forged).await;

    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut datagram: Vec<u8> = (0..rng.usize(..40)).map(|_| rng.u8(..)).collect();
        if let [first, _, id, ..] = &mut datagram[..] {
            (*first, *id) = (0x40 | *first & 0x37, !request.header.message_id.to_be_bytes()[0]);
        }
        device.send_bytes(&datagram).await;
        tokio::task::yield_now().await;
    }
    device.send(&response(&request, CONTENT, &[], "true")).await;
    assert_eq!(answer.await, text("true"));
}

#[tokio::test]
async fn a_stuck_call_holds_up_no_other() {
    let mut device = Puppet::new().await;
    let service = service(device.address);
    let stuck = call(&service, "read", "stuck");
    let stuck_request = device.receive().await;
    let answers: Vec<_> = (0..200).map(|n| call(&service, "read", &n.to_string())).collect();
    for _ in 0..200 {
        let request = device.receive().await;
        let echo = String::from_utf8_lossy(&request.payload).replace("target", "text");
        device.send(&response(&request, CONTENT, &[], &echo)).await;
    }
    for (n, answer) in join_all(answers).await.into_iter().enumerate() {
        assert_eq!(answer, text(&n.to_string()));
    }
    device.send(&response(&stuck_request, CONTENT, &[], "at last")).await;
    assert_eq!(stuck.await, text("at last"));
}

#[tokio::test]
async fn ipv6_works_where_the_machine_has_it() {
    let Ok(mut device) = Puppet::at("[::1]:0".parse().unwrap()).await else { return };
    let answer = call(&service(device.address), "read", "a");
    device.answer(CONTENT, &[], "six").await;
    assert_eq!(answer.await, text("six"));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn hundreds_of_devices_share_sockets() {
    // The copy that runs confined has the process's descriptors to itself.
    let Some(_network) = transom_netns::confine() else { return };
    let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    let mut devices = join_all((0..500).map(|_| Puppet::new())).await;
    let (coap, before) = (Coap::default(), descriptors());
    let services: Vec<_> = devices.iter().map(|d| service_of(&coap, d.address, &[])).collect();
    for (n, (service, device)) in services.iter().zip(&mut devices).enumerate() {
        let answer = call(service, "read", "a");
        device.answer(CONTENT, &[], &format!("device {n}")).await;
        assert_eq!(answer.await, text(&format!("device {n}")));
    }
    assert!(descriptors() < before + 400);
}
