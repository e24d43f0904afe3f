//! What people type and paste.

use towline_fuzz::{cases, fixture_lines};
use towline_proto::link::JoinTicket;
use towline_proto::{Actor, Address, Code, List, Name, quoted};

#[test]
fn a_ticket_is_refused_unquoted_or_round_trips_with_a_host_that_is_no_path() {
    let samples = fixture_lines("team/v1/ticket.txt");
    let whole: JoinTicket = samples[0].parse().unwrap();
    let inside = [serde_json::to_string(&whole).unwrap()];
    cases(|case| {
        let forged =
            serde_json::from_slice::<JoinTicket>(&case.bytes(&inside)).map(|ticket| ticket.spelled());
        for text in forged.into_iter().chain([case.text(&samples)]) {
            match text.parse::<JoinTicket>() {
                Ok(ticket) => {
                    assert!(
                        !ticket.host.as_str().contains(['/', '\\']) && !ticket.host.as_str().starts_with('.')
                    );
                    assert_eq!(ticket.spelled().parse(), Ok(ticket));
                }
                Err(refusal) => {
                    assert!(matches!(refusal.code, Code::InvalidTicket | Code::VersionMismatch));
                    assert!(refusal.message.len() < 80 && !refusal.message.contains(&whole.secret.0));
                }
            }
        }
    });
}

const ADDRESSES: [&str; 8] = [
    "lead@box",
    "claude-3f9a1c",
    "term_00000000000000a1",
    "session:00000000-0000-0000-0000-000000000001",
    "00000000-0000-0000-0000-000000000001",
    "dispatch:ctx_1",
    "@worktree:repo::/src",
    r#"["a b", "C:\\Users\\%USER%", "it's $HOME"]"#,
];

#[test]
fn a_name_is_never_taken_for_another_kind_of_address() {
    cases(|case| {
        let text = case.text(&ADDRESSES);
        let nearest = Name::nearest(&text);
        assert_eq!(nearest.as_str().parse(), Ok(Address::Name { name: nearest, machine: None }));
        if let Ok(Address::Name { name, machine: Some(machine) }) = text.parse() {
            assert_eq!(Actor::Name(name).address(&machine), text);
        }
    });
}

#[test]
fn a_list_reads_the_same_as_an_array_and_a_quoted_word_stays_one_word() {
    cases(|case| {
        let text = case.text(&ADDRESSES);
        if let Ok(list) = text.parse::<List<String>>() {
            assert_eq!(serde_json::to_string(&list).unwrap().parse(), Ok(list));
        }
        assert_eq!(shlex::split(&quoted(&text)), Some(vec![text]));
    });
}
