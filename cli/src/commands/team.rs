use crate::prelude::*;
use crate::verb::Ids;

fn listening(listening: &Option<Listening>, page: &mut Page) {
    let Some(Listening { address, advertise, key, last_error }) = listening else {
        return page.line("The host does not listen for teammates");
    };
    page.line(match last_error {
        None => format!("The host listens at {address}, on UDP and TCP"),
        Some(error) => format!("The host keeps trying, but {error}"),
    });
    page.fields([("Tickets carry", advertise.clone()), ("Key", key.clone())]);
}

fn joined<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Verb for TeamListen {
    const IDS: Option<Ids<Self>> =
        Some(|reply| ids(reply.listening.iter().map(|listening| &listening.address)));

    fn render(&self, reply: &TeamListenReply, page: &mut Page) {
        listening(&reply.listening, page);
        if reply.listening.is_some() {
            page.next("Invite somebody", "team invite NAME");
        }
    }
}

impl Verb for TeamInvite {
    const IDS: Option<Ids<Self>> = Some(|reply| ids(&reply.ticket));

    /// Only the ticket goes to stdout, so that it can be piped.
    fn render(
        &self,
        TeamInviteReply { ticket, member, role, expires_at }: &TeamInviteReply,
        page: &mut Page,
    ) {
        let Some(ticket) = ticket else {
            return page.aside("A ticket is shown once; invite again, with a new retry key, for another");
        };
        page.line(ticket);
        page.aside(format!(
            "It lets one machine join as {member} ({role}) until {expires_at}. Keep it secret"
        ));
        page.aside("On that machine, run this and paste it: towline join --name MACHINE");
    }
}

impl Verb for TeamList {
    const IDS: Option<Ids<Self>> = Some(|reply| ids(reply.members.iter().map(|member| &member.name)));

    fn render(&self, reply: &TeamListReply, page: &mut Page) {
        listening(&reply.listening, page);
        page.gap();
        let rows = reply.members.iter().flat_map(|member| {
            let machines =
                member.machines.iter().map(|MemberMachine { name, state, via, accepts_work, .. }| {
                    let work = if *accepts_work { "accepted" } else { "its own" };
                    [name.to_string(), state.to_string(), or_blank(via), work.to_owned()]
                });
            let tickets = member
                .tickets
                .iter()
                .map(|until| ["(ticket)".to_owned(), format!("until {until}"), String::new(), String::new()]);
            let mut lines: Vec<_> = machines.chain(tickets).collect();
            lines.resize(lines.len().max(1), Default::default());
            let name = format!("{}{}", member.name, if member.is_you { " (you)" } else { "" });
            let row = move |[machine, state, via, work]: [String; 4]| {
                [name.clone(), member.role.to_string(), machine, state, via, work]
            };
            lines.into_iter().map(row)
        });
        page.table(["MEMBER", "ROLE", "MACHINE", "STATE", "VIA", "WORK"], rows, "No members");
        page.more(&reply.next_cursor);
    }
}

impl Verb for TeamRevoke {
    fn render(&self, reply: &TeamRevokeReply, page: &mut Page) {
        let some = |count, noun| if count == 0 { String::new() } else { counted(count, noun) };
        page.line(format!("Revoked the {} {}", reply.kind, reply.revoked));
        page.fields([
            ("Shut out", joined(&reply.machines)),
            ("Abandoned", some(reply.abandoned, "worker")),
            ("Stopped elsewhere", some(reply.stopped, "launched program")),
        ]);
    }
}

impl Verb for RunShare {
    fn render(&self, RunShareReply { run_id, shares }: &RunShareReply, page: &mut Page) {
        page.line(match joined(shares.iter().map(|share| format!("{} ({})", share.member, share.role))) {
            nobody if nobody.is_empty() => format!("{run_id} is private"),
            members => format!("{run_id} is shared with {members}"),
        });
    }
}

impl Verb for MachineShare {
    fn render(&self, reply: &MachineShareReply, page: &mut Page) {
        page.line(match reply.shared_with.is_empty() {
            true => format!("{} is private", reply.machine.name),
            false => format!("{} is shared with {}", reply.machine.name, joined(&reply.shared_with)),
        });
    }
}
