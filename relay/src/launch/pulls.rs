//! From a checkout to its forge: the server, the repositories and the token. The host names none of them.

use towline_proto::forge::{ForgeAnswer, ForgeFailure, ForgeQuery};
use towline_proto::github::{PUBLIC_API, RepoName, TOKEN_VARIABLES};
use towline_proto::landing::Branch;

use super::state::Launches;
use crate::environments::{self, Environment};
use crate::forge::{Forge, SharedForge};
use crate::git::landing::remotes::Remotes;
use crate::git::session::Session;
use crate::prelude::*;

fn failed(failure: ForgeFailure) -> Error {
    Error::new(Code::GithubFailed, failure.message)
}

/// The repository that has the pull requests.
async fn base(forge: &mut Forge, remotes: &Remotes) -> Result<RepoName, ForgeFailure> {
    let own = &remotes.head.address.repo;
    let parent = forge.parent(own).await?;
    Ok(remotes.base.as_ref().map(|it| it.address.repo.clone()).or(parent).unwrap_or_else(|| own.clone()))
}

impl Launches {
    /// The environment of whoever asked, with its token. For an agent that is the login's, or else the host's own.
    pub(super) async fn with_token(&self, branch: &Branch) -> Environment {
        let (planner, id) = (&self.0.planner, branch.environment.as_ref());
        let mut environment = planner.environment_or_login(id).await;
        let tokens = |find: &dyn Fn(&OsStr) -> Option<OsString>| {
            Vec::from_iter(
                TOKEN_VARIABLES.iter().filter_map(|name| Some((OsString::from(name), find(name.as_ref())?))),
            )
        };
        let found = match id.and_then(|id| environments::load(&planner.home.path, id).ok()) {
            Some(callers) => tokens(&|name| callers.variables.get(name).cloned()),
            None => tokens(&|name| environment.variables.get(name).cloned()),
        };
        let is_hosts = found.is_empty() && id.is_none() && planner.home.is_host();
        environment.variables.extend(if is_hosts { tokens(&|name| std::env::var_os(name)) } else { found });
        environment
    }

    async fn locate(&self, branch: &Branch) -> Result<(Session<'_>, Remotes, SharedForge)> {
        let environment = self.with_token(branch).await;
        let session = self.0.worktrees.with(environment.clone());
        let remotes = session.remotes(branch).await?;
        let configured =
            self.0.planner.home.config()?.github.map(|it| it.api_url).filter(|it| it != PUBLIC_API);
        let api_url = configured.or(remotes.base.as_ref().unwrap_or(&remotes.head).address.api_url.clone());
        let forge =
            self.0.forges.at(api_url.as_deref().unwrap_or(PUBLIC_API), &environment.variables).await?;
        Ok((session, remotes, forge))
    }

    /// The forge is asked first, so that nothing is pushed for which no pull request could be opened.
    pub(super) async fn with_remotes(&self, branch: &Branch) -> Result<(Session<'_>, Remotes)> {
        let (session, mut remotes, forge) = self.locate(branch).await?;
        let base = base(&mut *forge.lock().await, &remotes).await.map_err(failed)?;
        let own = &remotes.head.address;
        remotes.parent = (remotes.base.is_none() && base != own.repo).then(|| own.url_of(&base));
        Ok((session, remotes))
    }

    pub(super) async fn answer_forge(&self, branch: &Branch, query: ForgeQuery) -> Result<ForgeAnswer> {
        let (_, remotes, forge) = self.locate(branch).await?;
        let mut forge = forge.lock().await;
        let answer = async {
            let base = base(&mut forge, &remotes).await?;
            forge.answer([&remotes.head.address.repo, &base], &branch.name, query).await
        };
        match answer.await {
            Err(failure) if !failure.is_final => Ok(ForgeAnswer::Later { why: failure.message }),
            answer => answer.map_err(failed),
        }
    }
}
