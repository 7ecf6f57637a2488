use std::time::Duration;

use transom_devices::{Fault, KnxQuirk};
use transom_knx::{Access, Knx, search};
use transom_sdk::CallError;
use transom_sdk::Type::{Boolean, Text};
use transom_sdk::testing::table;

use crate::rig::{Rig, switch, until};

#[tokio::test]
async fn statements_share_one_tunnel_and_give_it_back() {
    let mut rig = Rig::tunnelling(&[KnxQuirk::OneTunnel]);
    let (first, lamp) = (rig.button(), rig.lamp("1/1/1 1.001"));
    first.expect(&["ready"]).await;
    switch(&lamp, true).await.unwrap();

    rig.knx = Knx::default();
    let other_gateway = rig.button();
    other_gateway.expect_problem("has no free tunnel").await;
    drop((first, lamp));
    other_gateway.expect(&["ready"]).await;
    drop(other_gateway);
    until(|| rig.router.tunnels() == 0).await;
}

#[tokio::test]
async fn what_is_sent_twice_counts_once() {
    let rig = Rig::tunnelling(&[KnxQuirk::LostAcks, KnxQuirk::Repeats, KnxQuirk::BusRepeats]);
    let (source, lamp) = (rig.button(), rig.lamp("1/1/1 1.001"));
    source.expect(&["ready"]).await;
    switch(&lamp, true).await.unwrap();
    switch(&lamp, false).await.unwrap();
    assert_eq!(rig.router.take_telegrams(), ["write 1/1/1 81", "write 1/1/1 80"]);
    // Enough for the sequence to wrap.
    for _ in 0..40 {
        rig.router.press().await;
        rig.router.press().await;
        rig.router.write([2, 0, 1], &[0x80]).await;
        source.expect(&["+ true", "+ true", "+ false"]).await;
    }
}

#[tokio::test]
async fn an_old_interface_is_told_where_to_answer() {
    let rig = Rig::tunnelling(&[KnxQuirk::NoNat]);
    switch(&rig.lamp("1/1/1 1.001 state 1/1/2"), true).await.unwrap();
}

#[tokio::test]
async fn a_tunnel_that_carries_nothing_is_replaced() {
    let rig = Rig::tunnelling(&[]);
    let (source, lamp) = (rig.button(), rig.lamp("1/1/1 1.001"));
    source.expect(&["ready"]).await;
    rig.router.set_quirks(&[KnxQuirk::DeadTunnels]);
    for _ in 0..3 {
        assert!(matches!(switch(&lamp, true).await, Err(CallError::Unclear(_))));
    }
    source.expect_problem("confirms none").await;
    source.expect(&["ready"]).await;
    switch(&lamp, true).await.unwrap();
}

#[tokio::test]
async fn a_call_has_failed_only_if_it_never_left() {
    let rig = Rig::tunnelling(&[]);
    let lamp = rig.lamp("1/1/1 1.001");
    switch(&lamp, true).await.unwrap();
    rig.router.faults().set(Fault::Hung);
    let (sent, waiting) = tokio::join!(biased; switch(&lamp, false), switch(&lamp, false));
    assert!(matches!(sent, Err(CallError::Lost(_))), "{sent:?}");
    assert!(matches!(waiting, Err(CallError::Unreachable(_))), "{waiting:?}");
}

#[tokio::test]
async fn a_secure_interface_is_refused_by_name() {
    let rig = Rig::tunnelling(&[KnxQuirk::IpSecure]);
    rig.button().expect_problem("the interface requires KNX IP Secure").await;
}

#[tokio::test]
async fn routing_hears_each_telegram_once_and_misses_its_router() {
    let Some(_network) = transom_netns::confine() else { return };
    let rig = Rig::routing(&[KnxQuirk::Busy]);
    let places = [("asked.at", "1/1/1 1.001"), ("lit.at", "1/1/2 1.001"), ("read", "false")];
    let source = rig.start(&table(&[("id", Text), ("asked", Boolean), ("lit", Boolean)]), &places);
    source.expect(&["ready"]).await;
    let lamp = rig.lamp("1/1/1 1.001 state 1/1/2");
    switch(&lamp, true).await.unwrap();
    source.expect(&["+ t, true, _", "+ t, _, true"]).await;

    rig.router.faults().set(Fault::Off);
    let mut line = source.heard.next().await;
    // A slow report of the state is also asked for.
    if line == "+ t, _, true" {
        line = source.heard.next().await;
    }
    assert_eq!(line, "! knx://224.0.23.12: no router answers");
    assert!(matches!(switch(&lamp, true).await, Err(CallError::Unreachable(_))));
    rig.router.faults().set(Fault::None);
    source.expect(&["ready"]).await;
}

#[tokio::test]
async fn secure_routing_is_refused_by_name() {
    let Some(_network) = transom_netns::confine() else { return };
    let rig = Rig::routing(&[KnxQuirk::IpSecure]);
    rig.button().expect_problem("the routers use KNX IP Secure").await;
}

#[tokio::test]
async fn a_search_tells_how_a_router_can_be_used() {
    let Some(_network) = transom_netns::confine() else { return };
    let rig = Rig::routing(&[]);
    let plain =
        ["knx://127.0.0.1", "knx://224.0.23.12"].map(|it| Access::Plain(it.parse().unwrap()));
    for (quirks, wanted) in
        [(&[][..], plain), (&[KnxQuirk::IpSecure], [Access::Secure, Access::Secure])]
    {
        rig.router.set_quirks(quirks);
        let mut found = Vec::new();
        for seconds in [0.2, 2.0, 20.0] {
            let servers = search(|_, it| it.is_loopback(), Duration::from_secs_f64(seconds)).await;
            found = servers
                .unwrap()
                .into_iter()
                .map(|it| (it.name, [it.tunnelling, it.routing]))
                .collect();
            if found.iter().any(|(_, access)| *access == wanted) {
                break;
            }
        }
        assert_eq!(found, [("Simulated KNX router".to_owned(), wanted)]);
    }
}
