use crate::{Fields, Shell, Words, World};

impl World {
    /// Has the host listen on a free port of loopback, and gives the address.
    #[track_caller]
    pub fn listen(&self) -> String {
        self.ok("team listen 127.0.0.1:0").text("listening.address")
    }

    /// A ticket, from the words after `team invite`.
    #[track_caller]
    pub fn invite(&self, words: impl Words) -> String {
        self.ok(["team invite".words(), words.words()].concat()).text("ticket")
    }

    /// Invites somebody and joins their machine, giving a shell there as `lead@MACHINE`.
    #[track_caller]
    pub fn teammate(&self, invitation: impl Words, machine: &str, flags: impl Words) -> Shell {
        let shell = self.elsewhere(machine);
        shell.join(&self.invite(invitation), machine, flags);
        shell
    }
}

impl Shell {
    /// Joins with the ticket on stdin, and returns once the machine is online.
    #[track_caller]
    pub fn join(&self, ticket: &str, machine: &str, flags: impl Words) {
        let joined =
            self.with_stdin(ticket).ok([["join", "--name", machine].words(), flags.words()].concat());
        assert_eq!(joined["online"], true, "{joined:#}");
    }

    /// Waits until this machine's relay has a link, or has none.
    #[track_caller]
    pub fn until_linked(&self, linked: bool) {
        self.until("status", "runtime.reachable", linked);
    }
}
