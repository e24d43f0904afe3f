//! A page in a headless browser. `browser.js` is the other side.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use towline_tests::{Fields, LIMIT, Shell, wait_until};

/// Every step waits for what it names, and fails if the page has thrown or opened an alert.
pub(crate) struct Browser {
    driver: Child,
    answers: BufReader<ChildStdout>,
    pub(super) origin: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Engine {
    Chromium,
    Firefox,
}

impl Engine {
    /// Follows a link from `towline dashboard` in that shell.
    #[track_caller]
    pub(crate) fn signed_in(self, shell: &Shell) -> Browser {
        self.at(shell, &shell.ok("dashboard --no-open").text("url"))
    }

    #[track_caller]
    pub(crate) fn at(self, shell: &Shell, link: &str) -> Browser {
        let installer = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/install-browser");
        let found = Command::new(installer).arg("--where").output().unwrap();
        assert!(found.status.success(), "the browser's driver is not installed: run tests/install-browser");
        let folder = String::from_utf8(found.stdout).unwrap().trim_end().to_owned();
        let node = shell.running(format!("{folder}/node")).inside(folder);
        let (name, program) =
            if self == Self::Firefox { ("FIREFOX", "firefox-esr") } else { ("CHROMIUM", "chromium") };
        let node = node.with(name, which::which(program).unwrap_or_else(|_| panic!("no {program} on PATH")));
        let mut command =
            node.with("LIMIT_MS", LIMIT.as_millis().to_string()).command(["-e", include_str!("browser.js")]);
        let mut driver = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(driver.stdout.take().unwrap());
        let mut browser =
            Browser { driver, answers, origin: link.split_once("/enter/").unwrap().0.to_owned() };
        browser.step(json!(["open", link]));
        browser.sees("h1", "Overview");
        browser
    }
}

impl Browser {
    #[track_caller]
    pub(super) fn step(&mut self, step: Value) -> Value {
        let mut line = String::new();
        writeln!(self.driver.stdin.as_ref().unwrap(), "{step}").unwrap();
        self.answers.read_line(&mut line).unwrap();
        let mut answer: Value = serde_json::from_str(&line).expect("an answer from the browser's driver");
        if let Some(error) = answer["error"].as_str() {
            panic!("{step}: {error:.6000}");
        }
        answer["value"].take()
    }

    /// A view of the dashboard, such as `run/ID`.
    #[track_caller]
    pub(crate) fn go(&mut self, view: &str) {
        self.step(json!(["open", format!("{}/#/{view}", self.origin)]));
    }

    #[track_caller]
    pub(crate) fn sees(&mut self, selector: &str, text: &str) {
        self.step(json!(["sees", selector, text]));
    }

    #[track_caller]
    pub(crate) fn loses(&mut self, selector: &str) {
        self.step(json!(["loses", selector]));
    }

    #[track_caller]
    pub(crate) fn count(&mut self, selector: &str) -> u64 {
        self.step(json!(["count", selector])).as_u64().unwrap()
    }

    #[track_caller]
    pub(crate) fn click(&mut self, selector: &str) {
        self.step(json!(["click", selector]));
    }

    #[track_caller]
    pub(crate) fn fill(&mut self, selector: &str, text: &str) {
        self.step(json!(["fill", selector, text]));
    }

    /// Waits until a box holds exactly this.
    #[track_caller]
    pub(crate) fn holds(&mut self, selector: &str, text: &str) {
        wait_until(&format!("{selector} to hold {text:?}"), || self.step(json!(["value", selector])) == text);
    }

    /// Types into a box, and presses Enter.
    #[track_caller]
    pub(crate) fn submit(&mut self, selector: &str, text: &str) {
        self.fill(selector, text);
        self.press("Enter");
    }

    #[track_caller]
    pub(crate) fn press(&mut self, key: &str) {
        self.step(json!(["press", key]));
    }

    #[track_caller]
    pub(crate) fn evaluate(&mut self, expression: &str) -> Value {
        self.step(json!(["evaluate", expression]))
    }
}

impl Drop for Browser {
    /// Waiting closes the driver's input, at which it closes the browser.
    fn drop(&mut self) {
        let _ = self.driver.wait();
    }
}
