//! Streams, windows, and the clauses that follow rows over time.

use super::super::case::{LATE, RELATIONS};
use super::super::dialect::{either, for_sqlite};
use super::super::model::{AnalyticFunction, LONGEST, OWN_PERIOD, Part};
use super::super::window::Window;
use super::{Generator, Relation};

impl Generator {
    fn seconds(&mut self) -> i64 {
        self.rng.i64(1..=LONGEST)
    }

    fn by_key(&mut self, clause: &str) -> (bool, String) {
        self.pick(&[(false, String::new()), (true, clause.to_owned())])
    }

    /// A relational query, which SQLite answers.
    pub fn judged(&mut self, sql: String) -> Relation {
        let part = self.add(Part::Select(for_sqlite(&sql)));
        Relation { sql, part, is_ordered: true, is_ragged: false }
    }

    fn noting_raggedness(&mut self, write: impl FnOnce(&mut Self) -> Relation) -> Relation {
        let fleeting = self.fleeting;
        let relation = write(self);
        Relation { is_ragged: self.fleeting > fleeting, ..relation }
    }

    /// A window that gives `stream` one meaning.
    pub fn window(&mut self, stream: &Relation) -> Window {
        loop {
            let (seconds, is_keyed) = (self.seconds(), self.rng.bool());
            return match self.rng.u8(..15) {
                0..=2 if !stream.is_ragged => Window::Now,
                3 if !stream.is_ragged => Window::Session { gap: seconds.min(3), is_keyed },
                4 => Window::Unbounded,
                5 => Window::ByValue(self.rng.i64(1..4)),
                6 | 7 => Window::Sliding { range: seconds, slide: self.rng.i64(1..=4) },
                8..=10 if stream.is_ordered => {
                    let idle = (!stream.is_ragged && self.rng.bool()).then_some(seconds);
                    Window::Rows {
                        rows: self.rng.usize(1..4),
                        slide: self.pick(&[1, 1, 2, 3]),
                        is_keyed,
                        idle,
                    }
                }
                14 if stream.is_ordered && !stream.is_ragged => Window::Batch(self.rng.i64(1..3)),
                11.. => Window::Range(seconds),
                _ => continue,
            };
        }
    }

    /// A stream that `FROM` can read.
    pub fn stream(&mut self, depth: u8) -> Relation {
        let (sql, part) = match self.rng.u8(..12) {
            0..=4 if depth > 0 => return self.readable(true, depth - 1),
            5 => {
                let period = self.seconds();
                self.drains = false;
                let (step, part) = match self.one_in(5) {
                    true => {
                        (format!("1 DAY AT '00:00:{:02}'", 3 * period), Part::DailyTick(3 * period))
                    }
                    false => (format!("{period} SECONDS"), Part::Ticks(period)),
                };
                (format!("(SELECT 1 AS a, 1 AS b, 1 AS c FROM every({step}))"), self.add(part))
            }
            _ => {
                let part = if self.has_late_stream {
                    self.pick(&[2, LATE, LATE])
                } else {
                    self.pick(&[2, 2, 3])
                };
                self.inputs.push(part);
                (RELATIONS[part].to_owned(), part)
            }
        };
        Relation { sql, part, is_ordered: true, is_ragged: false }
    }

    pub fn table_query(&mut self, depth: u8) -> Relation {
        self.noting_raggedness(|this| match this.rng.u8(..14) {
            0..=2 => this.held(depth),
            12 => this.timed(depth),
            13 => this.integral(depth),
            3 => this.named_slides(depth),
            _ => {
                let sql = this.select(&[], 3, depth);
                this.judged(sql)
            }
        })
    }

    fn held(&mut self, depth: u8) -> Relation {
        let sql = self.one_select(&[], 3, depth);
        let table = self.judged(sql);
        let (period, (is_keyed, by)) = (self.rng.i64(1..=3), self.by_key(" BY 1"));
        let period = (!self.one_in(3)).then_some(period);
        let part = self.add(Part::Held { input: table.part, period, is_keyed });
        Relation { sql: with_period(&table.sql, "HELD FOR", period) + &by, part, ..table }
    }

    /// Groups have no time of their own, so among them `now()` is the present.
    fn timed(&mut self, depth: u8) -> Relation {
        let (table, clock) = (self.table(&[], depth), self.add(Part::Clock));
        let [a, b, c] = [0, 1, 2].map(|place| table.columns[place].clone());
        let second = format!("(abs(max({b})) % 8 * 2)");
        let (ours, theirs) = self.pick(&[
            ("to_timestamp(#) > now()", "# > @"),
            ("now() - to_timestamp(#) >= 3 SECONDS", "@ - # >= 3"),
            ("to_timestamp(#) - now() <= 2 SECONDS", "# - @ <= 2"),
            ("now() + 1 SECOND < to_timestamp(#)", "@ + 1 < #"),
            ("now()::TIME >= TIME '00:00' + # * 1 SECOND", "@ >= #"),
        ]);
        let theirs = theirs.replace('@', &format!("(SELECT a FROM p{clock})"));
        let condition = either(ours, &theirs).replace('#', &second);
        self.judged(format!(
            "SELECT {a} AS a, max({b}) AS b, min({c}) AS c FROM {} GROUP BY {a} HAVING {condition}",
            table.sql
        ))
    }

    fn integral(&mut self, depth: u8) -> Relation {
        let stream = self.stream(depth);
        let stream = if stream.is_ordered && !stream.is_ragged { stream } else { self.stream(0) };
        let slide = self.rng.i64(1..=3);
        let range = self.rng.i64(slide..=LONGEST);
        let all = self.add(Part::Window { input: stream.part, window: Window::Unbounded });
        let end = format!("(SELECT a - a % {slide} FROM p{})", self.add(Part::Clock));
        let (key, partition, groups) =
            self.pick(&[("0", "", ""), ("a", "PARTITION BY a", "GROUP BY a")]);
        self.drains = false;
        let ours = format!(
            "SELECT {key} AS a, CAST(integral(b) AS INTEGER) AS b, count(*) AS c \
             FROM {} AS i [RANGE {range} SECONDS SLIDE {slide} SECONDS] {groups}",
            stream.sql
        );
        let next = format!(
            "min(at) FILTER (WHERE b IS NOT NULL) \
             OVER ({partition} ORDER BY serial ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING)"
        );
        let theirs = format!(
            "SELECT {key} AS a, sum(b * max(0, coalesce(next, {end}) - max(at, {end} - {range}))) AS b, \
             count(*) FILTER (WHERE at >= {end} - {range}) AS c \
             FROM (SELECT a, b, at, {next} AS next FROM p{all} WHERE at < {end}) {groups}"
        );
        let sql = format!("SELECT a, b, c FROM ({}) AS j", either(&ours, &theirs));
        self.judged(sql)
    }

    fn named_slides(&mut self, depth: u8) -> Relation {
        let (stream, range, slide) = (self.stream(depth), self.seconds(), self.rng.i64(1..=4));
        let input = self.windowed(&stream, Some(Window::Sliding { range, slide }));
        let end = format!("(SELECT a - a % {slide} FROM p{})", self.add(Part::Clock));
        let second = |function: &str| format!("CAST(extract(epoch FROM {function}()) AS INTEGER)");
        let (start, end) = (
            either(&second("window_start"), &format!("{end} - {range}")),
            either(&second("window_end"), &end),
        );
        let groups = self.by_key(&format!(" GROUP BY {}", input.columns[0])).1;
        self.judged(format!(
            "SELECT count(*) AS a, {start} AS b, {end} AS c FROM {}{groups}",
            input.sql
        ))
    }

    pub fn stream_query(&mut self, depth: u8) -> Relation {
        self.noting_raggedness(|this| {
            let stream = match this.rng.u8(..14) {
                0..=3 => this.changes(depth),
                4 | 12 => this.snapshots(depth),
                13 => this.beside_now(depth),
                5 => this.over(depth),
                6 if depth > 0 => this.union_all(depth - 1),
                _ => this.row_by_row(depth),
            };
            match this.rng.u8(..15) {
                0 if stream.is_ordered => this.throttled_for(None, stream),
                1..=3 if stream.is_ordered => this.throttled(stream),
                _ => stream,
            }
        })
    }

    fn changes(&mut self, depth: u8) -> Relation {
        let table = self.table_query(depth);
        let input = table.part;
        let (keyword, part) =
            self.pick(&[("ISTREAM", Part::Entered { input }), ("DSTREAM", Part::Left { input })]);
        let sql = match table.sql.strip_prefix("SELECT").filter(|_| self.rng.bool()) {
            Some(rest) => format!("SELECT {keyword}{rest}"),
            None => format!("{keyword}({})", table.sql),
        };
        Relation { sql, part: self.add(part), ..table }
    }

    /// `RSTREAM` over one window, which says when, and over a table or a stream with no window.
    fn snapshots(&mut self, depth: u8) -> Relation {
        let (stream, range, slide) = (self.stream(depth), self.seconds(), self.rng.i64(1..=4));
        let (window, trigger) = match stream.is_ragged || self.rng.bool() {
            true => (Window::Sliding { range, slide }, self.add(Part::Ticks(slide))),
            false => (Window::Now, stream.part),
        };
        let mut input = self.windowed(&stream, Some(window));
        let bare = self.one_in(3).then(|| self.bare_stream(0));
        self.reads_only_tables = true;
        if bare.is_some() || self.rng.bool() {
            let table = bare.unwrap_or_else(|| self.table(&[], depth));
            input =
                self.join(input, table, &["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"], &[], 0);
        }
        let sql = self.select_from(&input, &[], 3, depth);
        self.reads_only_tables = false;
        let table = self.judged(sql);
        let part = self.add(Part::Snapshot { input: table.part, trigger });
        self.drains &= window.is_fleeting();
        Relation { sql: format!("RSTREAM({})", table.sql), part, ..table }
    }

    /// A stream with no window beside a `[NOW]`, whose rows meet all that it has had.
    fn beside_now(&mut self, depth: u8) -> Relation {
        let stream = self.stream(depth);
        let stream = if stream.is_ragged { self.stream(0) } else { stream };
        let mut sides = [self.windowed(&stream, Some(Window::Now)), self.bare_stream(0)];
        self.rng.shuffle(&mut sides);
        let [left, right] = sides;
        let input = self.join(left, right, &["JOIN", "CROSS JOIN"], &[], 0);
        let sql = format!("SELECT {}", self.projection(&input, &[], 3, 0));
        let table = self.judged(sql);
        Relation { part: self.add(Part::Entered { input: table.part }), ..table }
    }

    /// A stream with no window meets other inputs as they stand at its instant.
    fn row_by_row(&mut self, depth: u8) -> Relation {
        let stream = self.stream(depth);
        let mut input = self.read(&stream.sql, stream.part);
        let order =
            format!(" ORDER BY x{}.serial, 1 NULLS LAST, 2 NULLS LAST, 3 NULLS LAST", self.aliases);
        let mut is_ordered = stream.is_ordered;
        match self.rng.u8(..8) {
            0 => (input, is_ordered) = (self.unnest(input), false),
            1..=3 => {
                let fleeting = self.fleeting;
                let table = self.table(&[], depth);
                // The rows of a `[NOW]` have an order of their own, and an inner join with them is `beside_now`.
                is_ordered &= self.fleeting == fleeting;
                let kinds = ["LEFT JOIN", "JOIN", "CROSS JOIN"];
                input = self.join(
                    input,
                    table,
                    &kinds[..if self.fleeting == fleeting { 3 } else { 1 }],
                    &[],
                    depth,
                );
                // The copies of a row that another query gives together are joined together.
                is_ordered &= stream.part <= LATE;
            }
            _ => {}
        }
        let sql =
            format!("SELECT {}{}", self.projection(&input, &[], 3, depth), either("", &order));
        Relation { is_ordered, ..self.judged(sql) }
    }

    fn union_all(&mut self, depth: u8) -> Relation {
        let (left, right) = (self.stream_query(depth), self.stream_query(depth));
        let theirs = format!(
            "SELECT a, b, c FROM p{} UNION ALL SELECT a, b, c FROM p{}",
            left.part, right.part
        );
        let both =
            self.judged(either(&format!("({}) UNION ALL ({})", left.sql, right.sql), &theirs));
        Relation { is_ordered: left.is_ordered && right.is_ordered, ..both }
    }

    fn over(&mut self, depth: u8) -> Relation {
        let stream = self.stream(depth);
        let stream = if stream.is_ordered { stream } else { self.stream(0) };
        let input = self.read(&stream.sql, stream.part);
        let rows = self.rows_of(&input, &[], depth);
        let passed = self.judged(format!("SELECT a, b, c {rows} ORDER BY serial"));
        let (is_keyed, partition) = self.by_key("PARTITION BY a");
        let as_number =
            |call: &str| format!("CASE WHEN {call} OVER ({partition}) THEN 1 ELSE 0 END");
        let encoding = self.encoding();
        let b = encoding.encode("b");
        let (function, call) = self.pick(&[
            (AnalyticFunction::Lag, encoding.decode(&format!("lag({b}) OVER ({partition})"))),
            (AnalyticFunction::Increase, format!("increase(b) OVER ({partition})")),
            (
                AnalyticFunction::Ema,
                format!("CAST(ema(b, 2 SECONDS) OVER ({partition}) * 12 + 0.0001 AS INTEGER)"),
            ),
            (AnalyticFunction::Changed(None), as_number(&format!("changed({b})"))),
            (AnalyticFunction::Changed(Some(1)), as_number("changed(b, 1)")),
            (AnalyticFunction::Latch(false), as_number("latch(b > 2, c < 2)")),
            (AnalyticFunction::Latch(true), as_number("latch(b > 2, c < 2, true)")),
        ]);
        self.drains = false;
        let part = self.add(Part::Over { input: passed.part, function, is_keyed });
        Relation { sql: format!("SELECT a, b, {call} AS c {rows}"), part, ..passed }
    }

    pub fn throttled(&mut self, stream: Relation) -> Relation {
        let period = self.seconds();
        self.throttled_for(Some(period), stream)
    }

    fn throttled_for(&mut self, period: Option<i64>, stream: Relation) -> Relation {
        let (is_keyed, by) = self.by_key(" BY 1");
        self.drains &= period.is_some();
        let part = self.add(Part::Throttle { input: stream.part, period, is_keyed });
        Relation { sql: with_period(&stream.sql, "THROTTLE", period) + &by, part, ..stream }
    }
}

fn with_period(query: &str, clause: &str, period: Option<i64>) -> String {
    match period {
        Some(period) => format!("{query} {clause} {period} SECONDS"),
        None => format!("SELECT a, b, c FROM ({query}) AS own {clause} {OWN_PERIOD}"),
    }
}
