//! A reload changes only what has changed, or nothing.

use std::sync::Arc;
use std::time::Duration;

use expect_test::expect;
use transom_sdk::Zone;

use super::rig::{Rig, millis};
use crate::ddl::{Instance, Rules};
use crate::engine::Output;
use crate::sql;

impl Rig {
    /// Loads `rules` in the open instant, and says what that changed or why it did not.
    pub(super) fn reload(&mut self, rules: &str) -> String {
        let rules = Rules::new(sql::parse(rules).unwrap(), self.instance.engine.zone());
        match rules.and_then(|rules| Ok((self.instance.plan_reload(&rules)?, rules))) {
            Ok((reload, rules)) => {
                let mut expected = self.instance.preview_reload(&rules, &reload).unwrap();
                expected.iter_mut().for_each(|outcome| outcome.firing = 0);
                let outcomes = self.instance.apply_reload(&rules, reload);
                assert_eq!(outcomes, expected, "the preview differs");
                outcomes.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")
            }
            Err(error) => format!("refused: {}", error.diagnostic.message),
        }
    }

    pub(super) fn shown(&mut self, table: &str) -> String {
        let show = |row: &crate::engine::Row| {
            row.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
        };
        self.rows(table).iter().map(show).collect::<Vec<_>>().join(", ")
    }
}

const BASE: &str =
    "CREATE STREAM s (v INTEGER); CREATE QUERY total AS SELECT sum(v) FROM s [RANGE 1 HOUR];";

#[test]
fn editing_one_query_leaves_the_state_of_another() {
    let mut rig = Rig::new();
    rig.reload(&format!(
        "{BASE} CREATE QUERY top AS SELECT max(v) FROM s [RANGE 1 HOUR]; CREATE TABLE t (x TEXT)"
    ));
    rig.insert("s", &[5.into()]);
    rig.insert("t", &["kept?".into()]);
    rig.move_to(millis(1));
    let edited =
        format!("{BASE} -- longer\n CREATE QUERY top AS SELECT max(v) FROM s [RANGE 2 HOURS]");
    expect![[r#"
        removed the table `t`, setting aside 1 row for 30 days
        replaced the query `top`, keeping 2 rows, refilling 1 window"#]]
    .assert_eq(&rig.reload(&edited));
    assert_eq!([rig.shown("total"), rig.shown("top")], ["5", "5"]);
    assert_eq!(rig.reload(&edited.to_lowercase().replace("-- longer", "")), "");
}

#[test]
fn a_mistake_anywhere_changes_nothing() {
    let mut rig = Rig::new();
    rig.reload(BASE);
    rig.insert("s", &[5.into()]);
    rig.move_to(millis(1));
    let refusal =
        rig.reload("CREATE TABLE t (k INTEGER PRIMARY KEY); INSERT INTO t VALUES (1), (1)");
    assert_eq!(refusal, "refused: `t`: there is already a row with the key k = 1");
    assert_eq!(rig.shown("total"), "5");
    assert!(rig.instance.catalog().relation("t").is_none());
}

#[test]
fn a_filled_table_follows_its_file_by_the_smallest_change() {
    let rules =
        |rows| format!("CREATE TABLE t (k INTEGER); {rows}; CREATE QUERY q AS SELECT k FROM t");
    let mut rig = Rig::new();
    rig.reload(&rules("INSERT INTO t VALUES (1), (2)"));
    rig.move_to(millis(1));
    rig.reload(&rules("INSERT INTO t VALUES (2); INSERT INTO t VALUES (3)"));
    let [Output::Changes { changes, .. }] = &rig.move_to(millis(2))[..] else {
        panic!("expected one change")
    };
    assert_eq!(*changes, [([1.into()].into(), -1), ([3.into()].into(), 1)]);
    assert!(rig.try_run("DELETE FROM t").is_err());
    rig.reload(&rules(""));
    assert_eq!(rig.shown("q"), "");
    rig.run("INSERT INTO t VALUES (4)");
}

#[test]
fn a_seed_is_sown_once() {
    let rules = "CREATE TABLE mode (zone TEXT PRIMARY KEY, armed BOOLEAN);
                 INSERT INTO mode VALUES ('east', false), ('west', false) ON CONFLICT DO NOTHING";
    let mut rig = Rig::new();
    rig.reload(rules);
    rig.run("UPDATE mode SET armed = true; DELETE FROM mode WHERE zone = 'west'");
    rig.move_to(millis(1));
    assert_eq!(rig.reload(rules), "");
    assert_eq!(rig.shown("mode"), "east true");
}

#[test]
fn what_a_request_built_is_made_again_or_disabled() {
    let mut rig = Rig::new();
    rig.reload("CREATE TABLE t (a INTEGER)");
    rig.run("CREATE QUERY mine AS SELECT a FROM t");
    rig.move_to(millis(1));
    expect![[r#"
        disabled the query `mine`: there is no table, stream or query called `t`
        removed the table `t`"#]]
    .assert_eq(&rig.reload(""));
    expect!["created the table `t`"].assert_eq(&rig.reload("CREATE TABLE t (b INTEGER)"));
    rig.reload("CREATE TABLE t (b TEXT, a INTEGER); INSERT INTO t VALUES ('x', 7)");
    assert_eq!(rig.shown("mine"), "7");
}

#[test]
fn an_admission_that_leaves_the_file_is_withdrawn() {
    let rules = "CREATE SERVICE INTERFACE i { FUNCTION f() : (x INTEGER) };
                 CREATE DISCOVERY d IMPLEMENTS i USING coap;";
    let mut rig = Rig::new();
    rig.reload(&format!("{rules} ADMIT SERVICE lobby"));
    rig.find("lobby");
    assert!(rig.shown("sys.services").starts_with("lobby i present"));
    rig.reload(rules);
    assert!(rig.shown("sys.services").starts_with("lobby i waiting"));
}

#[test]
fn a_query_that_has_failed_starts_afresh() {
    let rules = "CREATE STREAM s (v INTEGER);
                 CREATE QUERY q WITH (max_state = '1 kB') AS SELECT median(v) FROM s [RANGE 1 HOUR]";
    let mut rig = Rig::new();
    rig.reload(rules);
    (0..1000).for_each(|v| rig.insert("s", &[v.into()]));
    assert!(rig.shown("sys.queries").starts_with("q failed"));
    assert!(rig.reload(rules).starts_with("replaced the query `q`"));
    rig.insert("s", &[7.into()]);
    assert!(rig.shown("sys.queries").starts_with("q running"));
}

#[test]
fn a_system_table_that_an_earlier_version_defined_otherwise_is_renewed_with_its_readers() {
    let rules = "CREATE QUERY q AS SELECT max(message) FROM sys.errors [ROWS 1]";
    let mut rig = Rig::new();
    rig.reload(rules);
    rig.move_to(millis(1));
    rig.instance.engine.commit();
    let mut saved = rig.instance.save();
    let mut tables = saved.engine.tables.iter_mut().map(|table| &mut table.definition.schema);
    Arc::make_mut(tables.find(|it| it.name.as_str() == "sys.errors").unwrap()).columns.remove(0);
    let replanned = saved.replan(&Zone::UTC);
    rig.instance = Instance::restore(saved, replanned, true);
    rig.instance.restart(millis(2), Duration::ZERO, Zone::UTC);
    expect![[r#"
        replaced the stream `sys.errors`
        replaced the query `q`, keeping 1 row"#]]
    .assert_eq(&rig.reload(rules));
    rig.move_to(millis(3));
    rig.instance.engine.tables.report("somewhere".into(), "heard".to_owned());
    assert_eq!(rig.shown("q"), "heard");
}

#[test]
fn a_table_keeps_its_rows_when_its_columns_or_its_key_change() {
    let rules = |columns: &str| {
        format!(
            "CREATE TABLE keypad ({columns});
             INSERT INTO keypad (id, mode) VALUES (1, 'off') ON CONFLICT DO NOTHING;
             CREATE QUERY armed AS SELECT id FROM keypad WHERE mode = 'on'"
        )
    };
    let mut rig = Rig::new();
    rig.reload(&rules("id INTEGER PRIMARY KEY, mode TEXT, note TEXT"));
    rig.insert("keypad", &[1.into(), "on".into(), "at dusk".into()]);
    rig.move_to(millis(1));
    let changes = rig.reload(&rules("delay INTEGER DEFAULT 30, mode TEXT, id INTEGER PRIMARY KEY"));
    assert!(changes.contains("`keypad`, keeping 1 row"), "{changes}");
    rig.move_to(millis(2));
    assert_eq!([rig.shown("keypad"), rig.shown("armed")], ["30 on 1", "1"]);

    let changes = rig.reload(&rules("id INTEGER, mode TEXT PRIMARY KEY"));
    assert!(changes.contains("`keypad`, keeping 1 row"), "{changes}");
    rig.move_to(millis(3));
    assert_eq!([rig.shown("keypad"), rig.shown("armed")], ["1 on", "1"]);
}

#[test]
fn a_key_of_timestamps_that_becomes_one_of_dates_keeps_its_rows() {
    let mut rig = Rig::new();
    rig.reload("CREATE TABLE holidays (day TIMESTAMP PRIMARY KEY)");
    rig.insert("holidays", &["2030-05-01".into()]);
    rig.move_to(millis(1));
    rig.reload("CREATE TABLE holidays (day DATE PRIMARY KEY)");
    rig.move_to(millis(2));
    assert_eq!(rig.shown("holidays"), "2030-05-01");
}

#[test]
fn an_edit_of_an_admission_lets_in_no_other_device() {
    let rules = |attributes| {
        format!(
            "CREATE SERVICE INTERFACE i {{ ACTION go() : (ok BOOLEAN) }};
             CREATE DISCOVERY d IMPLEMENTS i USING coap;
             ADMIT SERVICE cam {attributes}"
        )
    };
    // Each has an address, an identity and a rival.
    let by_identity = [("A", Some("eye"), None), ("B", Some("laptop"), None)];
    let by_address = [("A", None, Some("B")), ("B", None, None)];
    for sightings in [by_identity, by_address] {
        let mut rig = Rig::new();
        rig.reload(&rules(""));
        for (address, identity, rival) in sightings {
            let found = crate::engine::Input::ServiceFound {
                name: "cam".into(),
                interface: "i".into(),
                discovery: Some("d".into()),
                address: address.into(),
                attributes: Vec::new(),
                rival: rival.map(Into::into),
                identity: identity.map(Into::into),
            };
            rig.instance.engine.handle(found).unwrap();
        }
        let is_trusted =
            |rig: &Rig| rig.instance.engine.services().get("cam").unwrap().is_trusted();
        rig.reload(&rules("ATTRIBUTES (floor = 2)"));
        assert!(!is_trusted(&rig));
        rig.run("ADMIT SERVICE cam");
        assert!(is_trusted(&rig));
    }
}
