//! What users are told of their mistakes.

use expect_test::expect;

use super::*;

/// For each expression: the part that is marked, the message and the help.
fn report(texts: &[&str], mut check: impl FnMut(&str) -> Option<Diagnostic>) -> String {
    let describe = |text: &&str| {
        let error = check(text).unwrap_or_else(|| panic!("{text} was accepted"));
        let marked = &format!("SELECT {text}")[error.span.start..error.span.end];
        let help = error.help.map(|help| format!("    {help}\n")).unwrap_or_default();
        format!("{marked}: {}\n{help}", error.message)
    };
    texts.iter().map(describe).collect()
}

fn scalar_report(texts: &[&str]) -> String {
    report(texts, |text| Columns::of_each_type().bind(text).err())
}

#[test]
fn type_errors_show_the_way_out() {
    expect![[r#"
        j ->> 't' > 20: cannot compare TEXT with INTEGER
            `->>` gives TEXT: write `(x ->> 'key')::FLOAT`, or use `->`
        round(j ->> 't'): `round` cannot take (TEXT)
            `->>` gives TEXT: write `(x ->> 'key')::FLOAT`, or use `->`; there is round(x INTEGER, [places INTEGER]) → INTEGER; round(x FLOAT, [places INTEGER]) → FLOAT
        (j ->> 'a') - (j ->> 'b'): `-` cannot take (TEXT, TEXT)
            `->>` gives TEXT: write `(x ->> 'key')::FLOAT`, or use `->`; there is INTEGER - INTEGER → INTEGER; FLOAT - FLOAT → FLOAT; DATE - DATE → INTERVAL; TIMESTAMP - TIMESTAMP → INTERVAL; DATE - INTERVAL → TIMESTAMP; TIMESTAMP - INTERVAL → TIMESTAMP; INTERVAL - INTERVAL → INTERVAL; DATE - INTEGER → DATE; TIME - TIME → INTERVAL; TIME - INTERVAL → TIME; -INTEGER → INTEGER; -FLOAT → FLOAT; -INTERVAL → INTERVAL
        lpad(s): `lpad` cannot take (TEXT)
            there is lpad(text TEXT, length INTEGER, [fill TEXT]) → TEXT
        n: expected BOOLEAN, found INTEGER
            write `CAST(… AS BOOLEAN)`
        i > 5: cannot compare INTERVAL with INTEGER
            give the number a unit: `x * INTERVAL '1 second'`
        x = 'warm': `warm` is not a FLOAT: expected a number
        CAST(n AS TIMESTAMP): cannot cast INTEGER to TIMESTAMP
            `to_timestamp(x)` reads seconds since 1970
        CASE WHEN b THEN n ELSE s END: a CASE's results must have one type, but have INTEGER and TEXT
            write a `CAST`
        greatest(t, i): the arguments of `greatest` must have one type, but have TIMESTAMP and INTERVAL
            write a `CAST`
    "#]].assert_eq(&scalar_report(&[
        "b AND j ->> 't' > 20",
        "round(j ->> 't')",
        "(j ->> 'a') - (j ->> 'b')",
        "lpad(s)",
        "b AND n",
        "i > 5",
        "x = 'warm'",
        "CAST(n AS TIMESTAMP)",
        "CASE WHEN b THEN n ELSE s END",
        "greatest(t, i)",
    ]));
}

#[test]
fn unknown_functions_get_the_nearest_name() {
    expect![[r#"
        lenght: unknown function `lenght`
            did you mean `length`?
        dewpoint: unknown function `dewpoint`
            did you mean `dew_point`?
        indexof: unknown function `indexof`
            in Transom, write `strpos(text, part) - 1`
        random: `random` is refused because it is non-deterministic
            the same rows must give the same result, or it could not be retracted or replayed; `md5(…)` of a row's columns gives a value that looks random
        sum: the aggregate `sum` cannot be used here
        abs(DISTINCT x): `abs` is not an aggregate, so it takes no `DISTINCT`
    "#]].assert_eq(&scalar_report(&[
        "lenght(s)",
        "dewpoint(x)",
        "indexof(s, 'a')",
        "random()",
        "sum(x)",
        "abs(DISTINCT x)",
    ]));
}

#[test]
fn bad_constants_are_found_before_any_row() {
    expect![[r#"
        '(a': bad regular expression '(a': unclosed group
        '(a{1000}){1000}': bad regular expression '(a{1000}){1000}': Compiled regex exceeds size limit of 4194304 bytes.
        'q': the flag 'q' is not one of c, g, i, m, n, s, x
        'Europe/Pariss': unknown time zone 'Europe/Pariss'
        'dow': 'dow' is not a unit of time
        'base32': the format 'base32' is not one of base64, base64url, hex
        '$.a[': bad JSON path '$.a[', at ''
        '9x': '9x' is not a template such as 'FM9,990.00'
    "#]].assert_eq(&scalar_report(&[
        "s ~ '(a'",
        "s ~ '(a{1000}){1000}'",
        "regexp_like(s, 'a', 'q')",
        "hour(t, 'Europe/Pariss')",
        "date_trunc('dow', t)",
        "encode(photo, 'base32')",
        "json_path_exists(j, '$.a[')",
        "to_char(x, '9x')",
    ]));
}

#[test]
fn aggregates_are_checked() {
    let texts = [
        "sum(s)",
        "avg(j ->> 't')",
        "sum(*)",
        "string_agg(s)",
        "percentile(x, 95)",
        "percentile(x, x)",
        "last(x)",
        "time_weighted_avg(x ORDER BY n)",
        "array_agg(DISTINCT x ORDER BY t)",
        "sum(x) OVER ()",
    ];
    let check = |text: &str| {
        crate::expr::bind_aggregate(&parse(text), &mut Columns::of_each_type(), None).err()
    };
    expect![[r#"
        sum(s): `sum` cannot take (TEXT)
            there is sum(INTEGER) → INTEGER; sum(FLOAT) → FLOAT; sum(INTERVAL) → INTERVAL
        avg(j ->> 't'): `avg` cannot take (TEXT)
            `->>` gives TEXT: write `(x ->> 'key')::FLOAT`, or use `->`; there is avg(INTEGER) → FLOAT; avg(FLOAT) → FLOAT; avg(INTERVAL) → INTERVAL
        sum(*): `sum` cannot take `*` here
            name a column
        string_agg(s): `string_agg` cannot take (TEXT)
            there is string_agg(ANY, separator TEXT) → TEXT
        95: the fraction must be a constant from 0 to 1
            the 95th percentile is `percentile(x, 0.95)`
        x: the fraction must be a constant from 0 to 1
            the 95th percentile is `percentile(x, 0.95)`
        last(x): `last` needs an order, and these rows do not come from a stream
            name the column that has their time: `last(x ORDER BY t)`
        time_weighted_avg(x ORDER BY n): `time_weighted_avg` must be ordered by a TIMESTAMP, ascending
        array_agg(DISTINCT x ORDER BY t): `array_agg` with DISTINCT can be ordered only by its argument
        sum(x) OVER (): `sum` cannot be used with OVER
            give the stream a window, such as `[ROWS 10]`, and use GROUP BY
    "#]].assert_eq(&report(&texts, check));
}

#[test]
fn a_short_text_cannot_stand_for_a_vast_expression() {
    let doubled = (0..40).fold("b".to_owned(), |inner, _| format!("({inner}) IN (TRUE, FALSE)"));
    let error = Columns::of_each_type().bind(&doubled).unwrap_err();
    assert_eq!(error.message, "this expression comes to more than 100000 terms");
}
