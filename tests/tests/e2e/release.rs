//! The archive that `scripts/release` packs, here around the binary under test.

use std::fs;
use std::process::Command;

use towline_tests::{World, binary};

#[test]
#[ignore = "needs man, tar, bash, zsh and fish"]
fn the_archive_runs_the_demo_and_has_its_manual_completions_and_licences() {
    let world = World::new();
    // Not in the world's environment: the script asks cargo for the dependencies.
    let mut pack = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/release"));
    let packed = pack.arg(binary()).arg(world.path("dist")).output().unwrap();
    assert!(packed.status.success(), "{}", String::from_utf8_lossy(&packed.stderr));
    let user = world.elsewhere("stranger").without("TOWLINE_HOME");
    let archive = String::from_utf8(packed.stdout).unwrap();
    user.running("tar").run(["-xf", archive.trim_end(), "--strip-components", "1"]).exits(0);

    assert!(user.running(world.path("stranger/bin/towline")).plain("demo").contains("its files are deleted"));
    let manual = |page: &str| user.running("man").plain(["-M", "share/man", page]);
    assert!(manual("towline").contains("worker-start"));
    assert!(manual("towline-machine-add").contains("--relay-binary"));
    for (shell, script) in [
        ("bash", "share/bash-completion/completions/towline"),
        ("zsh", "share/zsh/site-functions/_towline"),
        ("fish", "share/fish/vendor_completions.d/towline.fish"),
    ] {
        user.running(shell).run(["-n", script]).exits(0);
        assert!(fs::read_to_string(user.cwd.join(script)).unwrap().contains("worker-start"), "{shell}");
    }
    let notices = fs::read(world.path("stranger/share/doc/towline/THIRD-PARTY")).unwrap();
    let notices = String::from_utf8_lossy(&notices);
    let of_tokio = notices.split("\n===== ").find(|part| part.starts_with("tokio v")).unwrap();
    assert!(of_tokio.contains("Permission is hereby granted"), "{of_tokio}");
}
