//! `land` and `clean`.

use std::collections::BTreeMap;

use towline_proto::records::LeftoverKind;

use crate::output::TaskProgress;
use crate::prelude::*;
use crate::verb::Ids;

impl Verb for Land {
    const IDS: Option<Ids<Self>> = Some(|reply| {
        ids(reply.landed.iter().map(|task| &task.name).chain(reply.opened.iter().map(|task| &task.name)))
    });

    fn render(&self, LandReply { landed, opened, held, landing, .. }: &LandReply, page: &mut Page) {
        landed.iter().for_each(|task| page.line(format!("Landed {}. {}", task.name, task.detail)));
        opened.iter().for_each(|task| page.line(format!("{} is in review: {}", task.name, task.url)));
        for task in held {
            page.line(format!("Held {} ({})", task.name, task.reason));
            page.block(&task.message);
            page.suggest(&task.next);
        }
        landing.iter().for_each(|task| page.line(format!("{} is still on its way", task.name)));
        match (landed.len(), held.len(), landing.len()) {
            (0, 0, 0) if !opened.is_empty() => page.next("Follow it", "ls"),
            (0, 0, 0) => page.line("No task here is done"),
            (_, 0, 0) => page.next("Next", "clean"),
            (.., 0) => {}
            _ => page.next("Next", "wait"),
        }
    }

    fn succeeded(reply: &LandReply) -> bool {
        reply.held.is_empty()
            && reply.landing.is_empty()
            && reply.warnings.iter().all(|it| it.code != LandReply::PUSH_FAILED)
    }

    fn run(self, invocation: &Invocation) -> Result<u8> {
        let (console, client) = (&invocation.console, invocation.client()?);
        conclude(&self, &client.land(&self, &invocation.request, &mut TaskProgress::new(console))?, console)
    }
}

impl Verb for Clean {
    fn render(&self, CleanReply { removed, kept }: &CleanReply, page: &mut Page) {
        let mut counts = BTreeMap::<_, BTreeMap<_, u32>>::new();
        for Cleaned { task, machine, leftover } in removed {
            *counts.entry((task, machine)).or_default().entry(leftover.kind).or_default() += 1;
        }
        if self.dry_run {
            let rows = removed.iter().map(|it| {
                [
                    it.task.clone(),
                    it.machine.to_string(),
                    it.leftover.kind.to_string(),
                    it.leftover.name.clone(),
                ]
            });
            page.table(["TASK", "ON", "WOULD REMOVE", ""], rows, "Nothing would be removed");
        } else if removed.is_empty() {
            page.line("Nothing to remove");
        }
        for ((task, machine), kinds) in counts.into_iter().filter(|_| !self.dry_run) {
            let spelled = |(kind, count): (LeftoverKind, u32)| match kind {
                LeftoverKind::Branch if count > 1 => format!("{count} branches"),
                kind => counted(count, kind.as_str()),
            };
            page.line(format!(
                "Removed {} of {task} on {machine}",
                Vec::from_iter(kinds.into_iter().map(spelled)).join(", ")
            ));
        }
        for Cleaned { task, machine, leftover } in kept {
            let what = match leftover.kind {
                LeftoverKind::Task => "all".to_owned(),
                kind => format!("the {kind} {}", leftover.name),
            };
            page.line(format!("Kept {what} of {task} on {machine}: {}", or_blank(&leftover.reason)));
        }
    }
}
