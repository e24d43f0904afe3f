//! The CLI's caller rule, for every verb in the command tree.

use serde_json::Value;
use towline_proto::local::Request;
use towline_proto::{Claim, secret_hash};
use towline_relay::variables::{ACTOR, LAUNCH, SESSION, SESSION_MARKER, TERMINAL};
use towline_tests::{Fields, Recorder, Shell, Words, World};

const ID: &str = "11111111-2222-4333-8444-555555555555";
const OTHER_ID: &str = "99999999-2222-4333-8444-555555555555";
const HANDLE: &str = "term_00000000000000aa";

/// A command line for each verb that calls the host, with whatever it requires filled in.
fn every_verb(world: &World) -> Vec<Vec<String>> {
    let spell = |command: &Value| {
        let name = command.text("name");
        let mut words = name.words();
        if name == "plan apply" {
            return [words, vec![world.write("plan.toml", "")]].concat();
        }
        if name == "cp" {
            return "cp x:x x".words();
        }
        for argument in command["arguments"]["required"].as_array().into_iter().flatten() {
            let flag = format!("--{}", argument.as_str().unwrap());
            if command.list("flags").contains(&flag.as_str().into()) {
                words.push(flag);
            }
            words.push("x".to_owned());
        }
        // These need one of several flags, which the schema cannot say.
        words.extend(Words::words(match &*name {
            "send" => "--subject x",
            "ask" => "--question x",
            "verdict" => "approve",
            "dispatch" => "--to x",
            "terminal close" => "--terminal x",
            _ => "",
        }));
        words
    };
    let schema = world.ok("schema");
    let calling = schema.list("commands").iter().filter(|command| command["callsHost"] == true);
    let verbs: Vec<_> = calling.map(spell).collect();
    macro_rules! names {
        ($($call:ident = $verb:literal, $effect:ident, $reply:ident, $topic:ident;)*) => { [$($verb),*] };
    }
    assert_eq!(verbs.len(), towline_proto::with_verbs!(names).len(), "the host answers other verbs");
    verbs
}

struct Bench {
    world: World,
    recorder: Recorder,
    verbs: Vec<Vec<String>>,
}

impl Bench {
    fn new() -> Self {
        let world = World::new();
        Self { verbs: every_verb(&world), recorder: Recorder::new(&world), world }
    }

    /// A chat in its terminal view, which carries both identities.
    fn chat(&self) -> Shell {
        self.terminal().with(SESSION, ID).with(SESSION_MARKER, "1")
    }

    fn terminal(&self) -> Shell {
        self.world.without(ACTOR).with(TERMINAL, HANDLE).with(LAUNCH, "secret")
    }

    /// Every verb makes at least one call, and each carries a claim that `is_right`.
    #[track_caller]
    fn all_claim(&self, shell: &Shell, flags: &str, is_right: impl Fn(&Claim) -> bool) {
        for verb in &self.verbs {
            let output = shell.json([flags.words(), verb.clone()].concat());
            let calls = self.recorder.take().into_iter().filter_map(|request| match request {
                Request::Call(call) => Some(call.claim),
                _ => None,
            });
            let claims: Vec<_> = calls.collect();
            assert!(!claims.is_empty() && claims.iter().all(&is_right), "{claims:?}\n{output}");
        }
    }

    /// Every verb is refused with nothing sent. Gives the refusals.
    #[track_caller]
    fn all_refused(&self, shell: &Shell, flags: &str, code: &str) -> Vec<Value> {
        // There `--from` only fills in a preview.
        let verbs = self.verbs.iter().filter(|verb| flags.is_empty() || verb[0] != "dispatch-show");
        let refuse = |verb: &Vec<String>| {
            let refusal = shell.refused(code, [flags.words(), verb.clone()].concat());
            assert_eq!(self.recorder.take(), [], "{flags} {verb:?}");
            refusal
        };
        verbs.map(refuse).collect()
    }
}

#[test]
fn the_recorder_sees_a_request_from_every_verb() {
    let bench = Bench::new();
    bench.all_claim(&bench.world, "", |claim| {
        *claim == Claim { name: Some("lead".into()), ..Claim::default() }
    });
    bench.world.refused(Recorder::CODE, "whoami");
}

#[test]
fn under_a_session_every_verb_acts_as_it_in_each_of_its_spellings() {
    let bench = Bench::new();
    for spelling in ["", "--from session:ID", "--from orca_session_id:ID", "--from ID"] {
        bench.all_claim(&bench.chat(), &spelling.replace("ID", ID), |claim| {
            claim.session == Some(ID.into())
                && claim.launch == Some(secret_hash("secret"))
                && claim.name.is_none()
        });
    }
}

#[test]
fn under_a_session_a_flag_that_names_anyone_else_sends_nothing() {
    let bench = Bench::new();
    for other in ["lead", HANDLE, &format!("session:{OTHER_ID}")] {
        bench.all_refused(&bench.chat(), &format!("--from {other}"), "consumer_fenced");
    }
    for other in ["lead", HANDLE, OTHER_ID, "run:run_1", "not a name"] {
        bench.chat().refused("consumer_fenced", ["check", "--terminal", other]);
        bench.chat().refused("consumer_fenced", ["check", "--from", ID, "--terminal", other]);
    }
    assert_eq!(bench.recorder.take(), []);
    bench.chat().refused(Recorder::CODE, ["check", "--terminal", ID]);
}

#[test]
fn in_a_terminal_every_verb_acts_as_it_and_as_nobody_else() {
    let bench = Bench::new();
    for flags in [String::new(), format!("--from {HANDLE}")] {
        bench.all_claim(&bench.terminal(), &flags, |claim| {
            claim.terminal == Some(HANDLE.into()) && claim.session.is_none() && claim.name.is_none()
        });
    }
    bench.all_refused(&bench.terminal(), "--from lead", "consumer_fenced");
}

#[test]
fn the_marker_alone_is_refused_with_no_advice_to_pass_a_flag() {
    let bench = Bench::new();
    for flags in ["", "--from lead"] {
        for refusal in
            bench.all_refused(&bench.world.with(SESSION_MARKER, "1"), flags, "no_active_sender_terminal")
        {
            assert!(!refusal.to_string().contains("--"), "{refusal}");
        }
    }
}
