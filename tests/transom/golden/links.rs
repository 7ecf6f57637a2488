//! Finds the relative links of a page that lead nowhere.

use std::fs;
use std::path::Path;

use regex::Regex;

use super::pages::code_blocks;

pub fn broken(page: &Path) -> Vec<String> {
    let (code, link) = (Regex::new("`[^`]*`").unwrap(), Regex::new(r"\]\(([^)\s]+)\)").unwrap());
    let text = prose(page).join("\n");
    let text = code.replace_all(&text, "");
    let targets = link.captures_iter(&text).map(|found| found[1].to_owned());
    let broken = targets.filter(|target| !target.contains(':') && !leads_somewhere(page, target));
    broken.map(|target| format!("{}: {target}", page.display())).collect()
}

fn leads_somewhere(page: &Path, target: &str) -> bool {
    let (file, fragment) = target.split_once('#').unwrap_or((target, ""));
    let path = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    let is_heading = |line: &String| line.starts_with('#') && anchor(line) == fragment;
    path.exists() && (fragment.is_empty() || prose(&path).iter().any(is_heading))
}

/// The lines outside code blocks.
fn prose(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let mut lines: Vec<_> = text.lines().collect();
    for (_, block) in code_blocks(&lines).into_iter().rev() {
        lines.drain(block.start - 1..=block.end);
    }
    lines.into_iter().map(str::to_owned).collect()
}

/// What GitHub calls a heading in a link.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|c| c.is_alphanumeric() || matches!(c, '-' | '_')).collect()
}
