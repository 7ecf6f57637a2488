//! The routes that the console and the shell add, and spreadsheets over HTTP.

use serde_json::json;

use crate::support::{Ended, Gateway, Lines};

const RULES: &str = "
    CREATE STREAM reading (room TEXT, celsius FLOAT);
    CREATE TABLE rooms (name TEXT PRIMARY KEY, area FLOAT, checked TIMESTAMP);
    CREATE QUERY warm AS SELECT room, max(celsius) FROM reading [ROWS 2] WHERE celsius > 0 GROUP BY room;";

#[tokio::test]
async fn a_plan_has_the_figures_of_each_step() {
    let gateway = Gateway::start(RULES).await;
    gateway.sql("INSERT INTO reading VALUES ('hall', 20), ('hall', -1)").await;
    let steps = Gateway::success(gateway.get("/v1/queries/WARM/plan")).await;
    let figures: Vec<_> = (steps.as_array().unwrap().iter())
        .map(|step| {
            let operator = step["title"].as_str().unwrap().split([' ', ':']).next().unwrap();
            json!([step["depth"], operator, step["rows"], step["state_bytes"] != 0])
        })
        .collect();
    let expected = json!([
        [0, "Aggregation", 1, true],
        [1, "Selection", 1, false],
        [2, "Window", 2, true],
        [3, "Table", 2, false]
    ]);
    assert_eq!(json!(figures), expected);
    assert_eq!(Gateway::answer(gateway.get("/v1/queries/rooms/plan")).await.0, 404);
}

#[tokio::test]
async fn each_request_is_told_that_the_file_will_win() {
    let gateway = Gateway::start(RULES).await;
    for column in ["floor", "wing"] {
        let request = gateway.post("/v1/sql", format!("ALTER TABLE rooms ADD {column} TEXT"));
        let answer = Gateway::success(request).await;
        assert!(answer.to_string().contains("will win at the next reload"), "{answer}");
    }
}

#[tokio::test]
async fn a_check_follows_definitions_and_carries_out_nothing() {
    let gateway = Gateway::start(RULES).await;
    let check = async |source: &'static str| {
        Gateway::success(gateway.post("/v1/check", source)).await["remarks"].take()
    };
    let draft = "DROP QUERY warm; CREATE QUERY é AS SELECT name FROM rooms; DELETE FROM rooms; SELECT nmae FROM é";
    let mut remarks = check(draft).await;
    assert!(remarks[0].to_string().contains("a rules file defines"), "{remarks}");
    let remark = remarks[1].take();
    assert_eq!(
        (&remark["severity"], &remark["start"], &remark["end"]),
        (&json!("error"), &json!(85), &json!(89))
    );
    assert_eq!(check("SELECT * FROM warm").await, json!([]));
    assert_eq!(check("SELECT * FROM é").await[0]["column"], 15);
    assert_eq!(
        check("CREATE SINK s FROM warm USING mqtt WITH (topik = 'a')").await[0]["column"],
        42
    );
}

#[tokio::test]
async fn a_live_query_lasts_as_long_as_its_reader() {
    let gateway = Gateway::start(RULES).await;
    let mut queries = gateway.watch("sys.queries").await;
    let mut count =
        Lines::of(gateway.post("/v1/live", "SELECT count(*) AS n FROM reading [ROWS 5]")).await;
    assert_eq!(count.row("+").await, json!({ "n": 0 }));
    gateway.sql("INSERT INTO reading VALUES ('hall', 20)").await;
    assert_eq!(count.find(|_| true).await, json!({ "n": 1 }));
    drop(count);
    while gateway.sql("SHOW QUERIES").await.as_array().unwrap().len() > 1 {
        queries.json().await;
    }
    for refused in ["DELETE FROM rooms", "SELECT 1; SELECT 2", "SELECT nothing"] {
        assert_eq!(Gateway::answer(gateway.post("/v1/live", refused)).await.0, 400);
    }
}

#[tokio::test]
async fn a_spreadsheet_s_export_goes_in_and_safe_csv_comes_out() {
    let gateway = Gateway::start(RULES).await;
    let export =
        &b"Rooms\r\nName;Floor;Area (m\xb2);Date;Time\r\n=caf\xe9;1;21,5;03/04/2025;9:15\r\n"[..];
    let (status, problem) = Gateway::answer(gateway.post("/v1/tables/rooms/rows", export)).await;
    assert_eq!((status, &problem["line"]), (400, &json!(3)));
    assert!(problem["detail"].as_str().unwrap().contains("`?dates=dmy`"), "{problem}");
    let answer = Gateway::success(gateway.post("/v1/tables/rooms/rows?dates=dmy", export)).await;
    assert_eq!(answer, json!({ "inserted": 1, "ignored": ["Floor"] }));

    let ended =
        Ended::of(&mut gateway.command(&["sql", "--format", "csv", "SELECT * FROM rooms"])).await;
    assert_eq!(ended.stdout, "name,area,checked\n'=café,21.5,2025-04-03T09:15:00Z\n");
}
