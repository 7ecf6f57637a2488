//! The few words that cannot be used freely as names. Every other keyword is known by its place.

use jiff::civil::Weekday;

/// Words that are names only in quotes.
const RESERVED: &str = "ALL AND AS CASE CREATE DISTINCT DSTREAM ELSE EXCEPT FALSE FROM HAVING IN \
    INTERSECT INTO IS ISTREAM JOIN NOT NULL OR RSTREAM SELECT THEN TRUE UNION USING WHEN WHERE WITH";

/// Words that may follow a table or a column, and so are an alias only after `AS`.
const CLAUSES: &str = "ADMIT BETWEEN COLLAPSE CROSS DELETE DESCRIBE DROP EXPLAIN FETCH FULL GROUP \
    HELD ILIKE INNER INSERT LEFT LIKE LIMIT NATURAL OFFSET ON ORDER OUTER REVOKE RIGHT SHOW TABLE \
    THROTTLE UPDATE";

/// Words that start special syntax in some places where a name could stand.
const SPECIAL: &str = "ANY ARRAY BOTH CAST CONSTRAINT CURRENT_DATE CURRENT_TIMESTAMP EXISTS \
    EXTRACT IF LATERAL LEADING SOME TRAILING VALUES";

/// Words that other dialects put before `JOIN`.
const FOREIGN_JOINS: &str = "ANTI ANY ARRAY ASOF EXCEPTION GLOBAL INTERVAL LAST LATERAL LOOKUP LT \
    PASTE POSITIONAL SEMI SPLICE TEMPORAL WINDOW";

/// The days of a schedule. The first three letters are enough.
pub const DAYS: [(&str, Weekday); 7] = [
    ("MONDAY", Weekday::Monday),
    ("TUESDAY", Weekday::Tuesday),
    ("WEDNESDAY", Weekday::Wednesday),
    ("THURSDAY", Weekday::Thursday),
    ("FRIDAY", Weekday::Friday),
    ("SATURDAY", Weekday::Saturday),
    ("SUNDAY", Weekday::Sunday),
];

/// Whether `word` is in `list`, whose words are separated by spaces.
pub fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|keyword| keyword.eq_ignore_ascii_case(word))
}

/// Whether `word` is a name only in quotes.
pub fn is_reserved(word: &str) -> bool {
    is_among(word, RESERVED)
}

/// Whether `word` is an alias even without `AS`.
pub fn is_bare_alias(word: &str) -> bool {
    !is_reserved(word) && !is_among(word, CLAUSES)
}

/// Whether `word` names a kind of join that only other dialects have.
pub fn is_foreign_join(word: &str) -> bool {
    is_among(word, FOREIGN_JOINS)
}

/// Whether `word` reads as a name wherever the printer may put it.
pub fn is_always_a_name(word: &str) -> bool {
    is_bare_alias(word) && !is_among(word, SPECIAL)
}
