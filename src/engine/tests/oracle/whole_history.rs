//! Frames and joins in time, against what SQLite makes of the whole history at once.

use fastrand::Rng;
use rusqlite::Connection;

use super::case::{Action, Case, Event, RELATIONS, Step};
use super::dialect::{either, for_sqlite, for_transom};
use super::drive::{Variant, play};
use super::model::{Row, SECOND};
use super::{assert_same_list, assert_variants_agree, check_seeds};

/// The streams `s` and `r`.
const STREAMS: [usize; 2] = [2, 3];

#[test]
fn a_row_of_a_frame_or_a_join_in_time_is_what_the_whole_history_gives() {
    check_seeds(case, |case, seed| {
        let sqlite = Connection::open_in_memory().unwrap();
        for name in STREAMS.map(|stream| RELATIONS[stream]) {
            sqlite.execute_batch(&format!("CREATE TABLE {name} (a, b, c, at)")).unwrap();
        }
        for Event { second, relation, action, .. } in &case.history {
            let Action::Arrive([a, b, c]) = action else { continue };
            let insert = format!("INSERT INTO {} VALUES (?, ?, ?, ?)", RELATIONS[*relation]);
            sqlite.execute(&insert, (a, b, c, second)).unwrap();
        }
        let mut statement = sqlite.prepare(&for_sqlite(&query(seed))).unwrap();
        let rows = statement
            .query_map([], |row| Ok((row.get(3)?, [row.get(0)?, row.get(1)?, row.get(2)?])));
        Some(assert_gives(case, rows.unwrap().map(Result::unwrap).collect(), seed))
    });
}

/// Checks that the stream `q` gives these rows at these seconds, and says how many that is.
pub fn assert_gives(case: &Case, mut expected: Vec<(i64, Row)>, seed: u64) -> usize {
    let outcome = play(case, Variant::Plain).unwrap().outcome;
    let timed =
        |step: &Step| Vec::from_iter(step.entered.iter().map(|row| (step.time / SECOND, *row)));
    let mut found: Vec<_> = outcome.steps.iter().flat_map(timed).collect();
    found.sort_unstable();
    expected.sort_unstable();
    assert_same_list(&found, &expected, "the model");
    assert!(outcome.steps.iter().all(|step| step.left.is_empty()), "a row left a stream");
    assert_variants_agree(case, &outcome, seed);
    found.len()
}

pub fn case(seed: u64) -> Case {
    let statements = vec![format!("CREATE QUERY q AS {}", for_transom(&query(seed)))];
    Case { statements, history: history(seed, &STREAMS), ..Case::default() }
}

/// Rows of these streams, several of which may come at one second.
pub fn history(seed: u64, streams: &[usize]) -> Vec<Event> {
    let (mut rng, mut history, mut second) = (Rng::with_seed(!seed), Vec::new(), 0);
    while second < 30 {
        let row = [2, 5, 4].map(|values| (rng.u8(..8) > 0).then(|| rng.i64(0..values)));
        let relation = streams[rng.usize(..streams.len())];
        history.push(Event { second, arrives: second, relation, action: Action::Arrive(row) });
        second += pick(&mut rng, &[0, 0, 0, 0, 1, 1, 1, 3]);
    }
    history
}

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// SQLite's has a fourth column, for the second at which each row comes out.
fn query(seed: u64) -> String {
    let rng = &mut Rng::with_seed(seed);
    pick(rng, &[frame, frame, lag, asof, interval, two_intervals])(rng)
}

fn seconds(count: i64) -> String {
    either(&format!("{count} SECONDS"), &count.to_string())
}

fn frame(rng: &mut Rng) -> String {
    let function =
        pick(rng, &["sum(b)", "min(b)", "max(b + c)", "count(*)", "count(b) FILTER (WHERE c > 1)"]);
    let (key, is_rows, end) =
        (pick(rng, &["", "PARTITION BY a"]), rng.bool(), pick(rng, &[0, 0, 1, 2]));
    let back = |count: i64| if is_rows { count.to_string() } else { seconds(count) };
    let (unit, ties) =
        if is_rows { ("ROWS", either("", ", rowid")) } else { ("RANGE", String::new()) };
    let start = if rng.u8(..3) == 0 { "UNBOUNDED".to_owned() } else { back(end + rng.i64(0..4)) };
    let extent = match rng.u8(..6) {
        0 => String::new(),
        1 => format!("{ties} {unit} {start} PRECEDING"),
        _ => format!("{ties} {unit} BETWEEN {start} PRECEDING AND {} PRECEDING", back(end)),
    };
    format!("SELECT a, b, {function} OVER ({key} ORDER BY at {extent}) AS c «¦, at» FROM s")
}

fn lag(rng: &mut Rng) -> String {
    let rows = rng.u8(1..4);
    let theirs = format!(
        "coalesce((SELECT b FROM s e WHERE e.a IS s.a AND e.rowid < s.rowid AND b IS NOT NULL \
         ORDER BY rowid DESC LIMIT 1 OFFSET {rows} - 1), -1), at"
    );
    format!(
        "SELECT a, b, «lag(b, {rows}, -1) OVER (PARTITION BY a ORDER BY at) AS c¦{theirs}» FROM s"
    )
}

fn asof(rng: &mut Rng) -> String {
    let (kind, how) = (pick(rng, &["", "LEFT"]), pick(rng, &[">=", ">=", ">"]));
    let more = pick(rng, &["", "", "AND r.c > 0", "AND s.c > 0", "AND r.c <> s.c"]);
    let on = format!("s.a = r.a AND s.at {how} r.at {more}");
    either(
        &format!("SELECT s.a, s.b, r.b AS c FROM s ASOF {kind} JOIN r ON {on}"),
        &format!(
            "SELECT s.a, s.b, n.b, s.at FROM s {kind} JOIN r n \
             ON n.rowid = (SELECT max(r.rowid) FROM r WHERE {on})"
        ),
    )
}

/// That `later` comes within some seconds of `earlier`, in one of the ways to say so.
fn near(rng: &mut Rng, earlier: &str, later: &str) -> String {
    let from = rng.i64(0..3);
    let (low, high) = (seconds(from), seconds(from + rng.i64(0..3)));
    match rng.u8(..3) {
        0 => format!("{later}.at BETWEEN {earlier}.at - {low} AND {earlier}.at + {high}"),
        1 => format!("{later}.at - {earlier}.at BETWEEN {low} AND {high}"),
        _ => format!("{earlier}.at < {later}.at + {low} AND {later}.at - {high} <= {earlier}.at"),
    }
}

fn interval(rng: &mut Rng) -> String {
    let (near, other) = (near(rng, "s", "x"), pick(rng, &["r", "r", "s"]));
    let (join, on) = pick(rng, &[("JOIN", "ON"), (",", "WHERE")]);
    format!(
        "SELECT s.a, s.b, x.b AS c «¦, max(s.at, x.at)» FROM s {join} {other} x {on} s.a = x.a AND {near}"
    )
}

fn two_intervals(rng: &mut Rng) -> String {
    let earlier = pick(rng, &["s", "r"]);
    let (first, second) = (near(rng, "s", "r"), near(rng, earlier, "x"));
    format!(
        "SELECT s.b AS a, r.b, x.b AS c «¦, max(s.at, r.at, x.at)» FROM s JOIN r ON s.a = r.a AND {first} \
         JOIN s x ON x.c = r.c AND {second}"
    )
}
