//! A repository's clean and smudge filters, and which of them Towline may run.
//!
//! A filter is a command, and a restricted agent may be able to write to its repository's config. So
//! one that first shows while such an agent works there is refused, until a person vouches for it.

use towline_proto::{LaunchId, secret_hash};

use super::command::Git;
use super::notes::Note;
use super::session::Session;
use crate::prelude::*;

pub(crate) const LFS: &str = "lfs";
const COMMANDS: [&str; 3] = ["clean", "smudge", "process"];

#[derive(Clone, Default)]
pub(super) struct Filter {
    /// By `clean`, `smudge` and `process`.
    commands: BTreeMap<String, String>,
    /// The repository's own config has a part in it.
    is_own: bool,
    pub(super) is_trusted: bool,
}

impl Filter {
    pub(super) fn digest(&self) -> String {
        secret_hash(&serde_json::json!(self.commands).to_string())
    }

    pub(super) fn cleans(&self) -> bool {
        ["clean", "process"].iter().any(|part| self.commands.get(*part).is_some_and(|it| !it.is_empty()))
    }

    pub(super) fn mentions(&self, folder: &str) -> bool {
        self.commands.values().any(|command| command.contains(folder))
    }

    /// The words of its commands, some of which may be scripts of the repository.
    pub(super) fn words(&self) -> impl Iterator<Item = String> {
        self.commands.values().filter_map(|command| shlex::split(command)).flatten()
    }
}

#[derive(Clone, Default)]
pub(crate) struct Filters(pub(super) BTreeMap<String, Filter>);

impl Filters {
    /// As the config has them now. Only the user's own, such as LFS, are trusted so far.
    async fn read(git: &Git) -> Result<Self> {
        let listed = git.find(&["config", "-z", "--show-scope", "--get-regexp", r"^filter\."]).await?;
        let (listed, mut all) = (listed.unwrap_or_default(), BTreeMap::<_, Filter>::new());
        let mut fields = listed.split('\0');
        while let (Some(scope), Some(entry)) = (fields.next(), fields.next()) {
            let (key, command) = entry.split_once('\n').unwrap_or((entry, ""));
            let named = key.strip_prefix("filter.").and_then(|rest| rest.rsplit_once('.'));
            let Some((name, part)) = named.filter(|(_, part)| COMMANDS.contains(part)) else { continue };
            let filter = all.entry(name.to_owned()).or_default();
            filter.commands.insert(part.to_owned(), command.to_owned());
            filter.is_own |= matches!(scope, "local" | "worktree");
            filter.is_trusted = !filter.is_own;
        }
        Ok(Self(all))
    }

    pub(super) fn refused(&self) -> impl Iterator<Item = &String> {
        self.0.iter().filter(|(_, filter)| !filter.is_trusted).map(|(name, _)| name)
    }

    /// Git in the real repository, with the refused ones turned off and the others fixed as they are.
    pub(super) fn given_to(&self, mut git: Git) -> Git {
        for (name, filter) in &self.0 {
            for (part, command) in &filter.commands {
                git = git
                    .setting(&format!("filter.{name}.{part}"), if filter.is_trusted { command } else { "" });
            }
        }
        self.refused().fold(git, |git, name| git.setting(&format!("filter.{name}.required"), "false"))
    }

    /// Git apart from the real repository. A filter runs in `folder` and still sees the real one's
    /// `records`, where git-crypt has its key.
    pub(super) fn given_apart(&self, git: Git, records: &Path, folder: &Path) -> Git {
        const PROLOGUE: &str = r#"cd "$TOWLINE_FILTER_FOLDER" || exit; unset GIT_OBJECT_DIRECTORY
            export GIT_DIR="$TOWLINE_FILTER_RECORDS" GIT_WORK_TREE="$TOWLINE_FILTER_FOLDER"; "#;
        let mut wrapped = self.clone();
        // LFS would put hooks into the real one. Being told where its objects are is enough for it.
        for (_, filter) in wrapped.0.iter_mut().filter(|(name, _)| *name != LFS) {
            let commands = filter.commands.values_mut().filter(|command| !command.is_empty());
            commands.for_each(|command| command.insert_str(0, PROLOGUE));
        }
        let git = git.with("TOWLINE_FILTER_FOLDER", folder).with("TOWLINE_FILTER_RECORDS", records);
        let git = git.setting("lfs.storage", &records.join(LFS).to_string_lossy());
        wrapped.given_to(git)
    }
}

/// What is known of one repository's own filters, as digests: a command may hold a secret.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Trust {
    accepted: BTreeSet<String>,
    refused: BTreeSet<String>,
    /// The restricted launches that run in it.
    watched: BTreeSet<LaunchId>,
}

impl Note for Trust {
    const FOLDER: &str = "filters";
}

/// On what occasion a repository's filters are looked at.
pub(crate) enum Occasion<'a> {
    Plain,
    /// For a restricted agent, so a filter that is new may be its own.
    Guarded,
    /// A person vouches for all that there are.
    Approving,
    BeforeRestricted(&'a LaunchId),
    AfterRestricted(&'a LaunchId),
}

impl Occasion<'_> {
    pub(super) fn new(guarded: bool) -> Self {
        if guarded { Self::Guarded } else { Self::Plain }
    }
}

impl Session<'_> {
    pub(super) async fn filters(&self, git: &Git, look: Occasion<'_>) -> Result<Filters> {
        let mut filters = Filters::read(git).await?;
        if matches!(look, Occasion::Plain | Occasion::Guarded) && filters.refused().next().is_none() {
            return Ok(filters);
        }
        let key = git.records().await?.to_string_lossy().into_owned();
        let _judging = self.worktrees.judging.lock().await;
        let before = self.note::<Trust>(&key).await?.unwrap_or_default();
        let mut trust = before.clone();
        let is_quiet =
            trust.watched.is_empty() && !matches!(look, Occasion::Guarded | Occasion::AfterRestricted(_));
        for filter in filters.0.values_mut().filter(|filter| filter.is_own) {
            let digest = filter.digest();
            filter.is_trusted = matches!(look, Occasion::Approving)
                || trust.accepted.contains(&digest)
                || (is_quiet && !trust.refused.contains(&digest));
            if filter.is_trusted { &mut trust.accepted } else { &mut trust.refused }.insert(digest);
        }
        match look {
            Occasion::BeforeRestricted(launch) => drop(trust.watched.insert(launch.clone())),
            Occasion::AfterRestricted(launch) => drop(trust.watched.remove(launch)),
            Occasion::Plain | Occasion::Guarded | Occasion::Approving => {}
        }
        if trust != before {
            self.set_note(&key, trust).await?;
        }
        Ok(filters)
    }

    /// A restricted launch is about to run in `folder`, or has ended there.
    pub(crate) async fn watch(&self, folder: &Path, launch: &LaunchId, has_ended: bool) -> Result<()> {
        let look =
            if has_ended { Occasion::AfterRestricted(launch) } else { Occasion::BeforeRestricted(launch) };
        let checkout = self.locate(&folder.to_string_lossy(), false).await?;
        if checkout.is_git {
            self.filters(&self.git(folder), look).await?;
        }
        Ok(())
    }
}

/// Where git-crypt keeps its keys, among a worktree's own records.
pub(crate) const KEYS: &str = "git-crypt";
