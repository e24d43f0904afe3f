//! The plan format: from its TOML to tasks in order, with an error that names its line.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, Visitor};
use toml::Spanned;
use towline_proto::List;
use towline_proto::budget;

use super::plan_order;
use crate::prelude::*;

const VERSION: i64 = 1;
const MOST_TASKS: usize = 1000;
/// A plan's name and a task's together make a branch's.
const LONGEST_NAME: usize = 48;

pub(crate) struct Plan {
    pub(crate) name: String,
    pub(crate) objective: String,
    /// Each comes after its dependencies.
    pub(crate) tasks: Vec<Task>,
}

pub(crate) struct Task {
    pub(crate) name: String,
    pub(crate) title: String,
    pub(crate) spec: String,
    pub(crate) deps: Vec<String>,
    pub(crate) gates: Vec<Gate>,
    /// None for a task that is started by hand.
    pub(crate) start: Option<WorkerStart>,
    pub(crate) lands: bool,
    /// It lands through a pull request.
    pub(crate) pr: bool,
    pub(crate) reviewer: Option<String>,
    line: usize,
    /// Of the settings that these refusals are about.
    lines: Vec<(Code, usize)>,
}

impl Task {
    /// The host's refusal of this task, with the line that it is about.
    pub(crate) fn blame(&self, mut error: Error) -> Error {
        let line =
            self.lines.iter().find(|(code, _)| *code == error.code).map_or(self.line, |(_, line)| *line);
        error.message = format!("task {}: {}", self.name, error.message);
        at_line(line, error)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a question, or a table with question and options")]
pub(crate) struct Gate {
    pub(crate) question: String,
    #[serde(default)]
    pub(crate) options: Vec<String>,
}

#[derive(Deserialize)]
struct Head {
    version: Option<Spanned<i64>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: i64,
    name: Spanned<String>,
    objective: Option<String>,
    #[serde(default)]
    defaults: Entry,
    #[serde(default)]
    tasks: BTreeMap<Spanned<String>, Entry>,
}

/// A task's table, or the defaults. A setting may be spelled as its flag is.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, such as [tasks.NAME]")]
struct Entry {
    spec: Option<Spanned<String>>,
    title: Option<Spanned<String>>,
    deps: Option<Spanned<Names>>,
    gates: Option<Spanned<Vec<Asked>>>,
    manual: Option<bool>,
    land: Option<bool>,
    pr: Option<bool>,
    reviewer: Option<Spanned<String>>,

    agent: Option<Spanned<String>>,
    command: Option<Spanned<Command>>,
    model: Option<String>,
    effort: Option<String>,
    permissions: Option<String>,
    mode: Option<Mode>,
    on: Option<Spanned<Names>>,
    cwd: Option<String>,
    worktree: Option<String>,
    repo: Option<Spanned<String>>,
    #[serde(alias = "base-branch")]
    base_branch: Option<Spanned<String>>,
    setup: Option<SetupChoice>,
    #[serde(default)]
    env: BTreeMap<Spanned<String>, String>,
    #[serde(alias = "report-exit")]
    report_exit: Option<bool>,
    verify: Option<String>,
    #[serde(alias = "verify-timeout-ms")]
    verify_timeout_ms: Option<u64>,
    fallback: Option<Spanned<Names>>,
    #[serde(alias = "max-tokens", default, deserialize_with = "budget::tokens_in_file")]
    max_tokens: Option<u64>,
    #[serde(alias = "max-cost", default, deserialize_with = "budget::cost_in_file")]
    max_cost: Option<f64>,
    #[serde(alias = "max-time")]
    max_time: Option<String>,
}

/// An array, or a comma list as on the command line.
enum Names {
    Each(Vec<Spanned<String>>),
    Listed(List<String>),
}

impl<'de> Deserialize<'de> for Names {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> Visitor<'de> for Either {
            type Value = Names;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(r#"names, such as ["a", "b"]"#)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Names, E> {
                text.parse().map(Names::Listed).map_err(E::custom)
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Names, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items)).map(Names::Each)
            }
        }
        from.deserialize_any(Either)
    }
}

/// Each name once, with where it stands.
fn names(given: Option<&Spanned<Names>>) -> Vec<(&str, Range<usize>)> {
    let mut names: Vec<_> = match given.map(|given| (given.get_ref(), given.span())) {
        Some((Names::Each(each), _)) => each.iter().map(|it| (it.get_ref().trim(), it.span())).collect(),
        Some((Names::Listed(list), span)) => list.iter().map(|it| (it.as_str(), span.clone())).collect(),
        None => Vec::new(),
    };
    let mut seen = std::collections::BTreeSet::new();
    names.retain(|(name, _)| seen.insert(*name));
    names
}

struct Command(Vec<String>);

impl<'de> Deserialize<'de> for Command {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let advice =
            r#"a command is an array of strings that no shell reads, such as ["sh", "-c", "make test"]"#;
        Vec::deserialize(from).map(Self).map_err(|_| de::Error::custom(advice))
    }
}

/// A gate, or only its question.
struct Asked(Gate);

impl<'de> Deserialize<'de> for Asked {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> Visitor<'de> for Either {
            type Value = Gate;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a question, or a table with question and options")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Gate, E> {
                Ok(Gate { question: text.to_owned(), options: Vec::new() })
            }

            fn visit_map<A: de::MapAccess<'de>>(self, fields: A) -> Result<Gate, A::Error> {
                Gate::deserialize(MapAccessDeserializer::new(fields))
            }
        }
        from.deserialize_any(Either).map(Self)
    }
}

fn at_line(line: usize, mut error: Error) -> Error {
    error.message = format!("line {line} of the plan: {}", error.message);
    error.with("line", line)
}

struct Source {
    text: String,
    line_ends: Vec<usize>,
}

impl Source {
    fn new(text: &str) -> Self {
        let text = text.replace("\r\n", "\n");
        Self { line_ends: text.match_indices('\n').map(|(at, _)| at).collect(), text }
    }

    fn line(&self, span: Range<usize>) -> usize {
        self.line_ends.partition_point(|end| *end < span.start) + 1
    }

    fn fault(&self, span: Range<usize>, message: impl Into<String>) -> Error {
        at_line(self.line(span), Error::invalid(message))
    }

    /// An error does not quote its line, which may hold a secret.
    fn read<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text).map_err(|cause| {
            self.fault(cause.span().unwrap_or_default(), clipped(cause.message().trim(), 600))
        })
    }

    fn name<'a>(&self, name: &'a Spanned<String>) -> Result<&'a str> {
        let text = name.get_ref();
        let fits = text.len() <= LONGEST_NAME
            && text.starts_with(|first: char| first.is_ascii_alphanumeric())
            && text.chars().all(|it| it.is_ascii_alphanumeric() || "_-".contains(it));
        let rule = format!("up to {LONGEST_NAME} of A-Z, a-z, 0-9, _ and -, starting with a letter or digit");
        let fault = || self.fault(name.span(), format!("{:?} is not a name: {rule}", clipped(text, 80)));
        fits.then_some(text.as_str()).ok_or_else(fault)
    }

    fn check_version(&self) -> Result<()> {
        match self.read::<Head>()?.version.map(|version| (*version.get_ref(), version.span())) {
            Some((VERSION, _)) => Ok(()),
            Some((newer, span)) if newer > VERSION => {
                let message = format!("the plan has version {newer}, and this host reads up to {VERSION}");
                let error =
                    Error::new(Code::VersionMismatch, message).next("Upgrade Towline on the host's machine");
                Err(at_line(self.line(span), error))
            }
            other => {
                let span = other.map(|(_, span)| span).unwrap_or_default();
                Err(self.fault(span, format!("a plan starts with: version = {VERSION}")))
            }
        }
    }
}

impl Plan {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        limits::check("the plan", text, limits::BODY)?;
        let source = Source::new(text);
        source.check_version()?;
        let File { name, objective, defaults, tasks, .. } = source.read()?;
        let plan = source.name(&name)?;
        let texts = [&defaults.spec, &defaults.title].map(|it| it.as_ref().map(Spanned::span));
        let lists = [defaults.deps.as_ref().map(Spanned::span), defaults.gates.as_ref().map(Spanned::span)];
        if let Some(span) = texts.into_iter().chain(lists).flatten().next() {
            return Err(source.fault(span, "spec, title, deps and gates belong to a task, not to [defaults]"));
        }
        let mut entries = Vec::from_iter(tasks);
        entries.sort_by_key(|(name, _)| name.span().start);
        if entries.is_empty() {
            return Err(
                source.fault(name.span(), "the plan has no tasks; each is a table, such as [tasks.lexer]")
            );
        }
        if let Some((name, _)) = entries.get(MOST_TASKS) {
            return Err(source.fault(name.span(), format!("a plan is limited to {MOST_TASKS} tasks")));
        }
        let tasks = in_order(&source, &entries)?.into_iter().map(|at| {
            let (name, entry) = &entries[at];
            task(&source, plan, name, entry, &defaults)
        });
        Ok(Self {
            tasks: tasks.collect::<Result<_>>()?,
            objective: objective.as_deref().unwrap_or(plan).trim().to_owned(),
            name: plan.to_owned(),
        })
    }
}

fn in_order(source: &Source, entries: &[(Spanned<String>, Entry)]) -> Result<Vec<usize>> {
    let known: Vec<_> = entries.iter().map(|(name, _)| source.name(name)).collect::<Result<_>>()?;
    let places: BTreeMap<_, _> = known.iter().copied().zip(0..).collect();
    let bad = |span, message| at_line(source.line(span), Error::new(Code::InvalidDependency, message));
    let mut deps = Vec::new();
    for ((_, entry), task) in entries.iter().zip(&known) {
        let find = |(dep, span): (&str, _)| {
            places.get(dep).copied().ok_or_else(|| {
                let dep = clipped(dep, 80);
                let near = known.iter().map(|it| (strsim::damerau_levenshtein(it, &dep), it)).min();
                let near = near.filter(|(distance, _)| *distance <= 2);
                let hint = near.map(|(_, near)| format!("; did you mean {near}?")).unwrap_or_default();
                bad(span, format!("task {task} depends on {dep:?}, which is not in the plan{hint}"))
            })
        };
        deps.push(names(entry.deps.as_ref()).into_iter().map(find).collect::<Result<Vec<_>>>()?);
    }
    plan_order::order(&deps).map_err(|cycle| {
        let span = entries[cycle[0]].1.deps.as_ref().map(Spanned::span).unwrap_or_default();
        let members: Vec<_> = cycle.iter().map(|at| known[*at]).collect();
        let message = format!("these tasks form a cycle: {} -> {}", members.join(" -> "), members[0]);
        bad(span, message).with("cycle", members)
    })
}

fn task(source: &Source, plan: &str, key: &Spanned<String>, entry: &Entry, defaults: &Entry) -> Result<Task> {
    let name = key.get_ref();
    let trimmed = |text: &Option<Spanned<String>>| {
        text.as_ref().map(|text| text.get_ref().trim().to_owned()).filter(|text| !text.is_empty())
    };
    let spec =
        trimmed(&entry.spec).ok_or_else(|| source.fault(key.span(), format!("task {name} has no spec")))?;
    let gates = entry.gates.iter().flat_map(Spanned::get_ref);
    let gates =
        gates.map(|Asked(it)| Gate { question: it.question.trim().into(), options: it.options.clone() });
    let span = |of: fn(&Entry) -> Option<Range<usize>>| of(entry).or_else(|| of(defaults));
    let lines = [
        (Code::MachineNotFound, span(|it| it.on.as_ref().map(Spanned::span))),
        (Code::AgentNotFound, span(|it| it.agent.as_ref().map(Spanned::span))),
        (Code::RepoNotFound, span(|it| it.repo.as_ref().map(Spanned::span))),
        (Code::GitFailed, span(|it| it.base_branch.as_ref().map(Spanned::span))),
    ];
    let is_manual = entry.manual.or(defaults.manual) == Some(true);
    let start = if is_manual { None } else { Some(start(source, plan, key, entry, defaults)?) };
    let has_worktree = start.as_ref().is_some_and(WorkerStart::makes_worktree);
    let pr = entry.pr.or(defaults.pr.filter(|_| has_worktree && entry.land != Some(false))) == Some(true);
    Ok(Task {
        name: name.clone(),
        title: trimmed(&entry.title).unwrap_or_else(|| name.clone()),
        spec,
        deps: names(entry.deps.as_ref()).into_iter().map(|(dep, _)| dep.to_owned()).collect(),
        gates: gates.collect(),
        lands: pr || entry.land.or(defaults.land.filter(|_| has_worktree)) == Some(true),
        pr,
        reviewer: if entry.reviewer.is_some() {
            trimmed(&entry.reviewer)
        } else {
            trimmed(&defaults.reviewer).filter(|_| has_worktree)
        },
        start,
        line: source.line(key.span()),
        lines: lines.into_iter().filter_map(|(code, span)| Some((code, source.line(span?)))).collect(),
    })
}

/// The `worker-start` that a task's settings amount to. A default that does not fit the task's own
/// settings is left out, as a model is for a command.
fn start(
    source: &Source,
    plan: &str,
    key: &Spanned<String>,
    own: &Entry,
    defaults: &Entry,
) -> Result<WorkerStart> {
    macro_rules! setting {
        ($field:ident) => {
            setting!($field if true)
        };
        ($field:ident if $fits:expr) => {
            own.$field.as_ref().or(defaults.$field.as_ref().filter(|_| $fits))
        };
    }
    let text = |setting: Option<&Spanned<String>>| setting.map(|it| it.get_ref().clone());
    let name = key.get_ref();
    let (agent, command) =
        (setting!(agent if own.command.is_none()), setting!(command if own.agent.is_none()));
    match (agent, command) {
        (Some(_), Some(command)) => {
            return Err(source.fault(command.span(), "give agent or command, not both"));
        }
        (None, None) => {
            let message = format!("task {name} needs an agent or a command, or else manual = true");
            return Err(source.fault(key.span(), message));
        }
        _ => {}
    }
    let same_program = own.agent.is_none() && own.command.is_none()
        || agent.is_some() && (defaults.agent.is_none() || text(agent) == text(defaults.agent.as_ref()));
    let cwd = setting!(cwd if own.worktree.is_none() && own.repo.is_none()).cloned();
    let worktree = setting!(worktree if own.cwd.is_none()).cloned();
    let worktree = worktree.or_else(|| cwd.is_none().then(|| "new-child".into()));
    let is_new = worktree.as_deref().is_some_and(|it| it.starts_with("new-"));
    let head = (is_new && setting!(repo).is_none()).then(|| "HEAD".to_owned());

    let mut env = BTreeMap::new();
    for (variable, value) in defaults.env.iter().chain(&own.env) {
        if variable.get_ref().is_empty() || variable.get_ref().contains('=') {
            return Err(source.fault(variable.span(), "a variable's name is not empty and has no ="));
        }
        env.insert(variable.get_ref(), value);
    }
    let on =
        setting!(on).map(|on| Vec::from_iter(names(Some(on)).into_iter().map(|(name, _)| name)).join(","));
    let fallback = names(setting!(fallback if agent.is_some())).into_iter().map(|(name, _)| name.to_owned());
    // A task may have the default fallback as its own agent.
    let fallback =
        Vec::from_iter(fallback.filter(|name| own.fallback.is_some() || text(agent).as_ref() != Some(name)));
    Ok(WorkerStart {
        when_ready: true,
        fallback: (!fallback.is_empty()).then_some(List(fallback)),
        max_tokens: setting!(max_tokens if agent.is_some()).copied(),
        max_cost: setting!(max_cost if agent.is_some()).copied(),
        max_time: setting!(max_time).cloned(),
        agent: text(agent),
        command: command.map(|it| it.get_ref().0.clone()).unwrap_or_default(),
        model: setting!(model if same_program).cloned(),
        effort: setting!(effort if same_program).cloned(),
        permissions: setting!(permissions if agent.is_some()).cloned(),
        mode: setting!(mode if same_program || defaults.agent.is_none()).copied(),
        report_exit: setting!(report_exit if agent.is_none()) == Some(&true),
        on,
        repo: text(setting!(repo if is_new)),
        name: is_new.then(|| format!("{plan}-{name}")),
        base_branch: text(setting!(base_branch if is_new)).or(head),
        setup: setting!(setup if is_new).copied(),
        cwd,
        worktree,
        env: env.into_iter().map(|(name, value)| format!("{name}={value}")).collect(),
        verify: setting!(verify).filter(|line| !line.is_empty()).cloned(),
        verify_timeout_ms: setting!(verify_timeout_ms if setting!(verify).is_some_and(|it| !it.is_empty()))
            .copied(),
        ..WorkerStart::default()
    })
}
