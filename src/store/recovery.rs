//! From a data folder to the engine as it was at the last durable instant.

use anyhow::{Context, Result, anyhow, ensure};
use rusqlite::ErrorCode;
use transom_sdk::{Timestamp, Zone};

use super::database::{Contents, Damage, Database};
use super::doubts::Doubts;
use super::ledger::Ledger;
use super::sinks::Sinks;
use super::step::{Step, fingerprint};
use super::{Folder, Journal, Store, codec};
use crate::campus::placement::NOT_BUILT;
use crate::engine::{Engine, Origin, Output};
use crate::sql;

/// A statement that such a build cannot carry out is kept for one that can, and never left out.
const LACKS_SOME_LANGUAGE: bool =
    !cfg!(all(feature = "aql", feature = "campus", feature = "regex", feature = "tzdb"));

pub struct Recovered {
    /// It goes on with [`Journal::restart`].
    pub engine: Engine,
    pub journal: Journal,
    pub database: Database,
    pub identity: String,
    pub is_new: bool,
    /// What the user should know of, though it stops nothing.
    pub problems: Vec<String>,
}

/// Opens the database in `folder`, which may grow to `limit` bytes. A new one starts at `now`.
pub fn recover(folder: &Folder, limit: u64, zone: &Zone, now: Timestamp) -> Result<Recovered> {
    let opened = Database::open(folder, limit);
    opened.and_then(|(database, contents)| restore(database, contents, zone, now)).map_err(|error| {
        let path = folder.path().display();
        let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
        if error.is::<Damage>()
            || matches!(code, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
        {
            anyhow!(
                "the data in `{path}` is damaged: {error}. Move the folder aside, and put a backup \
                 in its place or let the gateway start afresh from its rules"
            )
        } else {
            error.context(format!("cannot open the data in `{path}`"))
        }
    })
}

fn restore(
    database: Database,
    contents: Contents,
    zone: &Zone,
    now: Timestamp,
) -> Result<Recovered> {
    let Contents { identity, is_copy, checkpoint, journal, backlogs, was_torn } = contents;
    let mut replay = Replay {
        engine: Engine::new(zone.clone(), now, &identity),
        doubts: Doubts::default(),
        problems: Vec::new(),
    };
    if was_torn {
        let problem = "a write that was cut short has been taken back; none of it was acknowledged";
        replay.problems.push(problem.to_owned());
    }
    let is_new = checkpoint.is_none();
    if let Some((state, version)) = checkpoint {
        let foreign = || format!("this Transom cannot read what version {version} wrote");
        replay.engine = codec::decode(&state).with_context(foreign)?;
        replay.engine.assume_zone(zone);
        for steps in journal {
            replay.follow(&steps).with_context(foreign)?;
        }
    }
    let Replay { mut engine, doubts, problems } = replay;
    ensure!(
        cfg!(feature = "campus") || engine.bridge_ends().next().is_none(),
        "it has queries that span gateways, and {NOT_BUILT}"
    );
    if is_copy {
        // The original went on to use the keys that this copy would give out next.
        let salt = getrandom::u32().map_err(|error| anyhow!("no random numbers: {error}"))?;
        engine.change_keys(&format!("{identity}{salt:08x}"));
    }
    let ledger = Ledger::new(backlogs);
    let sinks = Sinks::resume(&ledger, &mut engine);
    let journal = Journal::new(Store::new(ledger), sinks, doubts);
    Ok(Recovered { engine, journal, database, identity, is_new, problems })
}

/// Nothing comes out of it: sinks have their backlogs, and calls were sent or never will be.
struct Replay {
    engine: Engine,
    doubts: Doubts,
    problems: Vec<String>,
}

impl Replay {
    /// `steps` are whole instants.
    fn follow(&mut self, steps: &[u8]) -> Result<()> {
        for (position, step) in codec::decode_each::<Step>(steps).enumerate() {
            let step = step?;
            if position > 0 && matches!(step, Step::Begin(_)) {
                self.commit();
            }
            let may_need_more = LACKS_SOME_LANGUAGE && matches!(step, Step::Statement(_));
            if let Err(why) = self.take(step) {
                ensure!(
                    !may_need_more,
                    "{why}; start the build that wrote it, and stop that cleanly"
                );
                self.problems.push(format!("an entry of the journal was left out: {why}"));
            }
        }
        self.commit();
        Ok(())
    }

    fn take(&mut self, step: Step) -> Result<()> {
        let engine = &mut self.engine;
        match step {
            Step::Begin(now) => engine.begin(now),
            Step::Input(input) => engine.handle(input)?,
            Step::Statement(text) => {
                for statement in sql::parse(&text)? {
                    engine.execute(engine.prepare(&statement, Origin::Request)?)?;
                }
            }
            Step::Refresh(table) => _ = engine.refresh_table(&table),
            Step::HoldCalls => engine.hold_calls(),
            Step::Acted(action) => self.doubts.count(action, 1),
        }
        Ok(())
    }

    fn commit(&mut self) {
        self.engine.commit();
        while let Some(output) = self.engine.poll() {
            if let Output::Call { service, call, .. } = output
                && call.function.is_action
            {
                self.doubts.count(fingerprint(&service, &call), -1);
            }
        }
    }
}
