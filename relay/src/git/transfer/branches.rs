//! The branches that `worktree fetch` makes. Each has a twin among `refs/towline/fetched/` that says
//! where it was left, and for which dispatch. One that is anywhere else has become the user's.

use towline_proto::transfer::{BranchChange, Commit, RepoFolder, TransferAnswer, plain_name};
use towline_proto::{DispatchId, Result};

use crate::git::session::Session;

impl Session<'_> {
    pub(super) async fn branch(
        &self,
        depot: &RepoFolder,
        dispatch: &DispatchId,
        name: &str,
        commit: &Commit,
    ) -> Result<TransferAnswer> {
        let (git, id) = (self.depot(depot).await?, commit.as_str());
        let twins = format!("refs/towline/fetched/{}", plain_name(dispatch.as_str()));
        let _changing = self.worktrees.changing.lock().await;
        let list = [
            "for-each-ref",
            "--format=%(refname) %(objectname)",
            "refs/heads/towline*",
            "refs/heads/towline*/**",
            &twins,
        ];
        let listed = git.run(&list).await?;
        let refs: Vec<_> = listed.lines().filter_map(|line| line.split_once(' ')).collect();
        // Some file systems ignore case.
        let at = |name: &str| refs.iter().find(|(it, _)| it.eq_ignore_ascii_case(name)).map(|(_, id)| *id);
        // Git can have no branch below one that is named `towline`.
        let prefix = if at("refs/heads/towline").is_some() { "towline-" } else { "towline/" };
        let mut number = 0;
        loop {
            number += 1;
            let leaf = if number == 1 { plain_name(name) } else { format!("{}-{number}", plain_name(name)) };
            let (branch, twin) = (format!("{prefix}{leaf}"), format!("{twins}/{leaf}"));
            let full = format!("refs/heads/{branch}");
            let change = match at(&full) {
                None if refs.iter().any(|(other, _)| other.starts_with(&format!("{full}/"))) => continue,
                None => {
                    git.run(&["update-ref", "--no-deref", &full, id, ""]).await?;
                    BranchChange::Created
                }
                Some(now) if now == id && refs.contains(&(&full, id)) => BranchChange::Unchanged,
                // Git refuses one that is checked out, or is being rebased.
                Some(now)
                    if refs.contains(&(&twin, now))
                        && git.run(&["branch", "--force", "--no-track", &branch, id]).await.is_ok() =>
                {
                    BranchChange::Moved
                }
                Some(_) => continue,
            };
            if change != BranchChange::Unchanged {
                git.run(&["update-ref", "--no-deref", &twin, id]).await?;
            }
            return Ok(TransferAnswer::Branched { branch, change });
        }
    }
}
