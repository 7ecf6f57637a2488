//! Writes a part of a query as Flink SQL, if Flink can give exactly the engine's result.
//!
//! Flink counts milliseconds and keeps no order, so each row carries its own nanoseconds and its
//! place within the instant, and the sink sorts by those. The connector, and the functions that
//! stand in where Flink's own would differ, are in `adapters/flink/java`.

mod aggregate;
mod join;
mod operators;
mod rows;
mod scalar;
mod sql;
#[cfg(test)]
mod tests;
mod time;

use std::collections::BTreeMap;

use transom_sdk::Zone;

use self::rows::{Rows, Slot, identifier};
use self::sql::{Kind, Sql, flink_type};
use crate::catalog::Bridge;
use crate::plan::Plan;

/// Flink compiles expressions to Java, which takes it minutes beyond this.
const MAX_QUERY_BYTES: usize = 100_000;

/// The error says what Flink lacks, as in "it has no `median`".
type Translated<T> = Result<T, String>;

struct Writer<'a> {
    plan: &'a Plan,
    inputs: &'a [Bridge],
    zone: &'a Zone,
    /// The entries of `WITH`.
    views: Vec<String>,
    shared: BTreeMap<usize, Rows>,
}

/// The script that computes `plan` from `inputs` and sends it to `output`, or why there is none.
pub fn translate(
    plan: &Plan,
    inputs: &[Bridge],
    output: &Bridge,
    zone: &Zone,
) -> Translated<String> {
    let carries_streams = inputs.iter().chain([output]).all(|bridge| bridge.schema.is_stream);
    if !carries_streams || !plan.is_stream() {
        return Err("it takes and gives only streams".into());
    }
    let mut writer = Writer { plan, inputs, zone, views: Vec::new(), shared: BTreeMap::new() };
    let rows = writer.rows(&plan.root)?;
    let mut items = vec![rows.get(Slot::At)?, rows.get(Slot::Step)?, rows.get(Slot::Place)?];
    items.push(rows.weight());
    for (result, column) in plan.outputs.iter().zip(&output.schema.columns) {
        items.push(rows.get(Slot::Column(result.column))?.of_kind(Kind::Value(column.ty))?);
    }
    let select = rows.select(items.into_iter().map(|item| item.text), "");
    let query = match writer.views.as_slice() {
        [] => select,
        views => format!("WITH {}\n{select}", views.join(", ")),
    };
    if query.len() > MAX_QUERY_BYTES {
        return Err("it cannot compile so large a query".into());
    }

    let reads = "event_time TIMESTAMP(3)";
    let watermark = ",\n  WATERMARK FOR event_time AS SOURCE_WATERMARK()";
    let lag = match rows.lag_millis {
        0 => String::new(),
        millis => format!(", 'lag-millis' = '{millis}'"),
    };
    let mut script: Vec<_> = inputs.iter().map(|it| table(it, reads, watermark, "")).collect();
    script.push(table(output, "weight INT", "", &lag));
    script.push(format!("INSERT INTO {}\n{query};\n", table_name(output)));
    Ok(script.join("\n"))
}

fn table_name(bridge: &Bridge) -> String {
    format!("bridge_{}", bridge.number)
}

fn table(bridge: &Bridge, fourth: &str, watermark: &str, options: &str) -> String {
    let column = |(position, column): (usize, &transom_sdk::Column)| {
        format!(",\n  {} {}", identifier(&column.name, position), flink_type(column.ty))
    };
    let columns: String = bridge.schema.columns.iter().enumerate().map(column).collect();
    let peers: Vec<_> = bridge.peers.iter().map(|peer| peer.replace('\'', "''")).collect();
    format!(
        "CREATE TABLE {} (\n  at_nanos BIGINT, step INT, place BYTES, {fourth}{columns}{watermark}\n\
         ) WITH ('connector' = 'transom', 'bridge' = '{}', 'peers' = '{}'{options});\n",
        table_name(bridge),
        bridge.number,
        peers.join(";"),
    )
}

/// Bytes that sort as `keys` do, with NULL last.
fn sort_key(keys: impl IntoIterator<Item = Sql>) -> Translated<Sql> {
    let mut keys = keys.into_iter().map(Sql::comparable).collect::<Translated<Vec<_>>>()?;
    if keys.is_empty() {
        keys.push(Sql::integer(0));
    }
    Ok(Sql::call("sort_key", &keys, Kind::Order))
}
