use crate::prelude::*;

impl Verb for Changes {
    fn render(&self, reply: &ChangesReply, page: &mut Page) {
        page.line(&reply.cursor);
    }
}

impl Verb for ChatVisual {
    fn render(&self, reply: &ChatVisualReply, page: &mut Page) {
        reply.html.lines().for_each(|line| page.verbatim(line));
    }
}
