//! Expressions over the columns in `scope`. Subqueries in them nest at most `depth` deep.

use super::super::dialect::either;
use super::super::model::Part;
use super::Generator;
use super::typed::FLOAT;

const COMPARISONS: [&str; 8] = ["=", "=", "=", "<>", "<", "<=", ">", ">="];

impl Generator {
    pub fn number(&mut self, scope: &[String], depth: u8) -> String {
        match self.rng.u8(..24) {
            0 => self.rng.i64(0..4).to_string(),
            1 => "CAST(NULL AS INTEGER)".to_owned(),
            2 | 3 => format!(
                "({} {} {})",
                self.pick(scope),
                self.pick(&["+", "-"]),
                self.number(scope, depth)
            ),
            4 => format!("({} % 2)", self.number(scope, depth)),
            5 => format!("coalesce({}, {})", self.number(scope, depth), self.rng.i64(0..3)),
            6 if !self.avoids_faults => format!("({} / {})", self.pick(scope), self.pick(scope)),
            7 => {
                let condition = self.condition(scope, depth);
                format!(
                    "CASE {condition} WHEN true THEN 1 WHEN false THEN 0 ELSE {} END",
                    self.pick(scope)
                )
            }
            8 | 9 if depth > 0 && !self.avoids_faults => {
                let query = self.subquery(scope, 1, depth);
                either(
                    &format!("({query})"),
                    &format!("(SELECT iif(count(*) = 1, max(a), NULL) FROM ({query}))"),
                )
            }
            10 | 11 => self.computed(scope),
            _ => self.pick(scope),
        }
    }

    pub fn condition(&mut self, scope: &[String], depth: u8) -> String {
        let not = self.pick(&["", "NOT "]);
        let condition = match self.rng.u8(..if depth > 0 { 17 } else { 10 }) {
            0 | 1 => {
                let operator = self.pick(&["AND", "OR", "OR"]);
                format!(
                    "{not}({} {operator} {})",
                    self.condition(scope, depth),
                    self.condition(scope, 0)
                )
            }
            2 => format!("{} IS {not}NULL", self.pick(scope)),
            3 => format!("{} IS {not}DISTINCT FROM {}", self.pick(scope), self.number(scope, 0)),
            4 => format!("{} {not}IN (1, {})", self.pick(scope), self.number(scope, 0)),
            5 | 6 => {
                let (column, op, bound) =
                    (self.pick(scope), self.pick(&["<", ">=", "<>"]), self.rng.i64(1..4));
                self.compared(&column, op, &bound.to_string())
            }
            10 | 11 => format!("{not}EXISTS ({})", self.subquery(scope, 1, depth)),
            12 | 13 => {
                format!("{} {not}IN ({})", self.number(scope, 0), self.subquery(scope, 1, depth))
            }
            14 => format!(
                "({}, {}) {not}IN ({})",
                self.pick(scope),
                self.pick(scope),
                self.subquery(scope, 2, depth)
            ),
            15 => self.quantified(scope, depth),
            16 if !self.reads_only_tables && self.rng.bool() => self.during_own_hours(scope),
            16 if !self.reads_only_tables => self.during(),
            _ => format!(
                "{} {} {}",
                self.number(scope, depth),
                self.pick(&COMPARISONS),
                self.pick(scope)
            ),
        };
        format!("({condition})")
    }

    /// A comparison of one of these columns with one of those.
    pub fn tie(&mut self, these: &[String], those: &[String]) -> String {
        let comparison =
            if self.one_in(8) { "IS NOT DISTINCT FROM" } else { self.pick(&COMPARISONS) };
        let (this, that) = (self.pick(these), self.pick(those));
        self.compared(&this, comparison, &that)
    }

    fn subquery(&mut self, scope: &[String], width: usize, depth: u8) -> String {
        let outer = if self.one_in(4) { &[] } else { scope };
        match self.one_in(8) && !self.reads_only_tables {
            true => self.select_from_bare_stream(outer, width),
            false => self.select(outer, width, depth - 1),
        }
    }

    /// SQLite has neither `ANY` nor `ALL`.
    fn quantified(&mut self, scope: &[String], depth: u8) -> String {
        let comparison = format!("{} {}", self.pick(scope), self.pick(&COMPARISONS));
        let (query, alias) = (self.subquery(scope, 1, depth), self.alias());
        let (quantifier, decisive) = self.pick(&[("ANY", 1), ("ALL", 0)]);
        let verdicts = format!("SELECT {comparison} {alias}.a AS v FROM ({query}) {alias}");
        either(
            &format!("{comparison} {quantifier} ({query})"),
            &format!(
                "(SELECT CASE WHEN max(v = {decisive}) THEN {decisive} WHEN count(*) = count(v) THEN NOT {decisive} END FROM ({verdicts}))"
            ),
        )
    }

    pub fn during(&mut self) -> String {
        let (start, stop) = (self.rng.i64(0..10), self.rng.i64(10..20));
        let (start, stop, joint) = self.pick(&[(start, stop, "AND"), (stop, start, "OR")]);
        let clock = self.add(Part::Clock);
        either(
            &format!("during('00:00:{start:02}', '00:00:{stop:02}')"),
            &format!("(SELECT a >= {start} {joint} a < {stop} FROM p{clock})"),
        )
    }

    fn during_own_hours(&mut self, scope: &[String]) -> String {
        let (start, stop) = (format!("abs({}) % 5 * 2", self.pick(scope)), self.rng.i64(10..20));
        let now = format!("(SELECT a FROM p{})", self.add(Part::Clock));
        either(
            &format!("during(TIME '00:00' + {start} * 1 SECOND, '00:00:{stop}')"),
            &format!("(({now} >= {start}) * ({now} < {stop}))"),
        )
    }

    /// An aggregate of the `own` columns, as an integer. `arrival` orders the rows of a lone stream.
    pub fn aggregate(&mut self, own: &[String], outer: &[String], arrival: Option<&str>) -> String {
        let x = match self.one_in(5) {
            true => format!("({} + {})", self.pick(own), self.number(&[own, outer].concat(), 0)),
            false => self.pick(own),
        };
        let condition = if self.one_in(4) { self.condition(own, 0) } else { String::new() };
        let filter = if condition.is_empty() {
            String::new()
        } else {
            format!(" FILTER (WHERE {condition})")
        };
        let distinct = self.pick(&["", "", "DISTINCT "]);
        let of = |function: &str, argument: &str| format!("{function}({argument}){filter}");
        let known = format!(
            "FILTER (WHERE {x} IS NOT NULL AND {})",
            if condition.is_empty() { "true" } else { &condition }
        );
        let nth = |order: &str, n: &str| {
            format!("(json_group_array({x} ORDER BY {order}) {known} ->> ({n}))")
        };
        let rounded = |float: String| format!("CAST(round({float} * 12 + 0.0001) AS INTEGER)");
        let (count, sum) = (of("count", &x), of("sum", &x));
        match (self.rng.u8(..18), arrival) {
            (0..=2, _) => of("count", "*"),
            (3, _) => rounded(of("avg", &format!("{distinct}{x}"))),
            (4, _) => {
                let middle = |half: &str| nth(&x, &format!("max({count} - {half}, 0) / 2"));
                rounded(either(
                    &of("median", &x),
                    &format!("({} + {}) / 2.0", middle("1"), middle("0")),
                ))
            }
            (5, _) => {
                let squares = of("sum", &format!("{x} * {x}"));
                let variance = format!(
                    "({count} * {squares} - {sum} * {sum}) * 1.0 / ({count} * ({count} - 1))"
                );
                rounded(either(&of("variance", &x), &variance))
            }
            (6, _) => {
                let (ours, theirs) = self.pick(&[("bool_and", "min"), ("bool_or", "max")]);
                format!(
                    "CASE {} WHEN true THEN 1 WHEN false THEN 0 END",
                    of(&either(ours, theirs), &format!("{x} > 1"))
                )
            }
            (7, _) => {
                let digits =
                    of("string_agg", &format!("CAST(abs({x}) AS TEXT), '' ORDER BY {x} DESC"));
                format!("CAST(substr({digits}, 1, 2) AS INTEGER)")
            }
            (8 | 9, Some(arrival)) => {
                let (function, direction) = self.pick(&[("first", ""), ("last", " DESC")]);
                either(
                    &format!("{function}({x}) {known}"),
                    &nth(&format!("{arrival}{direction}"), "0"),
                )
            }
            (10, _) => either(
                &format!("CAST(array_agg({x} ORDER BY {x}) {known} ->> 1 AS INTEGER)"),
                &nth(&x, "1"),
            ),
            (11, _) => {
                let encoding = self.encoding();
                encoding.decode(&of(self.pick(&["min", "max"]), &encoding.encode(&x)))
            }
            (16, _) => {
                let by = self.pick(own);
                let (function, direction) = self.pick(&[("arg_min", ""), ("arg_max", " DESC")]);
                let known = known.replacen("WHERE", &format!("WHERE {by} IS NOT NULL AND"), 1);
                either(
                    &of(function, &format!("{x}, {by}")),
                    &format!("(json_group_array({x} ORDER BY {by}{direction}, {x}) {known} ->> 0)"),
                )
            }
            (17, _) => {
                let along = self.pick(own);
                let total = |term: &str| of("sum", &format!("{term} + 0 * {x} * {along}"));
                let spread = |other: &str| {
                    let products = total(&format!("{along} * {other}"));
                    format!("({} * {products} - {} * {})", total("1"), total(&along), total(other))
                };
                let slope = format!("{} * 1.0 / {}", spread(&x), spread(&along));
                rounded(either(&of("regr_slope", &format!("{x}, {along}")), &slope))
            }
            (12, _) => of("count", &format!("DISTINCT {}", self.encoding().encode(&x))),
            (13, _) => FLOAT.decode(&of("sum", &FLOAT.encode(&x))),
            _ => of(self.pick(&["count", "sum", "min", "max"]), &format!("{distinct}{x}")),
        }
    }
}
