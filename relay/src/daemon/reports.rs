//! Workers' reports, which are held until they have their evidence.
//!
//! One that waits for a check is kept in `reports/<key>.json` under the home, so that a relay that
//! is killed meanwhile leaves it to the next.

use std::pin::pin;
use std::time::SystemTime;

use tokio::sync::oneshot;
use towline_proto::agents::ToolCall;
use towline_proto::calls::{Call, SendMail};
use towline_proto::codec::Json;
use towline_proto::link::{Context, Envelope};
use towline_proto::local::{Outage, Response};
use towline_proto::records::{Evidence, MessageType, Verdict};
use towline_proto::work::{Assignment, Event};
use towline_proto::{Actor, Claim, DispatchId, LaunchId, secret_hash};

use super::ordering::{Entrant, Place};
use super::state::{Checking, Claimed, Daemon, Held};
use crate::launch::Examination;
use crate::prelude::*;
use crate::{blocking, checked, damage, locked, os};

const FOLDER: &str = "reports";
const VERSION: u32 = 1;
/// An agent's tools give up on a call that takes long, and its answer would be lost. After this it
/// is told that its report is queued, and a refusal reaches it as mail.
const AGENT_PATIENCE: Duration = Duration::from_secs(30);

impl Checking {
    /// False if it is there already.
    fn add(&self, held: &Held) -> bool {
        let (mut all, key) = (locked(&self.0), &held.report.exam.key);
        !all.contains_key(key) && all.insert(key.clone(), held.clone()).is_none()
    }

    /// A call that is held, and the command of its check.
    pub(super) fn find(&self, is_meant: impl Fn(&Envelope) -> bool) -> Option<(Envelope, String)> {
        let all = locked(&self.0);
        let Held { report, envelope, .. } = all.values().find(|held| is_meant(&held.envelope))?;
        Some((Envelope::clone(envelope), report.exam.verify.as_ref()?.command.clone()))
    }
}

/// Whoever made a held call.
pub(super) enum Sender {
    /// Waits for the outcome, unless it hangs up.
    Waiting(oneshot::Sender<Response>),
    /// Has been told that the call is queued, and only needs to know when that is so.
    Promised(oneshot::Sender<Response>),
    Gone,
}

impl Sender {
    fn answer(&mut self, response: Response) {
        if let Self::Waiting(sender) | Self::Promised(sender) = std::mem::replace(self, Self::Gone) {
            let _ = sender.send(response);
        }
    }
}

fn key(parts: impl Serialize) -> String {
    format!("{:.16}", secret_hash(&serde_json::json!(parts).to_string()))
}

fn call_key(claim: &Claim, request_id: &str, body: &str) -> String {
    key((claim, request_id, body))
}

/// How the call says that its task ended, if it is a report.
fn verdict(envelope: &Envelope) -> Option<Verdict> {
    #[derive(Deserialize)]
    struct Outline {
        #[serde(rename = "type")]
        kind: Option<MessageType>,
    }

    let Outline { kind } = serde_json::from_str(envelope.body.as_str()).ok()?;
    kind.filter(|kind| *kind == MessageType::WorkerDone)?;
    serde_json::from_str::<SendMail>(envelope.body.as_str()).ok()?.verdict().ok()
}

impl Daemon {
    /// Takes out of a `send` any evidence that its caller put there, and says what to examine if it
    /// is a report. The host refuses a success that needs a check and has none, so a report that is
    /// not known for one here gains nothing.
    pub(super) fn sift(
        &self,
        envelope: &mut Envelope,
        worker: Option<(&Actor, Assignment)>,
    ) -> Option<Claimed> {
        if envelope.verb != SendMail::VERB {
            return None;
        }
        let mut context = envelope.context.parse().ok()?;
        let cwd = context.cwd.take();
        envelope.context = Json::new(&Context { evidence: None, ..context });
        let (actor, Assignment { task, dispatch, verify, .. }) = worker?;
        let is_success = verdict(envelope)? == Verdict::Succeeded;
        let key = call_key(&envelope.claim, &envelope.request_id, envelope.body.as_str());
        let (launch, verify) = (self.launch_of(actor), verify.filter(|_| is_success));
        let exam = Examination { key, task, launch, cwd, verify, is_success };
        Some(Claimed { actor: actor.clone(), dispatch, exam })
    }

    /// Takes the report's place in its actor's order at once, and passes it on with its evidence.
    pub(super) fn hold(self: &Arc<Self>, report: Claimed, envelope: Box<Envelope>, mut sender: Sender) {
        let held = Held { version: VERSION, at: SystemTime::now().into(), report, envelope };
        if held.report.exam.verify.is_some() && !self.checking.add(&held) {
            // A retry, or the copy in a spool, of one that is being checked already.
            return sender.answer(Response::Queued);
        }
        self.take_up(held, sender, false);
    }

    /// Goes on with the reports that an earlier relay held. Must come before any exit is passed on.
    pub(super) fn recover_reports(self: &Arc<Self>) {
        for held in read_all(&self.home.path.join(FOLDER)) {
            self.checking.add(&held);
            self.take_up(held, Sender::Gone, true);
        }
    }

    fn take_up(self: &Arc<Self>, held: Held, sender: Sender, recovered: bool) {
        let (daemon, place) = (self.clone(), self.order.enter(&held.report.actor, Entrant::Report));
        let is_same = |call: &Envelope| {
            call_key(&call.claim, &call.request_id, call.body.as_str()) == held.report.exam.key
        };
        let is_passed_on = recovered && self.uplink.with(|uplink, _| uplink.recovered().any(is_same));
        self.runtime.spawn(async move {
            let (mut place, exam) = (place.expect("a report always gets a place"), held.report.exam.clone());
            let mut sender = sender;
            let saved = if exam.verify.is_some() && !recovered { daemon.save(&held).await } else { Ok(()) };
            let response = match saved {
                Ok(()) if is_passed_on => Response::Queued,
                Ok(()) => daemon.see_through(held, &mut place, &mut sender).await,
                Err(error) => Response::Done(Err(Json::new(&error))),
            };
            if exam.verify.is_some() {
                let _ = checked::remove(&daemon.file(&exam));
                daemon.launches.clear_exam(&exam).await;
                locked(&daemon.checking.0).remove(&exam.key);
            }
            sender.answer(response);
            place.turn().await;
        });
    }

    fn file(&self, exam: &Examination) -> PathBuf {
        self.home.path.join(FOLDER).join(format!("{}.json", exam.key))
    }

    async fn save(&self, held: &Held) -> Result<()> {
        let (home, file, held) = (self.home.path.clone(), self.file(&held.report.exam), held.clone());
        blocking(move || {
            let made = os::make_private_folder(&home.join(FOLDER)).and_then(|()| os::sync_folder(&home));
            made.map_err(Error::io("cannot keep the report while its check runs"))?;
            checked::write(&file, &held)
        })
        .await
    }

    /// Gives what the sender is to hear, once the report is safe in the outbox.
    async fn see_through(&self, held: Held, place: &mut Place, sender: &mut Sender) -> Response {
        let Held { report: Claimed { dispatch, exam, .. }, mut envelope, .. } = held;
        let mut examining = pin!(self.examine(place, &dispatch, &exam));
        let is_agent = exam.launch.as_ref().is_some_and(|launch| self.launches.runs_an_agent(launch));
        let mut context: Context = envelope.context.parse().unwrap_or_default();
        let tools = context.tool_call.as_ref().and_then(|call| call.patience_ms).map(Duration::from_millis);
        let patience = tools.into_iter().chain(is_agent.then_some(AGENT_PATIENCE)).min();
        let evidence = tokio::select! {
            evidence = &mut examining => evidence,
            () = self.patience(patience), if exam.verify.is_some() => {
                sender.answer(Response::Queued);
                examining.await
            }
        };
        let refusal = exam.refusal(&evidence);
        let is_awaited = matches!(sender, Sender::Waiting(waiting) if !waiting.is_closed());
        // Queued, it would be refused a second time, by mail, perhaps after a later report has passed.
        if let Some(refusal) = refusal.as_ref().filter(|_| is_awaited && self.status().host_pid.is_none()) {
            self.record(&Event::Examined {
                dispatch: dispatch.clone(),
                evidence: evidence.into(),
                task: None,
            })
            .await;
            return Response::Done(Err(Json::new(refusal)));
        }
        if is_agent && !is_awaited {
            context.tool_call = Some(ToolCall::LATE);
        }
        envelope.context = Json::new(&Context { evidence: Some(Box::new(evidence)), ..context });
        // The host mails its refusal of a promised call to the sender, who would not hear it otherwise.
        let mut line = self.uplink.open_line(|uplink, now, caller| match is_awaited {
            true => uplink.handle_call(now, caller, envelope, Outage::Queue),
            false => uplink.handle_promised_call(now, caller, envelope),
        });
        match (line.next().await, refusal) {
            (Response::Queued, Some(refusal)) => Response::Done(Err(Json::new(&refusal))),
            (response, _) => response,
        }
    }

    /// Ends when a caller should wait no longer for a check.
    async fn patience(&self, most: Option<Duration>) {
        let mut stopping = self.stopping.subscribe();
        tokio::select! {
            () = tokio::time::sleep(most.unwrap_or_default()), if most.is_some() => {}
            _ = stopping.wait_for(|stopping| *stopping) => {}
        }
    }

    async fn examine(&self, place: &mut Place, dispatch: &DispatchId, exam: &Examination) -> Evidence {
        place.turn().await;
        if exam.verify.is_some() {
            drop(self.record(&Event::Checking { dispatch: dispatch.clone() }));
        }
        let evidence = self.launches.examine(exam).await;
        if let Some(consent) = &self.consent {
            consent.grants.reported(exam.task.clone(), &evidence);
        }
        // The outbox is the next relay's by now, and so is this report.
        if exam.verify.is_some() && *self.stopping.borrow() {
            std::future::pending::<()>().await;
        }
        evidence
    }

    /// Puts a launch's event into the outbox, at once unless it must follow a report, and gives what
    /// ends when it is safe there. An exit that stands for a report is examined as one.
    pub(super) fn pass_on(
        self: &Arc<Self>,
        launch: &LaunchId,
        event: Event,
    ) -> impl Future<Output = ()> + use<> {
        let exam = match &event {
            Event::Exited { exit, .. } => self.launches.reported_by_exit(launch).map(|assignment| {
                let is_success = exit.status() == Some(0);
                let verify = assignment.verify.filter(|_| is_success);
                let (key, launch) = (key(launch), Some(launch.clone()));
                (
                    assignment.dispatch,
                    Examination { key, task: assignment.task, launch, cwd: None, verify, is_success },
                )
            }),
            _ => None,
        };
        let entrant = match event {
            _ if exam.is_some() => Entrant::Report,
            Event::TurnEnded { .. } | Event::Exited { .. } | Event::StartFailed { .. } => Entrant::Ending,
            _ => Entrant::Event,
        };
        let place = self.launches.actor_of(launch).and_then(|actor| self.order.enter(&actor, entrant));
        let (daemon, recorded) = (self.clone(), place.is_none().then(|| self.record(&event)));
        async move {
            let Some(mut place) = place else { return recorded.expect("it had no place to wait").await };
            place.turn().await;
            if let Some((dispatch, exam)) = &exam {
                let evidence = daemon.examine(&mut place, dispatch, exam).await;
                let (dispatch, task) = (dispatch.clone(), Some(exam.task.clone()));
                drop(daemon.record(&Event::Examined { dispatch, evidence: evidence.into(), task }));
            }
            daemon.record(&event).await;
            if let Some((_, exam)) = &exam {
                daemon.launches.clear_exam(exam).await;
            }
        }
    }

    /// Queues a call whose sender was told that it is queued, behind any report of that sender's.
    pub(super) fn promise(
        self: &Arc<Self>,
        actor: Option<&Actor>,
        report: Option<Claimed>,
        envelope: Box<Envelope>,
    ) -> oneshot::Receiver<Response> {
        let (daemon, (answer, answered)) = (self.clone(), oneshot::channel());
        if let Some(report) = report {
            self.hold(report, envelope, Sender::Promised(answer));
            return answered;
        }
        let queue = move || {
            daemon.uplink.open_line(|uplink, now, caller| uplink.handle_promised_call(now, caller, envelope))
        };
        match actor.and_then(|actor| self.order.enter(actor, Entrant::Call)) {
            Some(mut place) => self.runtime.spawn(async move {
                place.turn().await;
                drop(answer.send(queue().next().await));
            }),
            None => {
                let mut line = queue();
                self.runtime.spawn(async move { drop(answer.send(line.next().await)) })
            }
        };
        answered
    }
}

/// Oldest first.
fn read_all(folder: &Path) -> Vec<Held> {
    let names = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    let files = names.map(|name| folder.join(checked::original(&name.to_string_lossy())));
    let files =
        BTreeSet::from_iter(files.filter(|file| file.extension().is_some_and(|ending| ending == "json")));
    let read = |file: PathBuf| {
        let read = checked::read(&file, VERSION).inspect_err(|error| {
            tracing::error!("a report is held up: {error}");
            if checked::is_damage(error) {
                let cost =
                    "A worker's report that was waiting for its check is lost. Have the worker report again.";
                damage::found_in(&file, cost, None);
                let _ = checked::remove(&file);
            }
        });
        read.ok()?
    };
    let mut all: Vec<Held> = files.into_iter().filter_map(read).collect();
    all.sort_by_key(|held| held.at);
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_held_report_of_version_1_is_read() {
        let [held] = &read_all(&crate::fixture("reports/v1"))[..] else { panic!("not one report") };
        assert_eq!(verdict(&held.envelope), Some(Verdict::Succeeded));
        assert_eq!(held.report.exam.verify.as_ref().unwrap().command, "make test");
    }
}
