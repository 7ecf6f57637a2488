use std::sync::Arc;
use std::time::Duration;

use rumqttc::QoS;
use tokio::sync::watch;
use transom_sdk::{Decoder, Error, Host, Inlet, Message, OptionError, Options, Schema, Source};

use crate::connection::State;
use crate::endpoint::Target;
use crate::inbox::{Subscriber, Troubles};
use crate::topic::Pattern;

/// Dropped messages are reported together, at most this often.
const REPORT_INTERVAL: Duration = Duration::from_secs(1);

pub struct MqttSource {
    target: Target,
    pattern: Pattern,
    qos: QoS,
    decoder: Decoder,
}

impl MqttSource {
    pub fn new(
        target: Target,
        schema: &Schema,
        options: &mut Options,
    ) -> Result<Self, OptionError> {
        let pattern =
            options.required_with("topic", "sensors/+", |topic| Pattern::parse(topic, schema))?;
        let decoder = Decoder::new(schema, &pattern.columns, options)?;
        Ok(Self { target, pattern, qos: crate::qos_option(options)?, decoder })
    }
}

#[transom_sdk::async_trait]
impl Source for MqttSource {
    async fn run(self: Box<Self>, host: Arc<dyn Host>, inlet: Arc<dyn Inlet>) -> Result<(), Error> {
        let connection = self.target.connection(&*host).await?;
        let subscriber = Arc::new(Subscriber::new(self.pattern, self.qos, self.decoder, inlet));
        let troubles = subscriber.troubles.subscribe();
        let _subscription = connection.subscribe(subscriber.clone());
        tokio::select! {
            () = report_outages(connection.state(), &*subscriber.inlet) => {}
            () = report_troubles(troubles, &subscriber) => {}
        }
        Err(Error::new("the connection to the MQTT broker was shut down"))
    }
}

async fn report_outages(mut states: watch::Receiver<State>, inlet: &dyn Inlet) {
    states.mark_changed();
    while states.changed().await.is_ok() {
        let state = states.borrow_and_update().clone();
        if let State::Down(why) = state {
            report(inlet, vec![why]).await;
        }
    }
}

async fn report_troubles(mut changes: watch::Receiver<Troubles>, subscriber: &Subscriber) {
    while changes.changed().await.is_ok() {
        let mut troubles = Troubles::default();
        subscriber.troubles.send_if_modified(|unreported| {
            std::mem::swap(unreported, &mut troubles);
            false
        });
        let Troubles { dropped, last_cause, refusal } = troubles;
        let loss = match dropped {
            0 => None,
            1 => Some(format!("dropped a message on {last_cause}")),
            _ => Some(format!("dropped {dropped} messages, the last on {last_cause}")),
        };
        report(&*subscriber.inlet, loss.map(Error::new).into_iter().chain(refusal).collect()).await;
        tokio::time::sleep(REPORT_INTERVAL).await;
    }
}

async fn report(inlet: &dyn Inlet, problems: Vec<Error>) {
    if !problems.is_empty() {
        let mut message = Message::default();
        message.problems = problems;
        inlet.deliver(message).await;
    }
}
