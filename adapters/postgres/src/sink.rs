//! Writes each batch in one transaction, on a connection that is made when it is needed.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tokio_postgres::{Client, Transaction};
use transom_sdk::{Change, Delivery, Error, Host, OptionError, Options, Outgoing, Position};
use transom_sdk::{Schema, Sink, SinkError, async_trait};

use crate::receipts::Receipts;
use crate::server::{Connection, Server, verdict};
use crate::table::{Table, Unfit};

const BATCH: usize = 2000;
const BATCH_TIMEOUT: Duration = Duration::from_secs(45);
/// A transaction must see what others committed while it waited for a lock, must not keep its own
/// locks long after its link is cut, and must be on the server's disk once it has been answered.
const SETTINGS: &str = "
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = '20s';
    SET LOCAL statement_timeout = '40s';
    SET LOCAL idle_in_transaction_session_timeout = '15s';
    SET LOCAL tcp_keepalives_idle = 10;
    SET LOCAL extra_float_digits = 3;
    SELECT set_config('synchronous_commit', 'local', true)
    WHERE current_setting('synchronous_commit') = 'off'";

pub struct PostgresSink {
    server: Server,
    /// As the rules have it.
    table: Table,
    delivery: Delivery,
    /// A write takes it out, so one that is dropped half done leaves no transaction open.
    idle: Option<Session>,
}

struct Session {
    connection: Connection,
    /// As the server has it.
    table: Table,
    receipts: Receipts,
}

impl PostgresSink {
    pub fn new(schema: &Schema, options: &mut Options) -> Result<Self, OptionError> {
        let mut delivery = Delivery::default();
        (delivery.batch, delivery.deduplicates, delivery.mirrors) =
            (BATCH, true, !schema.is_stream);
        delivery.pause = options.duration("pause")?.unwrap_or_default();
        let table = Table::new(schema, options)?;
        Ok(Self { server: Server::new(options)?, table, delivery, idle: None })
    }

    async fn session(&mut self) -> Result<Session, Error> {
        if let Some(idle) = self.idle.take().filter(|it| !it.connection.client.is_closed()) {
            return Ok(idle);
        }
        let mut connection = self.server.connect().await?;
        let receipts = Receipts::beside(&self.table.name);
        let prepare = async {
            let transaction = begin(&mut connection.client).await?;
            // Sinks that start together would each try to make the same tables.
            transaction.batch_execute("SELECT pg_advisory_xact_lock(hashtext('transom'))").await?;
            let table = self.table.prepare(&transaction).await?;
            receipts.create(&transaction).await?;
            transaction.commit().await?;
            Ok(table)
        };
        let table = prepare.await.map_err(|Unfit(why)| {
            Error::new(format!("PostgreSQL cannot prepare the sink's tables: {why}"))
        })?;
        Ok(Session { connection, table, receipts })
    }

    /// With no `origin`, which is a gateway and a position, a repeat cannot be recognised.
    async fn send(
        &mut self,
        origin: Option<(&str, Position)>,
        changes: &[Change],
    ) -> Result<(), SinkError> {
        let work = async {
            let mut session = self.session().await.map_err(SinkError::Away)?;
            let outcome = session.write(origin, changes).await.map_err(|why| verdict(&why));
            // After any other error the table may be gone or altered, and is looked at anew.
            if matches!(outcome, Ok(()) | Err(SinkError::Refused(_))) {
                self.idle = Some(session);
            }
            outcome
        };
        timeout(BATCH_TIMEOUT, work).await.map_err(|_| SinkError::Away(no_answer()))?
    }
}

impl Session {
    async fn write(
        &mut self,
        origin: Option<(&str, Position)>,
        changes: &[Change],
    ) -> Result<(), tokio_postgres::Error> {
        let (client, times) = (&mut self.connection.client, changes.iter().map(|it| it.at));
        let times: Vec<_> = times.collect();
        // A new sink is sent all its table's rows, so what an earlier one left must go. That is
        // committed by itself and has a receipt of its own, since the first row may be refused.
        if let Some((gateway, first)) = origin.filter(|(_, first)| first.number == 0)
            && self.table.is_own_mirror()
        {
            let (transaction, before) = (begin(client).await?, Position::new(first.backlog, -1));
            let first_time = times.get(..1).unwrap_or_default();
            if self.receipts.claim(&transaction, (gateway, before), first_time).await? == [true] {
                self.table.empty(&transaction).await?;
            }
            transaction.commit().await?;
        }
        let transaction = begin(client).await?;
        let is_new = match origin {
            Some(origin) => self.receipts.claim(&transaction, origin, &times).await?,
            None => vec![true; changes.len()],
        };
        let new = changes.iter().zip(is_new).filter_map(|(it, is_new)| is_new.then_some(it));
        self.table.apply(&transaction, new.collect()).await?;
        transaction.commit().await
    }
}

async fn begin(client: &mut Client) -> Result<Transaction<'_>, tokio_postgres::Error> {
    let transaction = client.transaction().await?;
    transaction.batch_execute(SETTINGS).await?;
    Ok(transaction)
}

fn no_answer() -> Error {
    Error::new(format!("PostgreSQL did not answer within {BATCH_TIMEOUT:?}"))
}

#[async_trait]
impl Sink for PostgresSink {
    /// Whoever reads the table finds it before the first row, and a wrong login shows at once.
    async fn open(&mut self, _: &Arc<dyn Host>) -> Result<(), Error> {
        self.idle = Some(timeout(BATCH_TIMEOUT, self.session()).await.map_err(|_| no_answer())??);
        Ok(())
    }

    async fn write(&mut self, _: &Arc<dyn Host>, change: &Change) -> Result<(), SinkError> {
        self.send(None, std::slice::from_ref(change)).await
    }

    async fn write_batch(
        &mut self,
        host: &Arc<dyn Host>,
        first: Position,
        changes: &[Change],
    ) -> Result<(), SinkError> {
        self.send(Some((host.identity(), first)), changes).await
    }

    fn delivery(&self) -> Delivery {
        self.delivery
    }

    fn dry_run(&self, change: &Change) -> Result<Outgoing, Error> {
        let mut row = self.table.json(change);
        if self.delivery.mirrors {
            let name = if row.contains_key("op") { "_op" } else { "op" };
            row.insert(name.into(), if change.is_deletion { "-" } else { "+" }.into());
        }
        Ok(Outgoing::new(self.table.name.table.as_str(), serde_json::Value::from(row).to_string()))
    }
}
