use towline_proto::calls::*;

use super::Verb;
use crate::commands::Topic;
use crate::output::Page;

impl Verb for Changes {
    const TOPIC: Topic = Topic::Overview;

    fn render(&self, reply: &ChangesReply, page: &mut Page) {
        page.line(&reply.cursor);
    }
}

impl Verb for ChatVisual {
    const TOPIC: Topic = Topic::Actors;

    fn render(&self, reply: &ChatVisualReply, page: &mut Page) {
        reply.html.lines().for_each(|line| page.verbatim(line));
    }
}
