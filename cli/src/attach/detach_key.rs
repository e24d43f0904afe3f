//! Ctrl-], in each spelling that a program can ask the user's terminal for.

use vte::{Params, Parser, Perform};

const CONTROL_CODE: u8 = 0x1d;
const BRACKET: u16 = b']' as u16;
const CTRL: u16 = 4;
/// Caps Lock and Num Lock, which the kitty protocol reports as modifiers.
const LOCKS: u16 = 64 | 128;
const RELEASE: u16 = 3;

#[derive(Default)]
pub(super) struct DetachKey(Parser);

impl DetachKey {
    pub(super) fn is_in(&mut self, keys: &[u8]) -> bool {
        let mut found = Found(keys.contains(&CONTROL_CODE));
        self.0.advance(&mut found, keys);
        found.0
    }
}

struct Found(bool);

impl Perform for Found {
    fn csi_dispatch(&mut self, params: &Params, lead: &[u8], _: bool, action: char) {
        let is_ctrl = |modifiers: u16| modifiers.saturating_sub(1) & !LOCKS == CTRL;
        self.0 |= lead.is_empty()
            && match (&Vec::from_iter(params)[..], action) {
                // The kitty protocol, where a key may come with its place on the US layout.
                ([key, [modifiers, event @ ..], ..], 'u') => {
                    key.contains(&BRACKET) && is_ctrl(*modifiers) && event != [RELEASE]
                }
                // xterm's modifyOtherKeys.
                ([[27], [modifiers], [BRACKET]], '~') => is_ctrl(*modifiers),
                // Windows Terminal's win32-input-mode, as the key goes down.
                ([_, _, [character], [1], ..], '_') => *character == u16::from(CONTROL_CODE),
                _ => false,
            };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_detaches_and_no_other_key_does() {
        let detaches = |keys: &str| {
            let mut key = DetachKey::default();
            keys.as_bytes().chunks(2).any(|chunk| key.is_in(chunk))
        };
        for keys in [
            "\x1d",
            "\x1b[93;5u",
            "\x1b[93;133:1u",
            "\x1b[1098::93;5u",
            "\x1b[27;5;93~",
            "\x1b[221;27;29;1;8;1_",
        ] {
            assert!(detaches(keys), "{keys:?}");
        }
        for keys in [
            "]",
            "\x1b[93u",
            "\x1b[93;3u",
            "\x1b[93;5:3u",
            "\x1b[27;5;91~",
            "\x1b[221;27;29;0;8;1_",
            "[93;5u",
        ] {
            assert!(!detaches(keys), "{keys:?}");
        }
    }
}
