use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use towline_rig::{LEAD, Rig};

const READER: &str = "reader@host";

fn seeded() -> ProptestConfig {
    ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

fn with_reader() -> Rig {
    let mut rig = Rig::with_run(1);
    rig.ok("actor add", json!({"name": "reader"}));
    rig
}

fn subjects(reply: &Value) -> Vec<String> {
    reply["messages"].as_array().unwrap().iter().map(|it| it["subject"].as_str().unwrap().into()).collect()
}

#[derive(Clone, Debug)]
enum Step {
    Send,
    Check,
    Acknowledge,
    Restart,
}

proptest! {
    #![proptest_config(seeded())]

    /// The model is a queue, whose head is held from a check until its acknowledgement.
    #[test]
    fn mail_comes_in_order_and_again_until_it_is_acknowledged(
        steps in prop::collection::vec(
            prop::sample::select(vec![Step::Send, Step::Send, Step::Check, Step::Acknowledge, Step::Restart]),
            1..40,
        ),
    ) {
        let mut rig = with_reader();
        let (mut unread, mut held, mut delivery) = (Vec::new(), Vec::new(), Value::Null);
        for (number, step) in steps.into_iter().enumerate() {
            let body = match step {
                Step::Send => {
                    rig.ok("send", json!({"to": READER, "subject": number.to_string()}));
                    unread.push(number.to_string());
                    continue;
                }
                Step::Restart => {
                    rig.restart();
                    continue;
                }
                Step::Check => json!({}),
                Step::Acknowledge => {
                    held.clear();
                    json!({"ack": delivery})
                }
            };
            if held.is_empty() {
                held = std::mem::take(&mut unread);
            }
            let reply = rig.call(READER, "check", body).unwrap();
            prop_assert_eq!(&subjects(&reply), &held);
            delivery = reply["deliveryId"].clone();
        }
        prop_assert_eq!(rig.problems(), [""; 0]);
    }
}

#[test]
fn only_its_reader_can_acknowledge_a_delivery() {
    let mut rig = with_reader();
    rig.ok("send", json!({"to": READER, "subject": "Mine"}));
    let delivery = rig.call(READER, "check", json!({})).unwrap()["deliveryId"].clone();
    assert!(rig.call(LEAD, "check", json!({"ack": delivery})).is_err());
    assert_eq!(subjects(&rig.call(READER, "check", json!({})).unwrap()), ["Mine"]);
}

#[test]
fn a_takeover_gives_the_new_coordinator_what_the_old_one_held() {
    let mut rig = with_reader();
    let task = rig.task(&[]);
    let (worker, _) = rig.worker(&task);
    rig.call(&worker, "send", json!({"subject": "Progress"})).unwrap();
    let held = rig.ok("check", json!({}));
    rig.call(READER, "run-use", json!({"id": held["runId"], "takeover": true})).unwrap();
    assert!(rig.call(LEAD, "check", json!({"ack": held["deliveryId"]})).is_err());
    assert_eq!(subjects(&rig.call(READER, "check", json!({})).unwrap()), ["Progress"]);
}
