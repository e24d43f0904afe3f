//! The check of a commit that is about to land. Like a report's, it runs under a keeper and outlives the relay.
//!
//! The setup command runs in the same way, and so in the same sandbox: it too runs what the worker wrote.

use towline_proto::landing::LandingCheck;
use towline_proto::records::{CheckRun, Evidence, Verify};
use towline_proto::{TaskId, secret_hash};

use super::{Begun, PREFIX};
use crate::launch::state::Launches;
use crate::locked;
use crate::prelude::*;

/// What the key of each such check starts with. No report's has this letter.
const MARK: &str = "l";
/// Enough for the answers that a cut link can lose.
const REMEMBERED: usize = 16;

fn stem(task: &TaskId) -> String {
    format!("{MARK}{:.8}", secret_hash(task.as_str()))
}

/// Of the checks in the folder `launches` whose keys start with `stem`.
fn keys(launches: &Path, stem: &str) -> Vec<String> {
    let names = launches
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|it| it.file_name().into_string().ok());
    names
        .filter_map(|name| name.strip_prefix(PREFIX).filter(|key| key.starts_with(stem)).map(String::from))
        .collect()
}

/// The attempts that an earlier relay left, by the stems of their tasks.
pub(in crate::launch) fn left_in(launches: &Path) -> BTreeMap<String, String> {
    let stem_length = stem(&TaskId::default()).len();
    keys(launches, MARK)
        .into_iter()
        .filter_map(|key| Some((key.get(..stem_length)?.to_owned(), key)))
        .collect()
}

impl Launches {
    fn want(&self, stem: &str, attempt: Option<&str>) {
        let mut all = locked(&self.0.landing_checks);
        match attempt {
            Some(attempt) => all.wanted.insert(stem.to_owned(), attempt.to_owned()),
            None => all.wanted.remove(stem),
        };
        self.0.changes.send_replace(());
    }

    /// Ends the checks of a task, but for those of one attempt.
    async fn end_others(&self, stem: &str, spared: Option<&str>) -> Result<()> {
        for key in keys(&crate::launch::ledger::root(&self.0.planner.home.path), stem) {
            if spared.is_none_or(|attempt| !key.starts_with(attempt)) {
                self.end_check(&key).await?;
            }
        }
        Ok(())
    }

    pub(in crate::launch) async fn check_landing(&self, check: &LandingCheck) -> Result<CheckRun> {
        let stem = stem(&check.task);
        let attempt = format!("{stem}{:.8}", secret_hash(&check.attempt));
        self.want(&stem, Some(&attempt));
        let turn = self.0.worktrees.turn(&stem);
        let _checking = turn.lock().await;
        let is_unwanted = || locked(&self.0.landing_checks).wanted.get(&stem) != Some(&attempt);

        let known = locked(&self.0.landing_checks).outcomes.iter().find(|(its, _)| *its == attempt).cloned();
        let outcome = match known {
            Some((_, run)) => Ok(run),
            None => {
                let (session, cancelled) =
                    (self.git_session().await, || Error::forbidden("its check was cancelled"));
                if is_unwanted() {
                    return Err(cancelled());
                }
                let top = session.trial_folder(&check.repo, &check.task).await?;
                let run = self.run_steps(check, &top, [&stem, &attempt], &is_unwanted).await;
                let run = run.and_then(|run| if is_unwanted() { Err(cancelled()) } else { Ok(run) });
                if let Err(error) = self.clear_landing(&check.task, &check.repo).await {
                    tracing::warn!("the check of {} has left files behind: {error}", check.task);
                }
                let outcomes = &mut locked(&self.0.landing_checks).outcomes;
                outcomes.extend(run.iter().map(|run| (attempt.clone(), run.clone())));
                outcomes.drain(..outcomes.len().saturating_sub(REMEMBERED));
                run
            }
        };
        if !is_unwanted() {
            self.want(&stem, None);
        }
        outcome
    }

    /// Gives the check's run, or that of the setup command if that failed.
    async fn run_steps(
        &self,
        check: &LandingCheck,
        top: &str,
        [stem, attempt]: [&str; 2],
        is_unwanted: &impl Fn() -> bool,
    ) -> Result<CheckRun> {
        let (session, top) = (self.git_session().await, Path::new(top));
        let setup = check.setup.clone().map(|command| Verify {
            command,
            timeout_ms: Verify::TIMEOUT_MS,
            is_default: false,
        });
        let keys = ["s", "c"].map(|step| format!("{attempt}{step}"));
        let mut is_under_way = false;
        for checker in keys.iter().map(|key| self.checker(key)).filter(|it| it.folder.0.exists()) {
            is_under_way = checker.has_begun()?;
        }
        self.end_others(stem, is_under_way.then_some(attempt)).await?;
        if !is_under_way {
            session.make_trial(&top.to_string_lossy(), check).await?;
        }

        let mut environment = self.0.planner.environment_or_login(check.environment.as_ref()).await;
        if check.is_restricted {
            crate::environments::remove_github_tokens(&mut environment.variables);
        }
        let own = check.variables.iter().filter_map(|pair| pair.split_once('='));
        environment.variables.extend(
            own.chain([("TOWLINE_REPO_PATH", &*check.repo)]).map(|(name, value)| (name.into(), value.into())),
        );
        let inner = check.subfolder.as_deref().and_then(|it| crate::launch::placement::below(top, it));
        let steps = [(setup.as_ref(), top), (Some(&check.verify), inner.as_ref().map_or(top, Path::new))];
        let mut run = CheckRun::default();
        for ((step, cwd), key) in steps.into_iter().zip(&keys) {
            let Some(step) = step else { continue };
            let checker = self.checker(key);
            if !checker.has_begun()? {
                let bounds = if check.is_restricted { session.bounds(top, &check.task).await? } else { None };
                let plan = self.plan_line(
                    &checker.folder,
                    key,
                    cwd.into(),
                    &step.command,
                    environment.clone(),
                    bounds.as_ref(),
                )?;
                // No launch has this id, so any call that it makes is refused.
                checker
                    .begin(&plan, Begun::now(Evidence::default(), bounds.map(|_| checker.id.clone())))
                    .await?;
            }
            run = checker.see_out(step, is_unwanted).await?.check.unwrap_or_default();
            if !run.passed {
                break;
            }
        }
        Ok(run)
    }

    async fn clear_landing(&self, task: &TaskId, repo: &str) -> Result<()> {
        self.end_others(&stem(task), None).await?;
        self.git_session().await.clear_trial(repo, task).await
    }

    pub(in crate::launch) async fn cancel_landing(&self, task: &TaskId, repo: &str) -> Result<()> {
        let stem = stem(task);
        let turn = self.0.worktrees.turn(&stem);
        // It stays listed until it has ended, since calls are looked at more closely while any is.
        self.want(&stem, Some(""));
        let _checking = turn.lock().await;
        self.clear_landing(task, repo).await?;
        locked(&self.0.landing_checks).wanted.retain(|its, attempt| *its != stem || !attempt.is_empty());
        Ok(())
    }

    /// For a relay that is being removed.
    pub(in crate::launch) async fn end_landing_checks(&self) -> Result<()> {
        let stems = Vec::from_iter(locked(&self.0.landing_checks).wanted.keys().cloned());
        for stem in stems {
            self.want(&stem, Some(""));
            let turn = self.0.worktrees.turn(&stem);
            let _checking = turn.lock().await;
            self.end_others(&stem, None).await?;
        }
        Ok(())
    }
}
