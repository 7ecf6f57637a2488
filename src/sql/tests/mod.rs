//! To accept new wording in the golden files, run these with `UPDATE_EXPECT=1`.

mod limits;
mod mutation;

use std::fmt::Write;

use expect_test::{expect, expect_file};

use super::ast::Statement;
use super::{Diagnostic, Span, parse};

const STATEMENTS: &str = include_str!("statements.sql");

fn assert_round_trip(statement: &Statement) {
    let printed = statement.to_string();
    let again = parse(&printed).unwrap_or_else(|error| panic!("{error}\nin {printed}"));
    assert!(again == std::slice::from_ref(statement), "{printed}\nreads differently");
    assert_eq!(again[0].to_string(), printed);
}

#[test]
fn every_form_prints_and_parses_back() {
    let statements = parse(STATEMENTS)
        .unwrap_or_else(|error| panic!("{}", error.render("statements.sql", STATEMENTS, false)));
    let mut printed = String::new();
    for statement in &statements {
        assert_round_trip(statement);
        writeln!(printed, "{statement};").unwrap();
    }
    expect_file!["statements.printed"].assert_eq(&printed);
}

#[test]
fn mistakes_are_named_and_placed() {
    let mut report = String::new();
    for source in include_str!("mistakes.sql").lines() {
        let error = parse(source).expect_err(source);
        let indent = " ".repeat(error.line_column(source).1 - 1);
        let carets = "^".repeat(source[error.span.start..error.span.end].chars().count().max(1));
        writeln!(report, "{source}\n{indent}{carets}\n{error}\n").unwrap();
    }
    expect_file!["mistakes.txt"].assert_eq(&report);
}

#[test]
fn operators_hold_as_in_postgresql() {
    for (bare, grouped) in [
        ("a OR b AND NOT c IS NULL", "a OR (b AND (NOT (c IS NULL)))"),
        ("a = b IS NULL", "(a = b) IS NULL"),
        ("a = b BETWEEN c AND d AND e", "(a = (b BETWEEN c AND d)) AND e"),
        ("a LIKE b || c + d * e ^ f", "a LIKE (b || (c + (d * (e ^ f))))"),
        ("a - b - c", "(a - b) - c"),
        ("a ^ b ^ c", "(a ^ b) ^ c"),
        ("-a ^ b", "(-a) ^ b"),
        ("-a::int", "-(a::int)"),
        ("a + b AT TIME ZONE z", "a + (b AT TIME ZONE z)"),
        ("j ->> 'a' = 'b'", "(j ->> 'a') = 'b'"),
        ("1 UNION SELECT 2 INTERSECT SELECT 3", "1 UNION (SELECT 2 INTERSECT SELECT 3)"),
    ] {
        let tree = |text| parse(&format!("SELECT {text}")).unwrap();
        assert_eq!(tree(bare), tree(grouped), "{bare}");
    }
}

#[test]
fn what_editors_add_changes_nothing() {
    let saved = format!("\u{feff}{}", STATEMENTS.replace('\n', "\u{a0}\r\n"));
    assert!(parse(&saved).unwrap() == parse(STATEMENTS).unwrap());
    assert_eq!(parse(" ;; -- nothing"), Ok(Vec::new()));
}

#[test]
fn a_statement_spans_its_own_text() {
    let source = "-- größe\nSHOW TABLES ; SELECT (1) -- one";
    let statements = parse(source).unwrap();
    let texts: Vec<_> = statements.iter().map(|it| &source[it.span.start..it.span.end]).collect();
    assert_eq!(texts, ["SHOW TABLES", "SELECT (1)"]);
}

#[test]
fn a_rendered_error_shows_file_line_and_place() {
    let source = "-- größe\r\nCREATE TABLE maß (a INTEGR);\r\n";
    let error = parse(source).unwrap_err();
    assert_eq!(error.line_column(source), (2, 21));
    expect![[r#"
        error: expected a type, found `INTEGR`
           ╭─[ rules.sql:2:21 ]
           │
         2 │ CREATE TABLE maß (a INTEGR);
           │                     ───┬──  
           │                        ╰──── here
           │ 
           │ Help: did you mean `INTEGER`?
        ───╯
    "#]]
    .assert_eq(&error.render("rules.sql", source, false));
    let unfinished = "SELECT 1 +\n";
    expect![[r#"
        error: expected an expression, found the end of the text
           ╭─[ rules.sql:1:11 ]
           │
         1 │ SELECT 1 +
           │           │ 
           │           ╰─ here
        ───╯
    "#]]
    .assert_eq(&parse(unfinished).unwrap_err().render("rules.sql", unfinished, false));
}

#[test]
fn a_span_from_another_text_still_renders() {
    for (start, end) in [(0, 0), (1, 1), (1, 99), (99, 100), (2, 0)] {
        for source in ["", "é", "é\n"] {
            let warning = Diagnostic::warning(Span { start, end }, "careful");
            assert!(warning.render("rules.sql", source, false).contains("careful"));
        }
    }
}
