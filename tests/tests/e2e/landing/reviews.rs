//! Reviews, with a script as the reviewer. `real_agents` has the real ones.

use super::*;

/// Keeps each brief as `~/brief-N`, and then runs `~/judge` with that number.
const CRITIC: &str = r#"read -r _
number=$(($(ls ~ | grep -c '^brief-') + 1))
cp "$TOWLINE_BRIEF_FILE" ~/brief-$number
sh ~/judge $number
exec cat"#;
/// Adds a line in each round, and keeps its brief.
const AUTHOR: &str = r#"echo line >>work; cp "$TOWLINE_BRIEF_FILE" ~/authors-brief"#;

fn with_critic(world: &World) -> Shell {
    world.ok("host start");
    let config =
        format!("[agents.critic]\ncommand = '{}'\nprofiles.review = {{}}", world.script("critic", CRITIC));
    world.write("host/towline/config.toml", config);
    project(world)
}

fn home_file(world: &World, name: &str) -> String {
    fs::read_to_string(world.path(name)).unwrap()
}

#[test]
fn changes_go_back_as_one_round_and_only_the_approved_result_lands() {
    let world = World::new();
    let (repo, _machine) = (with_critic(&world), world.add_machine("box"));
    let before = inventory(&repo);
    repo.ok("repo set --reviewer critic --verify 'test -s work'");
    let judge = "[ $1 = 2 ] && exec towline verdict approve
        towline verdict changes --body Too-short --comment work:1:First --comment work:1:Second";
    world.write("box/judge", judge);
    assert_eq!(done(&repo, "fix", "--land --on box", AUTHOR)["state"], "landed");
    assert_eq!(git(&repo, "show HEAD:work"), "line\nline");
    assert!(
        home_file(&world, "box/authors-brief")
            .contains("> Too-short\n> \n> work:1: First\n> \n> work:1: Second")
    );

    let [first, second] = ["box/brief-1", "box/brief-2"].map(|name| home_file(&world, name));
    assert!(["> fix", "> +line", "> test -s work"].iter().all(|part| first.contains(part)), "{first}");
    let since = second.split_once("since the last verdict").unwrap().1;
    assert!(second.contains("Too-short") && since.contains(">  line\n> +line"), "{second}");
    assert_eq!(repo.ok("ls")["tasks"], json!([]));
    assert_eq!(repo.ok("clean")["kept"], json!([]));
    assert_eq!(inventory(&repo), before);
    assert_eq!(world.sh(&format!("ls -A {}", world.path("box/towline-worktrees/app"))).stdout, "");
    world.ok("host verify");
}

#[test]
fn after_three_rounds_a_person_decides_and_what_builds_on_it_waits() {
    let world = World::new();
    let repo = with_critic(&world);
    world.write("host/judge", "towline verdict changes --body Never");
    let plan = "version = 1\nname = 'p'\n[defaults]\nland = true\nreport_exit = true\n\
        [tasks.fix]\nspec = 'Fix'\nreviewer = 'critic'\ncommand = ['sh', '-c', 'echo line >>work']\n\
        [tasks.next]\nspec = 'Next'\ndeps = ['fix']\ncommand = ['cp', 'work', 'copy']";
    repo.ok(["plan", "apply", &world.write("plan.toml", plan)]);
    let held = until_state(&repo, "fix", "needs_you");
    assert!(held["held"] == "review" && held.text("detail").contains("3 times"), "{held:#}");
    assert!(listed(&repo, "next").text("detail").contains("fix is not approved yet"));
    assert_eq!(subjects(&repo), ["one"]);

    let agent = repo.with("CLAUDE_CODE_SESSION_ID", "window");
    agent.refused("forbidden", "verdict approve --task fix");
    agent.refused("forbidden", "review fix");
    repo.refused("invalid_transition", "verdict approve --task fix --commit 0000000");
    processes::kill(world.host_pid());
    repo.ok("verdict approve --task fix");
    until_state(&repo, "next", "landed");
    assert_eq!(git(&repo, "show HEAD:copy"), "line\nline\nline");
}

#[test]
fn an_approval_counts_for_one_result_and_no_verdict_approves_nothing() {
    let world = World::new();
    let repo = with_critic(&world);
    repo.refused("invalid_argument", "repo set --reviewer pi");
    world.write("host/judge", "towline verdict approve --body Fine");
    done(&repo, "fix", "", &format!("{AUTHOR}; towline verdict approve --task fix 2>~/refusal; true"));
    assert!(home_file(&world, "host/refusal").contains("forbidden"));
    assert_eq!(
        repo.ok("review fix --agent critic --wait").pick("verdict detail"),
        json!(["approve", "Fine"])
    );

    world.write("host/judge", "towline send --type worker_done --outcome succeeded --subject Approved");
    repo.json("revise fix More --wait").exits(1);
    assert!(held(&repo, "fix", "review").text("message").contains("gave no verdict"));
    assert_eq!(subjects(&repo), ["one"]);

    // A verdict on a result that has been replaced meanwhile is refused.
    world.write("host/judge", "env -0 >~/new; mv ~/new ~/env-$1");
    repo.ok("review fix");
    let reviewer = |number: u32| {
        let file = world.path(&format!("host/env-{number}"));
        wait_until("a reviewer", || fs::exists(&file).unwrap());
        world.of_actor(file.as_ref()).0
    };
    let first = reviewer(3);
    assert_eq!(listed(&repo, "fix")["state"], "in_review");
    repo.ok("revise fix Again");
    let second = reviewer(4);
    assert_ne!(first.json("verdict approve").status, 0);
    second.refused("invalid_argument", "verdict changes --comment nonsense");
    second.ok("verdict approve");
    repo.ok("land fix");
    assert_eq!(git(&repo, "show HEAD:work"), "line\nline\nline");
}

#[test]
fn a_verdict_that_is_given_while_the_link_is_down_arrives_later() {
    let world = World::new();
    let (repo, machine) = (with_critic(&world), world.add_machine("box"));
    repo.ok("repo set --reviewer critic");
    world.write("box/judge", "touch ~/began; until [ -e ~/go ]; do sleep 0.02; done; towline verdict approve >~/new; mv ~/new ~/said");
    repo.ok(doing("fix", "--land --on box", AUTHOR));
    wait_until("the reviewer", || fs::exists(world.path("box/began")).unwrap());
    machine.cut();
    world.write("box/go", "");
    assert!(wait_for("its verdict", || fs::read_to_string(world.path("box/said")).ok()).contains("Queued"));
    machine.restore();
    until_state(&repo, "fix", "landed");
}

#[test]
fn a_laptop_that_accepts_no_work_runs_the_reviewer_that_was_set_on_it() {
    let world = World::new();
    with_critic(&world);
    world.listen();
    let repo = project(&world.teammate("ana", "laptop", ""));
    world.write("laptop/towline/config.toml", home_file(&world, "host/towline/config.toml"));
    world.write(
        "laptop/judge",
        "[ $1 = 2 ] && exec towline verdict approve; towline verdict changes --body More",
    );
    repo.ok("repo set --reviewer critic");
    assert_eq!(done(&repo, "fix", "--land", AUTHOR)["state"], "landed");
    assert_eq!(git(&repo, "show HEAD:work"), "line\nline");
}

#[test]
fn removing_a_repositorys_reviewer_lands_nothing_that_it_has_turned_down() {
    let world = World::new();
    let repo = with_critic(&world);
    repo.ok("repo set --reviewer critic");
    world.write("host/judge", "towline verdict changes --body Never");
    repo.json(doing("fix", "--land --wait", "touch work")).exits(1);
    repo.ok("repo set --reviewer ''");
    assert!(held(&repo, "fix", "review").text("message").contains("made none of the changes"));
    assert_eq!(done(&repo, "other", "--land", "touch other")["state"], "landed");
    assert_eq!(subjects(&repo), ["other", "one"]);
}
