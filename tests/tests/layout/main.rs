//! Imports point down: from crate to crate, from room to room, and never in a circle of files.

mod docs;
mod imports;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use imports::{Crate, Module};

/// Each crate with its rooms, which are its top-level modules. Both go from the lowest to the highest.
const LAYOUT: [(&str, &str); 6] = [
    (
        "proto",
        "macros time id quoting error limits list codec store address claim budget github forge agents alerts config records transfer \
         git files moving landing work calls hosting link",
    ),
    (
        "relay",
        "prelude support variables file_names os chunks versioned damage checked home config environments spool wire \
         client team outbox logind watchdog keepalive dashboard http forge git confinement process agents keeper launch daemon \
         attach command",
    ),
    (
        "host/core",
        "kv model tables context prelude records auth calls mail work transfer workers scheduler landing summary github pulls alerts admin \
         verbs runtime",
    ),
    ("host/store", "store mark memory paced embedded postgres"),
    ("host", "engine dial links github alerts backup hosting serve"),
    ("cli", "os client output command args attach daemon verb prelude dashboard mcp demo commands registry"),
];

/// All that the core may depend on. None of these has a runtime, a socket, a file or a clock.
const PURE: &str =
    "towline-proto hex humantime percent-encoding pulldown-cmark serde serde_json sha2 strsim toml tracing";
const IMPURE_STD: &str = "env fs io::stdin io::stdout io::stderr net::Tcp net::Udp net::ToSocketAddrs os process thread \
                          time::Instant time::SystemTime::now";

fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name)
}

fn read(name: &str) -> Crate {
    Crate::read(&|file| std::fs::read_to_string(folder(name).join("src").join(file)).ok())
}

fn manifest(name: &str) -> toml::Table {
    std::fs::read_to_string(folder(name).join("Cargo.toml")).unwrap().parse().unwrap()
}

fn faults(source: &Crate, rooms: &str) -> Vec<String> {
    let rooms = Vec::from_iter(rooms.split_whitespace());
    if source.rooms() != BTreeSet::from_iter(rooms.iter().copied()) {
        return vec![format!("its rooms are {:?}; give each a place in LAYOUT", source.rooms())];
    }
    // The crate's root is above every room.
    let level = |module: &Module| {
        module.first().map_or(Some(rooms.len()), |room| rooms.iter().position(|it| it == room))
    };
    let (imports, mut faults) = (source.imports(), Vec::new());
    for (from, used) in &imports {
        let above = used.iter().filter(|to| level(to) > level(from));
        faults.extend(
            above.map(|to| format!("{} imports {}, which is above it", from.join("/"), to.join("/"))),
        );
    }
    for (from, method, definers) in source.calls_of_added_methods() {
        if definers.iter().all(|to| level(to) > level(from)) {
            faults.push(format!(
                "{} calls {method} of {}, which is above it",
                from.join("/"),
                definers[0].join("/")
            ));
        }
    }
    let circle = imports::circle(&imports)
        .map(|files| Vec::from_iter(files.iter().map(|it| it.join("/"))).join(" -> "));
    faults.into_iter().chain(circle.map(|files| format!("a circle: {files}"))).collect()
}

#[test]
fn in_every_crate_imports_point_down_and_close_no_circle() {
    let all = LAYOUT.iter().flat_map(|(name, rooms)| {
        faults(&read(name), rooms).into_iter().map(move |it| format!("{name}: {it}"))
    });
    let all = Vec::from_iter(all);
    assert!(all.is_empty(), "\n{}", all.join("\n"));
}

#[test]
fn every_crate_of_the_product_is_listed_and_depends_only_on_those_below_it() {
    let members = Vec::from_iter(
        manifest("")["workspace"]["members"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it.as_str().unwrap().to_owned()),
    );
    assert_eq!(
        Vec::from_iter(members.iter().filter(|it| !it.starts_with("tests"))),
        LAYOUT.map(|(name, _)| name)
    );
    let mut below = Vec::new();
    for (name, _) in LAYOUT {
        let manifest = manifest(name);
        let ours = manifest["dependencies"].as_table().unwrap().keys().filter(|it| it.starts_with("towline"));
        ours.for_each(|it| assert!(below.contains(it), "{name} depends on {it}"));
        below.push(manifest["package"]["name"].as_str().unwrap().to_owned());
    }
}

#[test]
fn the_core_does_no_io_and_reads_no_clock() {
    let manifest = manifest("host/core");
    assert!(!manifest.contains_key("target"));
    for dependency in manifest["dependencies"].as_table().unwrap().keys() {
        assert!(PURE.split(' ').any(|it| it == dependency), "the core depends on {dependency}");
    }
    for name in ["host/core", "proto"] {
        for (module, path) in read(name).paths() {
            let is_impure = IMPURE_STD.split_whitespace().any(|it| path.starts_with(&format!("std::{it}")));
            assert!(!is_impure, "{name}/src/{} uses {path}", module.join("/"));
        }
    }
}

#[test]
fn each_way_to_point_up_or_close_a_circle_is_found() {
    let with = |a: &str, b: &str| {
        let files = [
            ("lib.rs", "mod low; mod high; pub use high::Top; fn root() {}"),
            ("low.rs", "pub mod a; pub mod b; pub use self::b::*; pub struct Thing;"),
            ("low/a.rs", &format!("pub struct A; {a}")),
            ("low/b.rs", &format!("pub struct B; {b}")),
            (
                "high.rs",
                "use crate::low::Thing; pub struct Top; pub fn up() {} impl Thing { fn added(&self) {} }",
            ),
        ];
        let read = |name: &str| files.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        faults(&Crate::read(&read), "low high").join("\n")
    };
    assert_eq!(with("use super::B;", "#[cfg(test)] mod tests { use crate::high::Top; }"), "");
    for upward in [
        "use crate::high::{self, Top as Other};",
        "use crate::Top;",
        "fn f() { super::super::high::up() }",
        "fn f() { use crate::{high::up}; }",
        r#"fn f() { println!("{:?}", crate::root()) }"#,
        "use crate::high::*; fn f(_: Top) {}",
        "#[cfg(windows)] use crate::high::up;",
        "fn f(it: super::Thing) { it.added() }",
    ] {
        assert!(with(upward, "").contains("above it"), "{upward}");
    }
    assert_eq!(with("use super::B;", "use super::a::A;"), "a circle: low/a -> low/b");
}
