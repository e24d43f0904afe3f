//! Making a child's identity cross between Windows and WSL, where only the variables that
//! `WSLENV` lists do. Left behind, it would let a chat act as the person on the other side.

use std::ffi::OsStr;

use super::Variables;
use crate::variables::{SESSION, SESSION_MARKER, TERMINAL};

const WSLENV: &str = "WSLENV";
/// The launch secret stays behind: what crosses is there to be refused.
const CROSSING: [&str; 3] = [SESSION, SESSION_MARKER, TERMINAL];

/// Lists the identity that `all` holds, after the entries that are not Towline's.
pub(crate) fn merge(all: &mut Variables, in_distro: bool) {
    // `/u` is into WSL only. A distro's has no flag, so that it also reaches another distro.
    let in_distro = in_distro || (cfg!(unix) && all.contains_key(OsStr::new("WSL_DISTRO_NAME")));
    let flag = if in_distro { "" } else { "/u" };
    let is_ours = |entry: &str| {
        let name = entry.split('/').next().unwrap_or(entry);
        CROSSING.iter().any(|ours| ours.eq_ignore_ascii_case(name))
    };
    let listed = all.remove(OsStr::new(WSLENV)).unwrap_or_default();
    let listed = listed.to_string_lossy();
    let others = listed.split(':').filter(|entry| !entry.is_empty() && !is_ours(entry)).map(String::from);
    let own = CROSSING.iter().filter(|name| all.contains_key(OsStr::new(name)));
    let entries: Vec<String> = others.chain(own.map(|name| format!("{name}{flag}"))).collect();
    if !entries.is_empty() {
        all.insert(WSLENV.into(), entries.join(":").into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(variables: &[(&str, &str)], in_distro: bool) -> Option<String> {
        let mut all = variables.iter().map(|(name, value)| (name.into(), value.into())).collect();
        merge(&mut all, in_distro);
        all.get(OsStr::new(WSLENV)).map(|listed| listed.display().to_string())
    }

    #[test]
    fn a_parents_entries_give_way_and_other_peoples_stay() {
        let inherited =
            (WSLENV, "GOPATH/l:towline_agent_session_id/w::TOWLINE_TERMINAL_HANDLE/p:WT_SESSION:");
        let child = [inherited, (TERMINAL, "term_1")];
        assert_eq!(merged(&child, false).unwrap(), "GOPATH/l:WT_SESSION:TOWLINE_TERMINAL_HANDLE/u");
        assert_eq!(merged(&child, true).unwrap(), "GOPATH/l:WT_SESSION:TOWLINE_TERMINAL_HANDLE");
        assert_eq!(merged(&[(WSLENV, "TOWLINE_TERMINAL_HANDLE/u")], false), None);
    }

    #[test]
    fn a_fuzzed_list_ends_with_the_childs_identity_and_merges_to_itself() {
        towline_fuzz::cases(|case| {
            let given = case.text(&["GOPATH/l:towline_terminal_handle/w::TOWLINE_TERMINAL_HANDLE:A"]);
            let once = merged(&[(WSLENV, &given), (TERMINAL, "term_1")], true).unwrap();
            let mut ours = once.split(':').skip_while(|entry| entry.split('/').next() != Some(TERMINAL));
            assert_eq!([ours.next(), ours.next()], [Some(TERMINAL), None]);
            assert_eq!(merged(&[(WSLENV, &once), (TERMINAL, "term_1")], true).unwrap(), once);
        });
    }
}
