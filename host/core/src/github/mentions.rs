//! Whether a comment speaks to somebody, rather than shows or quotes their name.

use pulldown_cmark::{Event, Parser, Tag, TagEnd, TextMergeStream};
use towline_proto::github::Login;

pub(crate) fn mentions(markdown: &str, login: &Login) -> bool {
    // Counted apart, so that a stray closing tag ends no quote of Markdown's.
    let (mut hidden, mut in_tags) = (0_usize, 0_usize);
    for event in TextMergeStream::new(Parser::new(markdown)) {
        match event {
            Event::Start(Tag::CodeBlock(_) | Tag::BlockQuote(_) | Tag::Link { .. } | Tag::Image { .. }) => {
                hidden += 1;
            }
            Event::End(TagEnd::CodeBlock | TagEnd::BlockQuote(_) | TagEnd::Link | TagEnd::Image) => {
                hidden = hidden.saturating_sub(1);
            }
            Event::Html(html) | Event::InlineHtml(html) => {
                let html = html.to_ascii_lowercase();
                let count = |opening: &str| {
                    let tags = ["code", "pre", "blockquote"].iter();
                    tags.map(|tag| html.matches(&format!("{opening}{tag}")).count()).sum::<usize>()
                };
                in_tags = (in_tags + count("<")).saturating_sub(count("</"));
            }
            Event::Text(text) if hidden + in_tags == 0 && names(&text, login) => return true,
            _ => {}
        }
    }
    false
}

fn names(text: &str, login: &Login) -> bool {
    let is_word = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    text.match_indices('@').any(|(at, _)| {
        let rest = &text[at + 1..];
        let (name, after) = rest.split_at(rest.find(|c| !is_word(c)).unwrap_or(rest.len()));
        // A mail address, a URL, a team or a domain.
        let is_part = text[..at].ends_with(|c| is_word(c) || c == '/')
            || after.strip_prefix(['/', '.']).is_some_and(|next| next.starts_with(is_word));
        login.is(name) && !is_part
    })
}

#[cfg(test)]
mod tests {
    fn counts(markdown: &str) -> bool {
        super::mentions(markdown, &"towbot".to_owned().try_into().unwrap())
    }

    #[test]
    fn a_mention_counts_in_any_case_and_beside_punctuation() {
        let all = [
            "@towbot",
            "Thanks, @TowBot.",
            "(@towbot) **go**",
            "- [ ] *@towbot*: go",
            "> earlier\n\n@towbot go",
            "`code` @towbot2 @towbot",
            "<code>x</code> @towbot",
            "é@towbot",
        ];
        all.iter().for_each(|text| assert!(counts(text), "{text}"));
    }

    #[test]
    fn other_names_addresses_code_and_quotes_do_not_count() {
        let all = [
            "towbot @",
            "@towbot2 @towbot-dev @towbot_x @towbot/team",
            "a@towbot.dev a@towbot @towbot.dev https://example.com/@towbot",
            "`@towbot` ``a ` @towbot``",
            "```\n@towbot\n```",
            "~~~\n@towbot",
            "    @towbot",
            "> @towbot",
            "> quoted\nlazily @towbot",
            "- > @towbot",
            "<!-- @towbot -->",
            "a <code>@towbot</code>",
            "<blockquote>\n\n@towbot\n\n</blockquote>",
            "[@towbot](https://example.com)",
        ];
        all.iter().for_each(|text| assert!(!counts(text), "{text}"));
    }

    #[test]
    fn fuzzed_text_counts_for_nothing_in_a_fence_or_a_quote_and_never_hides_a_mention_before_it() {
        let samples = [
            "Thanks, @towbot. See [this](https://example.com/@towbot) and `@towbot`",
            "- [ ] *@towbot*: go\n\n  ```sh\n  @towbot\n  ```\n\n> @towbot\n\n<pre>\n\n@towbot</pre> @towbot",
        ];
        towline_fuzz::cases(|case| {
            let text = case.text(&samples);
            let fence = "~".repeat(3 + text.matches('~').count());
            assert!(!counts(&format!("{fence}\n{text}\n{fence}")));
            assert!(!counts(&String::from_iter(text.split(['\r', '\n']).map(|line| format!("> {line}\n")))));
            assert!(counts(&format!("@towbot\n\n{text}")));
        });
    }
}
