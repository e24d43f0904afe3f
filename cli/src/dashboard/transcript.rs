//! A turn's Markdown as HTML in which nothing runs or loads, and the visuals that it asks for.

use std::ops::Range;

use pulldown_cmark::{Alignment, Event, LinkType, Options, Parser, Tag, TagEnd};
use serde::Serialize;

const MOST_VISUALS: usize = 8;
const DIRECTIVES: [&str; 2] = ["::towline-visual{", "::orca-visual{"];

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Part {
    Html(String),
    Visual { file: String, title: Option<String> },
}

fn parser(text: &str) -> Parser<'_> {
    Parser::new_ext(text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS)
}

fn leads_outside(url: &str) -> bool {
    ["https://", "http://", "mailto:"].iter().any(|scheme| url.to_ascii_lowercase().starts_with(scheme))
}

/// Markup stays text, an image becomes a link to it, and a link to anything but the web or mail is its words.
pub(super) fn html(text: &str) -> String {
    let mut kept_links = Vec::new();
    let events = parser(text).filter_map(|event| {
        Some(match event {
            Event::Html(markup) | Event::InlineHtml(markup) => Event::Text(markup),
            Event::Start(Tag::HtmlBlock) => Event::Start(Tag::Paragraph),
            Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::Paragraph),
            Event::SoftBreak => Event::HardBreak,
            // Alignment is written as a style attribute, which the page's policy forbids.
            Event::Start(Tag::Table(columns)) => {
                Event::Start(Tag::Table(vec![Alignment::None; columns.len()]))
            }
            Event::Start(
                Tag::Link { link_type, dest_url, title, id } | Tag::Image { link_type, dest_url, title, id },
            ) => {
                let kept = link_type == LinkType::Email || leads_outside(&dest_url);
                kept_links.push(kept);
                kept.then_some(Event::Start(Tag::Link { link_type, dest_url, title, id }))?
            }
            Event::End(TagEnd::Link | TagEnd::Image) => {
                kept_links.pop()?.then_some(Event::End(TagEnd::Link))?
            }
            event => event,
        })
    });
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events);
    html
}

/// An agent's reply, cut at each directive that is alone on a line and outside any code.
pub(super) fn reply(text: &str) -> Vec<Part> {
    let is_code = |event: &Event| matches!(event, Event::Start(Tag::CodeBlock(_)) | Event::Code(_));
    let code: Vec<Range<usize>> =
        parser(text).into_offset_iter().filter(|(event, _)| is_code(event)).map(|(_, span)| span).collect();
    let prose = |text: &str| (!text.trim().is_empty()).then(|| Part::Html(html(text)));
    let (mut parts, mut visuals, mut taken, mut end) = (Vec::new(), 0, 0, 0);
    for line in text.split_inclusive('\n') {
        let start = end;
        end += line.len();
        let first = end - line.trim_start().len();
        if visuals < MOST_VISUALS
            && let Some(visual) = directive(line.trim())
            && !code.iter().any(|span| span.contains(&first))
        {
            parts.extend(prose(&text[taken..start]).into_iter().chain([visual]));
            (visuals, taken) = (visuals + 1, end);
        }
    }
    parts.extend(prose(&text[taken..]));
    parts
}

/// Attributes are `name="value"`, in any order. Unknown ones are passed over.
fn directive(line: &str) -> Option<Part> {
    let mut rest = DIRECTIVES.iter().find_map(|start| line.strip_prefix(start))?.strip_suffix('}')?.trim();
    let (mut file, mut title) = (None, None);
    while !rest.is_empty() {
        let (name, quoted) = rest.split_once('=')?;
        let quote = quoted.trim_start().chars().next().filter(|c| matches!(c, '"' | '\''))?;
        let (value, after) = quoted.trim_start()[1..].split_once(quote)?;
        match name.trim() {
            "file" => file = Some(value.to_owned()),
            "title" => title = Some(value.to_owned()),
            _ => {}
        }
        rest = after.trim_start_matches([' ', '\t', ',']);
    }
    Some(Part::Visual { file: file?, title })
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: &str = r#"::towline-visual{file="a.html" title="A {b}"}"#;

    fn visuals(text: &str) -> usize {
        reply(text).iter().filter(|part| matches!(part, Part::Visual { .. })).count()
    }

    #[test]
    fn a_directive_alone_on_its_line_is_a_visual() {
        let visual = Part::Visual { file: "a.html".into(), title: Some("A {b}".into()) };
        let [before, after] = ["<p>Before</p>\n", "<p>After</p>\n"].map(|html| Part::Html(html.into()));
        assert_eq!(reply(&format!("Before\r\n{LINE}  \r\nAfter")), [before, visual, after]);
        let plain = Part::Visual { file: "b.html".into(), title: None };
        assert_eq!(reply("::orca-visual{ height='2', file = 'b.html' }"), [plain]);
    }

    #[test]
    fn anywhere_else_it_is_text() {
        for text in [
            "See @",
            "@ here",
            "```\n@\n```",
            "~~~md\n@\n~~~",
            "````\n```\n@\n````",
            "```\n@",
            "    @",
            "- item\n  ```\n  @\n  ```",
            "`a\n@\nb`",
            "> @",
            "::towline-visual{title=\"No file\"}",
            "::towline-visual{file=\"a.html}",
            "::towline-visual{file=é}",
        ] {
            assert_eq!(visuals(&text.replace('@', LINE)), 0, "{text}");
        }
        assert_eq!(visuals(&format!("```\ncode\n```\n{LINE}")), 1);
    }

    #[test]
    fn a_fuzzed_reply_has_no_visual_in_a_fence_and_no_markup_that_runs_or_loads() {
        let samples = [
            format!(
                "Here:\n{LINE}\n\n| a |\n|:-:|\n| ![b](https://example.com/c) |\n::orca-visual{{file='d'}}\n"
            ),
            "<script>x</script>\n\n[a](javascript:x) <img src=x> <https://example.com>\n- [x] `b`".to_owned(),
        ];
        let harmless = "p br hr h1 h2 h3 h4 h5 h6 a em strong del code pre blockquote ul ol li input table thead tbody tr th td";
        towline_fuzz::cases(|case| {
            let text = case.text(&samples);
            let fence = "~".repeat(3 + text.matches('~').count());
            assert_eq!(visuals(&format!("{fence}\n{text}\n{fence}")), 0);
            assert!(visuals(&text) <= MOST_VISUALS);
            for tag in html(&text).split('<').skip(1).map(|rest| rest.split('>').next().unwrap()) {
                let name = tag.trim_start_matches('/').split(' ').next().unwrap();
                assert!(harmless.split(' ').any(|it| it == name), "{tag}");
                assert!(tag.strip_prefix("a href=\"").is_none_or(leads_outside), "{tag}");
            }
        });
    }

    #[test]
    fn the_ninth_visual_stays_text() {
        let text = format!("{LINE}\n").repeat(9);
        assert_eq!(visuals(&text), 8);
        assert!(matches!(reply(&text).last(), Some(Part::Html(html)) if html.contains("::towline-visual")));
    }

    #[test]
    fn nothing_in_markdown_runs_or_loads() {
        for (text, expected) in [
            ("<script>x</script>", "<p>&lt;script&gt;x&lt;/script&gt;</p>\n"),
            ("a <b>c", "<p>a &lt;b&gt;c</p>\n"),
            ("[a](javascript:x) [b](/api) <data:c>", "<p>a b data:c</p>\n"),
            ("![a](https://example.com/p)", "<p><a href=\"https://example.com/p\">a</a></p>\n"),
            ("[![a](x)](http://example.com)", "<p><a href=\"http://example.com\">a</a></p>\n"),
        ] {
            assert_eq!(html(text), expected);
        }
    }
}
