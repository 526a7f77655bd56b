//! The plugins' files import one another in one direction only.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src/plugins")
}

fn folders() -> Vec<String> {
    let folders =
        fs::read_dir(root()).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    folders
        .map(|path| path.file_name().unwrap().to_str().unwrap().to_owned())
        .filter(|it| it != "builtin")
        .collect()
}

/// Each module's source without its tests, by its path from `plugins`.
fn read_modules(module: Vec<String>, all: &mut BTreeMap<Vec<String>, String>) {
    let path = root().join(module.join("/"));
    let text =
        fs::read_to_string(path.with_extension("rs")).or_else(|_| fs::read_to_string(path.join("mod.rs")));
    let text = text.unwrap().split("tests {\n").next().unwrap().to_owned();
    for child in text
        .lines()
        .filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';'))
        .filter(|it| *it != "tests")
    {
        read_modules([&module[..], &[child.to_owned()]].concat(), all);
    }
    all.insert(module, text);
}

/// The modules that a module declares or names in a `use super::…`.
fn imports(module: &[String], all: &BTreeMap<Vec<String>, String>) -> BTreeSet<Vec<String>> {
    let mut found: BTreeSet<_> =
        all.keys().filter(|other| other.split_last().unwrap().1 == module).cloned().collect();
    for statement in all[module].split("\nuse ").skip(1).map(|rest| rest.split(';').next().unwrap()) {
        let levels_up = statement.matches("super::").count();
        let rest = statement.trim_start_matches("super::");
        for item in rest.strip_prefix('{').map_or(vec![rest], |list| list.split(',').collect()) {
            let mut target = module[..module.len() - levels_up].to_vec();
            target.extend(item.split("::").map(|name| name.trim_matches(['}', ' ', '\n']).to_owned()));
            while !target.is_empty() && !all.contains_key(&target) {
                target.pop();
            }
            found.extend((levels_up > 0).then_some(target));
        }
    }
    found
}

#[test]
fn no_files_of_a_plugin_import_each_other_in_a_circle() {
    let mut all = BTreeMap::new();
    folders().into_iter().for_each(|folder| read_modules(vec![folder], &mut all));
    // A subfolder counts as one module, since its files share what its `mod.rs` defines.
    let top = |module: &Vec<String>| module.iter().take(2).cloned().collect::<Vec<_>>();
    let mut left: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for module in all.keys() {
        let others =
            imports(module, &all).iter().map(top).filter(|it| *it != top(module)).collect::<Vec<_>>();
        left.entry(top(module)).or_default().extend(others);
    }
    assert!(left.len() > 50 && left.values().map(BTreeSet::len).sum::<usize>() > 200, "it finds too little");
    while let Some(leaf) =
        left.keys().find(|it| left[*it].iter().all(|other| !left.contains_key(other))).cloned()
    {
        left.remove(&leaf);
    }
    assert_eq!(left.keys().map(|module| module.join("/")).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn every_plugin_is_also_built_from_outside() {
    let outside = include_str!("../../tests/plugins_from_outside.rs");
    assert_eq!(folders().len(), 8);
    for folder in folders() {
        assert!(outside.contains(&format!("\"../src/plugins/{folder}\"")), "{folder}");
    }
}
