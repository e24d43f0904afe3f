//! Every verb against every role and kind of machine. A verb with no row fails the test.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use towline_proto::Code;
use towline_proto::calls::Effect;
use towline_tests::Fields;

use super::scene::Scene;

/// A mark for the table, an address, and whether the caller may know the owner's run.
const CALLERS: [(char, &str, bool); 14] = [
    ('O', "lead@owner", true),      // the run's coordinator
    ('o', "lead@second", true),     // the same member on another machine
    ('t', "$terminal@owner", true), // a terminal of that member's
    ('K', "lead@partner", true),    // the run is shared to coordinate
    ('N', "lead@helper", true),     // to answer
    ('R', "lead@reader", true),     // to view
    ('V', "lead@viewer", true),     // to view, with a viewer
    ('G', "lead@guest", false),     // the owner's machine is shared
    ('M', "lead@outsider", false),  // a member with whom nothing is
    ('A', "lead@deputy", false),    // an admin who joined
    ('H', "lead@host", false),      // the first admin
    ('T', "lead@trusted", false),   // that admin's trusted SSH box
    ('C', "lead@confined", false),  // a confined SSH box
    ('c', "lead@container", false), // a confined command link
];

/// A verb, its arguments, and who is let through. `*` is everybody, and `*-V` everybody but `V`.
/// Whatever a `$word` names is the owner's.
const TABLE: &str = r#"
do              | {"prompt":"x","command":["x"]}                    | *-V
do              | {"prompt":"x","command":["x"],"on":"owner"}       | OotG
ls              | {"all":true}                                      | *
diff            | {"task":"$dispatch"}                              | OotK
revise          | {"task":"$dispatch","text":"x"}                   | OoK
steer           | {"task":"$dispatch","text":"x"}                   | OoK
steer           | {"task":"$chat","text":"x"}                       | Oot
interrupt       | {"task":"$dispatch"}                              | OoK
interrupt       | {"task":"$chat"}                                  | Oot
resume          | {"task":"$dispatch"}                              | OoK
resume          | {"run":"$run"}                                    | OoK
resume          | {"run":"$run","maxTime":"1h"}                     | OoK
move            | {"task":"$dispatch","to":"second"}                | Oo
move            | {"task":"$dispatch","to":"owner"}                 | Oo
move            | {"task":"$dispatch","to":"partner"}               |
review          | {"task":"$dispatch"}                              | OoK
verdict         | {"task":"$dispatch","verdict":"approve"}          | OoK
notify test     | {}                                                | *-VtCc
land            | {"tasks":["$dispatch"]}                           | OoK
clean           | {}                                                | *-V
logs            | {"task":"$dispatch"}                              | OotKNRV
wait            | {"tasks":["$dispatch"]}                           | OotKNRV
wait            | {}                                                | *
answer          | {"task":"$dispatch","text":"x"}                   | OoKN
approve         | {"task":"$dispatch"}                              | OotKN
deny            | {"task":"$dispatch"}                              | OotKN
retry           | {"task":"$dispatch","fresh":true}                 | Oo
drop            | {"task":"$dispatch"}                              | OoK
report          | {}                                                | *
report          | {"run":"$run"}                                    | OotKNRV
shell           | {"task":"$dispatch"}                              | Oot
cp              | {"task":"$dispatch","path":"x","offset":0}        | Oot
repo set        | {"verify":"x"}                                    | *-Vt
run-create      | {"objective":"x"}                                 | *-V
run-use         | {"id":"$run"}                                     | OotK
run-current     | {}                                                | *
run-show        | {"id":"$run"}                                     | OotKNRV
run-list        | {}                                                | *
run-close       | {"id":"$run"}                                     | O
run-share       | {"id":"$run","with":"spare"}                      | Oo
task-create     | {"spec":"x","run":"$run"}                         | O
task-show       | {"task":"$dispatch"}                              | OotKNRV
task-list       | {"run":"$run"}                                    | OotKNRV
task-update     | {"id":"$task","spec":"x"}                         | O
plan apply      | {"run":"$run","plan":"version=1\nname='p'\n[tasks.a]\nspec='x'\nmanual=true"} | O
gate-create     | {"task":"$task","question":"x"}                   | O
gate-resolve    | {"id":"$gate","resolution":"x"}                   | OoKN
gate-list       | {"run":"$run"}                                    | OotKNRV
request-show    | {"request":"1"}                                   | *
reset           | {"all":true,"yes":true}                           | AHT
send            | {"to":"lead@owner","subject":"x"}                 | *-V
send            | {"to":"run:$run","subject":"x"}                   | OotKN
send            | {"to":"$worker","subject":"x"}                    | OotKN
send            | {"to":"@all","run":"$run","subject":"x"}          | OotKN
send            | {"to":"$chat","subject":"x"}                      | Oot
send            | {"type":"heartbeat","dispatchId":"$dispatch"}     |
check           | {"run":"all","all":true}                          | *
check           | {"run":"$run"}                                    | O
reply           | {"id":"$question","body":"x"}                     | OoKN
ask             | {"to":"run:$run","question":"x"}                  | OotKN
ask             | {"resume":"$question"}                            |
inbox           | {}                                                | *
inbox           | {"terminal":"run:$run"}                           | OoKN
inbox           | {"terminal":"dispatch:$dispatch"}                 | OoKN
inbox           | {"terminal":"lead@owner"}                         | Oo
comment-issue   | {"body":"x"}                                      | *-V
comment-pr      | {"body":"x"}                                      | *-V
run-link        | {"pr":"1"}                                        | *-V
worker-start    | {"spec":"x","command":["x"]}                      | *-V
worker-start    | {"spec":"x","command":["x"],"on":"owner"}         | OotG
worker-start    | {"spec":"x","command":["x"],"on":"host"}          | HT
worker-start    | {"spec":"x","command":["x"],"on":"owner","whenReady":true} | OotG
worker-start    | {"spec":"x","terminal":"$chat"}                   | Oot
worker-start    | {"task":"$task","command":["x"]}                  | O
dispatch        | {"task":"$task","to":"$chat"}                     | O
dispatch-show   | {"task":"$task","preamble":true}                  | OotKNRV
brief           | {}                                                |
worker-show     | {"dispatch":"$dispatch"}                          | OotKNRV
worker-list     | {}                                                | *
worker-list     | {"run":"$run"}                                    | OotKNRV
worker-read     | {"dispatch":"$dispatch"}                          | OotKNRV
worker-stop     | {"dispatch":"$dispatch"}                          | OoK
worker-abandon  | {"dispatch":"$dispatch"}                          | OoK
worker-release  | {"dispatch":"$dispatch"}                          | OoK
worker-retain   | {"dispatch":"$dispatch"}                          | OoK
machine add     | {"name":"new","command":["x"]}                    | AHT
machine list    | {}                                                | *
machine connect | {"name":"confined"}                               | HT
machine remove  | {"name":"confined"}                               | HT
machine remove  | {"name":"third"}                                  | Oo
machine doctor  | {"name":"owner"}                                  | OotG
machine trust   | {"name":"confined"}                               | HT
machine trust   | {"name":"owner"}                                  | Oo
machine confine | {"name":"third"}                                  | Oo
machine share   | {"name":"owner","with":"spare"}                   | Oo
machine share   | {"name":"host","with":"spare"}                    |
machine set     | {"name":"owner","maxWorkers":1}                   | Oo
machine set     | {"name":"host","unlimited":true}                  | HT
host backup     | {"file":"/x"}                                     | H
host verify     | {}                                                | AHT
host move       | {"name":"host"}                                   | HT
host standby    | {"name":"host","off":true}                        | HT
host store      | {}                                                | AHT
host stop       | {}                                                | AHT
team listen     | {"off":true}                                      | AHT
team invite     | {"name":"new"}                                    | AHT
team invite     | {"name":"owner"}                                  | OoAHT
team invite     | {"name":"viewer"}                                 | VAHT
team list       | {}                                                | *-Cc
team revoke     | {"name":"owner"}                                  | AHT
team revoke     | {"name":"third"}                                  | OoAHT
whoami          | {}                                                | *
actor add       | {"name":"x"}                                      | *-V
actor list      | {}                                                | *
exec            | {"command":["x"]}                                 | *-V
terminal create | {"on":"owner"}                                    | OotG
terminal list   | {}                                                | *
terminal show   | {"terminal":"$worker"}                            | Oot
terminal send   | {"terminal":"$worker","enter":true}               | Oot
terminal read   | {"terminal":"$worker"}                            | Oot
terminal wait   | {"terminal":"$worker"}                            | Oot
terminal close  | {"terminal":"$worker"}                            | Oot
terminal rename | {"terminal":"$worker"}                            | Oot
terminal attach | {"terminal":"$worker"}                            | Oot
chat start      | {"on":"owner","command":["x"]}                    | OotG
chat send       | {"id":"$chat","text":"x"}                         | Oot
chat read       | {"id":"$chat"}                                    | Oot
chat visual     | {"id":"$chat","file":"x.html"}                    | Oot
chat list       | {}                                                | *
chat open       | {"id":"$chat"}                                    | Oot
chat approve    | {"id":"$chat"}                                    | Oot
chat deny       | {"id":"$chat"}                                    | Oot
chat close      | {"id":"$chat"}                                    | Oot
chat rm         | {"id":"$chat"}                                    | Oot
repo add        | {"path":"x","on":"owner"}                         | OotG
repo list       | {}                                                | *
repo list       | {"on":"owner"}                                    | OotG
repo show       | {"repo":"x","on":"owner"}                         | OotG
worktree show   | {"worktree":"branch:x","on":"owner"}              | OotG
worktree set    | {"worktree":"branch:x","on":"owner"}              | OotG
worktree create | {"on":"owner"}                                    | OotG
worktree list   | {"on":"owner"}                                    | OotG
worktree current | {"on":"owner"}                                   | OotG
worktree fetch  | {"run":"$run"}                                    | OotK
worktree fetch  | {"dispatch":"$dispatch"}                          | OotK
worktree rm     | {"worktree":"branch:x","on":"owner"}              | OotG
status          | {}                                                | *
pending         | {}                                                | *
pending         | {"run":"$run"}                                    | OotKNRV
explain         | {"id":"$run"}                                     | OotKNRV
explain         | {"id":"$task"}                                    | OotKNRV
explain         | {"id":"$gate"}                                    | OotKNRV
explain         | {"id":"$dispatch"}                                | OotKNRV
explain         | {"id":"$worker"}                                  | OotKNRV
explain         | {"id":"$question"}                                | OoKN
changes         | {}                                                | *
events          | {"cursor":"0"}                                    | *
events          | {"run":"$run"}                                    | OotKNRV
"#;

const SECRET: &str = "classified";

/// The team, and by their words the things that the owner has.
fn stage() -> (Scene, BTreeMap<&'static str, String>) {
    let mut scene = Scene::new();
    scene.join("owner", "member", "third");
    let mut owner = |verb, body: Value| scene.ok("lead@owner", verb, body);
    let run = owner("run-create", json!({"objective": SECRET})).text("run.id");
    let [task, gated] = [(); 2].map(|()| owner("task-create", json!({"spec": SECRET})).text("task.id"));
    let started = owner("worker-start", json!({"spec": SECRET, "command": ["x"]}));
    let mut things = BTreeMap::from([
        ("$gate", owner("gate-create", json!({"task": gated, "question": SECRET})).text("gate.id")),
        ("$terminal", owner("terminal create", json!({"title": SECRET})).text("terminal.handle")),
        ("$chat", owner("chat start", json!({"agent": "claude", "cwd": "/"})).text("chat.address")),
        ("$dispatch", started.text("dispatchId")),
        ("$worker", started.text("effects.0.id")),
        ("$task", task),
        ("$run", run),
    ]);
    for (with, role) in
        [("partner", "coordinate"), ("helper", "answer"), ("reader", "view"), ("viewer", "view")]
    {
        owner("run-share", json!({"with": with, "role": role}));
    }
    owner("machine share", json!({"name": "owner", "with": "guest"}));
    owner("actor add", json!({"name": "cron", "wake": SECRET}));
    let asked = scene.ok(&format!("{}@owner", things["$worker"]), "ask", json!({"question": SECRET}));
    things.insert("$question", asked.text("messageId"));
    (scene, things)
}

/// Any other refusal comes after the caller's rights were found good.
fn is_denial(code: &Code) -> bool {
    use Code::*;
    let hidden =
        [RunNotFound, TaskNotFound, DispatchNotFound, TerminalNotFound, MachineNotFound, MemberNotFound];
    hidden.contains(code)
        || matches!(code, GateNotFound | MessageNotFound)
        || matches!(code, Forbidden | ConsumerFenced | SenderNotAssignee)
}

#[test]
fn every_verb_lets_through_exactly_those_in_its_row_and_shows_outsiders_nothing() {
    macro_rules! effects {
        ($($call:ident = $verb:literal, $effect:ident, $reply:ident, $topic:ident;)*) => { [$(($verb, Effect::$effect)),*] };
    }
    let effects = BTreeMap::from(towline_proto::with_verbs!(effects));
    let rows: Vec<Vec<_>> = TABLE.trim().lines().map(|row| row.split('|').map(str::trim).collect()).collect();
    let listed: BTreeSet<_> = rows.iter().map(|row| row[0]).collect();
    let unlisted: Vec<_> = effects.keys().filter(|verb| !listed.contains(*verb)).collect();
    assert!(unlisted.is_empty(), "say in the table who may call {unlisted:?}");

    // The ids are the same on every staging.
    let ((mut scene, things), mut faults) = (stage(), Vec::new());
    let fill = |text: &str| things.iter().fold(text.to_owned(), |text, (word, id)| text.replace(word, id));
    for row in rows {
        let (verb, body, expected) = (row[0], fill(row[1]), row[2]);
        // The events of earlier refusals would repeat to each caller the ids that it gave.
        if verb == "events" {
            scene = stage().0;
        }
        for (mark, caller, may_know) in CALLERS {
            let outcome = scene.call(&fill(caller), verb, body.parse().unwrap());
            let shown = format!("{outcome:?}");
            let code = outcome.err().map(|refusal| refusal.code);
            assert_ne!(code, Some(Code::InvalidArgument), "{verb} {body}: {shown}");
            let allowed = !code.as_ref().is_some_and(is_denial);
            if allowed != (expected.starts_with('*') != expected.contains(mark)) {
                faults.push(format!("{verb} {} as {caller}: {shown:.200}", row[1]));
            }
            let secrets = things.values().map(String::as_str).chain([SECRET]);
            let mut secrets = secrets.filter(|secret| !may_know && !body.contains(secret));
            if let Some(secret) = secrets.find(|secret| shown.contains(secret)) {
                faults.push(format!("{verb} {} shows {secret} to {caller}: {shown:.2000}", row[1]));
            }
            if code.is_none() && effects[verb] != Effect::Read {
                scene = stage().0;
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
