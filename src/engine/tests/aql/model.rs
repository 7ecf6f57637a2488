//! Random histories through the stateful operators, against their definitions in plain loops.

use fastrand::Rng;
use transom_sdk::Value;

use super::super::rig::{Rig, millis};

/// Each instant's items of the streams `a` and `b`, as a key and a value.
type History = Vec<[Vec<(i64, i64)>; 2]>;
/// The instant, and then the elements.
type Items = Vec<Vec<i64>>;

fn history(rng: &mut Rng) -> History {
    let mut items = || (0..rng.usize(..4)).map(|_| (rng.i64(0..2), rng.i64(0..4))).collect();
    (0..25).map(|_| [items(), items()]).collect()
}

/// What `graph` gives, sorted, with the engine saved and restored on the way.
fn run(graph: &str, history: &History) -> Items {
    let mut rig = Rig::new();
    rig.run(&format!(
        "CREATE STREAM a (k INTEGER, x INTEGER); CREATE STREAM b (k INTEGER, y INTEGER);
         CREATE QUERY q AS AQL $$ {graph} : o $$;
         CREATE QUERY log AS SELECT extract(second FROM at)::INTEGER, * FROM o [UNBOUNDED]"
    ));
    for (instant, second) in history.iter().zip(1..) {
        for (stream, items) in ["a", "b"].into_iter().zip(instant) {
            items.iter().for_each(|&(key, value)| rig.insert(stream, &[key.into(), value.into()]));
        }
        rig.move_to(millis(1000 * second));
        if second % 10 == 0 {
            rig.save_and_restore(&[]);
        }
    }
    let integer = |value: &Value| value.as_f64().unwrap() as i64;
    sorted(rig.rows("log").iter().map(|row| row.iter().map(integer).collect()).collect())
}

fn sorted(mut items: Items) -> Items {
    items.sort();
    items
}

fn compare(case: impl Fn(&mut Rng, &History) -> (String, Items)) {
    let mut items = 0;
    for seed in 0..30 {
        let mut rng = Rng::with_seed(seed);
        let history = history(&mut rng);
        let (graph, expected) = case(&mut rng, &history);
        items += expected.len();
        assert_eq!(run(&graph, &history), sorted(expected), "seed {seed}: {graph}");
    }
    assert!(items > 200, "only {items} items were compared");
}

#[test]
fn merge() {
    compare(|_, history| {
        let (mut waiting, mut merged) = ([[None; 2]; 2], Vec::new());
        for (instant, time) in history.iter().zip(0..) {
            for (side, items) in instant.iter().enumerate() {
                items.iter().for_each(|&(key, value)| waiting[key as usize][side] = Some(value));
            }
            for (pair, key) in waiting.iter_mut().zip(0..) {
                if let [Some(x), Some(y)] = *pair {
                    merged.push(vec![time, key, x, key, y]);
                    *pair = [None; 2];
                }
            }
        }
        ("a, b : Merge(partition = k)".to_owned(), merged)
    });
}

#[test]
fn aggregate_under_a_source_window() {
    compare(|rng, history| {
        let (size, slide) = (rng.usize(1..5), rng.usize(1..5));
        let (mut seen, mut sums) = ([Vec::new(), Vec::new()], Vec::new());
        for ([items, _], time) in history.iter().zip(0..) {
            for &(key, x) in items {
                let seen = &mut seen[key as usize];
                seen.push(x);
                let sum: i64 = seen.iter().rev().take(size).filter(|x| **x > 1).sum();
                sums.extend((seen.len() % slide == 0 && sum > 0).then(|| vec![time, key, sum]));
            }
        }
        (
            format!(
                "a[Partition By k Rows {size} Slide {slide}] : Filter(x > 1), Aggregate(sum(x))"
            ),
            sums,
        )
    });
}

#[test]
fn join_of_a_source_window_and_an_operator_window() {
    compare(|rng, history| {
        let (rows, seconds) = (rng.usize(1..5), rng.i64(1..4));
        let (mut seen, mut pairs) = ([Vec::new(), Vec::new()], Vec::new());
        for (instant, time) in history.iter().zip(0..) {
            for (seen, items) in seen.iter_mut().zip(instant) {
                seen.extend(items.iter().map(|&(key, value)| (time, key, value)));
            }
            for &(since, key, x) in seen[0].iter().rev().take(rows).filter(|(.., x)| *x > 0) {
                let partners = seen[1].iter().filter(|(at, its, _)| {
                    *its == key && *at > time - seconds && since.max(*at) == time
                });
                pairs.extend(partners.map(|&(.., y)| vec![time, key, x, key, y]));
            }
        }
        (
            format!("a[Rows {rows}], b : $1.Filter(x > 0), Join(a.k = b.k, window2 = {seconds}s)"),
            pairs,
        )
    });
}
