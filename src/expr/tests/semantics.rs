//! The corners of evaluation that the reference page's examples do not reach.

use transom_sdk::Blob;

use super::*;
use crate::expr::SortKey;

/// Each line is an expression, `=>`, and its value with any faults.
#[track_caller]
fn check_in(zone: &str, cases: &str) {
    let mut scope = Columns { zone: Zone::get(zone).unwrap(), columns: Vec::new() };
    let cases = cases.trim().lines().map(|line| line.trim().rsplit_once(" =>").unwrap());
    let wrong = cases.filter_map(|(text, expected)| {
        let found = scope.show(text, &[]);
        (found != expected.trim()).then(|| format!("{text} => {found}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>().join("\n"), "");
}

#[track_caller]
fn check(cases: &str) {
    check_in("UTC", cases);
}

#[test]
fn logic_is_three_valued() {
    check(
        "NULL AND FALSE => false
         NULL AND TRUE => NULL
         NULL OR TRUE => true
         NOT NULL => NULL
         NULL = NULL => NULL
         NULL IS NOT DISTINCT FROM NULL => true
         NULL IS TRUE => false
         1 IN (2, NULL) => NULL
         1 IN (1.0, NULL) => true
         1 NOT IN (2, 3) => true
         5 BETWEEN NULL AND 4 => false
         CASE NULL WHEN NULL THEN 1 ELSE 2.5 END => 2.5
         CASE WHEN FALSE THEN 1 END => NULL
         CASE WHEN TRUE THEN 1 ELSE 1 / 0 END => 1
         coalesce(1, 1 / 0) => 1
         nullif(1, NULL) => 1
         NULL + NULL => NULL
         NULL / 0 => NULL
         'a' || NULL => NULL",
    );
}

#[test]
fn a_fault_gives_null_and_is_reported() {
    check(
        "1 / 0 => NULL: division by zero in `/`
         1.5 % 0 => NULL: division by zero in `%`
         9223372036854775807 + 1 => NULL: overflow in `+`
         -9223372036854775808 / -1 => NULL: overflow in `/`
         -9223372036854775808 % -1 => 0
         1e308 * 10 => NULL: overflow in `*`
         sqrt(-1) => NULL: an undefined result in `sqrt`
         CAST(1e19 AS INTEGER) => NULL: overflow in the cast of 1e19 to INTEGER
         CAST('warm' AS FLOAT) => NULL: `warm` is not a FLOAT: expected a number
         cardinality('{}') => NULL: a JSON object instead of an array in `cardinality`
         make_date(2026, 2, 30) => NULL: there is no date 2026-02-30 in `make_date`
         make_date(3000, 1, 1) => NULL: overflow in `make_date`",
    );
}

#[test]
fn nothing_is_built_without_bound() {
    check(
        "repeat('ab', 1000000000000) => NULL: a value of more than 4 MiB in `repeat`
         lpad('', 1000000000000) => NULL: a value of more than 4 MiB in `lpad`
         format('%999999999999s', 1) => NULL: a value of more than 4 MiB in `format`
         replace(repeat('a', 9999), 'a', repeat('b', 9999)) => NULL: a value of more than 4 MiB in `replace`
         array_fill(0, 1000000000000) => NULL: a value of more than 4 MiB in `array_fill`
         'a' ~ repeat('a', 5000) => NULL: a pattern of more than 4096 bytes in `~`",
    );
    let nested = format!("ARRAY['{}{}'::JSON]", "[".repeat(110), "]".repeat(110));
    check(&format!("{nested} => NULL: JSON nested more than 100 deep in `json_build_array`"));
}

#[test]
fn numbers_round_as_they_are_written() {
    check(
        "CAST(2.5 AS INTEGER) => 3
         CAST(-2.5 AS INTEGER) => -3
         CAST('2.6'::JSON AS INTEGER) => 3
         round(1.005, 2) => 1.01
         round(-1250, -2) => -1300
         trunc(0.29, 2) => 0.29
         round(1e300, 300) => 1e300
         round(5.5, -400) => 0
         log(10, 1000) => 3
         to_char(1234.5, 'FM9,990.00') => 1,234.50
         to_char(-0.04, 'FM990.0') => 0.0
         '[' || to_char(-7, '9999') || ']' => [   -7]
         to_char(7, 'FMS000') => +007
         to_char(1234, 'FM99') => ##",
    );
}

#[test]
fn json_takes_the_type_beside_it() {
    check(
        r#"'{"t": 20.4}' -> 't' > 20 => true
           ('{"t": 21.5}' -> 't') * 2 => 43
           ('{"t": "21.5"}' -> 't') + 1 => 22.5
           '{"s": "ON"}' -> 's' = 'ON' => true
           '{"s": "ON"}' -> 's' AND TRUE => true
           '{"a": [1]}' -> 'a' = '[1.0]' => true
           coalesce('{}' -> 't', 0) => 0
           upper('{"s": "on"}' -> 's') => ON
           ('{"s": "on"}' -> 's') || '!' => on!
           '{"a": 1}'::JSON || '{"a": 2, "b": 3}' => {"a":2,"b":3}
           ARRAY[1] || ARRAY[2] => [1,2]
           '{"a": null}' -> 'a' => null
           '{"a": null}' ->> 'a' => NULL
           '[1, 2]' -> -1 => 2
           (ARRAY[1])[0] => NULL
           length('{"a": [10, 20]}' -> 'a') => 2
           array_contains('[1]', 1.0) => true
           json_object('[["a", 1]]') || json_object(json_entries('{"b": 2}')) => {"a":1,"b":2}
           json_set('{"a": {}}', '{a,b}', '1') => {"a":{"b":1}}
           json_path_query('[{"t": 1, "n": "a"}, {"t": 5, "n": "b"}]', '$[?(@.t > 2 || @.x)].n') => ["b"]
           json_path_query('{"a b": [1, 2, 3]}', '$["a b"][1:]') => [2,3]"#,
    );
}

#[test]
fn json_is_compared_and_sorted_as_what_it_holds() {
    check(
        r#"'{"t": 10}' -> 't' > '9' => true
           '9' < ('{"t": 10}' -> 't') => true
           '{"t": 10}' -> 't' BETWEEN '9' AND '11' => true
           '{"t": 21}' -> 't' = '21.0' => true
           '{"v": "1.0"}' -> 'v' = '1.0' => true
           '{"id": "12"}' -> 'id' IN ('12', '13') => true
           '{"at": "2026-03-01"}' -> 'at' > '2026' => true
           greatest('{"t": 10}' -> 't', '9') => 10
           '9007199254740993'::JSON = 9007199254740992 => false
           '"9007199254740993"'::JSON = 9007199254740993 => true
           '20.4'::JSON > 10 + 10 => true
           'null'::JSON < '20'::JSON => NULL
           least('null'::JSON, '20'::JSON) => 20
           array_sort(ARRAY[to_timestamp(0.5), NULL, to_timestamp(0)]) => ["1970-01-01T00:00:00Z","1970-01-01T00:00:00.5Z",null]
           array_max(ARRAY[1 DAY, 20 HOURS]) => "1 day"
           array_sort(ARRAY['9', '10']) => ["10","9"]
           (ARRAY['hall', '2'])[1] || (ARRAY['hall', '2'])[2] => "hall2"
           json_path_exists('{"z": [19, 31]}', '$ ? (@.z > 30)') => true
           json_path_query('{"z": 19}', '$.z[*]') => [19]
           json_path_query('{"a\"b": 1}', '$."a\"b"') => [1]
           '{"a,b": 1}' #> '{"a,b"}' => 1"#,
    );
}

#[test]
fn casts_and_templates_read_as_postgresql_does() {
    check(
        r#"'2026-03-01 08:44:05.678'::TIMESTAMP(0) => 2026-03-01T08:44:06Z
           '1.25 s'::INTERVAL(1) => 00:00:01.3
           get_byte('\x01ff'::BYTEA, 1) => 255
           'yes'::BOOLEAN => true
           1 DAY IS DISTINCT FROM 24 HOURS => false
           age('2026-10-24 02:30', '2026-03-28 12:00') => 6 mons 26 days 14:30:00
           to_char(TIMESTAMP '2026-03-01 08:04:05.067', 'FMDDth WW D SSSS FF3') => 1st 09 1 29045 067
           to_char(DATE '2026-03-01', 'Week IW, YYYY-MM-DDTHH24') => Week 09, 2026-03-01T00
           to_char(INTERVAL '3 days 4 hours', 'FMDD d HH24h') => 3 d 04h
           to_char(0, 'FM999.99') => 0.
           to_date('1', lower('J')) => NULL: the pattern j cannot be read in `to_date`
           regexp_count('aaa', '^a', 2) => 0"#,
    );
    let refusal = |text| Columns::of_each_type().bind(text).unwrap_err().message;
    assert!(
        refusal("to_timestamp(s, 'yyyy-MM-dd HH:mm:ss')").contains("mm is in the template twice")
    );
    assert!(refusal("to_char(t, 'DD RM')").contains("RM is not supported"));
    assert!(refusal("regexp_match(s, 'a', 'g')").contains("only for regexp_replace"));
    assert!(refusal("coalesce(t AT TIME ZONE 'UTC', t) AT TIME ZONE 'UTC'").contains("which way"));
}

#[test]
fn a_second_at_time_zone_converts_back() {
    check_in(
        "Europe/Paris",
        "date_trunc('day', TIMESTAMP '2026-07-01 12:00Z' AT TIME ZONE 'Asia/Tokyo') AT TIME ZONE 'Asia/Tokyo' => 2026-06-30T15:00:00Z
         ((TIMESTAMP '2026-07-01 16:00Z' AT TIME ZONE 'Asia/Tokyo')::DATE + 8 HOURS) AT TIME ZONE 'Asia/Tokyo' => 2026-07-01T23:00:00Z
         TIMESTAMP '2026-03-29 02:30' AT TIME ZONE 'Asia/Tokyo' => 2026-03-28T17:30:00Z
         hour(TIMESTAMP '2026-03-28 17:30Z' AT TIME ZONE 'Asia/Tokyo') => 2",
    );
}

#[test]
fn text_is_counted_in_characters() {
    check(
        r#"substring('héllo', 0, 3) => hé
           substring('héllo', 4) => lo
           substring('t=21' FROM '\d+') => 21
           left('héllo', -2) => hél
           right('héllo', -2) => llo
           lpad('héllo', 2) => hé
           position('l' IN 'héllo') => 3
           split_part('a/b', '/', 3) =>
           format('%2$s|%-3s|%1$3s', 'a', 'b', 'c') => b|c  |  a
           'a.c' LIKE 'a_c' => true
           'abc' LIKE 'a.c' => false
           '50%' LIKE '50!%' ESCAPE '!' => true
           ('a' || chr(10) || 'b') LIKE 'a%' => true
           regexp_replace('aXa', 'a', '$1') => $1Xa
           regexp_split_to_array('abc', '') => ["a","b","c"]
           regexp_split_to_array(',a,', ',') => ["","a",""]
           string_to_array('ab', NULL) => ["a","b"]"#,
    );
}

#[test]
fn times_follow_the_gateways_zone() {
    check_in(
        "Europe/Paris",
        r#"TIMESTAMP '2026-03-28 12:00' + '1 day' => 2026-03-29T10:00:00Z
           TIMESTAMP '2026-03-28 12:00' + '24 hours' => 2026-03-29T11:00:00Z
           TIMESTAMP '2026-03-30' - TIMESTAMP '2026-03-29' => 23:00:00
           age('2026-03-30', '2026-03-29') => 1 day
           hour('2026-07-01 10:00Z') => 12
           hour('2026-07-01 10:00Z', '-03:00') => 7
           hour(TIMESTAMP '2026-07-01 10:00Z' AT TIME ZONE 'UTC') => 10
           date_trunc('hour', '2026-10-25 02:30+01:00') => 2026-10-25T01:00:00Z
           date_trunc('week', '2026-03-29 12:00') => 2026-03-22T23:00:00Z
           date_trunc('day', '2018-11-04 12:00Z', 'America/Sao_Paulo') => 2018-11-04T03:00:00Z
           date_bin('1 hour', '2026-01-01 10:20Z', '2000-01-01 00:30Z') => 2026-01-01T09:30:00Z
           extract(epoch FROM INTERVAL '1 day 90 minutes') => 91800
           extract(second FROM TIMESTAMP '2026-01-01 10:00:05.25') => 5.25
           to_timestamp(1700000000.1) => 2023-11-14T22:13:20.1Z
           to_timestamp(-0.5) => 1969-12-31T23:59:59.5Z
           to_timestamp('20260701 02:05 PM', 'YYYYMMDD HH:MI AM') => 2026-07-01T12:05:00Z
           to_timestamp('2026-07-01 10:00:01.250 +05:30', 'YYYY-MM-DD HH24:MI:SS.MS TZH:TZM') => 2026-07-01T04:30:01.25Z
           to_timestamp('2026-07', 'YYYY-MM') => 2026-06-30T22:00:00Z
           to_char(TIMESTAMP '2026-07-01 14:05', 'Day|MON|"Q"Q|FMHH12 am|TZ OF') => Wednesday|JUL|Q3|2 pm|CEST +02
           to_char(INTERVAL '26 hours 5 minutes', 'HH24:MI') => 26:05
           INTERVAL '1 month' / 4 => 7 days 12:00:00
           INTERVAL '1 hour' / INTERVAL '40 minutes' => 1.5"#,
    );
}

#[test]
fn a_date_is_a_day_and_beside_a_time_is_its_midnight() {
    check_in(
        "Europe/Paris",
        "DATE '2026-03-01' => 2026-03-01
         '20260301'::DATE => 2026-03-01
         '20260301'::TIMESTAMP => 2026-02-28T23:00:00Z
         TIMESTAMP '2026-03-01 23:30Z'::DATE => 2026-03-02
         'on ' || DATE '2026-03-01' => on 2026-03-01
         ARRAY[DATE '2026-03-01'] => [\"2026-03-01\"]
         DATE '2026-03-01' = TIMESTAMP '2026-03-01 00:00' => true
         DATE '2026-03-01' < '2026-03-01 08:00' => true
         DATE '2026-03-01' = lower('2026-03-01') => true
         DATE '2026-03-01' = to_json('2026-03-01') => true
         coalesce(NULL::DATE, '2026-03-01') => 2026-03-01
         DATE '2026-03-01' + 8 HOURS => 2026-03-01T07:00:00Z
         DATE '2026-03-29' + 8 HOURS => 2026-03-29T06:00:00Z
         DATE '2026-03-01' + '1 day' => 2026-03-01T23:00:00Z
         DATE '2026-03-01' - 1 => 2026-02-28
         DATE '2026-03-30' - DATE '2026-03-29' => 1 day
         DATE '2026-03-02' - '2026-03-01 08:00' => 16:00:00
         extract(isodow FROM DATE '2026-03-01') => 7
         date('2026-03-01 16:00Z', 'Asia/Tokyo') => 2026-03-01T15:00:00Z",
    );
}

#[test]
fn a_pattern_or_zone_may_differ_from_row_to_row() {
    let mut env = Env::new(Zone::UTC);
    let mut values = |text, inputs: [&str; 3]| {
        let typed = Columns::new(&[("s", Type::Text)]).bind(text).unwrap();
        let expr = typed.expr.map_columns(&mut position);
        inputs.map(|input| expr.eval(&[input.into()], &mut env).to_string())
    };
    assert_eq!(values("'ab' ~ s", ["^a", "^b", "^a"]), ["true", "false", "true"]);
    assert_eq!(
        values("hour(to_timestamp(0), s)", ["Mars", "Asia/Tokyo", "UTC"]),
        ["NULL", "9", "0"]
    );
    assert_eq!(env.faults, ["unknown time zone 'Mars' in `hour`"]);
}

#[test]
fn a_handle_has_a_length_and_a_name_but_no_bytes() {
    let handle = [Blob::handle(Blob::new("abc").digest(), 3, "image/jpeg").into()];
    let show = |text| Columns::new(&[("photo", Type::Blob)]).show(text, &handle);
    assert_eq!(show("length(photo)"), "3");
    assert_eq!(show("sha256(photo) = sha256('abc')"), "true");
    assert_eq!(show("md5(photo)"), "NULL: a stored BLOB's bytes cannot be read in `md5`");
}

#[test]
fn folding_keeps_what_varies_or_faults() {
    let mut scope = Columns::of_each_type();
    for (text, folded) in [
        ("x > 1 + 2 * 3", "x > 7.0"),
        ("b AND (1 = 1 AND (n > 0 AND NOT b))", "b AND n > 0 AND NOT b"),
        ("b OR 2 > 1", "TRUE"),
        ("(b OR NULL) AND s IS NOT NULL", "(b OR NULL) AND s IS NOT NULL"),
        ("n + 1 / 0", "n + 1 / 0"),
        ("(n - (n - 1)) * -n - -1", "(n - (n - 1)) * -n - -1"),
        ("coalesce(NULL, s, 'it''s', s)", "coalesce(s, 'it''s')"),
        (
            "CASE WHEN FALSE THEN 0 WHEN b THEN 1 WHEN TRUE THEN 2 END",
            "CASE WHEN b THEN 1 ELSE 2 END",
        ),
        ("t + '1 hour' > s", "t + INTERVAL '01:00:00' > CAST(s AS TIMESTAMP)"),
        ("(j -> 'a')[1] ->> 0 LIKE 'a%'", "(j -> 'a')[1] ->> 0 LIKE 'a%'"),
    ] {
        let expr = scope.bind(text).unwrap().expr.fold(&Zone::UTC);
        assert_eq!(scope.name_columns(&expr).to_string(), folded);
    }
}

#[test]
fn sort_keys_place_null_apart_from_the_direction() {
    let sorted = |descending, nulls_first| {
        let key = SortKey { expr: Expr::Column(0), descending, nulls_first };
        let values = [1.into(), Value::Null, 2.into()];
        let mut values = values.map(|value| key.eval(&[value], &mut Env::new(Zone::UTC)));
        values.sort();
        values.map(|sorted| sorted.value().to_string()).join(" ")
    };
    assert_eq!(sorted(false, false), "1 2 NULL");
    assert_eq!(sorted(false, true), "NULL 1 2");
    assert_eq!(sorted(true, false), "2 1 NULL");
    assert_eq!(sorted(true, true), "NULL 2 1");
}
