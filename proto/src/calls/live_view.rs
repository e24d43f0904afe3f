use crate::{Error, Result};

arguments! {
    /// Wait until anything in the fleet changes, for at most 30 s, and print the cursor to wait from next
    #[command(after_help = "Examples:\n  at=$(towline changes)\n  at=$(towline changes --cursor \"$at\")")]
    pub struct Changes {
        /// What the last call printed; without it, nothing is waited for
        #[arg(long)]
        pub cursor: Option<String>,
    }

    /// Print a page that a chat has written into its scratch folder
    #[command(after_help = "Example:\n  towline chat visual session:3f9a chart.html")]
    pub struct ChatVisual {
        /// The chat's id or address
        pub id: String,
        /// The page's bare name, such as chart.html
        #[arg(value_name = "NAME")]
        pub file: String,
    }
}

impl ChatVisual {
    /// The host and the chat's machine both ask this, since neither takes the other's word.
    pub fn check_name(file: &str) -> Result<()> {
        const LONGEST: usize = 128;
        let is_page = [".html", ".htm"].iter().any(|ending| file.to_ascii_lowercase().ends_with(ending));
        let is_bare = file.chars().all(|c| c.is_alphanumeric() || "-_. ".contains(c));
        if is_page && is_bare && !file.starts_with(['.', ' ']) && file.len() <= LONGEST {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "a visual is a bare name such as chart.html, never a path: up to {LONGEST} bytes of letters, \
             digits, spaces and -_. that end in .html"
        )))
    }
}

shapes! {
    pub struct ChangesReply {
        /// The same as was given if the time ran out. It means nothing by itself.
        pub cursor: String,
    }

    pub struct ChatVisualReply {
        pub html: String,
    }
}
