//! Floats, text, times and JSON.
//!
//! The model's rows are integers. Transom is given them *encoded* in another type, in a way that keeps
//! equality and order, so that its operators must come to what SQLite does with the integers. Other
//! expressions are computed in their own type on both sides.

use super::super::dialect::either;
use super::Generator;

/// How to turn the integer `#` into a value of some type, and the value `#` back.
#[derive(Clone, Copy)]
pub struct Encoding(&'static str, &'static str);

const INTEGER: Encoding = Encoding("#", "#");
/// Tenths are not exact as floats.
pub const FLOAT: Encoding = Encoding("(# / 10.0)", "CAST(round(# * 10) AS INTEGER)");
const TEXT: Encoding =
    Encoding("('é ' || CAST(# + 5000000 AS TEXT))", "(CAST(substr(#, 3) AS INTEGER) - 5000000)");
/// Every other one has a fraction of a second, and the first few cross midnight.
pub const TIME: Encoding = Encoding(
    "(TIMESTAMP '2026-02-28 23:59:59' + # * 500 MILLISECONDS)",
    "CAST(round(extract(epoch FROM # - TIMESTAMP '2026-02-28 23:59:59') * 2) AS INTEGER)",
);
const TIME_OF_DAY: Encoding = Encoding(
    "(TIME '12:00' + # * 250 MILLISECONDS)",
    "CAST(extract(epoch FROM # - TIME '12:00') * 4 AS INTEGER)",
);
/// As text, 9 would come after 10.
const JSON: Encoding = Encoding("CAST(CAST(# + 8 AS TEXT) AS JSON)", "(CAST(# AS INTEGER) - 8)");

/// Integers that are computed in another type, as Transom and as SQLite write them.
const COMPUTED: [(&str, &str); 10] = [
    (
        "CAST(floor($x * 0.75 - $y / 4.0) AS INTEGER)",
        "(CAST($x * 0.75 - $y / 4.0 + 1000 AS INTEGER) - 1000)",
    ),
    ("CAST(abs($x - 1.5) * 2 AS INTEGER)", ""),
    ("length(replace(CAST($x AS TEXT) || 'é1' || CAST($y AS TEXT), '1', ''))", ""),
    ("CAST(ltrim(substr('x0123', abs($x) % 4 + 2, 2), '0') AS INTEGER)", ""),
    ("CASE 'n' || CAST($x AS TEXT) LIKE '_1%' WHEN true THEN 1 WHEN false THEN 0 END", ""),
    (
        "CAST(extract(month FROM TIMESTAMP '2026-02-27 12:00' + $x * 1 DAY) AS INTEGER)",
        "CAST(strftime('%m', '2026-02-27 12:00', $x || ' days') AS INTEGER)",
    ),
    (
        "CAST(extract(hour FROM date_trunc('hour', TIMESTAMP '2026-01-01' + $x * 40 MINUTES)) AS INTEGER)",
        "CAST(strftime('%H', '2026-01-01', ($x * 40) || ' minutes') AS INTEGER)",
    ),
    (
        "CAST(json_build_object('t', $x, 'u', $y) ->> 'u' AS INTEGER)",
        "(json_object('t', $x, 'u', $y) ->> 'u')",
    ),
    ("CAST(ARRAY[$x, 7, $y] ->> -1 AS INTEGER)", "(json_array($x, 7, $y) ->> '$[#-1]')"),
    ("cardinality(ARRAY[$x] || ARRAY[$y, 1])", "json_array_length(json_array($x, $y, 1))"),
];

impl Encoding {
    pub fn encode(self, integer: &str) -> String {
        Self::around(self.0, integer)
    }

    pub fn decode(self, value: &str) -> String {
        Self::around(self.1, value)
    }

    /// `inner` within `form` for Transom, and by itself for SQLite.
    fn around(form: &str, inner: &str) -> String {
        either(&form.replace('#', inner), inner)
    }
}

impl Generator {
    pub fn encoding(&mut self) -> Encoding {
        match self.one_in(3) {
            true => self.pick(&[FLOAT, TEXT, TIME, TIME_OF_DAY, JSON]),
            false => INTEGER,
        }
    }

    /// `left op right`, compared in some type.
    pub fn compared(&mut self, left: &str, op: &str, right: &str) -> String {
        let encoding = self.encoding();
        format!("{} {op} {}", encoding.encode(left), encoding.encode(right))
    }

    pub fn computed(&mut self, scope: &[String]) -> String {
        let ((ours, theirs), x, y) = (self.pick(&COMPUTED), self.pick(scope), self.pick(scope));
        let fill = |form: &str| form.replace("$x", &x).replace("$y", &y);
        either(&fill(ours), &fill(if theirs.is_empty() { ours } else { theirs }))
    }

    /// A query over the columns `names`, whose rows go through `clauses` in other types.
    pub fn in_other_types(
        &mut self,
        names: &[&str],
        clauses: impl FnOnce(&str) -> String,
    ) -> String {
        let encodings: Vec<_> = names.iter().map(|_| self.encoding()).collect();
        let list = |convert: fn(Encoding, &str) -> String| {
            let items = names
                .iter()
                .zip(&encodings)
                .map(|(name, it)| format!("{} AS {name}", convert(*it, name)));
            items.collect::<Vec<_>>().join(", ")
        };
        format!("SELECT {} FROM ({})", list(Encoding::decode), clauses(&list(Encoding::encode)))
    }
}
