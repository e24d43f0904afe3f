//! Reading a home's `config.toml`.

use std::{fs, io};

use towline_proto::config::Config;
use towline_proto::{Code, Error, Result};

use crate::Home;

impl Home {
    /// The defaults if there is no file.
    pub fn config(&self) -> Result<Config> {
        let file = self.config_file();
        let bytes = match fs::read(&file) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.map_err(Error::io(format_args!("cannot read {}", file.display())))?,
        };
        Self::parse_config(&bytes, &file)
    }

    /// `file` is what to call it in an error.
    pub fn parse_config(bytes: &[u8], file: &std::path::Path) -> Result<Config> {
        let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
        if malformed {
            let message = format!("{} is not valid {}", file.display(), encoding.name());
            return Err(Error::new(Code::InvalidConfig, message).next("Save it as UTF-8"));
        }
        // TOML would keep the CRs of a string that spans lines.
        let text = text.replace("\r\n", "\n");
        toml::from_str(&text).map_err(|cause| {
            let start = cause.span().map_or(0, |span| span.start);
            let line = 1 + text.bytes().take(start).filter(|byte| *byte == b'\n').count();
            Error::new(Code::InvalidConfig, format!("{}, line {line}: {}", file.display(), cause.message()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<u32> {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(crate::file_names::CONFIG), bytes).unwrap();
        Home::make_host(folder.path())?.config().map(|config| config.max_depth.get())
    }

    #[test]
    fn a_file_saved_with_a_byte_order_mark_is_read() {
        assert_eq!(read(b""), Ok(1));
        assert_eq!(read("\u{feff}max_depth = 2".as_bytes()), Ok(2));
        let utf16: Vec<u8> = "\u{feff}max_depth = 3\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(read(&utf16), Ok(3));
    }

    #[test]
    fn a_mistake_is_refused_with_its_line() {
        for text in ["# depth\nmax_dept = 2", "\nmax_depth = 0", "\nmax_depth = 'two'", "\n[["] {
            let refusal = read(text.as_bytes()).unwrap_err();
            assert_eq!(refusal.code, Code::InvalidConfig);
            assert!(refusal.message.contains("line 2"), "{refusal}");
        }
    }

    #[test]
    fn a_version_1_config_with_every_key_is_read() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::make_host(folder.path()).unwrap();
        fs::copy(crate::fixture("config/v1/config.toml"), home.config_file()).unwrap();
        let Config { max_depth, orca_compat, agents, github, backups, retention, .. } =
            home.config().unwrap();
        assert_eq!((max_depth.get(), orca_compat), (2, true));
        let (claude, reviewer) = (&agents["claude"], &agents["reviewer"]);
        assert_eq!(claude.profiles["tests"].extends.as_deref(), Some("edit"));
        assert_eq!(claude.may_start, Some(vec!["reviewer".to_owned()]));
        assert!(reviewer.unrestricted && reviewer.env["REVIEW_DEPTH"] == "2");
        let github = github.unwrap();
        assert!(github.bot.as_ref().unwrap().is("towbot") && github.allows("a-maintainer"));
        assert_eq!((github.poll_seconds.get(), github.repos[0].machine.as_deref()), (60, Some("box")));
        assert_eq!((backups.keep, backups.every().as_secs()), (7, 3600));
        assert_eq!((retention.mail_days.get(), retention.event_days.get()), (30, 365));
    }
}
