//! What becomes of a message that Twilio has accepted, or whose photo it cannot have.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::stream::BoxStream;
use tokio_util::task::AbortOnDropHandle;
use transom_devices::{Carrier, CarrierConfig, CarrierQuirk};
use transom_mms::Twilio;
use transom_sdk::testing::{Recorder, TestHost, action, configure};
use transom_sdk::{Adapter, Blob, Call, CallError, Error, Function, Host, Interface, Service};
use transom_sdk::{Sighting, Type, Value};

const GUARD: &str = "+15555550101";
const TEXT_ALONE: &str = "Motion\n(The photo could not be sent.)";

/// A gateway that has a data folder, and no link to give.
struct Unreachable(PathBuf);

#[transom_sdk::async_trait]
impl Host for Unreachable {
    fn identity(&self) -> &str {
        "test"
    }

    fn folder(&self) -> Option<&Path> {
        Some(&self.0)
    }

    fn browse(&self, _: &str) -> Result<BoxStream<'static, Sighting>, Error> {
        Err(Error::new("no mDNS"))
    }

    async fn broker(&self) -> Result<String, Error> {
        Err(Error::new("no broker"))
    }

    async fn publish(&self, _: &Blob) -> Result<String, Error> {
        Err(Error::new("no link"))
    }
}

fn send() -> Function {
    let inputs = [("to", Type::Text), ("body", Type::Text), ("photo", Type::Blob)];
    action("send", &inputs, &[("id", Type::Text)])
}

async fn carrier(quirks: &[CarrierQuirk]) -> Carrier {
    let mut config = CarrierConfig::new("AC1", "sesame");
    config.quirks = quirks.into();
    Carrier::start(config).await.unwrap()
}

fn sender(carrier: &Carrier) -> Arc<dyn Service> {
    let given = [
        ("url", &*carrier.url()),
        ("account", "AC1"),
        ("api_key", "SK1"),
        ("api_secret", "sesame"),
        ("from", "+15555550100"),
    ];
    let interface = Interface::new("i", vec![send()], vec![]);
    configure(&given, |options| Twilio::default().service(&interface, options)).unwrap()
}

fn call(photo: Value) -> Call {
    Call::new(send().into(), vec![GUARD.into(), "Motion".into(), photo], "k")
}

fn photo() -> Value {
    Blob::new("GIF89a").into()
}

fn watch(
    sender: &Arc<dyn Service>,
    host: &Arc<dyn Host>,
) -> (Arc<Recorder>, AbortOnDropHandle<()>) {
    let (sender, host, heard) = (sender.clone(), host.clone(), Recorder::new());
    let link = heard.clone();
    (heard, AbortOnDropHandle::new(tokio::spawn(async move { sender.watch(&host, link).await })))
}

#[tokio::test]
async fn a_loss_is_reported_even_after_a_restart() {
    let (carrier, folder) =
        (carrier(&[CarrierQuirk::Filtering]).await, tempfile::tempdir().unwrap());
    let host: Arc<dyn Host> = Arc::new(Unreachable(folder.path().into()));
    let rows = sender(&carrier).call(&host, &call(Value::Null)).await.unwrap();

    let (heard, _watch) = watch(&sender(&carrier), &host);
    assert_eq!(heard.next().await, "! no photo can be sent: no link");
    let ending = "ended `undelivered`, error 30007: Message filtered";
    assert_eq!(heard.next().await, format!("! message {} to {GUARD} {ending}", rows[0][0]));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn the_text_follows_a_message_whose_photo_was_not_fetched() {
    let (carrier, host) = (carrier(&[CarrierQuirk::NoFetch]).await, TestHost::default().shared());
    let sender = sender(&carrier);
    let (heard, _watch) = watch(&sender, &host);
    sender.call(&host, &call(photo())).await.unwrap();
    let report = heard.next().await;
    assert!(report.contains("error 11200") && report.ends_with("without the photo"), "{report}");
    assert_eq!(carrier.delivery_after(0).await.body, TEXT_ALONE);
}

#[tokio::test]
async fn the_text_goes_once_when_the_photo_cannot() {
    let folder = tempfile::tempdir().unwrap();
    let unreachable: Arc<dyn Host> = Arc::new(Unreachable(folder.path().into()));
    for (host, cause) in [(unreachable, "no link"), (TestHost::default().shared(), "error 21612")] {
        let carrier = carrier(&[CarrierQuirk::NoMms]).await;
        let sender = sender(&carrier);
        for _attempt in 0..2 {
            let Err(CallError::Unclear(why)) = sender.call(&host, &call(photo())).await else {
                panic!("a message without its photo is neither done nor undone");
            };
            assert!(why.to_string().starts_with("only the text was sent: "), "{why}");
            assert!(why.to_string().contains(cause), "{why}");
        }
        let next = Call::new(send().into(), vec![GUARD.into(), "Next".into(), Value::Null], "next");
        sender.call(&host, &next).await.unwrap();
        let bodies = [carrier.delivery_after(0).await, carrier.delivery_after(1).await];
        assert_eq!(bodies.map(|message| message.body.clone()), [TEXT_ALONE, "Next"]);
    }
}
