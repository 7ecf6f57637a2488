//! Which module of the project's own source may use which.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

use crate::project::files;
use crate::support::project;

/// The modules of the library, from the bottom up. Each may use only those before it.
const CORE: &str = "sql expr catalog plan aql engine ddl campus";
const AROUND_IT: &str =
    "format store adapters rules replay gateway rule_tests http cli fuzz workbench";
/// The parts of the core that talk to other nodes, and so do I/O.
const NETWORKED: [&str; 3] = ["campus/bridge/transport", "campus/manager", "campus/nodes"];
/// The one use that goes upwards: statements place queries.
const UPWARD: (&str, &str) = ("ddl", "campus/placement");

/// The names in a path such as `a::b::C`.
type Names = Vec<String>;

/// The modules of one crate, without their tests, simulations and comments.
struct Crate(BTreeMap<Names, Module>);

struct Module {
    code: String,
    imports: Vec<Names>,
    /// The paths in its code that start with `crate` or `super`.
    mentions: Vec<Names>,
}

impl Crate {
    fn read(source: &Path) -> Self {
        let ignored = Regex::new(r"(?m)^\s*//.*|pub\(in [\w:]+\)").unwrap();
        let import = Regex::new(r"(?m)^\s*(?:pub\S* )?use ([^;]+);").unwrap();
        let mention = Regex::new(r"\b(?:crate|super)(?:::\w+)+").unwrap();
        let mut modules = BTreeMap::new();
        for file in files(source, "rs") {
            let place = file.strip_prefix(source).unwrap().with_extension("");
            let mut name: Names = place.iter().map(|it| it.to_str().unwrap().into()).collect();
            name.pop_if(|last| last == "mod" || last == "lib");
            if name == ["main"] || name.iter().any(|part| part == "tests" || part == "simulation") {
                continue;
            }
            let text = fs::read_to_string(&file).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let code = ignored.replace_all(code, "").into_owned();
            let imports = import.captures_iter(&code).flat_map(|it| flatten(&it[1])).collect();
            let mentions = mention.find_iter(&code).flat_map(|it| flatten(it.as_str())).collect();
            modules.insert(name, Module { code, imports, mentions });
        }
        Self(modules)
    }

    /// The module that defines what `path` names in `module`, unless it is another crate's.
    fn home(&self, module: &[String], path: &[String]) -> Option<Names> {
        let mut at = module.to_vec();
        for (depth, name) in path.iter().enumerate() {
            let child = [&at[..], std::slice::from_ref(name)].concat();
            match name.as_str() {
                "crate" => at.clear(),
                "super" => _ = at.pop(),
                "self" => {}
                _ if self.0.contains_key(&child) => at = child,
                _ if depth == 0 => return None,
                _ => {
                    let origin = self.0[&at].imports.iter().find(|it| it.last() == Some(name));
                    return origin.and_then(|origin| self.home(&at, origin)).or(Some(at));
                }
            }
        }
        Some(at)
    }

    /// Each parent, with a child and a sibling that the child, or anything in it, uses.
    fn uses(&self) -> BTreeSet<(String, String, String)> {
        let mut uses = BTreeSet::new();
        for (user, module) in &self.0 {
            let paths = module.imports.iter().chain(&module.mentions);
            for used in paths.filter_map(|path| self.home(user, path)) {
                if user.join("/").starts_with(UPWARD.0) && used.join("/").starts_with(UPWARD.1) {
                    continue;
                }
                if let Some(depth) = user.iter().zip(&used).position(|(a, b)| a != b) {
                    let parent = user[..depth].iter().map(|name| format!("/{name}")).collect();
                    uses.insert((parent, user[depth].clone(), used[depth].clone()));
                }
            }
        }
        uses
    }

    /// The uses that are part of a cycle.
    fn cycles(&self) -> Vec<(String, String, String)> {
        let uses = self.uses();
        let leads_back = |(parent, user, used): &&(String, String, String)| {
            let (mut seen, mut next) = (BTreeSet::new(), vec![used]);
            while let Some(from) = next.pop() {
                let onward = uses.iter().filter(|it| it.0 == *parent && it.1 == *from);
                next.extend(onward.map(|it| &it.2).filter(|to| seen.insert(*to)));
            }
            seen.contains(user)
        };
        uses.iter().filter(leads_back).cloned().collect()
    }
}

/// `a::{b, c::D as E}` is `a::b` and `a::c::D`.
fn flatten(tree: &str) -> Vec<Names> {
    let (mut paths, mut prefixes, mut path) = (Vec::new(), vec![Names::new()], Names::new());
    for piece in format!("{tree},").split_inclusive(['{', ',', '}']) {
        let (text, mark) = piece.split_at(piece.len() - 1);
        let names = text.split_whitespace().next().unwrap_or_default().split_terminator("::");
        path.clone_from(prefixes.last().unwrap());
        path.extend(names.map(String::from));
        if mark == "{" {
            prefixes.push(path.clone());
        } else if !text.trim().is_empty() {
            paths.push(path.clone());
        }
        if mark == "}" {
            prefixes.pop();
        }
    }
    paths
}

#[test]
fn the_core_has_no_io_clock_thread_or_chance() {
    let forbidden = Regex::new(
        r"tokio::|tracing::|getrandom|fastrand|std::(fs|net|thread|process|env|io)\b|(Instant|SystemTime|Timestamp|Zoned)::now|TimeZone::system|print(ln)?!",
    )
    .unwrap();
    for (name, module) in Crate::read(&project("src")).0 {
        let path = name.join("/");
        let is_core = name.first().is_some_and(|top| CORE.split(' ').any(|layer| layer == top));
        if is_core && !NETWORKED.iter().any(|part| path.starts_with(part)) {
            assert_eq!(forbidden.find(&module.code), None, "in {path}");
        }
    }
}

#[test]
fn each_layer_knows_only_those_below_it() {
    let height = |name: &str| {
        let height = CORE.split(' ').chain(AROUND_IT.split(' ')).position(|layer| layer == name);
        height.unwrap_or_else(|| panic!("`{name}` has no place among the layers"))
    };
    for (parent, user, used) in Crate::read(&project("src")).uses() {
        assert!(!parent.is_empty() || height(&used) < height(&user), "`{user}` uses `{used}`");
    }
}

#[test]
fn siblings_form_no_cycle() {
    let adapters = fs::read_dir(project("adapters")).unwrap();
    let adapters = adapters.map(|it| format!("adapters/{}/src", it.unwrap().file_name().display()));
    let mut strays = Vec::new();
    for source in adapters.chain(["src".into(), "devices/src".into()]) {
        for (parent, user, used) in Crate::read(&project(&source)).cycles() {
            strays.push(format!("in {source}{parent}, `{user}` uses `{used}`, which leads back"));
        }
    }
    assert!(strays.is_empty(), "{strays:#?}");
}

#[test]
fn a_cycle_is_seen_through_braces_and_re_exports() {
    let source = tempfile::tempdir().unwrap();
    for (file, code) in [
        ("lib.rs", "pub use b::B;"),
        ("a.rs", "use crate::{\n    c::{self, C as D},\n    B,\n};"),
        ("b.rs", "fn f() { super::a::g() }"),
        ("c.rs", "// Not crate::a.\nuse std::a;"),
    ] {
        fs::write(source.path().join(file), code).unwrap();
    }
    let uses = |user: &str, used: &str| (String::new(), user.to_owned(), used.to_owned());
    let found = Crate::read(source.path());
    assert_eq!(found.uses(), [uses("a", "b"), uses("a", "c"), uses("b", "a")].into());
    assert_eq!(found.cycles(), [uses("a", "b"), uses("b", "a")]);
}
