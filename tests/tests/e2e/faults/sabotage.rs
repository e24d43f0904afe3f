//! Shows that the checker can fail: on a real loss, and on evidence with one thing changed.

use serde_json::Value;
use towline_tests::processes::{self, Signal};
use towline_tests::wait_for;

use super::checker::{Evidence, Wrong};
use super::fleet::Fleet;
use super::log::{Act, Line, Told, text};
use super::mishaps::{Kind, set_link};
use super::{Campaign, work};

/// Queues a call, and takes its relay's outbox away behind its back.
pub(super) fn lose_a_queued_call(campaign: &Campaign, fleet: &Fleet) {
    let site = &fleet.sites[1];
    let mut clerk = work::as_clerk(campaign, fleet, site, "victim");
    set_link(site, Some(Kind::Cut));
    site.shell.until_linked(false);
    let (key, to) = (clerk.next_key(), work::LEAD);
    let words = format!("send --to {to} --subject {key} --body '{}'", text(&key));
    assert_eq!(clerk.insist(&key, Act::Mail { to: to.into() }, &words)["queued"], true);
    let relay = wait_for("the relay", || site.daemon());
    assert!(fleet.signal(relay, Signal::STOP));
    std::fs::remove_file(site.shell.home().join("outbox/entries")).unwrap();
    processes::kill(relay);
    set_link(site, None);
    fleet.settle();

    // The owner is told of the loss, in mail that no caller sent.
    let is_notice =
        |mail: &Value| mail["subject"] == format!("On {}: The outbox's file was missing", site.name);
    let told = || Some(Evidence::gather(fleet)).filter(|evidence| evidence.messages.iter().any(is_notice));
    let mut evidence = wait_for("the notice", told);
    evidence.messages.retain(|mail| !is_notice(mail));
    let findings = evidence.check();
    assert!(matches!(&findings[..], [(Wrong::Lost, about)] if about.starts_with(&key)), "{findings:#?}");
}

/// The last acknowledged message of a caller who sent several.
fn pick(evidence: &Evidence) -> String {
    let sent = |line: &Line| match line {
        Line::Tried { key, act: Act::Mail { .. }, told: Told::Done } => Some(key.clone()),
        _ => None,
    };
    let mut keys = evidence.logs.iter().map(|log| Vec::from_iter(log.iter().filter_map(sent)));
    keys.find(|keys| keys.first() != keys.last()).and_then(|mut keys| keys.pop()).expect("mail was sent")
}

fn message(evidence: &mut Evidence) -> &mut Value {
    let key = pick(evidence);
    evidence.messages.iter_mut().find(|message| message["subject"] == key).unwrap()
}

fn event(evidence: &mut Evidence) -> &mut Value {
    let id = message(evidence)["id"].clone();
    evidence.events.iter_mut().find(|event| event["data"]["messageId"] == id).unwrap()
}

fn lines(evidence: &mut Evidence) -> impl Iterator<Item = &mut Line> {
    evidence.logs.iter_mut().flatten()
}

pub(super) fn tamper_with(sound: &Evidence) {
    type Tampering = fn(&mut Evidence);
    let cases: [(Wrong, Tampering); 12] = [
        (Wrong::Lost, |it| {
            let id = message(it)["id"].clone();
            it.messages.retain(|message| message["id"] != id);
        }),
        (Wrong::Lost, |it| it.tasks.iter_mut().for_each(|task| task["status"] = "ready".into())),
        (Wrong::Lost, |it| {
            it.logs.iter_mut().for_each(|log| log.retain(|l| !matches!(l, Line::Received { .. })))
        }),
        (Wrong::Doubled, |it| {
            let (mut message, mut event) = (message(it).clone(), event(it).clone());
            (message["id"], event["data"]["messageId"]) = ("msg_twin".into(), "msg_twin".into());
            it.messages.push(message);
            it.events.push(event);
        }),
        (Wrong::Doubled, |it| *it.processes.values_mut().next().unwrap() = 2),
        (Wrong::Doubled, |it| {
            let log =
                it.logs.iter_mut().find(|log| log.iter().any(|l| matches!(l, Line::Acknowledged { .. })));
            log.unwrap().extend_from_within(1..);
        }),
        (Wrong::Miscredited, |it| message(it)["from_handle"] = "clerk@elsewhere".into()),
        (Wrong::Miscredited, |it| event(it)["actor"] = "term_other".into()),
        (Wrong::Miscredited, |it| event(it)["origin"]["machine"] = "elsewhere".into()),
        (Wrong::Altered, |it| message(it)["body"] = "other".into()),
        (Wrong::Reordered, |it| event(it)["seq"] = 1.into()),
        (Wrong::Unasked, |it| {
            let picked = pick(it);
            for line in lines(it) {
                match line {
                    Line::Tried { key, told, .. } if *key == picked => {
                        *told = Told::Refused("link_down".into())
                    }
                    _ => {}
                }
            }
        }),
    ];
    for (number, (expected, tamper)) in cases.into_iter().enumerate() {
        let mut evidence = sound.clone();
        tamper(&mut evidence);
        let findings = evidence.check();
        assert!(findings.iter().any(|(wrong, _)| *wrong == expected), "case {number} gave {findings:#?}");
    }
}
