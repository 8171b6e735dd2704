//! The crate reads one way: a floor imports only from those before it, and no import leads in a circle.

use std::{collections::BTreeMap, fs, path::Path};

const FLOORS: [&str; 14] = [
    "base", "socket", "payment", "x402", "mpp", "store", "purchase", "books", "engine", "operator", "mcp",
    "http", "guard", "ledger",
];

/// The segments of a path, after `crate`.
type Module = Vec<String>;

/// Each module's code, without its comments and unit tests.
fn sources(folder: &Path, parent: &[String], found: &mut BTreeMap<Module, String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let module = if name == "mod" { parent.to_vec() } else { [parent, &[name.to_owned()]].concat() };
        if path.is_dir() {
            sources(&path, &module, found);
        } else if name != "lib" && !name.ends_with("tests") {
            let text = fs::read_to_string(&path).unwrap();
            let lines = text.lines().take_while(|line| *line != "mod tests {");
            found.insert(module, lines.filter(|line| !line.trim().starts_with("//")).collect());
        }
    }
}

/// The paths of a `use` tree: `a::{b, c}` has `a::b` and `a::c`.
fn paths(tree: &str) -> Vec<String> {
    let (mut open, mut paths) = (Vec::new(), Vec::new());
    for piece in format!("{tree},").split_inclusive(['{', '}', ',']) {
        match piece.split_at(piece.len() - 1) {
            (prefix, "{") => open.push(prefix.trim().to_owned()),
            (name, end) => {
                paths.extend((!name.trim().is_empty()).then(|| open.concat() + name.trim()));
                open.pop_if(|_| end == "}");
            }
        }
    }
    paths
}

/// The modules that each module imports from. An empty one is the crate's root.
fn imports() -> BTreeMap<Module, Vec<Module>> {
    let mut modules = BTreeMap::new();
    sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut modules);
    let resolve = |from: &Module, path: String| {
        let mut target = from.clone();
        for segment in path.split("::") {
            match segment {
                "crate" => target.clear(),
                "super" => _ = target.pop(),
                name => target.extend((name != "self").then(|| name.to_owned())),
            }
        }
        while !modules.contains_key(&target) && target.pop().is_some() {}
        target
    };
    let of_module = |(module, code): (&Module, &String)| {
        assert_eq!(code.matches("crate::").count(), code.matches("use crate::").count(), "in {module:?}");
        let trees = code.split("use ").filter_map(|rest| rest.split_once(';')).map(|(tree, _)| tree);
        let ours =
            trees.filter(|tree| ["crate::", "super::", "self::"].iter().any(|to| tree.starts_with(to)));
        (module.clone(), ours.flat_map(paths).map(|path| resolve(module, path)).collect())
    };
    modules.iter().map(of_module).collect()
}

#[test]
fn a_floor_imports_only_from_those_before_it() {
    let floor = |module: &Module| {
        let floor = FLOORS.iter().position(|floor| module.first().is_some_and(|first| first == floor));
        floor.unwrap_or_else(|| panic!("{module:?} is on no floor"))
    };
    for (module, imported) in imports() {
        for other in imported {
            assert!(floor(&other) <= floor(&module), "{module:?} imports from {other:?}");
        }
    }
}

#[test]
fn no_import_leads_in_a_circle() {
    let mut left = imports();
    assert!(left.values().flatten().count() > 100, "the imports were not found");
    while let Some(lowest) = left.keys().find(|at| left[*at].iter().all(|to| !left.contains_key(to))).cloned()
    {
        left.remove(&lowest);
    }
    assert!(left.is_empty(), "these are in a circle, or import from one: {:?}", left.keys());
}

#[test]
fn only_the_protocols_and_the_front_name_the_headers_and_fields_of_x402() {
    let mut modules = BTreeMap::new();
    sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut modules);
    let words = [
        "payment-signature",
        "payment-response",
        "payment-required",
        "x-payment",
        "payment-identifier",
        "x402/",
        "x402version",
        "isvalid",
        "paymentpayload",
        "errorreason",
        "payto",
        "\"accept",
        "\"success\"",
        "\"upto\"",
    ];
    for (module, code) in modules.iter().filter(|(module, _)| !["x402", "mpp", "http"].contains(&&*module[0]))
    {
        let code = code.to_lowercase();
        assert_eq!(words.iter().find(|word| code.contains(**word)), None, "in {module:?}");
    }
}
