//! A program as a sink. It answers for each row, so that none is lost in its pipe if it dies.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use transom_sdk::{Change, Error, Host, OptionError, Options, Outgoing, Schema, Sink, SinkError};
use transom_sdk::{Text, async_trait, excerpt};

use super::line::{self, Answer, Said};
use super::session::{Launcher, Session};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

pub struct ProgramSink {
    launcher: Launcher,
    names: Vec<Text>,
    /// The program, while it owes no answer.
    idle: Option<Session>,
    last_id: u64,
}

impl ProgramSink {
    pub fn new(schema: &Schema, options: &mut Options) -> Result<Self, OptionError> {
        let names = schema.columns.iter().map(|column| column.name.clone()).collect();
        Ok(Self { launcher: Launcher::new(&schema.name, options)?, names, idle: None, last_id: 0 })
    }

    fn outcome(&self, Answer { error, unknown, .. }: Answer) -> Result<(), SinkError> {
        let Some(words) = error else { return Ok(()) };
        let words = self.launcher.may_quote().then(|| format!(": {}", excerpt(words)));
        let (label, words) = (self.launcher.label(), words.unwrap_or_default());
        let why = Error::new(format!("{label} answered with an error{words}"));
        Err(if unknown { SinkError::Failed(why) } else { SinkError::Refused(why) })
    }
}

#[async_trait]
impl Sink for ProgramSink {
    async fn open(&mut self, _: &Arc<dyn Host>) -> Result<(), Error> {
        self.idle = Some(self.launcher.start()?);
        Ok(())
    }

    /// A write that is dropped takes the program with it, so no row is ever in two hands.
    async fn write(&mut self, _: &Arc<dyn Host>, change: &Change) -> Result<(), SinkError> {
        self.idle.take_if(Session::has_ended);
        let session = self.idle.take().map_or_else(|| self.launcher.start(), Ok);
        let mut session = session.map_err(SinkError::Away)?;
        self.last_id += 1;
        let (id, mut noise) = (self.last_id, None);
        let exchange = async {
            session.orders.send(line::change(id, &self.names, change)).await.ok()?;
            loop {
                match session.next().await? {
                    Ok(Said::Answer(answer)) if answer.id == id => return Some(answer),
                    Ok(_) => {}
                    Err(why) => noise = Some(why),
                }
            }
        };
        // The row may be what makes it hang or die.
        match timeout(ANSWER_TIMEOUT, exchange).await {
            Ok(Some(answer)) => {
                self.idle = Some(session);
                self.outcome(answer)
            }
            Ok(None) => Err(SinkError::Failed(session.end().await)),
            Err(_) => Err(SinkError::Failed(Error::new(format!(
                r#"{} did not write {{"op":"answer","id":{id}}} within {ANSWER_TIMEOUT:?}, and will be restarted{}"#,
                self.launcher.label(),
                noise.map(|why| format!("; {why}")).unwrap_or_default(),
            )))),
        }
    }

    fn dry_run(&self, change: &Change) -> Result<Outgoing, Error> {
        let line = line::change(0, &self.names, change);
        Ok(Outgoing::new(line["op"].as_str().unwrap_or_default(), line["row"].to_string()))
    }
}
