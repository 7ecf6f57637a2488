//! Man pages and completions.

use crate::support::{Ended, folder, transom};

#[tokio::test]
async fn each_command_has_a_page_that_names_variables_and_not_their_values() {
    let folder = folder(&[("file", "")]);
    let mut command = transom(&folder, &["man-pages", "man/man1"]);
    Ended::of(command.env("TRANSOM_DATA", "/of/the/builder")).await.expect(0, &[]);
    let page = |name| std::fs::read_to_string(folder.path().join("man/man1").join(name)).unwrap();
    assert!(page("transom.1").contains(r"transom\-replay(1)"));
    assert!(page("transom-sim-camera.1").contains(r"\-\-places"));
    assert!(page("transom-run.1").contains("TRANSOM_DATA"));
    assert!(!page("transom-run.1").contains("/of/the/builder"));

    let ended = Ended::of(&mut transom(&folder, &["man-pages", "file"])).await;
    ended.expect(1, &["cannot write to `file`"]);
}

#[tokio::test]
async fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let ended = Ended::of(&mut transom(".", &["completions", shell])).await;
        assert!(ended.stdout.contains("disk-budget"), "{ended:?}");
    }
}
