use serde_json::{Value, json};
use towline_proto::store::Batch;
use towline_rig::Rig;

use super::{migrate, scan};
use crate::kv::Tx;
use crate::tables::{ALL, Lifetime, Owner};

const TIME: &str = r#""2026-01-02T03:04:05.678Z""#;

fn records(rig: &mut Rig, table: &str) -> Vec<(String, Value)> {
    let mut found = Vec::new();
    let each = |key: &str, bytes: &[u8]| {
        found.push((key.to_owned(), serde_json::from_slice(bytes).unwrap()));
        Ok(())
    };
    scan::walk(&Tx::new(rig.store()), table, each).unwrap();
    found
}

/// Changes the first record of a table behind the core's back.
fn edit(rig: &mut Rig, table: &str, change: impl FnOnce(&mut Value)) {
    let (key, mut record) = records(rig, table).remove(0);
    change(&mut record);
    rig.store().apply(Batch::from([(key, Some(record.to_string().into_bytes()))]));
}

fn set(record: &mut Value, fields: Value) {
    record.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
}

fn with_worker() -> (Rig, String) {
    let mut rig = Rig::with_run(1);
    let task = rig.task(&[]);
    let (worker, _) = rig.worker(&task);
    (rig, worker)
}

fn open_as_format_1(rig: &mut Rig) {
    edit(rig, "identity", |identity| identity["format"] = 1.into());
    rig.restart();
    assert_eq!(records(rig, "identity")[0].1["format"], 4);
}

#[test]
fn every_state_of_a_format_1_dispatch_shows_as_it_did() {
    let id = towline_proto::MessageId::mint(1);
    let (none, failed, succeeded) = (Value::Null, json!(["failed", id]), json!(["succeeded", id]));
    for (status, state, terminal, report, why) in [
        ("pending", "starting", "active", &none, None),
        ("pending", "outcome_unknown", "active", &none, None),
        ("dispatched", "ready", "active", &none, None),
        ("completed", "succeeded", "reclaimable", &succeeded, None),
        ("completed", "abandoned", "retained", &none, None),
        ("failed", "failed", "release_pending", &failed, Some("it reported failure")),
        ("failed", "failed", "released", &none, Some("it exited")),
        ("circuit_broken", "failed", "released", &none, Some("it exited")),
        ("failed", "stop_unknown", "release_pending", &none, Some("stopped")),
        ("failed", "stopped", "released", &none, Some("stopped")),
        ("failed", "abandoned", "retained", &none, Some("abandoned")),
    ] {
        let (mut rig, _) = with_worker();
        let ended = (terminal != "active").then_some("2026-01-02T03:04:05.678Z");
        let old = json!({
            "status": status, "state": state, "terminal_state": terminal, "start": "confirmed",
            "report": report, "last_failure": why, "completed_at": ended,
        });
        edit(&mut rig, "dispatch/", |record| set(record, old));
        let mut tx = Tx::new(rig.store());
        migrate::to_format_2(&mut tx, towline_proto::Time::from_millis(0)).unwrap();
        let batch = tx.finish().unwrap();
        rig.store().apply(batch);
        let new: crate::model::DispatchRecord =
            serde_json::from_value(records(&mut rig, "dispatch/").remove(0).1).unwrap();
        let view = new.view();
        assert_eq!(
            json!([
                view.status,
                new.worker_state(),
                new.terminal_state(),
                new.report(),
                view.last_failure,
                view.completed_at
            ]),
            json!([status, state, terminal, report, why, ended])
        );
    }
}

/// A store whose launch holds one message in this field of format 1, and that launch's address.
fn with_old_mail(field: &str, holding: fn(Value) -> Value) -> (Rig, String) {
    let (mut rig, worker) = with_worker();
    rig.ok("send", json!({"to": worker, "subject": "Held"}));
    let (key, slot) = records(&mut rig, "unread/").remove(0);
    rig.store().apply(Batch::from([(key, None)]));
    // Mail in a tool's result counts as delivered, and mail in a turn does not.
    let delivered = (format!("message-delivered/{}", slot["id"].as_str().unwrap()), Some(TIME.into()));
    rig.store().apply(Batch::from_iter((field == "leases").then_some(delivered)));
    edit(&mut rig, "launch/", |launch| launch[field] = holding(slot));
    (rig, worker)
}

#[test]
fn mail_that_a_format_1_launch_held_stays_held_and_comes_back_when_the_launch_ends() {
    let offer = |slot| json!({"id": towline_proto::DeliveryId::mint(9), "slots": [slot]});
    let lease = |slot| json!([{"slot": slot, "awaited": true, "returned": false}]);
    for (mut rig, worker) in [with_old_mail("offer", offer), with_old_mail("leases", lease)] {
        open_as_format_1(&mut rig);
        assert_eq!((records(&mut rig, "delivery-launch/").len(), rig.problems()), (1, vec![]));
        rig.exit(&worker);
        assert_eq!((records(&mut rig, "delivery-launch/").len(), rig.problems()), (0, vec![]));
        let held =
            records(&mut rig, "message/").into_iter().find(|(_, it)| it.to_string().contains(r#""Held""#));
        let id = held.unwrap().0.replace("message/", "");
        assert!(records(&mut rig, "unread/").iter().any(|(_, slot)| slot["id"] == id));
    }
}

#[test]
fn a_migration_that_runs_again_changes_nothing() {
    let (mut rig, _) =
        with_old_mail("leases", |slot| json!([{"slot": slot, "awaited": true, "returned": false}]));
    open_as_format_1(&mut rig);
    let mut tx = Tx::new(rig.store());
    migrate::to_format_2(&mut tx, towline_proto::Time::from_millis(0)).unwrap();
    assert!(tx.finish().unwrap().is_empty());
}

#[test]
fn a_reset_leaves_no_record_in_any_table_of_a_run_a_task_or_a_message() {
    let (mut rig, worker) = with_worker();
    let (first, waiting) = (rig.task(&[]), rig.task(&[]));
    rig.task(&[&first]);
    rig.ok("gate-create", json!({"task": waiting, "question": "q"}));
    rig.call(&worker, "send", json!({"type": "worker_done", "outcome": "succeeded"})).unwrap();
    rig.ok("check", json!({}));
    rig.exit(&worker);
    let of_runs = |lifetime: &Lifetime| matches!(lifetime, Lifetime::With(owner) | Lifetime::Under(owner) if !matches!(owner, Owner::Machine | Owner::Actor));
    let filled = |rig: &mut Rig| {
        let tables = ALL.iter().filter(|table| table.lifetimes.iter().any(of_runs)).map(|table| table.name);
        Vec::from_iter(tables.filter(|name| !records(rig, &format!("{name}/")).is_empty()))
    };
    assert!(filled(&mut rig).len() > 10);
    rig.ok("reset", json!({"all": true, "yes": true}));
    // The counts of a machine and of a member stay, and `verify` checks that they are right.
    assert_eq!((filled(&mut rig), rig.problems()), (vec!["worker-count"], vec![]));
    let names_one = |key: &String| ["/run_", "/task_", "/ctx_", "/msg_"].iter().any(|id| key.contains(id));
    // The event log outlasts a reset.
    let keys =
        records(&mut rig, "").into_iter().map(|(key, _)| key).filter(|key| !key.starts_with("run-event/"));
    assert_eq!(Vec::from_iter(keys.filter(names_one)), [""; 0]);
}

#[test]
fn verify_finds_each_missing_index_entry_of_a_task_or_a_dispatch() {
    for table in ["run-age/", "run-task/", "run-task-status/", "worker/", "worker-state/"] {
        let (mut rig, _) = with_worker();
        let (key, _) = records(&mut rig, table).remove(0);
        rig.store().apply(Batch::from([(key, None)]));
        assert!(!rig.problems().is_empty(), "{table}");
    }
}
