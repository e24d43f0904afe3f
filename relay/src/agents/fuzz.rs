//! Agents' streams with lines changed, dropped and repeated, while mail and decisions come at any time.

use towline_fuzz::{Case, cases_costing, fixture_lines};
use towline_proto::work::{Control, Event};

use super::acp::protocol::Acp;
use super::claude::protocol::Claude;
use super::codex::protocol::Codex;
use super::driver::Driver;
use super::lines::protocol::Lines;
use super::pi::protocol::Pi;
use super::turns::{Action, Message, Turns};
use crate::prelude::*;
use crate::process::{AgentPlan, Decision};

/// An event goes to the outbox as one frame, so its size must not be the agent's to choose.
const LARGEST_EVENT: usize = 2 * towline_proto::limits::BODY;

/// What the host has been told, and may rely on.
#[derive(Default)]
struct Told {
    started: bool,
    mail: BTreeSet<String>,
    prompts: BTreeSet<String>,
}

impl Told {
    fn hear(&mut self, actions: Vec<Action>) {
        for action in actions {
            let Action::Tell(event) = action else { continue };
            let spelled = json!(event).to_string();
            assert!(spelled.len() < LARGEST_EVENT, "{} bytes: {spelled:.200}", spelled.len());
            let is_new = match &event {
                Event::Started { .. } => !std::mem::replace(&mut self.started, true),
                Event::Receipt { delivery, .. } => self.mail.remove(delivery.as_str()),
                Event::Approval { id, .. } => self.prompts.insert(id.clone()),
                Event::ApprovalClosed { id, .. } => self.prompts.remove(id),
                Event::TurnEnded { .. } => self.prompts.is_empty(),
                _ => true,
            };
            assert!(is_new, "{spelled} is out of turn");
        }
    }
}

fn converse(case: &mut Case, stream: &[String], protocol: impl Driver + 'static) {
    let started = Event::Started {
        launch: "launch_1".into(),
        pid: 2,
        program: "p".into(),
        cwd: "/".into(),
        can_pause: true,
    };
    let (mut turns, mut told) = (Turns::new(Box::new(protocol), "launch_1".into(), started), Told::default());
    for (number, line) in stream.iter().chain(stream).enumerate() {
        if number == 1 || case.random.u8(..8) == 0 {
            told.mail.insert(number.to_string());
            let mail = Some(number.to_string().as_str().into());
            turns.give(Message { text: "mail".into(), mail, is_urgent: case.random.bool() });
        }
        match case.random.u8(..32) {
            0 => turns.control(Control::Interrupt { goes_on: case.random.bool() }),
            1 | 2 => turns.control(Control::Resume),
            _ => {}
        }
        if case.random.u8(..6) == 0 {
            let (approval, allow) = (case.random.u8(..4).to_string(), case.random.bool());
            let answers = vec!["yes".to_owned(); case.random.usize(..2)];
            turns.decide(&Decision { approval, allow, reason: Some("why".into()), answers });
        }
        match case.random.u8(..12) {
            0 => {}
            1 => turns.hear(case.pick(stream).as_str()),
            2 | 3 => turns.hear(&String::from_utf8_lossy(&case.changed(line.as_bytes(), stream))),
            _ => turns.hear(line),
        }
        told.hear(turns.actions());
    }
    turns.close();
    told.hear(turns.actions());
}

/// `name` is a file in `tests/fixtures/agents`.
pub(crate) fn stream<P: Driver + 'static>(name: &str, protocol: impl Fn() -> P) {
    let stream = fixture_lines(&format!("agents/{name}.jsonl"));
    cases_costing(4, |case| converse(case, &stream, protocol()));
}

#[test]
fn no_stream_makes_a_chat_tell_the_host_anything_twice_or_without_bound() {
    stream("claude", || Claude::new(0, false));
    stream("codex", || Codex::new(AgentPlan::default()));
    stream("pi", Pi::default);
    stream("acp", || Acp::new(AgentPlan::default(), "/".into()));
    stream("lines", || Lines);
}
