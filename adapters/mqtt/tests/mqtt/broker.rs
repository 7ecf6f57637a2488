use transom_mqtt::{Broker, BrokerConfig};
use transom_sdk::testing::{change, stream};

use crate::rig::{ANY_PORT, COLUMNS, Rig, open};

#[test]
fn a_taken_port_is_an_error_until_its_broker_is_dropped() {
    let first = Broker::start(open(ANY_PORT)).unwrap();
    let address = first.address();
    let error = Broker::start(open(address)).err().unwrap().to_string();
    assert!(error.starts_with(&format!("cannot start a broker on {address}: ")), "{error}");
    drop(first);
    assert_eq!(Broker::start(open(address)).unwrap().url(), format!("mqtt://{address}"));
}

#[test]
fn off_loopback_it_needs_passwords() {
    let anywhere = "0.0.0.0:1883".parse().unwrap();
    assert!(BrokerConfig::new(anywhere, None).is_err());
    assert!(BrokerConfig::new(anywhere, "a:b".parse().ok()).is_ok());
}

#[tokio::test]
async fn only_a_known_user_gets_in_with_tls_or_without() {
    let certify = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (own, stranger) = (certify(), certify().cert.pem());
    let (ca, key) = (own.cert.pem(), own.signing_key.serialize_pem());
    let config = BrokerConfig::new(ANY_PORT, "door:sesame".parse().ok()).unwrap();
    let broker = Broker::start(config.with_tls(ANY_PORT, &ca, &key).unwrap()).unwrap();
    let plain = format!("mqtt://{}", broker.address());
    let secure = format!("mqtts://{}", broker.tls_address().unwrap());

    let rig = Rig::new();
    let listen = |given: &[(&str, &str)]| {
        rig.start(&stream(COLUMNS), &[&[("topic", "s/{id}")], given].concat())
    };
    let gateway = listen(&[("url", &broker.url())]);
    gateway.expect(&["ready"]).await;
    for version in ["3.1.1", "5"] {
        let login = [("url", &*secure), ("ca", &ca), ("user", "door"), ("password", "sesame")];
        let given = [&login[..], &[("version", version), ("topic", "s/{id}")]].concat();
        let row = change(&[version.into(), 1.into()], false);
        rig.sink(&stream(COLUMNS), &given).write(&rig.host, &row).await.unwrap();
        gateway.expect(&[&format!("+ {version}, 1")]).await;
    }
    for (given, expected) in [
        (&[("url", &*plain)][..], "refused the user name or password"),
        (&[("url", &plain), ("user", "door")], "refused the user name or password"),
        (
            &[("url", &secure), ("ca", &ca), ("user", "door"), ("password", "x")],
            "refused the user name",
        ),
        (&[("url", &secure), ("ca", &stranger)], "TLS failed: invalid peer certificate"),
    ] {
        let line = listen(given).heard.next().await;
        assert!(line.contains(expected), "{line}");
    }
}
