//! A day's tasks from `do` to `clean`, beside the same work typed as git commands; a long `ls`; and a start
//! among many worktrees.

use towline_tests::{Shell, World};

use crate::timing::{Samples, untimed};
use crate::{SEND, Setup, Table, host};

const ROUNDS: usize = 5;

const WITH_TOWLINE: &str = r#"
for n in $(seq "$1"); do towline do "Task $n" --quiet --verify true -- touch "$2-$n"; done
towline wait --quiet
towline land --all --quiet
towline clean
"#;

/// Each task has a worktree and is checked there. Its merge is then checked in a new checkout before the branch moves.
const WITH_GIT: &str = r#"
for n in $(seq "$1"); do
    git status --porcelain
    git worktree add --quiet -b "task-$n" "../task-$n"
    (cd "../task-$n" && touch "$2-$n" && git add --all && git commit --quiet -m Work && sh -c true && git diff --numstat main)
done
for n in $(seq "$1"); do
    git worktree add --quiet --detach ../trial main
    (cd ../trial && git merge --quiet --squash "task-$n" && git commit --quiet -m "Task $n" && sh -c true)
    git merge --quiet --ff-only "$(git -C ../trial rev-parse HEAD)"
    git worktree remove --force ../trial
done
for n in $(seq "$1"); do git worktree remove "../task-$n" && git branch --quiet -D "task-$n"; done
"#;

/// One with this many small files.
pub(crate) fn repository(world: &World, name: &str, files: usize) -> Shell {
    let script = format!(
        "git config --global user.name User && git config --global user.email user@example.invalid && git init -q -b main {name} \
         && cd {name} && for n in $(seq {files}); do echo $n >file$n; done && git add . && git commit -qm Start"
    );
    world.sh(&script).exits(0);
    world.inside(world.user_home().join(name))
}

pub(crate) fn day(setup: &Setup, table: &mut Table) {
    let (world, count) = (host(), setup.scaled(20));
    let sides = [("towline", WITH_TOWLINE), ("git", WITH_GIT)]
        .map(|(name, script)| (repository(&world, &format!("with-{name}"), 100), script));
    let mut samples: [Samples; 2] = Default::default();
    for round in 1..=ROUNDS {
        for ((repo, script), samples) in sides.iter().zip(&mut samples) {
            samples.time(&repo.running("sh"), ["-ec", script, "sh", &count.to_string(), &round.to_string()]);
            let left =
                untimed(&repo.running("sh"), ["-c", "git rev-list --count HEAD; git for-each-ref | wc -l"]);
            assert_eq!(left, format!("{}\n1\n", round * count + 1));
        }
    }
    let [ours, theirs] = samples.map(|samples| samples.median() / 1e3);
    let measured = format!("{:.1} times: {ours:.2} s against {theirs:.2} s", ours / theirs);
    table.target(
        &format!("{count} tasks from `do` to `clean`"),
        "Within 1.5 times a script of git commands",
        measured,
        ours <= 1.5 * theirs,
    );
}

pub(crate) fn listing(setup: &Setup, table: &mut Table) {
    let (world, count) = (host(), setup.scaled(200));
    let repo = repository(&world, "app", 100);
    for number in 0..count {
        untimed(&repo, format!("do 'Task {number}' -- touch done"));
    }
    untimed(&repo, "wait --quiet");
    let [mut list, mut send]: [Samples; 2] = Default::default();
    for _ in 0..setup.scaled(300) {
        assert!(list.time(&repo, "ls").lines().count() > count);
        send.time(&repo, SEND);
    }
    let (list, send) = (list.median(), send.median());
    let measured = format!("{:.1} times: {list:.2} ms against {send:.2} ms", list / send);
    table.target(
        &format!("`ls` with {count} open tasks"),
        "Under 3 times a `send`",
        measured,
        list < 3.0 * send,
    );
}

pub(crate) fn worktrees(setup: &Setup, table: &mut Table) {
    let (count, worlds) = (setup.scaled(1000), [host(), host()]);
    let repos = worlds.each_ref().map(|world| repository(world, "app", 10));
    (0..count).for_each(|number| _ = untimed(&repos[0], format!("worktree create --name kept{number}")));
    let [mut ours, mut theirs]: [[Samples; 2]; 2] = Default::default();
    for round in 0..setup.scaled(20) {
        for (side, repo) in repos.iter().enumerate() {
            ours[side].time(repo, format!("do 'Task {round}' --quiet -- true"));
            untimed(repo, "wait --quiet");
            theirs[side]
                .time(&repo.running("git"), format!("worktree add --quiet -b own{round} ../own{round}"));
        }
    }
    let [[many, few], [git_many, git_few]] =
        [ours, theirs].map(|sides| sides.map(|samples| samples.median()));
    let measured = format!("From {few:.0} ms to {many:.0} ms, against {git_few:.0} ms to {git_many:.0} ms");
    let work = format!("A start beside {count} kept worktrees");
    table.target(&work, "Grows no more than `git worktree add`", measured, many - few <= git_many - git_few);
}
