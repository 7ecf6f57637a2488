//! The data folder: full, shared, backed up, and from an earlier version.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::json;
use tokio::process::Command;

use crate::support::{Device, Ended, Gateway, folder, project, transom, until};

const NOTES: &str = "CREATE TABLE notes (n INTEGER PRIMARY KEY, body TEXT);";

fn in_data(command: &mut Command) -> &mut Command {
    command.args(["--data", "data"])
}

fn copy_files(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy_files(&entry.path(), &to.join(entry.file_name())),
            false => _ = fs::copy(entry.path(), to.join(entry.file_name())).unwrap(),
        }
    }
}

async fn post_note(gateway: &Gateway, n: u64) -> (u16, String) {
    post_to(gateway, "notes", n).await
}

/// Posts a row that does not compress, and gives the status and any problem's detail.
async fn post_to(gateway: &Gateway, table: &str, n: u64) -> (u16, String) {
    let mut random = fastrand::Rng::with_seed(n);
    let body: String = (0..100_000).map(|_| random.alphanumeric()).collect();
    let row = json!({ "n": n, "body": body });
    let post = gateway.post(&format!("/v1/tables/{table}/rows"), row.to_string());
    let (status, answer) = Gateway::answer(post).await;
    (status, answer["detail"].as_str().unwrap_or_default().to_owned())
}

/// Runs `command` with a small tmpfs as `data`, in a mount namespace of its own.
fn on_small_disk(command: &Command) -> Command {
    let (inner, mut outer) = (command.as_std(), Command::new("unshare"));
    let script = "mkdir data && mount -t tmpfs -o size=16m tmpfs data && exec \"$@\"";
    outer.args(["--mount", "--map-root-user", "sh", "-c", script, "sh"]);
    outer
        .arg(inner.get_program())
        .args(inner.get_args())
        .current_dir(inner.get_current_dir().unwrap());
    for (name, value) in inner.get_envs() {
        match value {
            Some(value) => outer.env(name, value),
            None => outer.env_remove(name),
        };
    }
    let pipe = std::process::Stdio::piped;
    outer.stdin(pipe()).stdout(pipe()).stderr(pipe()).kill_on_drop(true);
    outer
}

/// A gateway whose data folder is a small disk, and the way to that folder.
async fn start_on_small_disk(rules: &str) -> Option<(Gateway, PathBuf)> {
    let scratch = folder(&[]);
    let trial = on_small_disk(Command::new("true").current_dir(&scratch)).output().await;
    if !trial.is_ok_and(|output| output.status.success()) {
        eprintln!("skipped: this system allows no mount namespace");
        return None;
    }
    let gateway = Gateway::start_with(rules, |command| {
        *command = on_small_disk(in_data(command));
        command
    })
    .await;
    let data = Path::new("/proc").join(gateway.process.id().to_string()).join("cwd/data");
    Some((gateway, data))
}

/// Takes all the free room, as a runaway log would.
fn fill(data: &Path) {
    let mut filler =
        fs::File::options().create(true).append(true).open(data.join("filler")).unwrap();
    while filler.write_all(&[1; 1 << 16]).is_ok() {}
}

async fn press(gateway: &Gateway, n: i64) -> u16 {
    let post = gateway.post("/v1/tables/presses/rows", json!({ "n": n }).to_string());
    Gateway::answer(post).await.0
}

async fn until_reported(gateway: &Gateway, pattern: &str) {
    let select = format!("SELECT message FROM sys.errors WHERE message LIKE '%{pattern}%'");
    until(pattern, async || gateway.sql(&select).await != json!([])).await;
}

#[tokio::test]
async fn actions_go_on_through_a_full_disk_and_the_gateway_recovers_when_room_returns() {
    let (bell, siren, hook) = (Device::start().await, Device::start().await, Device::start().await);
    let names = [("bell", "siren"), ("hall", "roof"), ("rung", "wailed")];
    let as_siren = names.iter().fold(siren.as_bell(), |sql, (old, new)| sql.replace(old, new));
    let rules = format!(
        "{NOTES} CREATE STREAM presses (n INTEGER); {} {}
         CREATE STREAM log (n INTEGER, body TEXT) WITH (retain = '1 day');
         CREATE SINK hook FROM presses USING http WITH (url = '{}')",
        bell.as_bell(),
        as_siren.replace("1 MINUTE", "1 MINUTE AT LEAST ONCE"),
        hook.url
    );
    let Some((gateway, data)) = start_on_small_disk(&rules).await else { return };
    assert_eq!(post_note(&gateway, 1).await.0, 200);
    let edit = "CREATE TABLE t (a INTEGER, b INTEGER); INSERT INTO t VALUES (1, 2);
                ALTER TABLE t DROP COLUMN b";
    gateway.sql(edit).await;

    for n in 1..=50 {
        fill(&data);
        assert_eq!(press(&gateway, n).await, 200, "the reserve takes it");
        bell.until(n).await;
    }
    let (status, detail) = post_note(&gateway, 2).await;
    assert!(status == 503 && detail.contains("the disk is full"), "{status}: {detail}");
    assert_eq!(Gateway::answer(gateway.get("/healthz")).await.0, 503);
    until_reported(&gateway, "`t` had set aside are deleted: 1").await;

    let mut logged = 0;
    while post_to(&gateway, "log", logged).await.0 == 200 {
        logged += 1;
    }
    // Emptying its log gives the gateway a little room, which one row may fit in.
    for more in 1..=10 {
        post_to(&gateway, "log", logged + more).await;
    }
    assert_eq!(press(&gateway, 51).await, 507);
    tokio::join!(siren.until(51), hook.until(51));
    let failed = "SELECT input FROM sys.calls WHERE outcome = 'failed' AND error LIKE '%not sent%'";
    until("the bell to fail", async || {
        gateway.sql(failed).await == json!([{ "input": { "n": 51 } }])
    })
    .await;

    fs::remove_file(data.join("filler")).unwrap();
    until_reported(&gateway, "the disk takes writes again").await;
    until("recovery", async || post_note(&gateway, 3).await.0 == 200).await;
    assert_eq!(press(&gateway, 52).await, 200);
    assert_eq!(bell.until(52).await, Vec::from_iter((1..=50).chain([52])));
    until("the bell", async || gateway.rows("rung").await.to_string().contains("52")).await;
    gateway.sql("CREATE TABLE all_is_written (n INTEGER)").await;
    assert_eq!(fs::metadata(data.join("reserve")).unwrap().len(), 1 << 20);

    let after = folder(&[("rules.sql", &rules)]);
    copy_files(&data, &after.path().join("data"));
    let gateway = Gateway::resume(after, in_data).await;
    assert_eq!(
        gateway.sql("SELECT n FROM notes ORDER BY n").await,
        json!([{ "n": 1 }, { "n": 3 }])
    );
    assert_eq!(gateway.sql("SELECT count(*) AS n FROM log").await, json!([{ "n": logged + 11 }]));
}

#[tokio::test]
async fn backlogs_and_photos_do_not_fill_a_disk_that_is_smaller_than_the_budget() {
    let (bell, away) = (Device::start().await, Device::start().await);
    away.is_up.send_replace(false);
    let rules = format!(
        "CREATE STREAM presses (n INTEGER); {}
         CREATE STREAM log (n INTEGER, body TEXT); CREATE SINK out FROM log USING http WITH (url = '{}');
         CREATE STREAM shots (n INTEGER, body BLOB) WITH (retain = '1 day')",
        bell.as_bell(),
        away.url
    );
    let Some((gateway, _)) = start_on_small_disk(&rules).await else { return };
    let mut is_refused = false;
    for n in 0..100 {
        assert_eq!(post_to(&gateway, "log", n).await.0, 200);
        let (status, detail) = post_to(&gateway, "shots", n).await;
        assert!(status == 200 || detail.contains("cannot store a photo"), "{status}: {detail}");
        is_refused |= status == 507;
    }
    assert!(is_refused);
    assert_eq!(press(&gateway, 1).await, 200);
    bell.until(1).await;
    assert_eq!(Gateway::answer(gateway.get("/healthz")).await.0, 200);
}

#[tokio::test]
async fn rows_that_were_set_aside_give_way_at_the_budget() {
    let gateway =
        Gateway::start_with(NOTES, |command| command.args(["--disk-budget", "4MB"])).await;
    gateway.sql("CREATE TABLE old (n INTEGER, body TEXT)").await;
    for n in 0..6 {
        assert_eq!(post_to(&gateway, "old", n).await.0, 200);
    }
    gateway.sql("ALTER TABLE old DROP COLUMN body").await;
    for n in 0..6 {
        until("room", async || post_note(&gateway, n).await.0 == 200).await;
    }
    until_reported(&gateway, "`old` had set aside are deleted: 6").await;
}

#[tokio::test]
async fn at_its_budget_the_gateway_takes_deletions_and_then_goes_on() {
    let gateway =
        Gateway::start_with(NOTES, |command| command.args(["--disk-budget", "4MB"])).await;
    let mut n = 0;
    while post_note(&gateway, n).await.0 == 200 {
        n += 1;
    }
    assert!((5..=10).contains(&n), "a quarter of the budget holds {n} notes");
    let (status, detail) = post_note(&gateway, 99).await;
    assert!(status == 503 && detail.contains("--disk-budget"), "{status}: {detail}");
    Gateway::answer(gateway.post("/v1/sql", "DELETE FROM notes WHERE n > 0")).await;
    until("room", async || post_note(&gateway, 99).await.0 == 200).await;
    let notes = gateway.restart("KILL").await.sql("SELECT n FROM notes ORDER BY n").await;
    assert_eq!(notes, json!([{ "n": 0 }, { "n": 99 }]));
}

#[tokio::test]
async fn two_gateways_cannot_share_a_folder() {
    let gateway = Gateway::start_with(NOTES, in_data).await;
    let mut second = gateway.command(&["run", "rules.sql", "--listen", "127.0.0.1:0"]);
    Ended::of(in_data(&mut second)).await.expect(1, &["another gateway is using `data`"]);
}

const ALBUM: &str = "CREATE TABLE album (n INTEGER PRIMARY KEY, photo BLOB)";

/// Gives the route to the photo.
async fn add_photo(gateway: &Gateway, n: i64) -> String {
    gateway.insert("album", json!({ "n": n, "photo": n.to_string().repeat(9000) })).await;
    let rows = gateway.sql(&format!("SELECT photo FROM album WHERE n = {n}")).await;
    format!("/v1/blobs/{}", rows[0]["photo"]["sha256"].as_str().unwrap())
}

async fn size_of(gateway: &Gateway, route: &str) -> Option<usize> {
    let response = gateway.get(route).send().await.unwrap().error_for_status().ok()?;
    Some(response.bytes().await.unwrap().len())
}

#[tokio::test]
async fn a_backup_of_a_running_gateway_can_be_run() {
    let gateway = Gateway::start_with(ALBUM, in_data).await;
    let photo = add_photo(&gateway, 1).await;
    let backup = |target| gateway.command(&["backup", target, "--data", "data"]);
    Ended::of(&mut backup("copies/monday")).await.expect(0, &[]);
    Ended::of(&mut backup("copies/monday")).await.expect(1, &["`copies/monday` exists"]);
    let mut astray = gateway.command(&["backup", "other", "--data", "copies"]);
    Ended::of(&mut astray).await.expect(1, &["there is no gateway's data in `copies`"]);
    add_photo(&gateway, 2).await;

    let folder = gateway.end("KILL").await;
    let gateway =
        Gateway::resume(folder, |command| command.args(["--data", "copies/monday"])).await;
    assert_eq!(gateway.sql("SELECT n FROM album").await, json!([{ "n": 1 }]));
    assert_eq!(size_of(&gateway, &photo).await, Some(9000));
}

#[tokio::test]
async fn a_backup_finds_the_data_folder_by_the_gateway_s_settings() {
    let gateway = Gateway::start_with(ALBUM, in_data).await;
    let folder = gateway.end("TERM").await;
    let backup = |flags: &[&str]| transom(&folder, &[&["backup", "copy"], flags].concat());
    Ended::of(&mut backup(&[])).await.expect(2, &["name the data folder with --data"]);
    fs::write(folder.path().join("site.toml"), "data = 'data'").unwrap();
    Ended::of(&mut backup(&["--config", "site.toml"])).await.expect(0, &[]);
    assert!(folder.path().join("copy/transom.db").exists());
}

#[tokio::test]
async fn a_photo_is_collected_once_no_row_has_it_and_its_time_has_passed() {
    let gateway = Gateway::start(ALBUM).await;
    let (kept, dropped) = (add_photo(&gateway, 1).await, add_photo(&gateway, 2).await);
    gateway.sql("DELETE FROM album WHERE n = 2").await;
    assert_eq!(size_of(&gateway, &dropped).await, Some(9000));
    let folder = gateway.end("KILL").await;
    let gateway = Gateway::resume(folder, |command| command.args(["--keep-photos", "1ms"])).await;
    until("collection", async || size_of(&gateway, &dropped).await.is_none()).await;
    assert_eq!(size_of(&gateway, &kept).await, Some(9000));
}

#[tokio::test]
async fn the_binary_opens_a_folder_of_the_first_format() {
    let fixture = folder(&[]);
    copy_files(&project("tests/fixtures/format-1"), fixture.path());
    let away = Device::start().await;
    away.is_up.send_replace(false);
    let gateway = Gateway::resume(fixture, |run| in_data(run).env("DEVICE_URL", &away.url)).await;
    assert_eq!(gateway.rows("requested").await, json!([{ "sum": 6600 }]));
    let photos = gateway.sql("SELECT photo FROM album WHERE length(photo) > 9").await;
    let route = format!("/v1/blobs/{}", photos[0]["photo"]["sha256"].as_str().unwrap());
    assert_eq!(size_of(&gateway, &route).await, Some(5700));
}
