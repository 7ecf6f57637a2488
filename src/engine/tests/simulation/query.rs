//! The family of queries. Each has cameras shoot for jobs, and gives `(job, camera, photo, …)`.

use fastrand::Rng;

use super::history::Millis;

/// A job of this level or less is rejected by `WHERE`.
pub const QUIET: i64 = 2;
pub const RANGE: Millis = 3000;
pub const HOLD: Millis = 2000;
pub const THROTTLE: Millis = 2000;
pub const WITHIN: Millis = 2500;

#[derive(Debug, Clone)]
pub struct Query {
    pub name: String,
    pub source: Source,
    pub is_left_join: bool,
    /// Whether only cameras that cover the place may shoot.
    pub asks_coverage: bool,
    /// Whether a camera's price must be allowed by a table.
    pub joins_tariff: bool,
    pub choice: Choice,
    /// Whether each photo goes to the pager.
    pub pages: bool,
    /// Whether the pager is in a `LEFT JOIN`.
    pub may_skip_page: bool,
    pub is_throttled: bool,
    /// `START` and `STOP`, in seconds after midnight.
    pub hours: Option<(i64, i64)>,
    pub is_unordered: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Source {
    Events,
    Window,
    Table { is_held: bool, keep: Option<&'static str> },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Choice {
    All,
    Limit(usize),
    Collapse(Collapse),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Collapse {
    pub top: usize,
    /// `HAVING count(*) > 1`.
    pub needs_rival: bool,
    pub shows_count: bool,
    pub is_balanced: bool,
    pub is_bounded: bool,
}

pub fn one_in(rng: &mut Rng, n: u32) -> bool {
    rng.u32(..n) == 0
}

/// A query outside the family. Nothing works out its results, but every other promise holds for it.
pub fn odd_query(rng: &mut Rng) -> String {
    let shapes: Vec<_> = include_str!("odd.sql").split("\n\n").collect();
    let select = rng.choice(shapes).unwrap().replace("ASKS", "c.ticket = s.job");
    let select =
        select.replace("SHOOTS", "c.asker = 'odd' AND c.job = s.job AND c.place = s.place");
    format!("CREATE QUERY odd AS {select}")
}

fn when(condition: bool, text: &str) -> &str {
    if condition { text } else { "" }
}

impl Query {
    pub fn generate(name: String, rng: &mut Rng) -> Self {
        let source = match rng.u32(..10) {
            0..5 => Source::Events,
            5 => Source::Window,
            6..8 => Source::Table { is_held: one_in(rng, 3), keep: None },
            _ => Source::Table {
                is_held: one_in(rng, 5),
                keep: rng.choice(["KEEP", "KEEP", "KEEP EVERY 25 SECONDS"]),
            },
        };
        let choice = match rng.u32(..9) {
            0..4 => Choice::All,
            4 => Choice::Limit(rng.usize(1..=2)),
            _ => Choice::Collapse(Collapse {
                top: if one_in(rng, 3) { 2 } else { 1 },
                needs_rival: one_in(rng, 5),
                shows_count: one_in(rng, 4),
                is_balanced: one_in(rng, 4),
                is_bounded: one_in(rng, 4),
            }),
        };
        let is_left_join = one_in(rng, 3);
        let is_held = matches!(source, Source::Table { is_held: true, .. });
        Self {
            name,
            source,
            is_left_join,
            asks_coverage: rng.bool(),
            joins_tariff: !is_left_join && one_in(rng, 6),
            choice,
            pages: one_in(rng, 6),
            may_skip_page: is_left_join || one_in(rng, 3),
            is_throttled: source == Source::Events && one_in(rng, 5),
            hours: rng.choice([(3, 12), (12, 5)]).filter(|_| !is_held && one_in(rng, 6)),
            is_unordered: source == Source::Events && one_in(rng, 5),
        }
    }

    pub fn collapse(&self) -> Option<Collapse> {
        if let Choice::Collapse(collapse) = self.choice { Some(collapse) } else { None }
    }

    pub fn has(&self, part: impl Fn(Collapse) -> bool) -> bool {
        self.collapse().is_some_and(part)
    }

    pub fn is_kept(&self) -> bool {
        matches!(self.source, Source::Table { keep: Some(_), .. })
    }

    pub fn is_held(&self) -> bool {
        matches!(self.source, Source::Table { is_held: true, .. })
    }

    pub fn calls_functions(&self) -> bool {
        self.asks_coverage || self.joins_tariff || self.choice != Choice::All
    }

    pub fn is_open(&self, at: Millis) -> bool {
        self.hours.is_none_or(|(start, stop)| match start < stop {
            true => (start * 1000..stop * 1000).contains(&at),
            false => !(stop * 1000..start * 1000).contains(&at),
        })
    }

    /// With `is_cached`, functions are not told the job, so that their calls can be equal.
    pub fn statement(&self, is_cached: bool) -> String {
        let keep = if let Source::Table { keep: Some(keep), .. } = self.source { keep } else { "" };
        let hours = self.hours.map_or(String::new(), |(start, stop)| {
            format!("START atTime(0,0,{start}) STOP atTime(0,0,{stop})")
        });
        let parts = [
            &format!("CREATE OR REPLACE QUERY {}", self.name),
            when(self.is_unordered, "WITH (order = 'any')"),
            &hours,
            keep,
            "AS\n ",
            &self.select_list(),
            &self.inputs(is_cached),
            &self.grouping(),
            when(self.is_held(), "HELD FOR 2 SECONDS"),
            &self.limit(),
            when(self.is_throttled, "THROTTLE 2 SECONDS BY s.place"),
        ];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ") + ";"
    }

    fn select_list(&self) -> String {
        let (camera, pager) = if self.collapse().is_some() { ("best", "best") } else { ("c", "p") };
        format!(
            "SELECT s.job, {camera}.id AS camera, {camera}.photo{}{}",
            when(self.pages, &format!(", {pager}.receipt")),
            when(self.has(|collapse| collapse.shows_count), ", count(*) AS candidates"),
        )
    }

    fn inputs(&self, is_cached: bool) -> String {
        let name = &self.name;
        let source = match self.source {
            Source::Events => "motion s",
            Source::Window => "motion s [RANGE 3 SECONDS]",
            Source::Table { .. } => "wanted s",
        };
        let ticket = if is_cached { " AND c.ticket = 0" } else { " AND c.ticket = s.job" };
        let join = if self.is_left_join { "LEFT JOIN" } else { "JOIN" };
        let camera = format!(
            "{join} camera c ON c.asker = '{name}' AND c.job = s.job AND c.place = s.place{}{}",
            when(self.calls_functions(), ticket),
            when(self.asks_coverage, " AND c.covers"),
        );
        let tariff = if self.source == Source::Events { "tariff" } else { "first_tariff" };
        let tariff = format!("\n  JOIN {tariff} t ON t.price = c.price AND t.is_allowed");
        let join = if self.may_skip_page { "LEFT JOIN" } else { "JOIN" };
        let pager = format!(
            "\n  {join} pager p ON p.asker = '{name}' AND p.job = s.job AND p.photo = c.photo"
        );
        format!(
            "FROM {source}\n  {camera}{}{}\n  WHERE s.level > {QUIET}",
            when(self.joins_tariff, &tariff),
            when(self.pages, &pager),
        )
    }

    fn grouping(&self) -> String {
        let Some(collapse) = self.collapse() else { return String::new() };
        format!(
            "GROUP BY s.job, s.place COLLAPSE TOP {} (c.id, c.photo{}) INTO best USING c.price{}{}{}",
            collapse.top,
            when(self.pages, ", p.receipt"),
            when(collapse.is_balanced, " BALANCED"),
            when(collapse.is_bounded, " WITHIN 2500 MILLISECONDS"),
            when(collapse.needs_rival, " HAVING count(*) > 1"),
        )
    }

    fn limit(&self) -> String {
        let Choice::Limit(limit) = self.choice else { return String::new() };
        format!("ORDER BY c.price, c.id, s.job LIMIT {limit}")
    }
}
