//! What each window holds, worked out from all that its stream has ever given.

use super::model::{Item, Moment, SECOND};

/// Lengths are in seconds. Keys are column `a`, and `ByValue` and `Batch` go by column `b`.
#[derive(Debug, Clone, Copy)]
pub enum Window {
    Now,
    Unbounded,
    Range(i64),
    Sliding { range: i64, slide: i64 },
    Rows { rows: usize, slide: usize, is_keyed: bool, idle: Option<i64> },
    ByValue(i64),
    Batch(i64),
    Session { gap: i64, is_keyed: bool },
}

impl Window {
    pub fn sql(self) -> String {
        match self {
            Self::Now => "[NOW]".to_owned(),
            Self::Unbounded => "[UNBOUNDED]".to_owned(),
            Self::Range(range) => format!("[RANGE {range} SECONDS]"),
            Self::Sliding { range, slide } => {
                format!("[RANGE {range} SECONDS SLIDE {slide} SECONDS]")
            }
            Self::Rows { rows, slide, is_keyed, idle } => format!(
                "[{}ROWS {rows}{}{}]",
                if is_keyed { "PARTITION BY a " } else { "" },
                if slide > 1 { format!(" SLIDE {slide}") } else { String::new() },
                idle.map(|idle| format!(" RANGE {idle} SECONDS")).unwrap_or_default()
            ),
            Self::ByValue(range) => format!("[RANGE {range} ON b]"),
            Self::Batch(size) => format!("[BATCH {size} ON b]"),
            Self::Session { gap, is_keyed } => {
                format!("[SESSION {gap} SECONDS{}]", if is_keyed { " BY a" } else { "" })
            }
        }
    }

    /// Whether its rows leave a nanosecond after they came.
    pub fn is_fleeting(self) -> bool {
        matches!(self, Self::Now | Self::Session { .. } | Self::Batch(_))
    }

    /// Whether time alone empties it.
    pub fn drains(self) -> bool {
        !matches!(
            self,
            Self::Unbounded | Self::ByValue(_) | Self::Batch(_) | Self::Rows { idle: None, .. }
        )
    }

    pub fn contents(self, log: &[Item], now: Moment) -> Vec<Item> {
        let those = |holds: &dyn Fn(&Item) -> bool| log.iter().copied().filter(holds).collect();
        match self {
            Self::Now => those(&|item| item.at == now.time),
            Self::Unbounded => log.to_vec(),
            Self::Range(range) => those(&|item| item.at + range * SECOND > now.elapsed()),
            Self::Sliding { range, slide } => {
                let boundary = now.time - now.time % (slide * SECOND);
                those(&|item| (boundary - range * SECOND..boundary).contains(&item.at))
            }
            Self::ByValue(range) => {
                let edge = log.iter().filter_map(|item| item.row[1]).max().map(|top| top - range);
                those(&|item| item.row[1] > edge)
            }
            // A row comes out with the first of a later batch, unless that came before it.
            Self::Batch(size) => those(&|item| {
                let batch = |item: &Item| item.row[1].map(|b| b.div_euclid(size));
                let ender =
                    log.iter().find(|other| batch(item).is_some() && batch(other) > batch(item));
                ender.is_some_and(|ender| ender.serial > item.serial && ender.at == now.time)
            }),
            Self::Rows { rows, slide, is_keyed, idle } => {
                let gap = idle.map_or(i64::MAX, |idle| idle * SECOND);
                let last_rows = |burst: Vec<Item>| {
                    let end = burst.len() - burst.len() % slide;
                    burst[end.saturating_sub(rows)..end].to_vec()
                };
                let live = bursts(log, is_keyed, gap).filter(|burst| idle_for(burst, now) < gap);
                live.flat_map(last_rows).collect()
            }
            Self::Session { gap, is_keyed } => bursts(log, is_keyed, gap * SECOND)
                .filter(|burst| !now.is_leaving && idle_for(burst, now) == gap * SECOND)
                .flatten()
                .collect(),
        }
    }
}

/// Each key's runs of rows that are less than `gap` apart.
fn bursts(log: &[Item], is_keyed: bool, gap: i64) -> impl Iterator<Item = Vec<Item>> {
    let key = |item: &Item| item.row[0].filter(|_| is_keyed);
    let mut log = log.to_vec();
    log.sort_by_key(key);
    let bursts = log.chunk_by(|a, b| key(a) == key(b) && b.at - a.at < gap);
    bursts.map(<[Item]>::to_vec).collect::<Vec<_>>().into_iter()
}

fn idle_for(burst: &[Item], now: Moment) -> i64 {
    now.elapsed() - burst[burst.len() - 1].at
}
