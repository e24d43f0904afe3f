//! Which of a crate's files use which, read from its source. Code for tests is left out, and code for every
//! operating system is in. A re-export is followed to what it names.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{ImplItem, Item, Visibility};

/// A module's path within its crate.
pub(crate) type Module = Vec<String>;
pub(crate) type Graph = BTreeMap<Module, BTreeSet<Module>>;

#[derive(Default)]
struct File {
    defined: BTreeSet<String>,
    /// What each `use` brings in, by its name here. A glob's name is `*`.
    aliases: Vec<(String, Vec<String>)>,
    /// Every path that it spells, but for its re-exports.
    paths: Vec<Vec<String>>,
    /// The methods that it defines, each with its type.
    methods: Vec<(String, String)>,
    calls: BTreeSet<String>,
}

pub(crate) struct Crate(BTreeMap<Module, File>);

impl Crate {
    /// `read` gives the text of a file by its path under `src`.
    pub(crate) fn read(read: &dyn Fn(&str) -> Option<String>) -> Self {
        let mut files = Self(BTreeMap::new());
        files.add(Module::new(), &read("lib.rs").or_else(|| read("main.rs")).expect("a crate root"), read);
        files
    }

    fn add(&mut self, module: Module, text: &str, read: &dyn Fn(&str) -> Option<String>) {
        let mut file = File::default();
        for item in syn::parse_file(text).expect("valid Rust").items {
            let tokens = item.to_token_stream();
            let text = tokens.to_string();
            let attributes = text.split(['{', ';']).next().unwrap_or_default();
            if attributes.contains("[cfg (test)]") || attributes.contains("[cfg (all (test") {
                continue;
            }
            match &item {
                Item::Mod(child) if child.content.is_none() => {
                    let child = [module.clone(), vec![child.ident.to_string()]].concat();
                    let name = format!("{}.rs", child.join("/"));
                    self.add(child, &read(&name).expect(&name), read);
                    continue;
                }
                Item::Use(it) => {
                    file.aliases.extend(paths_in(it.tree.to_token_stream(), &[]));
                    if !matches!(it.vis, Visibility::Inherited) {
                        continue;
                    }
                }
                Item::Impl(it) => {
                    let owner = it.self_ty.to_token_stream().to_string();
                    let owner = owner.split([' ', '<']).next().unwrap_or_default().to_owned();
                    let name = |it: &ImplItem| {
                        if let ImplItem::Fn(it) = it { Some(it.sig.ident.to_string()) } else { None }
                    };
                    file.methods.extend(it.items.iter().filter_map(name).map(|name| (name, owner.clone())));
                }
                _ => {
                    let words = Vec::from_iter(
                        text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|it| !it.is_empty()),
                    );
                    let kinds = ["struct", "enum", "trait", "type", "fn", "const", "static"];
                    let named = words
                        .windows(2)
                        .filter(|pair| kinds.contains(&pair[0]))
                        .map(|pair| pair[1].to_owned());
                    file.defined.extend(
                        own_name(&item).into_iter().chain(named.filter(|_| matches!(item, Item::Macro(_)))),
                    );
                }
            }
            file.paths.extend(paths_in(tokens.clone(), &[]).into_iter().map(|(_, path)| path));
            calls_in(tokens, &mut file.calls);
        }
        self.0.insert(module, file);
    }

    pub(crate) fn rooms(&self) -> BTreeSet<&str> {
        self.0.keys().filter_map(|module| Some(module.first()?.as_str())).collect()
    }

    /// Every path that its files spell, with the names that they imported written out.
    pub(crate) fn paths(&self) -> impl Iterator<Item = (&Module, String)> {
        self.0.iter().flat_map(|(module, file)| {
            file.paths.iter().map(move |path| {
                let alias = file.aliases.iter().find(|(name, _)| *name == path[0]);
                (module, [alias.map_or(&path[..1], |(_, whole)| whole), &path[1..]].concat().join("::"))
            })
        })
    }

    pub(crate) fn imports(&self) -> Graph {
        let used = |(module, file): (&Module, &File)| {
            let items =
                file.paths.iter().filter(|path| path.len() > 1 || path[0].starts_with(char::is_uppercase));
            let found = items.flat_map(|path| self.resolve(module, path, 0));
            (
                module.clone(),
                found.filter(|(to, is_item)| *is_item && to != module).map(|(to, _)| to).collect(),
            )
        };
        self.0.iter().map(used).collect()
    }

    /// A method that a room adds to a lower room's type needs no import. Gives the calls of such methods: the
    /// caller, the name, and every file that defines a method of that name.
    pub(crate) fn calls_of_added_methods(&self) -> Vec<(&Module, &str, Vec<&Module>)> {
        let mut found = Vec::new();
        for (module, file) in &self.0 {
            for call in &file.calls {
                let definers =
                    self.0.iter().flat_map(|(at, it)| it.methods.iter().map(move |method| (at, method)));
                let definers = Vec::from_iter(definers.filter(|(_, (name, _))| name == call));
                let is_added = |(at, (_, owner)): &(&Module, &(String, String))| {
                    self.resolve(at, std::slice::from_ref(owner), 0)
                        .iter()
                        .any(|(home, _)| home.first() != at.first())
                };
                if !definers.is_empty() && definers.iter().all(is_added) {
                    found.push((module, call.as_str(), definers.into_iter().map(|(at, _)| at).collect()));
                }
            }
        }
        found
    }

    /// The files that a path may lead to, each with whether it names an item there rather than the module.
    fn resolve(&self, from: &Module, path: &[String], depth: usize) -> Vec<(Module, bool)> {
        let Some((first, rest)) = path.split_first() else { return vec![(from.clone(), false)] };
        let (file, child) = (&self.0[from], [from.clone(), vec![first.clone()]].concat());
        let go_on = |to: &Module| self.resolve(to, rest, depth + 1);
        let through =
            |name: &str| Vec::from_iter(file.aliases.iter().filter(|it| it.0 == name).map(|it| it.1.clone()));
        match first.as_str() {
            _ if depth > 16 => Vec::new(),
            "crate" => go_on(&Module::new()),
            "super" => go_on(&from[..from.len().saturating_sub(1)].to_vec()),
            "self" => go_on(from),
            "*" => vec![(from.clone(), false)],
            _ if file.defined.contains(first) && (rest.is_empty() || !self.0.contains_key(&child)) => {
                vec![(from.clone(), true)]
            }
            _ if self.0.contains_key(&child) && (!rest.is_empty() || through(first).is_empty()) => {
                go_on(&child)
            }
            _ if !through(first).is_empty() => {
                let targets = through(first)
                    .into_iter()
                    .filter(|target| target[0] != *first || self.0.contains_key(&child));
                targets.flat_map(|target| self.resolve(from, &[&target, rest].concat(), depth + 1)).collect()
            }
            _ => {
                let is_ours = |glob: &Vec<String>| {
                    ["crate", "super", "self"].contains(&glob[0].as_str())
                        || self.0.contains_key(&[from, &glob[..1]].concat())
                };
                let globs = through("*").into_iter().filter(is_ours).filter(|_| depth < 8);
                let found = Vec::from_iter(globs.flat_map(|glob| {
                    self.resolve(from, &[&glob[..glob.len() - 1], path].concat(), depth + 4)
                }));
                // A macro may define a name in any way, so one that is asked of a module by its path is taken to be there.
                if found.is_empty() && (1..4).contains(&depth) && through("*").is_empty() {
                    vec![(from.clone(), true)]
                } else {
                    found
                }
            }
        }
    }
}

fn own_name(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(it) => &it.ident,
        Item::Enum(it) => &it.ident,
        Item::Fn(it) => &it.sig.ident,
        Item::Macro(it) => it.ident.as_ref()?,
        Item::Static(it) => &it.ident,
        Item::Struct(it) => &it.ident,
        Item::Trait(it) => &it.ident,
        Item::Type(it) => &it.ident,
        _ => return None,
    };
    Some(name.to_string())
}

fn is_punct(token: Option<&TokenTree>, mark: char) -> bool {
    matches!(token, Some(TokenTree::Punct(it)) if it.as_char() == mark)
}

/// Each path with the name that a `use` of it would give. `a::{b, c}` is two paths.
fn paths_in(tokens: TokenStream, prefix: &[String]) -> Vec<(String, Vec<String>)> {
    let (tokens, mut found, mut at) = (Vec::from_iter(tokens), Vec::new(), 0);
    while at < tokens.len() {
        let (start, mut path) = (at, prefix.to_vec());
        loop {
            match tokens.get(at) {
                Some(TokenTree::Ident(name)) => path.push(name.to_string()),
                Some(TokenTree::Group(group)) => {
                    let is_tree = at > start && group.delimiter() == Delimiter::Brace;
                    // `pub(in path)` is no use of that path.
                    let is_visibility = at > 0 && tokens[at - 1].to_string() == "pub";
                    found.extend(
                        paths_in(group.stream(), if is_tree { &path } else { &[] })
                            .into_iter()
                            .filter(|_| !is_visibility),
                    );
                    path.truncate(if is_tree { 0 } else { path.len() });
                    break;
                }
                star if is_punct(star, '*') && (at > start || !prefix.is_empty()) => path.push("*".into()),
                _ => break,
            }
            if !is_punct(tokens.get(at + 1), ':') || !is_punct(tokens.get(at + 2), ':') {
                break;
            }
            at += 3;
        }
        at += 1;
        let is_field = start > 0
            && is_punct(tokens.get(start - 1), '.')
            && !(start > 1 && is_punct(tokens.get(start - 2), '.'));
        if path.len() > prefix.len() && !is_field {
            path.pop_if(|last| last == "self" && !prefix.is_empty());
            let renamed = tokens.get(at).filter(|it| it.to_string() == "as").and(tokens.get(at + 1));
            at += if renamed.is_some() && !prefix.is_empty() { 2 } else { 0 };
            found.push((renamed.map_or_else(|| path[path.len() - 1].clone(), ToString::to_string), path));
        }
    }
    found
}

fn calls_in(tokens: TokenStream, calls: &mut BTreeSet<String>) {
    let tokens = Vec::from_iter(tokens);
    for (at, token) in tokens.iter().enumerate() {
        let TokenTree::Group(group) = token else { continue };
        if at > 1 && group.delimiter() == Delimiter::Parenthesis && is_punct(tokens.get(at - 2), '.') {
            calls.insert(tokens[at - 1].to_string());
        }
        calls_in(group.stream(), calls);
    }
}

/// Some circle in the graph, if it has one.
pub(crate) fn circle(graph: &Graph) -> Option<Vec<&Module>> {
    let mut left = BTreeSet::from_iter(graph.keys());
    while let Some(leaf) = left.iter().copied().find(|it| graph[*it].iter().all(|to| !left.contains(to))) {
        left.remove(leaf);
    }
    // Each file that is left uses another that is left, so following them comes round.
    let mut path = vec![*left.first()?];
    loop {
        let next = graph[path[path.len() - 1]].iter().find(|to| left.contains(to))?;
        if let Some(first) = path.iter().position(|seen| *seen == next) {
            return Some(path.split_off(first));
        }
        path.push(next);
    }
}
