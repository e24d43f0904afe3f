//! What a check runs, in which environment, and within which bounds.

use std::ffi::OsString;
use std::path::PathBuf;

use towline_proto::records::Verify;
use towline_proto::{Error, LaunchId, Result};

use super::Examination;
use crate::confinement::sandbox::Sandbox;
use crate::environments::{Environment, Variables};
use crate::git::Bounds;
use crate::launch::environment::{path_with_first, without_identity};
use crate::launch::state::Launches;
use crate::launch::{login, resume};
use crate::os::child;
use crate::process::{Folder, Plan, Wiring};
use crate::variables;

impl Launches {
    /// With the worker's variables. A restricted worker's check is confined, and
    /// then that worker's launch is given too. Any other runs as nobody.
    pub(super) async fn plan_check(
        &self,
        folder: &Folder,
        exam: &Examination,
        verify: &Verify,
    ) -> Result<(Plan, Option<LaunchId>)> {
        let unknown = || Error::invalid("the worker's folder is not known");
        let (id, cwd) = exam.launch.as_ref().zip(self.workplace(exam).await).ok_or_else(unknown)?;
        if !cwd.is_dir() {
            return Err(Error::invalid(format!("the worker's folder {} is gone", cwd.display())));
        }
        let (worker, planner) = (self.ledger().folder(id), &self.0.planner);
        let launch = self.ledger().record(id)?.and_then(|record| record.launch).ok_or_else(unknown)?;
        let (mut environment, _) = planner.inherited(&launch, &worker).await?;
        if matches!(launch.program, towline_proto::work::Program::Agent(_)) {
            crate::environments::remove_github_tokens(&mut environment.variables);
        }
        let kept = resume::kept_variables(&worker)?.into_iter();
        environment
            .variables
            .extend(kept.filter_map(|variable| Some((variable.name.into(), variable.value?.into()))));
        let bounds = match self.is_restricted(exam) {
            true => self.git_session().await.bounds(&cwd, &exam.task).await?,
            false => None,
        };
        let cwd = self.git_session().await.check_folder(&cwd, &exam.task, verify).await?;
        let plan = self.plan_line(folder, &exam.key, cwd, &verify.command, environment, bounds.as_ref())?;
        Ok((plan, bounds.map(|_| id.clone())))
    }

    /// One line for the shell, for the keeper in `folder` to run.
    pub(super) fn plan_line(
        &self,
        folder: &Folder,
        key: &str,
        cwd: PathBuf,
        line: &str,
        Environment { variables, umask }: Environment,
        bounds: Option<&Bounds>,
    ) -> Result<Plan> {
        let (planner, mut environment) = (&self.0.planner, without_identity(variables));
        environment.insert("PWD".into(), cwd.clone().into());
        environment.insert(variables::HOME.into(), planner.home.path.clone().into());
        // No such folder is made. The variable is what marks a keeper's processes once they stray.
        environment.insert(variables::SPOOL.into(), folder.spool().into());

        let shell = login::shell(&Variables::new()).into_os_string();
        let line = child::LINE_FLAGS.into_iter().chain([line]).map(OsString::from);
        let mut arguments = Vec::from_iter([shell].into_iter().chain(line));
        if let Some(bounds) = bounds {
            let bin = planner.cli.parent().unwrap_or(&planner.home.path);
            environment.insert("PATH".into(), path_with_first(bin, environment.get(&OsString::from("PATH"))));
            let sandbox = Sandbox::for_check(bounds, &planner.home, key, &mut environment)?;
            arguments.splice(..0, sandbox.command(&planner.cli));
        }
        Ok(Plan {
            program: arguments[0].clone(),
            arguments,
            cwd: cwd.into(),
            environment: environment.into_iter().collect(),
            umask,
            wiring: Wiring::Batch,
            attended: false,
            agent: None,
            budget: None,
        })
    }
}
