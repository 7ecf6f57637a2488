//! `MATCH_RECOGNIZE` against a plain backtracking matcher, which sees the whole history at once.

use fastrand::Rng;

use super::case::{Action, Case};
use super::check_seeds;
use super::model::Row;
use super::whole_history::{assert_gives, history, pick};

const VARIABLES: [&str; 3] = ["x", "y", "z"];

#[derive(Clone)]
enum Pattern {
    Variable(usize),
    Sequence(Box<Pattern>, Box<Pattern>),
    Either(Box<Pattern>, Box<Pattern>),
    Repeat { body: Box<Pattern>, min: usize, max: Option<usize>, is_reluctant: bool },
}

/// The values of `b` in a key's rows, and the variables of those from `start` on that are taken.
struct Taken<'a> {
    values: &'a [Option<i64>],
    start: usize,
    variables: &'a [usize],
}

impl Taken<'_> {
    fn of(&self, variable: usize) -> Vec<Option<i64>> {
        let rows = self.variables.iter().zip(&self.values[self.start..]);
        rows.filter(|(it, _)| **it == variable).map(|(_, value)| *value).collect()
    }

    /// The value so many rows before the last.
    fn back(&self, rows: usize) -> Option<i64> {
        self.values[(self.start + self.variables.len()).checked_sub(rows + 1)?]
    }

    fn sum(&self, variable: usize) -> Option<i64> {
        self.of(variable).into_iter().flatten().reduce(|a, b| a + b)
    }
}

/// SQL, and the same in Rust.
type Both<T> = (&'static str, fn(&Taken<'_>) -> Option<T>);

const CONDITIONS: [Both<bool>; 10] = [
    ("true", |_| Some(true)),
    ("b < 2", |it| Some(it.back(0)? < 2)),
    ("b > 1", |it| Some(it.back(0)? > 1)),
    ("b % 2 = 0", |it| Some(it.back(0)? % 2 == 0)),
    ("b >= PREV(b)", |it| Some(it.back(0)? >= it.back(1)?)),
    ("b <> PREV(b, 2)", |it| Some(it.back(0)? != it.back(2)?)),
    ("b >= x.b", |it| Some(it.back(0)? >= it.of(0).pop()??)),
    ("b <> coalesce(FIRST(y.b), 0)", |it| {
        Some(it.back(0)? != it.of(1).first().copied().flatten().unwrap_or(0))
    }),
    ("coalesce(sum(x.b), 0) < 5", |it| Some(it.sum(0).unwrap_or(0) < 5)),
    ("count(y.*) < 2 OR b > LAST(y.b, 1)", |it| {
        Some(it.of(1).len() < 2 || it.back(0)? > it.of(1).into_iter().nth_back(1)??)
    }),
];

const MEASURES: [Both<i64>; 5] = [
    ("sum(y.b)", |it| it.sum(1)),
    ("FIRST(z.b, 1)", |it| *it.of(2).get(1)?),
    ("x.b", |it| it.of(0).pop()?),
    ("max(z.b)", |it| it.of(2).into_iter().flatten().max()),
    ("PREV(FIRST(b))", |it| it.variables.first().and(it.values[it.start.checked_sub(1)?])),
];

struct Query {
    pattern: Pattern,
    conditions: [Both<bool>; 3],
    measure: Both<i64>,
    skip: &'static str,
    within: i64,
    /// With no `WITHIN`, what is still open at the end never comes out.
    has_within: bool,
    shows_timeouts: bool,
}

impl Pattern {
    fn random(rng: &mut Rng, depth: u8) -> Self {
        let part = |rng: &mut Rng| Box::new(Self::random(rng, depth - 1));
        match rng.u8(..8) {
            0..=2 if depth > 0 => Self::Sequence(part(rng), part(rng)),
            3 if depth > 0 => Self::Either(part(rng), part(rng)),
            4..=6 if depth > 0 => {
                let counts =
                    [(0, None), (1, None), (2, None), (0, Some(1)), (1, Some(3)), (2, Some(2))];
                let (min, max) = pick(rng, &counts);
                Self::Repeat { body: part(rng), min, max, is_reluctant: rng.u8(..3) == 0 }
            }
            _ => Self::Variable(rng.usize(..3)),
        }
    }

    fn sql(&self) -> String {
        match self {
            Self::Variable(variable) => VARIABLES[*variable].to_owned(),
            Self::Sequence(a, b) => format!("{} {}", a.sql(), b.sql()),
            Self::Either(a, b) => format!("({} | {})", a.sql(), b.sql()),
            Self::Repeat { body, min, max, is_reluctant } => {
                let max = max.map(|max| max.to_string()).unwrap_or_default();
                format!("({}){{{min},{max}}}{}", body.sql(), if *is_reluctant { "?" } else { "" })
            }
        }
    }
}

/// One attempt, from `start` to before `limit`.
struct Search<'a> {
    query: &'a Query,
    values: &'a [Option<i64>],
    start: usize,
    limit: usize,
    variables: Vec<usize>,
    /// The last row that had to be looked at, which is `limit` if rows ran out.
    furthest: usize,
    /// The variables of the first way that ran out of rows.
    unfinished: Option<Vec<usize>>,
    /// How many more steps it may take.
    budget: usize,
}

type Then<'t> = &'t mut dyn FnMut(&mut Search<'_>) -> bool;

impl Search<'_> {
    fn matches(&mut self, pattern: &Pattern, then: Then<'_>) -> bool {
        self.budget = self.budget.saturating_sub(1);
        match pattern {
            _ if self.budget == 0 => false,
            Pattern::Variable(variable) => {
                let place = self.start + self.variables.len();
                self.furthest = self.furthest.max(place);
                if place == self.limit {
                    self.unfinished.get_or_insert(self.variables.clone());
                    return false;
                }
                self.variables.push(*variable);
                let taken =
                    Taken { values: self.values, start: self.start, variables: &self.variables };
                let fits = self.query.conditions[*variable].1(&taken) == Some(true) && then(self);
                if !fits {
                    self.variables.pop();
                }
                fits
            }
            Pattern::Sequence(a, b) => self.matches(a, &mut |it| it.matches(b, then)),
            Pattern::Either(a, b) => self.matches(a, then) || self.matches(b, then),
            Pattern::Repeat { max: Some(0), .. } => then(self),
            Pattern::Repeat { body, min, max, is_reluctant } => {
                let (rest_min, rest_max) = (min.saturating_sub(1), max.map(|max| max - 1));
                let rest = Pattern::Repeat {
                    body: body.clone(),
                    min: rest_min,
                    max: rest_max,
                    is_reluctant: *is_reluctant,
                };
                let (before, is_loop) = (self.variables.len(), *min == 0 && max.is_none());
                *min == 0 && *is_reluctant && then(self)
                    || self.matches(body, &mut |it| match is_loop && it.variables.len() == before {
                        true => then(it),
                        false => it.matches(&rest, then),
                    })
                    || *min == 0 && !*is_reluctant && then(self)
            }
        }
    }
}

impl Query {
    fn random(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let mut pattern = Pattern::random(rng, 4);
        while VARIABLES.iter().any(|it| !pattern.sql().contains(it)) {
            pattern = Pattern::random(rng, 4);
        }
        let skips = ["PAST LAST ROW", "PAST LAST ROW", "TO NEXT ROW", "TO FIRST y", "TO LAST y"];
        let has_within = rng.bool();
        Self {
            pattern,
            conditions: [(); 3].map(|()| pick(rng, &CONDITIONS)),
            measure: pick(rng, &MEASURES),
            skip: pick(rng, &skips),
            within: if has_within { rng.i64(1..8) } else { 1000 },
            has_within,
            shows_timeouts: has_within && rng.bool(),
        }
    }

    /// Its `b` tells how many rows each variable took, and is negative for a time-out.
    fn sql(&self) -> String {
        let [x, y, z] = self.conditions.map(|(sql, _)| sql);
        let (b, show) = match self.shows_timeouts {
            true => ("CASE WHEN timed_out THEN -n ELSE n END", "SHOW TIMEOUTS"),
            false => ("n", ""),
        };
        let within =
            if self.has_within { format!("WITHIN {} SECONDS", self.within) } else { String::new() };
        format!(
            "SELECT a, {b} AS b, c FROM s MATCH_RECOGNIZE (PARTITION BY a ORDER BY at
             MEASURES count(*) * 10000 + count(x.*) * 100 + count(y.*) AS n, {} AS c
             ONE ROW PER MATCH {show} AFTER MATCH SKIP {} PATTERN ({}) {within}
             DEFINE x AS {x}, y AS {y}, z AS {z})",
            self.measure.0,
            self.skip,
            self.pattern.sql()
        )
    }

    /// The results of one key, each with the second at which it is certain. There are none if
    /// backtracking takes too long.
    fn results(
        &self,
        key: Option<i64>,
        times: &[i64],
        values: &[Option<i64>],
    ) -> Option<Vec<(i64, Row)>> {
        let (mut results, mut start, mut certain) = (Vec::new(), 0, 0);
        while start < times.len() {
            let deadline = times[start] + self.within;
            let limit = times.partition_point(|time| *time < deadline);
            let (variables, unfinished, budget) = (Vec::new(), None, 20_000);
            let mut search = Search {
                query: self,
                values,
                start,
                limit,
                variables,
                furthest: start,
                unfinished,
                budget,
            };
            let is_match = search.matches(&self.pattern, &mut |_| true);
            (search.budget > 0).then_some(())?;
            let own = if search.furthest == limit { deadline } else { times[search.furthest] };
            // An attempt waits for the earlier ones, if their matches could skip it.
            certain = if self.skip == "TO NEXT ROW" { own } else { certain.max(own) };
            let found = if is_match {
                Some(search.variables)
            } else {
                search.unfinished.filter(|_| self.shows_timeouts)
            };
            let mut skipped = 1;
            if let Some(variables) = &found {
                let taken = Taken { values, start, variables };
                let n =
                    (variables.len() * 10000 + taken.of(0).len() * 100 + taken.of(1).len()) as i64;
                results.push((
                    certain,
                    [key, Some(if is_match { n } else { -n }), self.measure.1(&taken)],
                ));
                let resume = match self.skip {
                    _ if !is_match => Some(1),
                    "TO NEXT ROW" => Some(1),
                    "TO FIRST y" => variables.iter().position(|it| *it == 1),
                    "TO LAST y" => variables.iter().rposition(|it| *it == 1),
                    _ => None,
                };
                skipped = resume.unwrap_or(variables.len()).max(1);
            }
            start += skipped;
        }
        results.retain(|(second, _)| *second < 1000);
        Some(results)
    }
}

pub fn case(seed: u64) -> Case {
    let statements = vec![format!("CREATE QUERY q AS {}", Query::random(seed).sql())];
    Case { statements, history: history(seed, &[2]), ..Case::default() }
}

#[test]
fn matches_are_those_of_backtracking_and_come_out_as_soon_as_they_are_certain() {
    check_seeds(case, |case, seed| {
        let (query, mut expected) = (Query::random(seed), Vec::new());
        for key in [None, Some(0), Some(1)] {
            let rows = case.history.iter().filter_map(|event| match event.action {
                Action::Arrive([a, b, _]) if a == key => Some((event.second, b)),
                _ => None,
            });
            let (times, values): (Vec<_>, Vec<_>) = rows.unzip();
            expected.extend(query.results(key, &times, &values)?);
        }
        Some(assert_gives(case, expected, seed))
    });
}
