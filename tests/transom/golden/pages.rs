//! Runs the examples of a Markdown page. `tests/golden/README.md` says how they are written.

use std::fs;
use std::ops::Range;
use std::path::Path;

use super::{run_tests, wants_update};
use crate::support::folder;

/// Each fenced block's language and lines.
pub fn code_blocks<'a>(lines: &[&'a str]) -> Vec<(&'a str, Range<usize>)> {
    let fences = lines.iter().enumerate().filter(|(_, line)| line.starts_with("```"));
    let fences: Vec<_> = fences.collect();
    let (pairs, odd) = fences.as_chunks();
    assert!(odd.is_empty(), "a code block is not closed");
    pairs.iter().map(|[(open, fence), (close, _)]| (&fence[3..], open + 1..*close)).collect()
}

/// Says how many examples there were.
pub async fn run(page: &Path) -> usize {
    let text = fs::read_to_string(page).unwrap();
    let lines: Vec<_> = text.lines().collect();
    let (mut shared, mut own) = (String::new(), None);
    let (mut files, mut scripts) = (Vec::new(), Vec::new());
    for (language, block) in code_blocks(&lines) {
        let content = lines[block.clone()].join("\n") + "\n";
        if language == "sql" {
            shared.extend(own.replace(content));
        } else if language == "test" {
            let place = format!("{}-line-{}", page.file_stem().unwrap().display(), block.start);
            files.push((
                format!("{place}/rules.sql"),
                shared.clone() + &own.take().unwrap_or_default(),
            ));
            files.push((format!("{place}/example.test"), content));
            scripts.push((format!("{place}/example.test"), block));
        }
    }
    if scripts.is_empty() {
        return 0;
    }
    assert_eq!(own, None, "nothing runs the last `sql` block of {}", page.display());

    let files: Vec<_> = files.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
    let folder = folder(&files);
    run_tests(folder.path()).await;
    if wants_update() {
        let mut lines: Vec<_> = lines.into_iter().map(str::to_owned).collect();
        for (script, block) in scripts.iter().rev() {
            let updated = fs::read_to_string(folder.path().join(script)).unwrap();
            lines.splice(block.clone(), updated.lines().map(str::to_owned));
        }
        fs::write(page, lines.join("\n") + "\n").unwrap();
    }
    scripts.len()
}
