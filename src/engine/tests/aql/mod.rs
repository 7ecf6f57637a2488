//! AQL's mistakes, limits and reloads. What its queries do is in `tests/golden/aql.test`.

mod model;

use std::fmt::Write;

use expect_test::{expect, expect_file};
use fastrand::Rng;

use super::rig::{Rig, millis};
use crate::ddl::Origin;
use crate::sql::ast::{Definition, Statement, StatementKind};
use crate::sql::{self, Diagnostic};

const SCHEMA: &str = "
    CREATE STREAM a (k TEXT, x INTEGER); CREATE STREAM b (k TEXT, y INTEGER);
    CREATE TABLE t (k TEXT); CREATE SERVICE INTERFACE i { ACTION ring(n INTEGER) : (ok BOOLEAN) };
    CREATE VIRTUAL TABLE bell (far INTEGER, n INTEGER VIRTUAL, ok BOOLEAN VIRTUAL)
    BINDING PATTERNS FOR bell USING i { ACTION ring(n) : (ok) };";

const HEAD: &str = "CREATE QUERY q AS AQL $aql$";

/// Words are apart, so that they can be spliced.
const CORPUS: [&str; 7] = [
    "a , b : $1 . Filter ( x > previous ( x ) && k != 'é' , partition = k ) , Merge ( partition = k ) : o",
    "a [ Rows 3 Slide 2 ] : Filter ( \"x>1\" ) , Map ( * , n = enumerate ( ) ) , Aggregate ( avg ( n ) , propagated_window ) : o",
    "( a , TIME : Merge ( ) : ) AS m , b : Window ( 1 ) , Join ( $1 . k = b . k ) , Split ( x => 1 , y < 2 ) , #2 . Map ( y ) : o , p",
    "a , b : Join ( Predicate = ’$1.x=$2.y’ , Window1 ( size = 4 , slide = 2 , on = x ) , window2 = \"size 1s partition k\" ) : o",
    "OPERATOR Both = $2 . Map ( k , y AS x ) , Union ( ) ; a [ Range 1min ] , b [ Range 1min ] : Both ( ) , Aggregate ( function . 1 = ( \"sum(x)\" , \"double\" , \"s\" ) , group = k ) : o",
    "( a : Call ( bell . ring ( x ) , bell . far < 9 , best = bell . far ) : rung ) : Split ( ) : o , p ; rung : : r",
    "a : Aggregate ( max ( x ) , window = [ Partition By k Range 2.5 on x Slide 1 ] ) , Filter ( max_x IN ( 1 , 2 ) ) : o",
];

fn rig() -> Rig {
    let mut rig = Rig::new();
    rig.run(SCHEMA);
    rig
}

/// The warnings or the error, placed within `text`. What is accepted must print as SQL that reads
/// back the same, since that is what is saved and sent.
fn check(rig: &Rig, text: &str) -> Result<Vec<Diagnostic>, Diagnostic> {
    let source = format!("{HEAD}{text}$aql$");
    let placed = |mut found: Diagnostic| {
        assert!(source.get(found.span.start..found.span.end).is_some(), "{found} in {text}");
        found.span.start = found.span.start.saturating_sub(HEAD.len());
        found.span.end = found.span.end.saturating_sub(HEAD.len()).min(text.len());
        found
    };
    let statement = sql::parse(&source).unwrap().remove(0);
    let prepared = rig.instance.prepare(&statement, Origin::Request).map_err(placed)?;
    let StatementKind::Create(create) = &statement.kind else { panic!("{source}") };
    let Definition::Aql(written) = &create.definition else { panic!("{source}") };
    for sink in crate::aql::compile(&create.name, written, rig.instance.catalog()).unwrap().sinks {
        let (kind, span) = (StatementKind::Create(sink.create().into()), sink.name.span);
        let statement = Statement { kind, span };
        let printed = statement.to_string();
        assert!(sql::parse(&printed) == Ok(vec![statement]), "{text}\nis not\n{printed}");
    }
    Ok(prepared.warnings().iter().cloned().map(placed).collect())
}

#[test]
fn mistakes_are_named_and_placed() {
    let (rig, mut report) = (rig(), String::new());
    for text in include_str!("mistakes.aql").lines() {
        let found = check(&rig, text).unwrap_or_else(|error| vec![error]);
        let [found] = &found[..] else { panic!("{text}: {found:?}") };
        let indent = " ".repeat(found.line_column(text).1 - 1);
        let carets = "^".repeat(text[found.span.start..found.span.end].chars().count().max(1));
        writeln!(report, "{text}\n{indent}{carets}\n{:?}: {found}\n", found.severity).unwrap();
    }
    expect_file!["mistakes.txt"].assert_eq(&report);
}

#[test]
fn spliced_queries_are_compiled_or_refused() {
    let (rig, mut rng) = (rig(), Rng::with_seed(1));
    CORPUS.iter().for_each(|text| assert_eq!(check(&rig, text), Ok(Vec::new()), "{text}"));
    let all: Vec<_> = CORPUS.iter().flat_map(|text| text.split(' ')).collect();
    let mut accepted = 0;
    for _ in 0..5000 {
        let mut mutant: Vec<_> = CORPUS[rng.usize(..CORPUS.len())].split(' ').collect();
        let at = rng.usize(..mutant.len());
        let removed = at..mutant.len().min(at + rng.usize(..3));
        let added = all.iter().skip(rng.usize(..all.len())).take(rng.usize(..3));
        mutant.splice(removed, added.copied());
        accepted += usize::from(check(&rig, &mutant.join(" ")).is_ok());
    }
    assert!(accepted > 500, "only {accepted} were accepted");
}

#[test]
fn text_cut_anywhere_is_compiled_or_refused() {
    let rig = rig();
    for text in CORPUS {
        text.char_indices().for_each(|(cut, _)| _ = check(&rig, &text[..cut]));
    }
}

#[test]
fn what_is_too_large_is_refused_by_name() {
    let chain = |count| format!("a : {} : o", "Filter(x > 1), ".repeat(count));
    let nest = |count| format!("{}a{} : : o", "(".repeat(count), " : )".repeat(count));
    let inputs = |count: usize| format!("{}a : Merge() : o", "a, ".repeat(count - 1));
    let defined = |count, body: &str| {
        let define =
            |n: usize| format!("OPERATOR p{} = {};", n + 1, body.replace('@', &n.to_string()));
        format!("OPERATOR p0 = ; {} a : p{count}() : o", (0..count).map(define).collect::<String>())
    };
    let rig = rig();
    for fits in [chain(80), nest(33), inputs(60), defined(33, "p@()")] {
        assert_eq!(check(&rig, &fits), Ok(Vec::new()), "{fits:.60}");
    }
    for (text, limit) in [
        (chain(81), "80 operators"),
        (chain(600), "500 sources"),
        (chain(20_000), "256 KiB"),
        (nest(34), "too deeply"),
        (nest(20_000), "too deeply"),
        (inputs(61), "60 inputs"),
        (defined(34, "p@()"), "too deeply"),
        (defined(30, "p@(), p@()"), "500 sources"),
        (format!("a : {} : o", "Split(), Merge(), ".repeat(30)), "1000 elements"),
        (format!("a : Filter({}x) : o", "!".repeat(50_000)), "too deeply"),
        (format!("a : Filter(x{} > 1) : o", "+x".repeat(99)), "too deeply"),
    ] {
        let error = check(&rig, &text).unwrap_err();
        assert!(error.message.contains(limit), "{error} for {text:.60}");
    }
}

#[test]
fn a_reload_touches_only_the_sinks_that_changed() {
    let rules =
        |text: &str| format!("{SCHEMA} {HEAD} a : Map(n = enumerate()) : counted; {text} $aql$");
    let mut rig = Rig::new();
    rig.reload(&rules("b : Split() : one, two"));
    rig.run("CREATE QUERY latest AS SELECT n FROM counted [ROWS 1]");
    rig.insert("a", &["p".into(), 1.into()]);
    rig.move_to(millis(1));
    assert_eq!(rig.reload(&rules("b : Split() : one, two")), "");
    expect![[r#"
        removed the query `two`
        replaced the query `one`
        replaced the AQL query `q`"#]]
    .assert_eq(&rig.reload(&rules("b : Filter(y > 1) : one")));
    rig.insert("a", &["p".into(), 1.into()]);
    assert_eq!(rig.shown("latest"), "2");
    rig.move_to(millis(2));
    rig.run("DROP QUERY latest");
    rig.reload(SCHEMA);
    assert!(
        rig.instance.catalog().aql("q").is_none() && rig.instance.engine.rows("counted").is_err()
    );
}

#[test]
fn what_a_request_made_follows_its_source_through_a_reload() {
    let mut rig = Rig::new();
    rig.reload("CREATE STREAM a (x INTEGER, old TEXT)");
    rig.run("CREATE QUERY q WITH (retain = '1 day') AS AQL $$ a : Filter(x > 0) : o $$");
    rig.reload("CREATE STREAM a (x INTEGER, new FLOAT)");
    rig.insert("a", &[1.into(), 2.5.into()]);
    assert_eq!(rig.shown("o"), "1 2.5");
    rig.move_to(millis(1));
    let changes = rig.reload("CREATE STREAM a (y INTEGER)");
    assert!(changes.contains("disabled the AQL query `q`: there is no element `x`"), "{changes}");
    rig.move_to(millis(2));
    rig.reload("CREATE STREAM a (x INTEGER, new FLOAT)");
    assert_eq!(rig.shown("o"), "1 2.5");
}
