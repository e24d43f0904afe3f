//! Answering the host's questions for a landing.

use towline_proto::landing::{Branch, LandingAnswer, LandingQuery};
use towline_proto::{Error, Result};

use super::state::Launches;
use crate::git::session::Session;

impl Launches {
    /// Runs as a task of its own, so that a link that drops cuts no step short.
    pub(super) async fn answer_landing(&self, query: LandingQuery) -> Result<LandingAnswer> {
        let launches = self.clone();
        tokio::spawn(async move { launches.take_step(query).await })
            .await
            .map_err(Error::io("the step was cut short"))?
    }

    async fn take_step(&self, query: LandingQuery) -> Result<LandingAnswer> {
        use {LandingAnswer as A, LandingQuery as Q};
        let session = self.git_session().await;
        session.require_git().await?;
        match query {
            Q::Merge(ref merge) if let Some(pull) = &merge.pull => {
                let (session, remotes) = self.with_remotes(&merge.branch).await?;
                session.propose(merge, pull, &remotes).await
            }
            Q::Fetch { branch, pull, with_base } => {
                let (session, remotes) = self.with_remotes(&branch).await?;
                session.fetch_pull(&branch, &pull, with_base, &remotes).await
            }
            Q::Publish { branch, head, from, to } => {
                self.0
                    .worktrees
                    .with(self.with_token(&branch).await)
                    .publish(&branch, &head, from.as_ref(), &to)
                    .await
            }
            Q::Forge { branch, query } => {
                self.answer_forge(&branch, query).await.map(|answer| A::Forge { answer })
            }
            Q::Merge(merge) => self.as_asker(&merge.branch).await.candidate(&merge).await,
            Q::Check(check) => self.check_landing(&check).await.map(|run| A::Checked { run }),
            Q::Cancel { task, repo } => self.cancel_landing(&task, &repo).await.map(|()| A::Done),
            Q::Advance { branch, from, to, is_repeat } => {
                self.as_asker(&branch).await.advance(&branch, [&from, &to], is_repeat).await
            }
            Q::Push { branch, commit } => {
                self.as_asker(&branch).await.push(&branch, &commit).await.map(|()| A::Done)
            }
            Q::Update { depot, task, tip, base } => session
                .update(&depot, &task, &tip, base.as_ref())
                .await
                .map(|conflicts| A::Updated { conflicts }),
            Q::Clean(cleanup) => {
                if !cleanup.dry_run {
                    self.cancel_landing(&cleanup.task, &cleanup.repo).await?;
                }
                // The end of a launch is told a moment before it stops counting as running.
                let mut occupants = self.occupants();
                occupants.retain(|it| cleanup.launches.iter().all(|ended| ended.as_str() != it.key));
                session.clean(&cleanup, &occupants).await
            }
        }
    }

    /// Git as the person who asked for the landing runs it.
    async fn as_asker(&self, branch: &Branch) -> Session<'_> {
        match &branch.environment {
            Some(id) => self.0.worktrees.with(self.0.planner.environment_or_login(Some(id)).await),
            None => self.git_session().await,
        }
    }
}
