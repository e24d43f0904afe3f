//! The results, as Markdown.

use std::fmt;

#[derive(Default)]
pub(crate) struct Table {
    targets: Vec<[String; 4]>,
    figures: Vec<[String; 2]>,
}

impl Table {
    pub(crate) fn target(&mut self, work: &str, target: &str, measured: String, holds: bool) {
        eprintln!("  {work}: {measured}");
        self.targets.push([work.into(), target.into(), measured, if holds { "yes" } else { "no" }.into()]);
    }

    /// Towline's time must be at most a peer's divided by `times`.
    pub(crate) fn faster(&mut self, work: &str, times: f64, ours: f64, (peer, theirs): (&str, f64)) {
        let measured = format!("{:.1} times: {ours:.2} ms against {theirs:.2} ms", theirs / ours);
        self.target(work, &format!("{times} times as fast as {peer}"), measured, theirs / ours >= times);
    }

    /// Something that has no target.
    pub(crate) fn figure(&mut self, what: &str, measured: String) {
        eprintln!("  {what}: {measured}");
        self.figures.push([what.into(), measured]);
    }
}

fn markdown<const N: usize>(f: &mut fmt::Formatter, heads: [&str; N], rows: &[[String; N]]) -> fmt::Result {
    if rows.is_empty() {
        return Ok(());
    }
    writeln!(f, "| {} |\n|{}", heads.join(" | "), "---|".repeat(N))?;
    rows.iter().try_for_each(|row| writeln!(f, "| {} |", row.join(" | ")))?;
    writeln!(f)
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        markdown(f, ["Work", "Target", "Measured", "Holds"], &self.targets)?;
        markdown(f, ["Also", "Measured"], &self.figures)
    }
}
