//! `transom reload` and its routes.

use serde_json::json;

use crate::support::{Ended, Gateway, folder, transom};

const RULES: &str = "CREATE TABLE doors (door TEXT PRIMARY KEY, note TEXT);
    CREATE TABLE old (n INTEGER);
    CREATE QUERY total AS SELECT count(*) AS n FROM doors;";

const EDITED: &str = "CREATE TABLE doors (door TEXT PRIMARY KEY, note TEXT, floor INTEGER);
    CREATE QUERY total AS SELECT count(*) AS n FROM doors;
    CREATE QUERY names AS SELECT door FROM doors;
    UPDATE doors SET floor = 1;";

fn edit(gateway: &Gateway, rules: &str) {
    std::fs::write(gateway.folder.path().join("rules.sql"), rules).unwrap();
}

async fn reload(gateway: &Gateway, flags: &[&str]) -> Ended {
    Ended::of(gateway.command(&["reload"]).args(flags)).await
}

#[tokio::test]
async fn a_plan_changes_nothing_and_lists_what_the_reload_then_does() {
    let gateway = Gateway::start(RULES).await;
    gateway
        .sql("INSERT INTO doors VALUES ('a', 'x'), ('b', 'y'); INSERT INTO old VALUES (1)")
        .await;
    edit(&gateway, EDITED);

    let planned = reload(&gateway, &["--plan"]).await;
    planned.expect(0, &[]);
    let (heading, plan) = planned.stdout.split_once('\n').unwrap();
    assert_eq!(heading, "Nothing has changed. A reload would have:");
    for line in [
        "removed the table `old`, setting aside 1 row",
        "replaced the table `doors`, keeping 2 rows",
        "created the query `names`",
        "executed UPDATE `doors`",
    ] {
        assert!(plan.contains(line), "{plan}");
    }
    assert_eq!(gateway.rows("old").await, json!([{ "n": 1 }]));
    assert_eq!(gateway.rows("doors").await[0], json!({ "door": "a", "note": "x" }));
    assert_eq!(gateway.rows("sys.errors").await, json!([]));

    assert_eq!(reload(&gateway, &[]).await.stdout, format!("Reloaded:\n{plan}"));
    assert_eq!(gateway.rows("doors").await[0], json!({ "door": "a", "note": "x", "floor": 1 }));
    assert_eq!(reload(&gateway, &["--plan"]).await.stdout, "A reload would change nothing.\n");

    edit(&gateway, RULES);
    let undone = Gateway::success(gateway.post("/v1/reload", "")).await;
    let mut changes = undone["changes"].as_array().unwrap().iter();
    let old = changes.find(|change| change["object"] == "the table `old`").unwrap();
    assert_eq!([&old["action"], &old["returned"]], [&json!("created"), &json!(1)]);
}

#[tokio::test]
async fn mistakes_are_shown_without_their_secrets_and_change_nothing() {
    let gateway = Gateway::start(RULES).await;
    std::fs::write(gateway.folder.path().join("url"), "ftp://me:hunter2@host").unwrap();
    let sink = "CREATE SINK out FROM doors USING";
    for (mistake, cause) in [
        (
            format!("{sink} mqtt WITH (topic = 't', user = 'me', password = 'hunter2', qso = 1)"),
            "`qso`",
        ),
        (format!("{sink} mqtt WITH (topic = 't' password = 'hunter2')"), "rules.sql:4"),
        (format!("{sink} http WITH (url = 'ftp://me:hunter2@host')"), "rules.sql:4"),
        (format!("{sink} http WITH (url = file('url'))"), "rules.sql:4"),
    ] {
        edit(&gateway, &format!("{EDITED} {mistake}"));
        for flags in [&["--plan"][..], &[]] {
            let refused = reload(&gateway, flags).await;
            refused.expect(1, &[cause, "the rules have an error"]);
            assert!(
                refused.stdout.is_empty() && !refused.stderr.contains("hunter2"),
                "{refused:?}"
            );
        }
    }
    edit(&gateway, "");
    reload(&gateway, &[]).await.expect(1, &["the old rules go on", "the rules are empty"]);
    assert_eq!(Gateway::answer(gateway.get("/v1/reload")).await.0, 409);
    assert_eq!(gateway.rows("old").await, json!([]));
}

#[tokio::test]
async fn a_plan_lists_a_new_secret_and_leaves_it_for_the_reload() {
    let rules = format!("{RULES} CREATE SINK out FROM old USING http WITH (url = file('url'))");
    let files = folder(&[("rules.sql", &rules), ("url", "http://127.0.0.1:1/a")]);
    let gateway = Gateway::resume(files, |command| command).await;
    std::fs::write(gateway.folder.path().join("url"), "http://127.0.0.1:1/b").unwrap();
    for flags in [&["--plan"][..], &[]] {
        let listed = reload(&gateway, flags).await.stdout;
        assert!(listed.ends_with(":\n  reconnected `out`: it has a new secret\n"), "{listed}");
    }
    assert_eq!(reload(&gateway, &[]).await.stdout, "Reloaded. Nothing has changed.\n");
}

#[tokio::test]
async fn a_plan_counts_the_rows_that_wait_for_a_sink() {
    let with_sink = |name: &str| {
        format!("{RULES} CREATE SINK {name} FROM old USING http WITH (url = 'http://127.0.0.1:1')")
    };
    let gateway = Gateway::start(&with_sink("out")).await;
    gateway.sql("INSERT INTO old VALUES (1), (2)").await;
    for (rules, line) in [
        (RULES.to_owned(), "removed the sink `out`, setting aside 2 rows"),
        (with_sink("out"), "created the sink `out`, bringing back 2 rows"),
        (with_sink("onward RENAMED FROM out"), "renamed the sink `onward`, keeping 2 rows"),
    ] {
        edit(&gateway, &rules);
        for flags in [&["--plan"][..], &[]] {
            let listed = reload(&gateway, flags).await.stdout;
            assert!(listed.contains(line), "{listed}");
        }
    }
}

#[tokio::test]
async fn even_a_plan_needs_admin() {
    let keys = folder(&[]);
    let mut tokens = Vec::new();
    for scope in ["read", "admin"] {
        let mut command = transom(&keys, &["token", "--tokens=tokens.toml", scope, scope]);
        tokens.push(format!("--token={}", Ended::of(&mut command).await.stdout.trim()));
    }
    let file = keys.path().join("tokens.toml");
    let gateway = Gateway::start_with(RULES, |run| run.arg("--tokens").arg(&file)).await;
    reload(&gateway, &[&tokens[0], "--plan"]).await.expect(1, &["the scope `admin`"]);
    reload(&gateway, &[&tokens[0]]).await.expect(1, &["the scope `admin`"]);
    reload(&gateway, &[&tokens[1]]).await.expect(0, &[]);
}
