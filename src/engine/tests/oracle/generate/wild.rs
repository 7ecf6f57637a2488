//! Queries that put any clause in any place. They have no model, and many are rightly refused.
//!
//! In a form, each `$name` stands for one of that name's forms, of which the first ends the growth.
//! The inputs of a `SELECT` are `x` and perhaps `y`, and `o` is the `x` of the query around it.

use super::Generator;

const QUERIES: &[&str] = &[
    "SELECT $e a, $e b, $e c FROM $input x",
    "SELECT $keyword $e a, $e b, $e c FROM $from $where $tail",
    "SELECT $keyword $e a, $e b, $e c FROM $from $where $tail",
    "SELECT $keyword $e a, y.b, $e c FROM $input x $join $where $tail",
    "SELECT $keyword x.a, $sum b, $sum c FROM $from $where GROUP BY x.a $tail",
    "SELECT $keyword $sum a, $sum b, $sum c FROM $from $where $tail",
    "SELECT $e a, count(*) b, 1 c FROM $from GROUP BY 1 HAVING $sum > 0 $tail",
    "SELECT z.a, z.b, $sum c FROM $from COLLAPSE TOP 2 ( $e AS a, $e AS b) INTO z USING $e $tail",
    "SELECT x.a, x.b, lag( $e ) OVER (PARTITION BY $e ) c FROM $from $where $tail",
    "( $query ) $operator ( $query )",
    "( $query ) UNION ALL ( $query ) $limit",
    "WITH w AS ( $query ) SELECT $keyword x.a, y.b, $e c FROM w $window x, w y WHERE x.b = y.b",
    "SELECT * FROM (VALUES (1, 1, 1), ((SELECT max(a) FROM ( $query ) v), 2, NULL)) v (a, b, c)",
    "ISTREAM( $query ) $limit",
];
const INPUTS: &[&str] = &[
    "t",
    "k",
    "s",
    "r",
    "s $window",
    "r $window",
    "s $window",
    "( $query )",
    "( $query )",
    "(DSTREAM( $query )) $window",
];
/// Inputs that act, or else any other.
const ACTING_INPUTS: &[&str] = &[
    "$plain",
    "$plain",
    "(SELECT $keyword x.a, $e b, CAST(d.done AS INTEGER) c FROM $input x, door d WHERE $told $tail )",
    "(SELECT x.a, x.b, x.c FROM $input x, door d WHERE $told AND d.done AND $condition )",
    "(SELECT x.a, x.b, length(d.service || d.done) c FROM $input x LEFT JOIN door d ON $told $limit )",
    "(SELECT x.a, z.b, CAST(z.done AS INTEGER) c FROM $input x LEFT JOIN door d ON $told \
     GROUP BY x.a COLLAPSE TOP 2 (x.b, d.done) INTO z USING x.c)",
];
const WINDOWS: &[&str] = &[
    "[NOW]",
    "[NOW]",
    "",
    "[RANGE 3 SECONDS]",
    "[RANGE 2 SECONDS SLIDE 2 SECONDS]",
    "[ROWS 2]",
    "[PARTITION BY b % 2 ROWS 2 SLIDE 2 RANGE 3 SECONDS]",
    "[SESSION 2 SECONDS BY a]",
    "[RANGE 2 SECONDS ON at]",
];
const JOINS: &[&str] = &[
    ", $input y",
    "JOIN $input y ON x.a = y.a",
    "LEFT JOIN $input y ON x.b = y.b AND $condition",
    "RIGHT JOIN $input y ON $e = y.a",
    "FULL JOIN $input y ON x.a = y.c",
    "FULL JOIN $input y USING (a, b)",
    ", $input z JOIN $input y ON z.a = y.a",
    ", every(2 SECONDS) $window , t y",
    ", UNNEST(ARRAY[ $e , 1]) u LEFT JOIN $input y ON y.a = u",
];
const EXPRESSIONS: &[&str] = &[
    "x.a",
    "x.a",
    "x.b",
    "x.b",
    "x.c",
    "x.c",
    "$outer",
    "$outer",
    "1",
    "( $e + $e )",
    "CAST( $e / 2.0 AS INTEGER)",
    "CASE WHEN $condition THEN $e END",
    "(SELECT max(b) FROM ( $subquery ) v)",
    "$time",
];
const TIMES: &[&str] = &["x.c", "x.b", "CAST(extract(epoch FROM now()) AS INTEGER)"];
const CONDITIONS: &[&str] = &[
    "x.b IS NOT NULL",
    "$e <= $e",
    "x.a = $outer",
    "( $condition OR $condition )",
    "$condition AND $condition",
    "EXISTS ( $subquery )",
    "$e NOT IN (SELECT a FROM ( $subquery ) v)",
    "$e IN (SELECT b FROM ( $subquery ) v)",
    "during('00:00:03', '00:00:12')",
];
const SUMS: &[&str] = &[
    "count(*)",
    "max( $e )",
    "min(x.b)",
    "sum(DISTINCT $e )",
    "last(x.b ORDER BY $e )",
    "count(x.a) FILTER (WHERE $condition )",
];

/// Where in a query a form is being written.
#[derive(Clone, Copy)]
struct Place {
    /// How many more forms may nest.
    room: u8,
    /// How many subqueries of expressions are around it.
    level: u8,
}

impl Generator {
    pub fn wild_query(&mut self) -> String {
        self.inputs = vec![0, 1, 2, 2, 3];
        let room = self.rng.u8(3..=6);
        self.expand("$query", Place { room, level: 0 })
    }

    fn expand(&mut self, name: &str, mut place: Place) -> String {
        place.level += u8::from(name == "$subquery");
        let forms = match name {
            "$query" | "$subquery" => QUERIES,
            "$keyword" => &["", "", "", "", "", "DISTINCT", "ISTREAM", "DSTREAM", "RSTREAM"],
            "$from" => &["$input x", "$input x $join"],
            "$where" => &["", "WHERE $condition"],
            "$operator" => &["UNION", "EXCEPT", "EXCEPT ALL", "INTERSECT", "INTERSECT ALL"],
            "$outer" if place.level > 0 => &["o.a", "o.b"],
            "$outer" => &["x.a", "x.b"],
            "$input" if place.room == 0 => {
                return self.pick(&["t", "s", "r [NOW]", "s [ROWS 2]"]).to_owned();
            }
            "$input" if self.acts => ACTING_INPUTS,
            "$input" | "$plain" => INPUTS,
            "$told" => &["d.x = x.a AND d.y = x.b AND d.z = $e AND d.ratio = x.a / x.b"],
            "$window" => WINDOWS,
            "$join" => JOINS,
            "$e" => EXPRESSIONS,
            "$time" => TIMES,
            "$condition" => CONDITIONS,
            "$sum" => SUMS,
            "$tail" => &[
                "$limit",
                "$limit",
                "$limit",
                "$limit",
                "$limit",
                "HELD FOR 1 SECOND",
                "HELD FOR 2 SECONDS BY a",
            ],
            "$limit" => &[
                "",
                "",
                "",
                "",
                "",
                "",
                "ORDER BY b DESC LIMIT 2",
                "OFFSET 1",
                "THROTTLE 2 SECONDS BY a",
            ],
            word => return aliased(word, place.level),
        };
        let form = if place.room == 0 { forms[0] } else { self.pick(forms) };
        place.room = place.room.saturating_sub(1);
        form.split(' ').map(|word| self.expand(word, place)).collect::<Vec<_>>().join(" ")
    }
}

/// Gives `x` and `o` the numbers of their levels.
fn aliased(word: &str, level: u8) -> String {
    let (own, outer) = (format!("x{level}"), format!("x{}", level.saturating_sub(1)));
    match word.trim_end_matches(',') {
        "x" => word.replace('x', &own),
        _ => word.replace("x.", &format!("{own}.")).replace("o.", &format!("{outer}.")),
    }
}
