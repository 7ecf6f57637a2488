//! Takes typed secrets out of a copy of a database in format 1, which stored them in the clear.

use anyhow::Result;
use regex::bytes::Regex;
use rusqlite::{Connection, params};

use crate::sql::redact;
use crate::store::codec;

/// The first release still reads the copy. It takes the rules' secrets from their files again, and
/// leaves unconnected what a request made with one.
pub fn scrub(copy: &Connection) -> Result<()> {
    // The field `definition` and the variant `Statement`, in MessagePack. SQL follows both.
    let names = Regex::new(r"(?-u)\xaadefinition|\xa9Statement")?;
    copy.execute_batch("PRAGMA secure_delete = ON; BEGIN")?;
    for (table, column) in [("checkpoint", "state"), ("journal", "steps")] {
        let mut select = copy.prepare(&format!("SELECT rowid, {column} FROM {table}"))?;
        let rows = select.query_map([], |row| row.try_into())?;
        for (id, packed) in rows.collect::<Result<Vec<(i64, Vec<u8>)>, _>>()? {
            if let Some(scrubbed) = without_secrets(&codec::unpack(&packed)?, &names) {
                let update = format!("UPDATE {table} SET {column} = ? WHERE rowid = ?");
                copy.execute(&update, params![codec::pack(&scrubbed), id])?;
            }
        }
    }
    Ok(copy.execute_batch("COMMIT")?)
}

/// No length in MessagePack counts the bytes of a string inside, so one can be swapped for another.
fn without_secrets(bytes: &[u8], names: &Regex) -> Option<Vec<u8>> {
    let (mut scrubbed, mut done) = (Vec::new(), 0);
    for start in names.find_iter(bytes).map(|name| name.end()) {
        if start >= done
            && let Ok(sql) = codec::decode::<String>(&bytes[start..])
            && let Some(withheld) = redact::withhold(&sql)
        {
            scrubbed.extend_from_slice(&bytes[done..start]);
            codec::append(&mut scrubbed, &withheld);
            done = start + codec::encode(&sql).len();
        }
    }
    (done > 0).then(|| [&scrubbed[..], &bytes[done..]].concat())
}
