//! Statements spliced from the corpus at random either print and parse back or are refused.

use fastrand::Rng;

use super::{STATEMENTS, assert_round_trip};
use crate::sql::lexer::tokenize;
use crate::sql::parse;

fn words(source: &str) -> Vec<&str> {
    tokenize(source)
        .unwrap()
        .iter()
        .map(|token| &source[token.span.start..token.span.end])
        .collect()
}

/// Whether `source` was accepted.
fn check(source: &str) -> bool {
    match parse(source) {
        Ok(statements) => {
            statements.iter().for_each(assert_round_trip);
            true
        }
        Err(error) => {
            assert!(source.get(error.span.start..error.span.end).is_some(), "{source}");
            false
        }
    }
}

#[test]
fn spliced_statements_round_trip_or_are_refused() {
    let mut rng = Rng::with_seed(1);
    let all = words(STATEMENTS);
    let statements: Vec<_> = all.split(|word| *word == ";").filter(|it| !it.is_empty()).collect();
    let mut accepted = 0;
    for _ in 0..8000 {
        let mut mutant = statements[rng.usize(..statements.len())].to_vec();
        let at = rng.usize(..mutant.len());
        let removed = at..mutant.len().min(at + rng.usize(..3));
        let added = all.iter().skip(rng.usize(..all.len())).take(rng.usize(..3));
        mutant.splice(removed, added.copied());
        accepted += usize::from(check(&mutant.join(" ")));
    }
    assert!(accepted > 1000, "only {accepted} were accepted");
}

#[test]
fn every_keyword_survives_as_a_name() {
    let template = "SELECT @, @.@, @(@), @ + 1, @.* FROM @, @ AS @ (@) JOIN @ ON @ WHERE @ = @(1)
        GROUP BY @ ORDER BY @ DESC; INSERT INTO @ (@) VALUES (@); CREATE TABLE @ (@ INT);
        CREATE SERVICE @ IMPLEMENTS @ USING @ WITH (@ = 1); DROP SERVICE @; EXPLAIN @; CALL @.@();
        SELECT CASE @ WHEN @ THEN @ END, trim(@), @(a IN (1)) FROM s [PARTITION BY @ ROWS 1]";
    let mut names: Vec<_> = words(STATEMENTS).iter().map(|word| word.to_lowercase()).collect();
    names.sort();
    names.dedup();
    for name in names {
        let source = template.replace('@', &format!("\"{}\"", name.replace('"', "\"\"")));
        assert!(check(&source), "{name}");
    }
}

/// Each `e` stands for an expression and each `q` for a query. The first form ends the growth.
const EXPRS: &[&str] = &[
    "a",
    "-1",
    "2 DAYS",
    "'x'",
    "( e )",
    "- e",
    "NOT e",
    "e AND e",
    "e OR e",
    "e + e",
    "e * e",
    "e ^ e",
    "e || e",
    "e !~ e",
    "( e < e )",
    "e IS NOT NULL",
    "e IS DISTINCT FROM e",
    "e ::int",
    "e NOT IN ( e )",
    "e IN ( q )",
    "( e > ALL ( q ) )",
    "( e , e ) IN ( q )",
    "( e , e ) = ( e , e )",
    "e NOT BETWEEN ( e ) AND e",
    "e LIKE e ESCAPE ( e )",
    "( q )",
    "f( e )",
];
const QUERIES: &[&str] = &[
    "SELECT 1",
    "SELECT e",
    "SELECT ISTREAM e FROM ( q )",
    "VALUES ( e )",
    "( q )",
    "DSTREAM( q )",
    "q UNION q",
    "( q ) INTERSECT ( q )",
    "( q ) EXCEPT q",
    "( q ) ORDER BY e",
    "( q ) LIMIT 1",
    "( q ) OFFSET 1",
    "( q ) THROTTLE 1 HOUR",
    "WITH w AS ( q ) ( q )",
    "WITH w AS ( q ) ( q ) LIMIT 2",
];

fn grow(rng: &mut Rng, forms: &[&str], depth: usize) -> String {
    let form = if depth == 0 { forms[0] } else { forms[rng.usize(..forms.len())] };
    let parts = form.split(' ').map(|part| match part {
        "e" => grow(rng, EXPRS, depth - 1),
        "q" => grow(rng, QUERIES, depth - 1),
        _ => part.to_owned(),
    });
    parts.collect::<Vec<_>>().join(" ")
}

#[test]
fn random_trees_round_trip() {
    let mut rng = Rng::with_seed(2);
    let accepted = (0..3000).filter(|_| check(&grow(&mut rng, QUERIES, 4))).count();
    assert!(accepted > 2000, "only {accepted} were accepted");
}

#[test]
fn text_cut_anywhere_is_read_or_refused() {
    for line in STATEMENTS.lines() {
        line.char_indices().for_each(|(cut, _)| _ = check(&line[..cut]));
    }
}
