//! A program as the source of a stream or a table.

use std::sync::Arc;

use serde_json::Value as Tree;
use transom_sdk::{Backoff, Decoder, Error, Host, Inlet, Message, Outage, Source, async_trait};

use super::line::Said;
use super::session::Launcher;

pub struct Rows {
    pub launcher: Launcher,
    pub decoder: Decoder,
}

#[async_trait]
impl Source for Rows {
    async fn run(self: Box<Self>, _: Arc<dyn Host>, inlet: Arc<dyn Inlet>) -> Result<(), Error> {
        let mut backoff = Backoff::default();
        loop {
            let why = self.run_once(inlet.as_ref()).await;
            inlet.interrupted(Outage::new(why.clone())).await;
            inlet.deliver(problem(why)).await;
            backoff.wait().await;
        }
    }
}

impl Rows {
    async fn run_once(&self, inlet: &dyn Inlet) -> Error {
        let mut session = match self.launcher.start() {
            Ok(session) => session,
            Err(why) => return why,
        };
        inlet.ready();
        while let Some(said) = session.next().await {
            let message = match said {
                Ok(Said::Emit { row, .. }) => {
                    let payload = Tree::Object(row).to_string();
                    self.decoder.decode(self.launcher.label(), &[], payload.as_bytes())
                }
                Ok(_) => problem(Error::new("the source of a table can only `emit`")),
                Err(why) => problem(why),
            };
            inlet.deliver(message).await;
        }
        session.end().await
    }
}

fn problem(why: Error) -> Message {
    let mut message = Message::default();
    message.problems.push(why);
    message
}
