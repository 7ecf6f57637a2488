//! The golden scripts, the cookbook and the manual's examples, all run by `transom test`.

mod links;
mod pages;

use std::path::{Path, PathBuf};

use expect_test::expect_file;

use crate::support::{Ended, project, transom};

fn wants_update() -> bool {
    std::env::var_os("UPDATE_EXPECT").is_some()
}

/// Asserts that the scripts under `folder` pass, and that their rules draw no warning.
async fn run_tests(folder: &Path) {
    let args = if wants_update() { &["test", "--update"][..] } else { &["test"] };
    let Ended { status, stdout, stderr } = Ended::of(&mut transom(folder, args)).await;
    let faults: Vec<_> = stdout.lines().filter(|line| !line.starts_with("ok ")).collect();
    assert!(status == Some(0) && stderr.is_empty(), "{}\n{stderr}", faults.join("\n"));
}

/// The Markdown files in and below `folder`.
fn pages_under(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let below = paths.flat_map(|path| if path.is_dir() { pages_under(&path) } else { vec![path] });
    below.filter(|path| path.extension().is_some_and(|found| found == "md")).collect()
}

fn manual() -> Vec<PathBuf> {
    let pages = ["docs", "examples"].into_iter().flat_map(|folder| pages_under(&project(folder)));
    pages.chain(["README.md", "fuzz/README.md", "tests/golden/README.md"].map(project)).collect()
}

#[tokio::test]
async fn the_golden_scripts_pass() {
    run_tests(&project("tests/golden")).await;
}

#[tokio::test]
async fn the_cookbook_passes() {
    run_tests(&project("examples")).await;
}

#[tokio::test]
async fn each_mistake_has_its_place_and_its_cure() {
    let folder = project("tests/golden/rules");
    let ended = Ended::of(&mut transom(&folder, &["check", "mistakes.sql"])).await;
    assert_eq!(ended.status, Some(1));
    let trimmed: String = ended.stderr.lines().flat_map(|line| [line.trim_end(), "\n"]).collect();
    expect_file![folder.join("mistakes.txt")].assert_eq(&trimmed);
}

#[tokio::test]
async fn the_manuals_examples_are_true() {
    let mut examples = 0;
    for page in manual() {
        examples += pages::run(&page).await;
    }
    assert!(examples > 0);
}

#[test]
fn the_manuals_links_lead_somewhere() {
    let broken: Vec<_> = manual().iter().flat_map(|page| links::broken(page)).collect();
    assert!(broken.is_empty(), "{broken:#?}");
}
